"""Which files of a folder are the data: a table of rules, which look at names and nothing else."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from loader.formats import ARCHIVE_FORMAT, FORMATS, MEDIA_FORMAT
from loader.formats.compression import split_suffix
from loader.shards.layouts import versioned_tables
from loader.shards.layouts.names import (
    announced_format,
    base_of,
    folder_of,
    is_archive,
    is_bookkeeping,
    is_metadata,
    is_paperwork,
    is_transcript,
)
from loader.shards.layouts.owners import Owners
from loader.shards.layouts.sorting import LayoutError, Origin, Sorting, not_reading

_SAVED = re.compile(r"data-\d+-of-(\d+)\.arrow")
_CACHED = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
_TFDS_SHARD = re.compile(r"\w+-(\w+)\.tfrecord-\d+-of-\d+")
_TFDS_NOTES = re.compile(r"(features|metadata|.*\.image)\.json|.*\.labels\.txt")
_LIBRISPEECH_NOTES = ("BOOKS.TXT", "CHAPTERS.TXT", "SPEAKERS.TXT")
_ATTACHED = ("txt", "caption", "json", "cls", "xml", "lab", "srt", "vtt", "npy")
_SIDE_FILE = re.compile(
    r"(.*[-_.])?(class(es|[-_]?(names|list|index|map))|categories|synsets?)\.(txt|json|csv)"
    r"|(labels?|label[-_]?(names|list|map)|id2label|label2id|tags|vocab|stat(istic)?s|state|info"
    r"|meta(data)?|dataset-metadata|schema|croissant|requirements|citation|changelog)\.(txt|json)",
    re.IGNORECASE,
)
# Alone or beside media, one of these may well be the data.
_BESIDE_TABLES = re.compile(
    r"(manifest|index|sizes|summary)\.json|(sample_?submission|labels|metadata|schema)\.csv"
    r"|(readme|licen[cs]e)[-_.].*\.txt",
    re.IGNORECASE,
)
_ONLY_IF_ALONE = [name for name, format in FORMATS.items() if format.only_if_alone]
_CHOOSE = "choose with a glob or format="


def _versioned_table(found: Sorting) -> None:
    if kind := versioned_tables.marked_among(found.around):
        raise LayoutError(versioned_tables.refusal(kind))


def _bookkeeping(found: Sorting) -> None:
    if found.origin == "card":
        return
    names = [*filter(is_bookkeeping, found.files)]
    for name in names:
        if (format := found.files[name]) and base_of(name)[0] != "." and not is_paperwork(name):
            found.doubtful[name] = format
    found.drop(names)


def _saved_dataset(found: Sorting) -> None:
    arrows = found.of_format("arrow")
    if not arrows or found.format not in (None, "arrow"):
        return
    if len(cached := [n for n in arrows if _CACHED.fullmatch(base_of(n))]) < len(arrows):
        found.drop(cached, "`datasets` cached them" if found.origin == "glob" else None)
    states = {name for name in found.around if base_of(name) == "state.json"}
    saved = {n: _SAVED.fullmatch(base_of(n)) for n in arrows if n in found.files}
    saved = {n: match for n, match in saved.items() if f"{folder_of(n)}state.json" in states}
    found.drop(states & {f"{folder_of(name)}state.json" for name in saved} & found.files.keys())
    saves = {(folder_of(name), match[1]) for name, match in saved.items() if match}
    folders = {folder for folder, _ in saves}
    if len(saves) > len(folders):
        raise LayoutError("it holds the shards of several saves; pass those that state.json names")
    others = [name for name, match in saved.items() if not match and folder_of(name) in folders]
    found.drop(others, "they are no part of the saved data set")
    if len(folders) > 1 and any(base_of(name) == "dataset_dict.json" for name in found.around):
        _joined(found, folders, 'name one\'s folder, or use load_dataset("arrow", data_dir=)')


def _joined(found: Sorting, splits: Collection[str], remedy: str) -> None:
    if found.origin == "folder":
        found.joins.append(f"reading the splits {', '.join(sorted(splits))} as one; {remedy}")


def _tfds(found: Sorting) -> None:
    shards = (_TFDS_SHARD.fullmatch(base_of(name)) for name in found.of_format("tfrecord"))
    if found.format in (None, "tfrecord") and (splits := {each[1] for each in shards if each}):
        found.drop(name for name in found.files if _TFDS_NOTES.fullmatch(base_of(name)))
        if len(splits) > 1:
            _joined(found, splits, f"choose one with a glob, such as *-{max(splits)}.tfrecord*")


def _img2dataset(found: Sorting) -> None:
    stats = [name for name in found.of_format("json") if re.search(r"(^|/)\d+_stats\.json$", name)]
    if not stats or found.format == "json":
        return
    stems = {name.removesuffix("_stats.json") for name in stats}
    folders = {folder_of(name)[:-1] for name in found.of_format(MEDIA_FORMAT)}
    shards = {n.rpartition(".")[0] for n in found.files if n.endswith((".tar", ".tfrecord"))}
    shards |= folders
    indexes = {name: name.rpartition(".")[0] for name in found.of_format("parquet")}
    if stems.isdisjoint([*shards, *indexes.values()]):  # 2024_stats.json may well be data.
        return
    found.drop(stats)
    found.has_classes = stems.isdisjoint(folders)
    if found.format != "parquet":
        found.drop(name for name, stem in indexes.items() if stem in shards)


def _librispeech(found: Sorting) -> None:
    transcripts = [*filter(is_transcript, found.files)]
    if transcripts and found.format in (None, MEDIA_FORMAT) and found.of_format(MEDIA_FORMAT):
        found.drop(name for name in found.files if base_of(name) in _LIBRISPEECH_NOTES)
        found.files |= dict.fromkeys(transcripts, MEDIA_FORMAT)
        found.has_classes = False


def _captions(found: Sorting) -> None:
    if found.format not in (None, MEDIA_FORMAT) or not (media := found.of_format(MEDIA_FORMAT)):
        return
    owners = Owners(media)
    beside: dict[str, dict[str, str]] = {}
    # A camera's _DSC0001.JPG has a _DSC0001.txt.
    for name, format in (found.files | found.doubtful).items():
        if format == MEDIA_FORMAT or _is_a_table(name) or not (owner := owners.of(name)):
            continue
        stem, field = owner
        beside.setdefault(stem, {}).setdefault(field, name)
    attached = {n: beside.get(n.rpartition(".")[0], {}) | beside.get(n, {}) for n in media}
    paired = {name for fields in attached.values() for name in fields.values()}
    others = [n for n, its in found.files.items() if its not in (None, MEDIA_FORMAT)]
    others = [n for n in others if not (n in paired or is_metadata(n) or _is_side_file(n))]
    # Otherwise the pictures illustrate the data, as data.png does data.json.
    is_a_lone_table = len(paired) == 1 and min(paired).endswith(".json")
    if not found.format and (is_a_lone_table or any(map(_is_a_table, others))):
        return
    if not paired or (not found.format and len(others) > len(paired)):
        return
    found.has_classes &= not any("/labels/" in f"/{name}" for name in paired)  # as for YOLO
    found.drop(paired & found.files.keys())
    found.drop(others, f"they fill no field of a media file; {_CHOOSE}")
    found.attached = {name: fields for name, fields in attached.items() if fields}


def _is_a_table(name: str) -> bool:
    return name.rpartition(".")[2].lower() not in _ATTACHED


def _is_side_file(name: str) -> bool:
    return bool(_SIDE_FILE.fullmatch(base_of(name)))


def _is_beside_tables(name: str) -> bool:
    return bool(_BESIDE_TABLES.fullmatch(base_of(name)))


def _archives(found: Sorting) -> None:
    if not (named := found.of_format(ARCHIVE_FORMAT)):
        return
    archives, asked = {*filter(is_archive, named)}, found.format
    others = [name for name, its in found.files.items() if its != ARCHIVE_FORMAT]
    kinds = {_kind(found.files[name], found) for name in others if not _is_side_file(name)}
    if asked and FORMATS[asked].needs_spec:
        has_rivals = bool(kinds)
    else:
        has_rivals = _kind(asked, found) in kinds if asked else any(kinds)
    if has_rivals or not archives:
        found.files |= dict.fromkeys(named)
        return
    why = "they lie beside the zip archives that are read; to read one, name it"
    found.drop(found.files.keys() - archives, why)
    found.format = ARCHIVE_FORMAT


def _side_files(found: Sorting) -> None:
    sides = {n: its for n, its in found.files.items() if its != MEDIA_FORMAT and _is_side_file(n)}
    tables = {its for n, its in found.files.items() if not (n in sides or _is_beside_tables(n))}
    tables -= {None, *_ONLY_IF_ALONE}
    if tables and found.format in (None, *tables) and MEDIA_FORMAT not in found.files.values():
        sides |= {name: its for name, its in found.files.items() if _is_beside_tables(name)}
    if not sides or len(sides) == len(found.files):
        return
    others = {its for name, its in found.files.items() if name not in sides}
    if found.format and found.format in others:  # The user has chosen against the other formats.
        sides = {name: its for name, its in sides.items() if its == found.format}
    wanted = others if found.format is None else {found.format} if others - {None} else set()
    read = [name for name, its in sides.items() if its in wanted]
    found.drop(sides.keys() - read, "they seem to describe the data; to read one, name it")
    if read and found.origin != "card":
        found.notes.append(f"reading {read[0]} as data, though it may only describe it; {_CHOOSE}")


def _kind(format: str | None, found: Sorting) -> str | None:
    return format and ((found.origin != "folder" and FORMATS[format].counts_as) or format)


def _chosen_format(found: Sorting) -> str | None:
    has_media = MEDIA_FORMAT in found.files.values()
    formats = (its for name, its in found.files.items() if not (has_media and is_metadata(name)))
    counts = Counter(filter(None, (_kind(format, found) for format in formats)))
    if found.origin != "folder":
        return max(counts, key=lambda f: (counts[f], FORMATS[f].priority, f), default=None)
    lesser = [name for name in _ONLY_IF_ALONE if counts.pop(name, 0)]
    if lesser and all(is_metadata(name) for name, its in found.files.items() if its in counts):
        return min(lesser, key=lambda name: FORMATS[name].is_whole_file)  # a table comes first
    if len(counts) > 1:
        kinds = ", ".join(f"{count} {name}" for name, count in counts.most_common())
        raise LayoutError(f"holds files of several formats ({kinds}); {_CHOOSE}")
    return next(iter(counts), None)


def _has_any(found: Sorting, format: str) -> bool:
    return _kind(format, found) in {_kind(its, found) for its in set(found.files.values())}


def _one_format(found: Sorting) -> None:
    asked, files = found.format, found.files
    if asked and (usual := FORMATS[asked].usual_extensions):
        files |= {n: asked for n in files if split_suffix(n)[0].rpartition(".")[2] in usual}
    if not asked or (found.origin != "folder" and not _has_any(found, asked)):
        found.format = _chosen_format(found)
    if asked and found.origin != "folder" and found.format != asked and None in files.values():
        found.drop([name for name, its in files.items() if its], f"they are not {asked}")
    kind = _kind(found.format, found)
    others = {name: its for name, its in files.items() if _kind(its, found) != kind}
    if not kind or len(others) == len(files):
        return
    if FORMATS[kind].is_whole_file:
        others = {name: its for name, its in others.items() if not is_metadata(name)}
    if asked:  # The user has chosen among the known formats.
        found.drop(name for name, its in others.items() if its not in (None, *_ONLY_IF_ALONE))
    hint = 'format="files" reads media' if MEDIA_FORMAT in others.values() else _CHOOSE
    hint = hint if found.origin == "folder" else "choose with data_files="
    found.drop(others.keys() & files.keys(), f"they are of another or of unknown format; {hint}")
    attached = found.attached_names()
    if doubtful := [n for n, its in found.doubtful.items() if its == kind and n not in attached]:
        why = "their names mark them as bookkeeping; a glob with their extension reads them"
        found.notes.append(not_reading(doubtful, why))


class LayoutRule(NamedTuple):
    """The first three are a row of the table in docs/layouts.md."""

    layout: str
    sign: str
    outcome: str
    apply: Callable[[Sorting], None]
    also_for_globs: bool = False


RULES = (
    LayoutRule(
        "A Delta, Iceberg or Hudi table",
        "`_delta_log/`, `metadata/*.metadata.json` or `.hoodie/`, in the folder or above it",
        "An error, since the files also hold deleted rows. Files that you name are read.",
        _versioned_table,
    ),
    LayoutRule(
        "Bookkeeping",
        "A name that starts with `.` or `_`, a README, a licence, `config.json`, "
        "`dataset_info.json` or `dataset_dict.json`",
        "Left out. One that has the data's format, such as `_a.parquet`, gets a warning.",
        _bookkeeping,
    ),
    LayoutRule(
        "Saved by `datasets`",
        "`state.json` beside Arrow files",
        "The shards are read, without `cache-*.arrow`. Several splits get a warning.",
        _saved_dataset,
        also_for_globs=True,
    ),
    LayoutRule(
        "TensorFlow Datasets",
        "`name-train.tfrecord-00000-of-00001`",
        "The shards are read, without `features.json` and labels. Several splits get a warning.",
        _tfds,
    ),
    LayoutRule(
        "img2dataset",
        "`00000_stats.json` beside a shard of that number",
        "The samples are read, without the statistics and the Parquet index of each shard.",
        _img2dataset,
    ),
    LayoutRule(
        "LibriSpeech",
        "`*.trans.txt` beside audio",
        "Each clip is a record, with its line of the transcript as `text`.",
        _librispeech,
    ),
    LayoutRule(
        "Media with captions",
        "`a.png` and `a.txt`, `a.png.txt` or `a.en.txt`, side by side or in a parallel folder "
        "named `labels`, `captions`, `annotations`, `transcripts` or `txt`; also "
        + ", ".join(f"`.{extension}`" for extension in _ATTACHED[1:]),
        "Each media file is a record, with the other as a field named by its extension.",
        _captions,
    ),
    LayoutRule(
        "Zip archives",
        "`*.zip`, with no other data beside them",
        "Each is read [as the folder that it holds](formats.md#zip-archives). Beside other data "
        "they are left out, with a warning.",
        _archives,
    ),
    LayoutRule(
        "Side files",
        "`classes.txt`, `labels.txt`, `stats.json` and the like, beside other files",
        "Left out with a warning. One that has the data's format is read, with a warning.",
        _side_files,
    ),
    LayoutRule(
        "Anything else",
        "The extensions",
        "One format is read, and other files get a warning. Arrow and media count only if there "
        "is no other. Several formats are an error, unless `format` picks one; `load_dataset` "
        "takes the commonest on the Hub.",
        _one_format,
    ),
)


def sort_out(
    names: Iterable[str],
    format: str | None = None,
    origin: Origin = "folder",
    around: Collection[str] | None = None,
) -> Sorting:
    """Apply the rules to paths below one folder. The data keeps its order, in `files`."""
    files = {name: announced_format(name) for name in names}
    found = Sorting(files, list(files) if around is None else around, origin, format)
    for rule in RULES:
        if origin != "glob" or rule.also_for_globs:
            rule.apply(found)
    return found

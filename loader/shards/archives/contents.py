"""Which members of an archive are the data, by the rules for a folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from loader.errors import FormatError
from loader.formats import ARCHIVE_FORMAT, format_of
from loader.formats.parser import FormatOptions
from loader.formats.tar import TarParser
from loader.formats.zip_directory import Member
from loader.formats.zip_member import refusal
from loader.shards.layouts.layout import sort_out
from loader.shards.layouts.listing import MEMBER, Shard, shards_of
from loader.shards.layouts.media_folders import addresses_in
from loader.shards.layouts.names import base_of, is_bookkeeping
from loader.shards.layouts.sorting import LayoutError, not_reading
from loader.shards.layouts.splits import guessed
from loader.stores.base import Address

_SAMPLES = "webdataset"


@dataclass
class Contents:
    """Each of its shards is a table, or else one record, in the order of the archive."""

    members: dict[str, Member]  # by the path of their addresses
    shards: list[Shard] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def members_of(self, shard: Shard) -> list[Member]:
        paths = (file.path for file in (shard.address, *addresses_in(shard.attached)))
        return [self.members[path] for path in dict.fromkeys(paths)]

    def classes(self) -> dict[str, int]:
        labelled = (shard.fields for shard in self.shards if shard.fields)
        return {f["label_name"]: f["label"] for f in labelled if {"label", "label_name"} <= set(f)}


def contents_of(
    archive: Address, members: list[Member], format: str | None, options: FormatOptions
) -> Contents:
    visible, notes = _visible(members)
    files = {
        name: Address(MEMBER, "", f"{archive.name}/{name}", f"{archive.path}/{name}", size=m.size)
        for name, m in visible.items()
    }
    found = Contents({files[name].path: member for name, member in visible.items()}, notes=notes)
    if not files:
        return found
    try:
        if format == _SAMPLES and _SAMPLES not in map(format_of, files):
            found.shards = _samples(archive, files, options, notes)
        else:
            found.shards = _as_a_folder(archive, files, format, [m.name for m in members], notes)
        if not found.shards:
            raise LayoutError(f"none of its members seems to be data, such as {min(files)}")
    except LayoutError as error:
        cause = str(error).replace("a glob or format=", "format=")
        raise FormatError(cause, archive.name).unskippable() from None
    for shard in found.shards:
        for member in found.members_of(shard):
            if why := refusal(member):
                raise FormatError(why, files[member.name].name).unskippable()
    return found


def joined_splits(found: Contents) -> list[str]:
    """Return a warning if the members would be several splits, were they unpacked."""
    splits, _ = guessed(sorted(found.members[shard.address.path].name for shard in found.shards))
    if len(splits) < 2:
        return []
    return [
        f"it seems to hold the splits {', '.join(splits)}, which are read as one; to keep them "
        "apart, unpack it and pass the folder as data_dir="
    ]


def _visible(members: list[Member]) -> tuple[dict[str, Member], list[str]]:
    visible: dict[str, Member] = {}
    left_out: dict[str, list[str]] = {}
    for member in members:
        *folders, base = (name := member.name).split("/")
        why = None
        if "__MACOSX" in folders or base == ".DS_Store" or base.startswith("._"):
            continue
        if any(folder.startswith((".", "__", "_temporary")) for folder in folders):
            why = "they lie in hidden folders"
        elif member.is_link:
            why = "they are symbolic links"
        else:
            if visible.pop(name, None):
                why = "a later member of the same name replaces each"
            visible[name] = member
        if why:
            left_out.setdefault(why, []).append(name)
    return visible, [not_reading(names, why) for why, names in left_out.items()]


def _as_a_folder(
    archive: Address,
    files: Mapping[str, Address],
    format: str | None,
    around: list[str],
    notes: list[str],
) -> list[Shard]:
    found = sort_out(files, format, around=around)
    if found.format == ARCHIVE_FORMAT or ARCHIVE_FORMAT in found.files.values():
        raise LayoutError(f"archives in an archive, such as {min(found.files)}, must be unpacked")
    # The one member of data.csv.zip may have any name.
    format = found.format or format_of(archive.path.rpartition(".")[0])
    if found.files and format in (None, ARCHIVE_FORMAT):
        raise LayoutError(f"names such as {min(found.files)} do not tell the format; pass format=")
    notes += (note.replace("a glob or format=", "format=") for note in found.notes + found.joins)
    return shards_of(found, files, format, files)


def _samples(
    archive: Address, files: Mapping[str, Address], options: FormatOptions, notes: list[str]
) -> list[Shard]:
    """The directory brings a sample's files together, so they need not be adjacent."""
    split = TarParser(archive.name, archive.path, options).split_name
    samples: dict[str, dict[str, Address]] = {}
    strays = []
    for name, file in files.items():
        key, its_field = split(name)
        if not its_field:
            strays += [] if is_bookkeeping(base_of(name)) else [name]
        elif samples.setdefault(key, {}).setdefault(its_field, file) is not file:
            raise LayoutError(f"{name!r} repeats the field {its_field!r} of its sample")
    if strays:
        notes.append(not_reading(strays, "their names have no key and field"))
    return [
        Shard(next(iter(its.values())), _SAMPLES, fields={"__key__": key}, attached=its)
        for key, its in samples.items()
    ]

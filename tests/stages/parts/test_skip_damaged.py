"""`on_error="skip"`, and the fuzzer."""

import gzip
import io
import json
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import fuzz
import loader
from loader.formats import parser_for
from loader.formats.parser import FormatOptions
from support import (
    COMPRESS,
    KINDS,
    all_ids,
    consume,
    encode,
    flat,
    flipped,
    ids,
    on_ranks,
    parquet_bytes,
    resumed,
    saved,
    tar_bytes,
    tfrecord_bytes,
    until_error,
    write_shards,
)

pytestmark = pytest.mark.filterwarnings("ignore:skipping", "ignore:.*comes back after others")


@pytest.fixture
def forgiving(tmp_path):
    def forgiving(name, data, **options):
        """The records and the count of skips, having checked a resume after each record."""
        (tmp_path / name).write_bytes(data)
        stream = loader.read(tmp_path / name, on_error="skip", **options)
        found = [(record, saved(stream)) for record in stream]
        skipped = stream.stats()["skipped"]
        for stop, (_, state) in enumerate(found[:12], 1):
            assert [(record, saved(stream)) for record in resumed(stream, state)] == found[stop:]
        return [record for record, _ in found], skipped

    return forgiving


def test_the_fuzzer_finds_nothing():
    assert len(set(map(fuzz.fuzz, range(1200)))) == 8


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("a.jsonl", b'{"id": \n'),
        ("a.jsonl", b'{"id": "\xff"}\n'),
        ("a.jsonl", b"[" * 5000 + b"\n"),
        ("a.txt", b"\xff\n"),
        ("a.txt", b"x" * 300_000 + b"\r\n"),
        ("a.csv", b"1,2,3\n"),
        ("a.csv", b'9,"a\n\xff"\n'),
        ("a.csv", b'9,"a"b\n'),
        ("a.tfrecord", flipped(tfrecord_bytes([b"payload"]), 1)),
        ("a.tfrecord", flipped(tfrecord_bytes([b"payload"]), 14)),
        ("a.tfrecord", tfrecord_bytes([bytes(300_000)])),
    ],
    ids=range(11),
)
def test_one_bad_record_costs_only_itself(forgiving, name, bad):
    kind = name[2:]
    after = encode(kind, [3, 4]).removeprefix(b"id,text\r\n")
    records, skipped = forgiving(name, encode(kind, [1, 2]) + bad + after, max_record_bytes=9999)
    assert (ids(records), skipped) == ([1, 2, 3, 4], 1)


def test_a_quote_that_is_never_closed_costs_one_row(forgiving):
    assert ids(forgiving("a.csv", b'id,b\n1,x\n2,"x\n3,x\n4,x\n')[0]) == [1, 3, 4]


@pytest.mark.parametrize("fields", ["a", "ab", "abc"])
def test_a_damaged_tar_header_costs_its_sample_and_none_comes_out_short(forgiving, fields):
    members = [(f"{key}.{field}", b"x") for key in range(5) for field in fields]
    for member, (name, _) in enumerate(members):
        records, skipped = forgiving("a.tar", flipped(tar_bytes(members), 1024 * member + 1))
        assert all(list(record)[2:] == list(fields) for record in records) and skipped == 1
        lost = set("01234") - {record["__key__"] for record in records}
        # At either end of the archive there is no neighbour to compare with.
        assert name[0] in lost and len(lost) == 1 + (
            member in (0, len(members) - 1) and fields == "a"
        )


def test_archives_joined_with_cat_are_read_whole(forgiving):
    records, skipped = forgiving("a.tar", encode("tar", [1, 2]) + encode("tar", [3, 4]))
    assert (ids(records), skipped) == ([1, 2, 3, 4], 1)


def test_a_damaged_row_group_costs_its_rows(forgiving, recut):
    recut(1)
    options = {"row_group_size": 40, "write_page_checksum": True, "data_page_size": 9}
    data = parquet_bytes(pa.table({"id": range(120)}), write_batch_size=5, **options)
    column = pq.read_metadata(pa.BufferReader(data)).row_group(1).column(0)
    end = column.dictionary_page_offset + column.total_compressed_size
    records, skipped = forgiving("a.parquet", flipped(data, end - 2))
    assert (ids(records), skipped) == ([*range(40), *range(80, 120)], 40)


def small_file(kind):
    if kind == "json":
        return b'[{"id": 0}, {"id": 1}, {"id": 2}]'
    if kind == "arrow":
        file, table = io.BytesIO(), pa.table({"id": range(3)})
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table, 2)
        return file.getvalue()
    return encode(kind, range(2))[: 4096 + 1024]


@pytest.mark.parametrize(
    "name", [*KINDS, "json", "arrow", *(f"jsonl.{s}" for s in COMPRESS), "tar.gz", "tfrecord.zlib"]
)
def test_a_cut_and_a_flip_at_every_byte(tmp_path, name):
    """Each is a shard of one stream. What cannot be seen in a format is listed in the manual."""
    kind, _, suffix = name.partition(".")
    data = COMPRESS[suffix](small_file(kind)) if suffix else small_file(kind)
    step = 13 if name == "tar" else 1  # the next test has every byte of a tar
    # Without its separator, a header looks like a title, which is never skipped.
    offsets = [n for n in range(1, len(data), step) if (name, n) not in (("csv", 2), ("tsv", 2))]

    def read(change, **options):
        for offset in offsets:
            (tmp_path / f"{offset}.{name}").write_bytes(change(offset))
        stream = loader.read(
            [tmp_path / f"{n}.{name}" for n in offsets], on_error="skip", **options
        )
        return list(stream), stream.stats()["skipped"]

    records, skipped = read(lambda offset: data[:offset])
    if suffix or kind in ("tar", "parquet", "json", "arrow"):
        assert skipped >= len(offsets) and set(ids(records)) <= {0, 1, 2}
    elif kind == "tfrecord":
        assert skipped == len(offsets) - 1  # one cut falls between the records
    with pytest.warns(UserWarning) as caught:
        records, skipped = read(lambda offset: flipped(data, offset))
    named = " ".join(str(warning.message) for warning in caught)
    unseen = [path for n in offsets if f"{(path := tmp_path / f'{n}.{name}')}, " not in named]
    if unseen and suffix in ("gz", "zlib", "bz2", "xz"):  # the byte was one that changes nothing
        assert ids(loader.read(unseen)) == [0, 1] * len(unseen)
    if name == "tfrecord":
        assert skipped == len(records) == len(offsets)


def test_a_tar_cut_at_every_byte_or_changed_in_any_byte_of_a_header():
    data = small_file("tar")
    headers = [offset for offset in range(4096) if offset // 512 % 2 == 0 and offset % 512 != 155]
    for broken in [*(data[:n] for n in range(len(data))), *(flipped(data, n) for n in headers)]:
        parser = parser_for("webdataset", "a.tar", "a.tar", FormatOptions())
        with pytest.raises(loader.FormatError, match=r"a\.tar, .*byte \d+"):
            parser.feed(broken)
            parser.finish()


def test_it_warns_once_for_each_shard_and_counts_across_workers(tmp_path):
    for path in write_shards(tmp_path, "jsonl", [5, 5]):
        path.write_bytes(b"bad\n" * 3 + path.read_bytes())
    stream = loader.read(tmp_path, on_error="skip").shuffle().repeat(2).parallel(2)
    with pytest.warns(UserWarning, match=r"skipping a damaged record.*line 1 \(byte 0\)") as caught:
        assert sorted(ids(stream)) == sorted(all_ids([5, 5]) * 2)
    assert stream.stats() == {"records": 20, "skipped": 12} and len(caught) == 2


def test_a_failed_run_goes_on_with_skip(tmp_path):
    paths = write_shards(tmp_path, "jsonl.gz", [40] * 3)
    paths[1].write_bytes(gzip.compress(encode("jsonl", [1000]))[:-3])

    def build(on_error):
        return loader.read(paths, cycle_length=1, on_error=on_error).decode().shuffle(buffer_size=5)

    before, _ = until_error(failing := build("raise"), loader.FormatError)
    records = before + list(resumed(build("skip"), saved(failing)))
    assert records == list(build("skip")) and sorted(ids(records)) == all_ids([40, 1, 40])


def test_what_does_not_decode_or_parse_is_skipped_too(tmp_path):
    paths = loader.write([{"cls": value} for value in (1, b"cat", 3, 4)], tmp_path / "a.tar")
    stream = loader.read(paths, on_error="skip").decode(num_parallel_calls=2)
    assert ids(consume(stream, 2)) + ids(resumed(stream, saved(stream))) == [1, 3, 4]
    with pytest.warns(UserWarning, match="by stride"):
        assert sorted(flat(map(ids, on_ranks(stream.skip(1), 2)))) == [3, 4]
    paths = loader.write([{"id": 1}, b"\xff", {"id": 2}], tmp_path / "a.tfrecord")
    stream = loader.read(paths, on_error="skip")
    assert len(list(examples := stream.parse_example())) == 2 and examples.stats()["skipped"] == 1
    until_error(stream.batch(3).parse_example(), loader.FormatError)
    until_error(loader.mix([stream.batch(3)]).parse_example(), loader.FormatError)


def test_it_hides_nothing_but_damage(site):
    [path] = write_shards(site.folder, "csv", [5])
    skipping = {"on_error": "skip", "retries": 0}
    for mode in ("404", "503", "html"):
        until_error(loader.read(site.url(path.name, mode), **skipping), loader.FetchError)
    until_error(loader.read(path, **skipping).map(lambda _: 1 / 0), ZeroDivisionError)
    (site.folder / "a.parquet").write_bytes(encode("parquet", [1]))
    (site.folder / "a.txt").write_text("x")
    for each in (path, site.folder / "a.parquet", site.folder / "a.txt"):
        until_error(loader.read(each, columns=["missing"], **skipping), loader.FormatError)
    (site.folder / "a.tfrecord").write_bytes(tfrecord_bytes([tfrecord_bytes([b"inner"] * 9)]))
    split = loader.read(site.folder / "a.tfrecord", **skipping).reshard(2)
    assert "imitates" in until_error(split, loader.FormatError)[1].cause


def with_feature(value, feature):
    notes = {"huggingface": json.dumps({"info": {"features": {"x": feature}}})}
    return parquet_bytes(pa.table({"x": [value]}).replace_schema_metadata(notes))


@pytest.mark.parametrize("calls", [None, 2])
@pytest.mark.parametrize(
    ("key", "name", "data"),
    [
        ("bin", "a.tar", tar_bytes([("0.x.bin", b"1")])),
        ("x.bin", "a.tar", tar_bytes([("0.x.bin", b"1")])),
        ("bin", "a.tar", tar_bytes([("0.bin.gz", gzip.compress(b"1"))])),
        ("x", "a.parquet", with_feature({"bytes": b"1", "path": None}, {"_type": "Image"})),
    ],
    ids=["extension", "name", "gzipped", "feature"],
)
def test_your_decoder_is_skipped_only_if_it_reports_damage(read, key, name, data, calls):
    def decoding(error, on_error):
        def fail(data):
            raise error

        stream = read(name, data, on_error=on_error)
        return stream.decode(decoders={key: fail}, num_parallel_calls=calls)

    for bug in (ValueError("a bug"), loader.FormatError("a bug").unskippable()):
        for on_error in ("raise", "skip"):
            _, error = until_error(decoding(bug, on_error), loader.FormatError)
            assert error.__cause__ is bug and "a bug" in error.cause and name in str(error)
    stream = decoding(loader.FormatError("damaged"), "skip")
    assert list(stream) == [] and stream.stats()["skipped"] == 1


def test_damaged_gzip_before_your_decoder_is_skipped(read):
    data = tar_bytes([("0.bin.gz", b"not gzip"), ("1.bin.gz", gzip.compress(b"7"))])
    stream = read("a.tar", data, on_error="skip").decode(decoders={"bin": int})
    assert [record["bin.gz"] for record in stream] == [7]


def test_a_media_file_that_cannot_be_had_is_not_skipped(site):
    path = site.folder / "a.parquet"
    path.write_bytes(with_feature({"bytes": None, "path": "gone.png"}, {"_type": "Image"}))
    for url, cause in [(path, "gone.png"), (site.url(path.name), "local shards")]:
        stream = loader.read(url, on_error="skip").decode()
        assert cause in until_error(stream, loader.FormatError)[1].cause


def test_a_setting_a_class_or_a_codec_that_is_lacking_is_not_skipped(read, monkeypatch):
    np.save(objects := io.BytesIO(), np.array([{}]))
    Image.new("L", (1, 1)).save(picture := io.BytesIO(), "PNG")
    monkeypatch.delattr(Image.core, "zip_decoder")
    for name, data, options, cause in [
        ("a.tar", tar_bytes([("0.npy", objects.getvalue())]), {}, "allow_pickle"),
        ("a.tar", tar_bytes([("0.pkl", b"cjson\nGone\n.")]), {"allow_pickle": True}, "Gone"),
        ("a.tar", tar_bytes([("0.png", picture.getvalue())]), {}, "not available"),
        ("a.parquet", with_feature(0, {"_type": "ClassLabel"}), {"class_names": True}, "no names"),
    ]:
        stream = read(name, data, on_error="skip").decode(**options)
        assert cause in until_error(stream, loader.FormatError)[1].cause


@pytest.mark.parametrize("rows", [1, 3000])
def test_a_csv_title_narrower_than_its_table_is_an_error(read, rows):
    text = "Sales,2020\nname,month,total\n" + "a,May,1\n" * rows
    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(loader.FormatError, match=r"line 2 .*skip_rows="),
    ):
        list(read("a.csv", text, on_error="skip"))
    assert len(list(read("a.csv", text, on_error="skip", skip_rows=1))) == rows


def test_reshard_leaves_a_damaged_parquet_footer_to_be_skipped(tmp_path):
    _, damaged = write_shards(tmp_path, "parquet", [20, 20])
    damaged.write_bytes(damaged.read_bytes()[:-1])
    stream = loader.read(tmp_path, on_error="skip").reshard()
    with pytest.warns(UserWarning, match="001.parquet"):
        assert ids(stream) == list(range(20))
    assert stream.stats()["skipped"] == 1
    with pytest.raises(loader.FormatError, match="PAR1"):
        list(loader.read(tmp_path).reshard())


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: loader.mix([a, b], stop="all"),
        lambda a, b: loader.mix([loader.mix([a]), b], stop="all").shuffle().filter(bool),
        lambda a, b: loader.mix([a, b], stop="all").parallel(1),
        lambda a, b: loader.from_items([0, 1]).interleave(lambda n: (a, b)[n]),
        lambda a, b: loader.from_items([0, 1]).flat_map(lambda n: (a, b)[n]),
    ],
)
def test_each_source_keeps_its_own_choice_among_others(read, join, light_workers):
    clean, damaged = tar_bytes([("0.cls", b"0")]), tar_bytes([("1.cls", b"?"), ("2.cls", b"2")])
    stream = join(read("a.tar", clean), read("b.tar", damaged, on_error="skip")).decode()
    assert sorted(ids(stream)) == [0, 2] and stream.stats()["skipped"] == 1
    stream = join(read("a.tar", clean, on_error="skip"), read("b.tar", damaged)).decode()
    assert until_error(stream, loader.FormatError)[1].shard.endswith("b.tar")

"""What is parsed many records at a time must come out as it does one by one."""

import io
import random
import tarfile
from contextlib import suppress

import numpy as np
import pytest
from tfrecord import TFRecordWriter, example_pb2

import loader
from loader.formats import example_columns, parser_for, tar, tar_members
from loader.formats.parser import FormatOptions
from loader.formats.tfrecord import framed
from loader.records import ListBlock
from loader.records.collate import collate
from support import SEEDS, flipped, plain, tar_bytes

ODD_NAMES = [
    *["README", ".hidden.txt", "__meta__/a.txt", "__MACOSX/a.txt", "a/.txt", "_a.txt", "a."],
    *["é.txt", "a.b/c.txt", "5.cls", "5.TXT", "9.seg.png", "x" * 120 + ".txt", "a.__key__"],
]


def random_archive(rng):
    key = rng.choice(["{}", "./{}", "a.b/{}", "_{}", "{}.v1", "d" * 110 + "/{}", "é{}"])
    fields = rng.choice([["txt"], ["cls", "txt"], ["JPG", "seg.png", "png"], ["a", "A"]])
    names = [f"{key.format(n)}.{field}" for n in range(rng.randint(20, 60)) for field in fields]
    for _ in range(rng.choice([0, 0, 1, 2])):
        at = rng.randrange(len(names))
        names[at : at + rng.randrange(2)] = rng.choice([[], [rng.choice(ODD_NAMES)], [names[at]]])
    format = rng.choice([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    buffer, inner = io.BytesIO(), tarfile.TarInfo("inner.txt").tobuf()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name in names:
            member = tarfile.TarInfo(name[-100:] if format == tarfile.USTAR_FORMAT else name)
            data = inner if rng.random() < 0.02 else rng.randbytes(rng.choice([0, 1, 512, 700]))
            member.size, member.mtime = len(data), 1 + rng.random()
            if rng.random() < 0.2:
                member.pax_headers = rng.choice([{"atime": "1.5", "ctime": "2"}, {"a": "b"}])
            archive.addfile(member, io.BytesIO(data))
    data = buffer.getvalue()
    return flipped(data, rng.randrange(len(data))) if rng.random() < 0.3 else data


def outcome(data, options):
    parser, error = parser_for("webdataset", "a.tar", "a.tar", options), None
    try:
        parser.feed(data)
        parser.finish()
    except loader.FormatError as caught:
        error = str(caught)
    block, *places = parser.drain()
    records = block.rows()
    return [list(record.items()) for record in records], places, error, [*map(str, parser.skipped)]


@pytest.mark.filterwarnings("ignore:.*comes back after others")
@pytest.mark.filterwarnings("ignore:.*its files lie in folders")
def test_tar_samples(monkeypatch):
    alike, in_bulk = tar.alike, []

    def watched(*arguments):
        in_bulk.append(found := alike(*arguments))
        return found

    for seed in range(200 * SEEDS):
        rng = random.Random(seed)
        data = random_archive(rng)
        options = FormatOptions(
            key_ends_at=rng.choice(["first", "last"]),
            skips_damage=rng.random() < 0.3,
            max_record_bytes=rng.choice([1 << 20, 1 << 20, 1 << 20, 2500]),
        )
        with monkeypatch.context() as patches:
            patches.setattr(tar, "alike", lambda *_: None)
            patches.setattr(tar_members, "_FEWEST_FOR_NUMPY", 1 << 30)
            expected = outcome(data, options)
            patches.undo()
            patches.setattr(tar, "alike", watched)
            assert outcome(data, options) == expected, seed
    assert sum(map(bool, in_bulk)) > 20


@pytest.mark.parametrize("odd", [b"7.txt\0ab.txt", b"\0000007.txt", b"0007.txt\0\0x"])
def test_what_follows_the_end_of_a_name_is_ignored(odd, monkeypatch):
    data = bytearray(tar_bytes([(f"{n:08}.txt", b"a") for n in range(40)]))
    header = memoryview(data)[7 * 1024 :][:512]
    header[:100], header[148:156] = odd.ljust(100, b"\0"), b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    found = outcome(bytes(data), FormatOptions())
    monkeypatch.setattr(tar, "alike", lambda *_: None)
    assert found == outcome(bytes(data), FormatOptions())
    assert len(found[0]) == 39 + (odd[0] != 0)


@pytest.mark.parametrize("size", [0, 1, 3, 128, 129])
@pytest.mark.parametrize("numbers", [range(40), range(1020, 980, -1)], ids=["longer", "shorter"])
def test_files_of_one_size_keep_their_zeros(size, numbers):
    labels = {str(n): bytes([n % 2, 0, 0] * size)[:size] for n in numbers}
    data = tar_bytes([(f"{key}.cls", label) for key, label in labels.items()])
    records = map(dict, outcome(data, FormatOptions())[0])
    assert [(record["__key__"], record["cls"]) for record in records] == [*labels.items()]


def sound_payloads(data):
    """Read a TFRecord one record at a time, as far as it is sound. Tell whether all of it is."""
    payloads, file = [], io.BytesIO(data)
    while header := file.read(12):
        length = int.from_bytes(header[:8], "little")
        payload = file.read(min(length, len(data)))
        if (header[8:], file.read(4)) != tuple(
            map(TFRecordWriter.masked_crc, (header[:8], payload))
        ):
            return payloads, False
        payloads.append(payload)
    return payloads, True


def test_tfrecord_frames():
    endings = set()
    for seed in range(200 * SEEDS):
        rng = random.Random(seed)
        sizes = rng.choices([0, 1, 12, 16, 300, 5000], k=rng.randint(1, 40))
        data = b"".join(framed(rng.randbytes(size)) for size in sizes)
        at = rng.randrange(len(data))
        data = rng.choice([data, data[:at], flipped(data, at)])
        parser, step = (
            parser_for("tfrecord", "a", "a", FormatOptions()),
            rng.choice([7, 999, 10**6]),
        )
        try:
            for start in range(0, len(data), step):
                parser.feed(data[start : start + step])
            parser.finish()
            is_sound = True
        except loader.FormatError:
            is_sound = False
        assert (parser.drain()[0].rows(), is_sound) == sound_payloads(data), seed
        endings.add(is_sound)
    assert endings == {True, False}


def random_examples(rng):
    makers = {
        "int64_list": lambda: rng.choice([0, 1, 127, 128, -1, 2**63 - 1, -(2**63), 300_000]),
        "float_list": lambda: rng.uniform(-9, 9),
        "bytes_list": lambda: rng.choice([b"", b"a", b"\xff", b"b" * 200, b"c" * 20_000]),
    }
    names = rng.sample(["a", "ab", "label", "é", "image/encoded", "n" * 130], rng.randint(1, 4))
    kinds = {name: rng.choice(list(makers)) for name in names}
    counts = {
        n: [1] if kinds[n] == "bytes_list" else rng.choice([[1], [4], [1, 50]]) for n in names
    }
    oddity, records = rng.choice([0, 0, 0.03]), []
    for _ in range(rng.randint(1, 9)):
        entries = b""
        for name in rng.sample(names, len(names)) + names[:1] * (rng.random() < oddity):
            kind = rng.choice(list(makers)) if rng.random() < oddity else kinds[name]
            count = rng.choice([0, 2] if rng.random() < oddity else counts[name])
            feature = example_pb2.Feature(
                **{kind: {"value": [makers[kind]() for _ in range(count)]}}
            )
            if rng.random() >= oddity:
                entries += example_pb2.Features(feature={name: feature}).SerializeToString()
        # Any message with bytes as its first field wraps them, and keeps their order.
        records.append(example_pb2.BytesList(value=[entries]).SerializeToString())
    if rng.random() < 0.3:
        records[-1] = flipped(records[-1], rng.randrange(min(30, len(records[-1]))))
    dtypes = {"int64_list": ["int64", "int32"], "float_list": ["float64"], "bytes_list": ["bytes"]}
    spec = {
        name: {"dtype": rng.choice(dtypes[kinds[name]]), "shape": shape}
        for name in names
        for shape in [rng.choice([None, None, [-1], [], [2, 2]])]
    }
    spec["absent"] = {"dtype": "int64", "shape": [], "default": 7}
    return records, rng.choice([None, spec])


def test_batches_of_examples():
    in_bulk = in_halves = 0
    for seed in range(600 * SEEDS):
        records, spec = random_examples(random.Random(seed))
        parse = loader.from_items([]).parse_example(spec)._plan.call.function
        try:
            expected = [parse(record) for record in records]
        except loader.FormatError:
            with pytest.raises(loader.FormatError, match=r"record \d of the batch"):
                parse(records)
            continue
        batch = parse(records)
        halves = [records[: len(records) // 2], records[len(records) // 2 :]]
        if together := parse.several(halves):
            assert repr(plain(together)) == repr(plain(list(map(parse, halves)))), seed
            in_halves += 1
        assert repr(plain(batch)) == repr(plain(collate(ListBlock(expected)))), seed
        assert all(c.flags.writeable for c in batch.values() if isinstance(c, np.ndarray))
        with suppress(ValueError):
            in_bulk += bool(example_columns.columns_of(records))
    assert in_bulk > 150 and in_halves > 50

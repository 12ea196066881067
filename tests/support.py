"""Writing shards with other people's writers, and consuming streams."""

import asyncio
import bz2
import csv
import gzip
import io
import json
import lzma
import os
import struct
import sys
import tarfile
import zipfile
import zlib
from contextlib import aclosing
from pathlib import Path

import google_crc32c
import lz4.frame
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

GOLDEN = Path(__file__).parent / "golden"
COMPRESS = {
    "gz": lambda data: gzip.compress(data, mtime=0),
    "zlib": zlib.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "lz4": lambda data: lz4.frame.compress(data, content_checksum=True),
}
KINDS = ["tar", "jsonl", "csv", "tsv", "txt", "tfrecord", "parquet"]
SEEDS = int(os.environ.get("SEEDS", 1))  # multiplies those of the largest property tests
TORCH_WARNINGS = (
    "ignore:'set_vital' is deprecated",
    "ignore:This DataLoader will create",
    "ignore:This process .* is multi-threaded",
)


def tar_bytes(members, format=tarfile.USTAR_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            info.mtime = 1.5 if format == tarfile.PAX_FORMAT else 1  # a PAX header on each
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def tfrecord_bytes(payloads):
    def checksum(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    lengths = [struct.pack("<Q", len(payload)) for payload in payloads]
    return b"".join(
        n + checksum(n) + p + checksum(p) for n, p in zip(lengths, payloads, strict=True)
    )


def parquet_bytes(table, **options):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()


def encode(kind, ids, pad=0, group=7):
    """A shard whose records have these ids, each with `pad` characters that hardly compress."""
    ids = list(ids)
    noise = np.random.default_rng(0).bytes(pad * len(ids) // 2).hex()
    texts = [f"t{n}é{noise[i * pad : (i + 1) * pad]}" for i, n in enumerate(ids)]
    pairs = list(zip(ids, texts, strict=True))
    if kind == "tar":
        members = [m for n, t in pairs for m in [(f"{n}.cls", b"%d" % n), (f"{n}.txt", t.encode())]]
        return tar_bytes(members, tarfile.PAX_FORMAT if len(ids) % 2 else tarfile.USTAR_FORMAT)
    if kind == "jsonl":
        return "".join(json.dumps({"id": n, "text": t}) + "\n" for n, t in pairs).encode()
    if kind in ("csv", "tsv"):
        text = io.StringIO()
        rows = [(n, f'{t}\n"{n}"' if n % 5 == 0 else t) for n, t in pairs]
        csv.writer(text, delimiter="," if kind == "csv" else "\t").writerows(
            [("id", "text"), *rows]
        )
        return text.getvalue().encode()
    if kind == "txt":
        return "".join(f"{n} {t}\n" for n, t in pairs).encode()
    if kind == "tfrecord":
        return tfrecord_bytes([f"{n} {t}".encode() for n, t in pairs])
    table = pa.table({"id": pa.array(ids, pa.int64()), "text": pa.array(texts, pa.string())})
    return parquet_bytes(table, row_group_size=group)


def write(path, ids, **options):
    """Write a shard in the format and compression that `path` names."""
    _, kind, *compression = path.name.split(".")
    if compression == ["zip"]:  # Its members are of unlike lengths.
        ids, edges = list(ids), [0, 1, 3, 6, 10, None]
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for n, span in enumerate(map(slice, edges, edges[1:])):
                archive.writestr(f"{n}.{kind}", encode(kind, ids[span], **options))
        return path
    data = encode(kind, ids, **options)
    path.write_bytes(COMPRESS[compression[0]](data) if compression else data)
    return path


def write_shards(folder, kind, lengths, step=1000, **options):
    """Record j of shard i has the id `step` * i + j."""
    return [
        write(folder / f"{i:03}.{kind}", range(step * i, step * i + length), **options)
        for i, length in enumerate(lengths)
    ]


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 0x55]) + data[offset + 1 :]


def id_of(record):
    if isinstance(record, bytes):
        return int(record.split()[0])
    if "id" in record:
        return record["id"]
    return int(record["cls"] if "cls" in record else record["text"].split()[0])


def ids(records):
    return [id_of(record) for record in records]


def plain(value):
    """A value that == compares in full, dtypes included."""
    if isinstance(value, np.ndarray):
        return (str(value.dtype), value.tolist())
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return value


def consume(stream, count=sys.maxsize, *, use_async=False):
    """The first `count` records, without asking for one more."""
    records = []

    async def collect():
        async with aclosing(aiter(stream)) as iterator:
            async for record in iterator:
                records.append(record)
                if len(records) == count:
                    break

    if count and use_async:
        asyncio.run(collect())
    elif count:
        for record in stream:
            records.append(record)
            if len(records) == count:
                break
    return records


def until_error(stream, kind):
    records = []
    with pytest.raises(kind) as caught:
        for record in stream:
            records.append(record)
    return records, caught.value


def saved(stream):
    return json.loads(json.dumps(stream.state_dict()))


def resumed(stream, state):
    stream.load_state_dict(state)
    return stream


def assert_reads_and_resumes(stream, expected):
    assert list(stream) == expected
    for stop in range(1, len(expected) + 1):
        consume(stream, stop)
        assert list(resumed(stream, saved(stream))) == expected[stop:]


def on_ranks(stream, count, epoch=0):
    """The stream as each of `count` ranks has it."""
    streams = [stream.distribute(rank, count) for rank in range(count)]
    for each in streams:
        each.set_epoch(epoch)
    return streams


def flat(lists):
    return [item for items in lists for item in items]


def all_ids(lengths, step=1000):
    """Those of `write_shards`."""
    return [step * shard + row for shard, length in enumerate(lengths) for row in range(length)]

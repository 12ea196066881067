"""Feed our parsers damaged files. Run it as `python scripts/fuzz.py SECONDS [FIRST_SEED]`.

For each, nothing but FormatError may escape; the records and their positions must not depend on
how the bytes are cut; and a parser that starts after any record must give the rest.
"""

import io
import json
import random
import sys
import tarfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa

from loader.errors import FormatError
from loader.formats import examples, parser_for, tfrecord
from loader.formats.arrow_ipc import ArrowDecoder
from loader.formats.example_parser import ExampleParser
from loader.formats.parser import FormatOptions
from training import add_member

ROWS = [{"id": n, "text": 'é "q",\n;' * (n % 3), "x": [n / 2, -1e9]} for n in range(7)]
_TOKENS = [b'"', b",", b"\n", b"\r", b"[", b"]", b"\xff" * 4, b"\\", b"9" * 30, b"[" * 2000]


def _tar(format: int) -> bytes:
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for n in range(5):
            for field in ("cls", "txt"):
                add_member(archive, f"{'long' * 30 * (n % 2)}{n}.{field}", b"x" * 300 * n)
        end = archive.offset + 1024
    return file.getvalue()[:end]


def _arrow(new: Callable[..., Any]) -> bytes:
    table, file = pa.Table.from_pylist(ROWS), io.BytesIO()
    table = table.append_column("kind", table["text"].dictionary_encode())
    with new(file, table.schema) as writer:
        writer.write_table(table, 3)
    return file.getvalue()


@cache
def samples() -> list[tuple[str, bytes]]:
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in ROWS).encode()
    cells = "".join(f'{n},"a ""{n}""\nb",{n / 2}\r\n' for n in range(7))
    return [
        ("webdataset", _tar(tarfile.GNU_FORMAT)),
        ("webdataset", _tar(tarfile.PAX_FORMAT)),
        ("tfrecord", b"".join(tfrecord.framed(examples.serialized(row)) for row in ROWS)),
        ("jsonl", lines),
        ("text", lines),
        ("json", json.dumps(ROWS, indent=1, ensure_ascii=False).encode()),
        ("csv", f"\ufeffid,text,x\r\n{cells}".encode()),
        ("arrow", _arrow(pa.ipc.new_stream)),
        ("arrow", _arrow(pa.ipc.new_file)),
        ("example", examples.serialized(ROWS[2])),
    ]


def mutated(data: bytes, format: str, rng: random.Random) -> bytes:
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at, length = rng.randrange(len(changed) + 1), rng.choice([1, 4, 40, 512, 1024])
        if format == "webdataset" and rng.random() < 0.5:
            _forge_header(changed, at - at % 512, rng)
            continue
        changed[at : at + rng.choice([0, 1, 1, length, length, len(data)])] = rng.choice(
            [b"", rng.randbytes(1), bytes(length), rng.choice(_TOKENS), data[at // 2 :][:length]]
        )
    return bytes(changed)


def _forge_header(data: bytearray, at: int, rng: random.Random) -> None:
    """Change a field and mend the checksum, to reach the code behind it."""
    if len(block := data[at : at + 512]) == 512:
        block[rng.choice([0, 2, 124, 130, 134, 156, 156, 345])] = rng.choice(
            b"\x80\xff07xLSg5./ \0"
        )
        block[148:156] = b" " * 8
        block[148:156] = b"%06o\0 " % sum(block)
        data[at : at + 512] = block


def parsed(
    format: str, data: bytes, options: FormatOptions, step: int, start: tuple[int, int] = (0, 0)
) -> list[tuple[str, int, int]]:
    parser = parser_for(format, "shard", "shard", options)

    def feed(offset: int) -> None:
        with suppress(FormatError):
            for at in range(offset, len(data), step):
                parser.feed(data[at : at + step])
            parser.finish()

    if start[0]:
        if parser.needs_head:
            feed(0)
            parser.drain()
        parser.jump(*start)
    feed(start[0])
    block, ends, numbers = parser.drain()
    return list(zip(map(repr, block.rows()), ends, numbers, strict=True))


def fuzz(seed: int) -> str:
    """Try one damaged file, and return its format."""
    rng = random.Random(seed)
    format, data = rng.choice(samples())
    data = mutated(data, format, rng)
    if format in ("example", "arrow"):
        with suppress(FormatError):
            ExampleParser(None)(data) if format == "example" else _decode_arrow(data)
        return format
    options = FormatOptions(max_record_bytes=rng.choice([1 << 20, 1 << 20, 2500, 60]))
    for each in (options, replace(options, skips_damage=True)):
        whole = parsed(format, data, each, 1 << 20)
        assert (
            parsed(format, data, each, max(len(data) // 200, rng.choice([1, 7, 700]))) == whole
        ), seed
        if whole:
            stop = rng.randrange(len(whole))
            assert parsed(format, data, each, 300, whole[stop][1:]) == whole[stop + 1 :], seed
    return format


def _decode_arrow(data: bytes) -> None:
    decoder = ArrowDecoder("shard", None, None, 1 << 20)
    decoder.feed(data)
    for _, block in decoder.batches():
        _ = block and block.rows()
    decoder.finish()


def main() -> None:
    warnings.filterwarnings("ignore", ".*comes back after others")
    deadline, seed = time.monotonic() + float(sys.argv[1]), int((*sys.argv, "0")[2])
    counts: Counter[str] = Counter()
    try:
        while time.monotonic() < deadline:
            counts[fuzz(seed)] += 1
            seed += 1
    finally:
        print(f"{counts.total():,} files passed, up to seed {seed}: {dict(counts)}")


if __name__ == "__main__":
    main()

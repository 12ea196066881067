"""What one long record costs, and that it is read as a short one is."""

import json
import random
import tracemalloc

import pytest

import loader
from loader.formats import csv, csv_long_rows, json_array, parser_for
from loader.formats.parser import FormatOptions
from support import tfrecord_bytes

SIZE = 10_000_000
TEXTS = {
    "plain": "x",
    "quotes and lines": 'some "words", ' * 7 + "\n",
    "not ASCII": "é" + "x" * 999,
}


@pytest.mark.parametrize("kind", ["csv", "json", "tfrecord"])
@pytest.mark.parametrize("content", TEXTS)
def test_a_long_record_is_held_about_twice(tmp_path, kind, content):
    text = TEXTS[content] * (SIZE // len(TEXTS[content]))
    data, record = {
        "csv": (('txt\n"' + text.replace('"', '""') + '"\n').encode(), {"txt": text}),
        "json": (json.dumps([{"txt": text}], ensure_ascii=False).encode(), {"txt": text}),
        "tfrecord": (tfrecord_bytes([text.encode()]), text.encode()),
    }[kind]
    (tmp_path / f"a.{kind}").write_bytes(data)
    stream = loader.read(tmp_path / f"a.{kind}", max_buffer_bytes=1 << 20)
    assert list(stream) == [record]
    # Python asks for more room than it touches when it converts text that is not ASCII, and a
    # buffer that grows asks for up to an eighth more than it holds.
    most = 3.2 if (kind, content) == ("json", "not ASCII") else 2.6
    tracemalloc.start()
    try:
        assert sum(1 for _ in stream) == 1
        assert tracemalloc.get_traced_memory()[1] < most * len(data)
    finally:
        tracemalloc.stop()


def outcome(data, step, options):
    parser, failure = parser_for("csv", "a.csv", "a.csv", options), None
    try:
        for at in range(0, len(data), step):
            parser.feed(data[at : at + step])
        parser.finish()
    except loader.FormatError as error:
        failure = str(error)
    block, *places = parser.drain()
    return (block.rows(), *places), list(map(str, parser.skipped)), failure


def test_long_csv_rows_give_the_records_positions_and_errors_of_short_ones(monkeypatch):
    rng, cases = random.Random(0), []
    cells = ["", "a", "é", '""', '"a,""😀""\r\nb"', '"\r"', 'a"b'] * 5 + [
        '"',
        '"a"b',
        "\udcff",
        ",",
    ]
    for _ in range(2000):
        width, ending = rng.randint(1, 2), rng.choice(["\n", "\r\n", "\r"])
        rows = [",".join(rng.choices(cells, k=width)) for _ in range(6)]
        text = ending.join([",".join("ab"[:width]), *rows]) + rng.choice(["", ending])
        options = FormatOptions(
            quotechar=rng.choice(['"', '"', None]),
            max_record_bytes=rng.choice([20, 1000, 1000]),
            skips_damage=rng.random() < 0.5,
        )
        cases.append((text.encode(errors="surrogateescape"), rng.choice([1, 7]), options))
    usual = [outcome(*case) for case in cases]
    assert sum(len(rows) for (rows, _, _), _, _ in usual) > 5000
    monkeypatch.setattr(csv, "LONG_RECORD", 0)
    monkeypatch.setattr(csv_long_rows, "_SHORTEST_STEP", 1)
    assert [outcome(*case) for case in cases] == usual


def test_long_json_elements_end_at_their_byte(monkeypatch):
    monkeypatch.setattr(json_array, "LONG_RECORD", 2)
    parser = parser_for("json", "a.json", "a.json", FormatOptions())
    parser.feed('["é😀abc", "ü"]'.encode())
    parser.finish()
    assert list(parser.drain()[1]) == [12, 18]

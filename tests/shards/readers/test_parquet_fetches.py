"""Small row groups share requests and chunks, and the next shard may begin before its turn."""

import asyncio
import random
import threading
import zipfile
from contextlib import aclosing, closing
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from loader.formats.parquet import ParquetShard
from loader.runtime.iterators import chunks_of
from loader.shards.readers.parquet_fetches import Fetcher
from loader.stages.parts.inputs import Input
from loader.stages.parts.ring import Ring
from loader.stores.local import LocalFile
from loader.stores.window import Window
from support import ids, until_error, write

GROUPS, ROWS, ROW_BYTES = 60, 100, 2000
OPTIONS = {"max_buffer_bytes": 8 << 20, "connections": 1}


def table_at(path, groups=GROUPS):
    rng, count = random.Random(0), groups * ROWS
    columns = {name: [rng.randbytes(ROW_BYTES // 2) for _ in range(count)] for name in "ab"}
    pq.write_table(table := pa.table({"id": range(count), **columns}), path, row_group_size=ROWS)
    return table


@pytest.fixture
def short_fragments(monkeypatch):
    """A fetch then holds one row group, and a column lies in several fragments."""
    set_up = Window.__post_init__

    def shorter(window):
        set_up(window)
        window.fragment_bytes = window.passing_bytes = 130_000
        window.fetch_bytes = 2 * window.fragment_bytes

    monkeypatch.setattr(Window, "__post_init__", shorter)


def test_a_fast_link_gets_few_requests_and_sends_each_byte_once(site, short_fragments):
    table = table_at(path := site.folder / "a.parquet")
    assert list(loader.read(site.url(path.name), **OPTIONS)) == table.to_pylist()
    assert site.stats()["requests"] < GROUPS // 3
    assert site.stats()["bytes_sent"] <= path.stat().st_size


@pytest.mark.parametrize("mode", ["reset", "reset-once", "random", "norange", "redirect"])
def test_a_shared_request_rides_out_faults(site, short_fragments, mode):
    table = table_at(site.folder / "a.parquet")
    stream = loader.read(site.url("a.parquet", mode), connections=1, read_timeout=1)
    assert list(stream) == table.to_pylist()


def test_a_file_that_changes_under_a_shared_request_is_refused_in_its_turn(site, short_fragments):
    table = table_at(site.folder / "a.parquet")
    stream = loader.read(site.url("a.parquet", "changed"), **OPTIONS)
    rows, error = until_error(stream, loader.FetchError)
    assert "changed" in str(error) and rows == table.to_pylist()[: len(rows)]
    assert len(rows) >= (GROUPS // 2 - 2) * ROWS


@pytest.mark.parametrize(
    "options",
    [{"columns": ["id", "a"]}, {"filters": [("id", "in", [n * 2 * ROWS for n in range(30)])]}],
)
def test_what_is_left_out_is_not_fetched(site, short_fragments, options):
    table_at(path := site.folder / "a.parquet")
    rows = list(loader.read(site.url(path.name), **OPTIONS, **options))
    assert rows == pq.read_table(path, **options).to_pylist()
    assert site.stats()["bytes_sent"] < 0.55 * path.stat().st_size


async def test_leaving_early_closes_a_shared_request(tmp_path, short_fragments, monkeypatch):
    table_at(tmp_path / "a.parquet")
    opened, open_file, kept, fragments = [], LocalFile._open, [], Fetcher.fragments
    # The collector would close the request too, some time later.
    monkeypatch.setattr(Fetcher, "fragments", lambda *it: kept.append(it) or fragments(*it))
    monkeypatch.setattr(LocalFile, "_open", lambda *it: opened.append(open_file(*it)) or opened[-1])
    async with aclosing(aiter(loader.read(tmp_path, **OPTIONS))) as rows:
        for _ in range(15 * ROWS):
            await anext(rows)
        while all(file.closed for file in opened):  # It may be between two requests.
            await anext(rows)
            await asyncio.sleep(0)
    assert all(file.closed for file in opened)


def test_a_shared_request_leaves_its_connection_for_the_next(site, short_fragments, monkeypatch):
    table_at(site.folder / "a.parquet")
    stops, ended, read = [], [], Fetcher._read

    async def to_its_end(fetcher, first, stop):
        stops.append(stop)
        async for fragment in read(fetcher, first, stop):
            yield fragment
        ended.append(stop)

    monkeypatch.setattr(Fetcher, "_read", to_its_end)
    assert len(ids(loader.read(site.url("a.parquet"), **OPTIONS))) == GROUPS * ROWS
    assert sorted(ended) == sorted(stops) and len(stops) < GROUPS // 3


@pytest.mark.parametrize("options", [{"retries": 0}, {"prefetch_input_elements": 40}])
def test_no_request_is_kept_open_without_retries_or_among_many(site, short_fragments, options):
    table_at(site.folder / "a.parquet")
    assert len(ids(loader.read(site.url("a.parquet"), **OPTIONS, **options))) == GROUPS * ROWS
    assert site.stats()["requests"] >= GROUPS


@pytest.mark.parametrize("is_resumed", [False, True])
def test_the_first_shuffled_rows_fetch_little(site, is_resumed):
    table_at(first := site.folder / "0.parquet", 100)
    for shard in range(1, 8):
        (site.folder / f"{shard}.parquet").hardlink_to(first)
    stream = loader.read(site.url("{0..7}.parquet"), connections=1).shuffle(buffer_size=1000)
    if is_resumed:
        with closing(iter(stream)) as rows:
            assert len(list(islice(rows, 5000))) == 5000
            stream.load_state_dict(rows.state_dict())
        site.reset()
    with closing(iter(stream)) as rows:
        next(rows)
    # Each shard has 20 MB, and may get a few fetches ahead of its 400 rows that are needed.
    assert site.stats()["bytes_sent"] < 8 * (6 << 20)


def test_small_row_groups_share_a_chunk(tmp_path):
    path = write(tmp_path / "a.parquet", range(6000), group=10)
    chunks = list(chunks_of(loader.read(path)._plan))
    assert ids(row for chunk in chunks for row in chunk.rows()) == list(range(6000))
    assert len(chunks) < 20


@pytest.mark.parametrize(
    ("mode", "options", "is_early"),
    [("ok", {}, True), ("norange", {}, False), ("ok", {"num_parallel_calls": 1}, False)],
)
def test_the_next_shard_begins_while_the_caller_waits(site, monkeypatch, mode, options, is_early):
    def waiting(shard, group, *rest):
        if shard._shard.endswith("b.parquet"):
            has_begun.set()
        elif group == 19:
            in_time.append(has_begun.wait(20 if is_early else 0.3))
        return decode(shard, group, *rest)

    has_begun, in_time, decode = threading.Event(), [], ParquetShard.decode
    monkeypatch.setattr(ParquetShard, "decode", waiting)
    monkeypatch.setattr("loader.shards.readers.reading.CORES", 2)
    tables = [table_at(site.folder / f"{name}.parquet", 20) for name in "ab"]
    urls = [site.url("a.parquet"), site.url("b.parquet", mode)]
    stream = loader.read(urls, max_buffer_bytes=16 << 20, connections=1, **options)
    assert list(stream) == pa.concat_tables(tables).to_pylist()
    assert in_time == [is_early]


def test_a_look_at_the_first_rows_decodes_no_other_shard(tmp_path, monkeypatch):
    for name in "ab":
        table_at(tmp_path / f"{name}.parquet", 4)
    decoded, decode = set(), ParquetShard.decode
    monkeypatch.setattr(ParquetShard, "decode", lambda *it: decoded.add(it[0]) or decode(*it))
    assert ids(islice(loader.read(tmp_path), 5)) == list(range(5))
    assert len(decoded) == 1


def test_the_end_of_a_member_does_not_begin_the_next_archive(tmp_path, monkeypatch):
    table_at(tmp_path / "a.parquet", 4)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.parquet", "a.parquet")
    calls = []
    monkeypatch.setattr(Ring, "_make_way", lambda ring, index: calls.append(index))
    assert len(list(loader.read(tmp_path / "a.zip", max_buffer_bytes=4 << 20))) == 4 * ROWS
    assert not calls
    assert len(list(loader.read(tmp_path / "a.parquet", max_buffer_bytes=4 << 20))) == 4 * ROWS
    assert calls


def test_a_reader_serves_many_row_groups_and_keeps_no_bytes_between_them(tmp_path, monkeypatch):
    table, open_reader = table_at(tmp_path / "a.parquet"), ParquetShard._open
    shards, idle = [], []

    def counted(shard, *arguments, **options):
        shards.append(shard)
        return open_reader(shard, *arguments, **options)

    monkeypatch.setattr(ParquetShard, "_open", counted)
    drop = ParquetShard.drop_readers
    monkeypatch.setattr(ParquetShard, "drop_readers", lambda it: idle.extend(it._idle) or drop(it))
    assert list(loader.read(tmp_path, columns=["id"])) == table.select(["id"]).to_pylist()
    assert len(shards) <= 5  # One checks the footer, and four fetches may be under way.
    assert {len(source.fragments) for source, _ in idle} == {0}
    assert not shards[0]._idle


@pytest.mark.parametrize(("cycle_length", "times"), [(1, 2), (2, 1)])
def test_only_a_shard_that_is_read_alone_has_chunks_of_two_blocks(
    tmp_path, monkeypatch, cycle_length, times
):
    texts = [f"{number:02000}" for number in range(20_000)]
    for name in "ab":
        pq.write_table(pa.table({"text": texts}), tmp_path / f"{name}.parquet", row_group_size=100)
    sizes, hold = [], Input._hold
    monkeypatch.setattr(
        Input,
        "_hold",
        lambda it, chunk: sizes.append(chunk.nbytes if chunk else 0) or hold(it, chunk),
    )
    stream = loader.read(tmp_path, cycle_length=cycle_length, max_buffer_bytes=32 << 20)
    assert sum(1 for _ in stream) == 40_000
    block_bytes = Window(32 << 20, cycle_length, open_shards=2).block_bytes
    assert 0.75 * times * block_bytes < max(sizes) <= times * block_bytes

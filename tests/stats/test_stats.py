"""`stats()`. Each bottleneck is built to outweigh all else many times over."""

import asyncio
import json
import pickle
import time
from collections import OrderedDict, UserDict, namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest
import torch.utils.data

import loader
from loader.formats.lines import JsonLinesParser
from loader.stats import sizes
from servers import answering, send_file
from support import TORCH_WARNINGS, consume, encode, write, write_shards


def by_name(stream):
    return {stage.name: stage for stage in stream.stats().stages}


def dawdle(record):
    time.sleep(0.01)
    return record


async def dawdle_later(record):
    await asyncio.sleep(0.01)
    return record


def quick(record):
    return record


def verdict(stream):
    stats = stream.stats()
    assert str(stats).endswith(f"\n{stats.advice}") and ". " not in stats.advice
    return stats.bottleneck, stats.advice


@pytest.mark.parametrize("use_async", [False, True])
def test_each_stage_has_a_row_in_order(tmp_path, use_async):
    paths = write_shards(tmp_path, "tfrecord", [300, 300], pad=1000)
    stream = loader.read(paths).shuffle().filter(lambda r: r[:1] == b"1").map(quick)
    stream = stream.prefetch(9).batch(50).prefetch(2)
    count = sum(map(len, consume(stream, use_async=use_async)))
    stages = stream.stats().stages
    assert [(stage.name, stage.records) for stage in stages] == [
        ("fetch", None),
        ("parse", 600),
        ("shuffle", 600),
        ("filter(<lambda>)", count),
        ("map(quick)", count),
        ("prefetch", count),
        ("batch", 9),
        ("prefetch", 9),
    ]
    assert stages[0].bytes == sum(path.stat().st_size for path in paths)
    assert stages[1].bytes == pytest.approx(600 * 1010, rel=0.02)
    assert stages[-1].bytes == pytest.approx(count * 1010, rel=0.02)
    assert [s.name for s in stages if s.queue_fill is not None] == ["parse", "prefetch", "prefetch"]
    assert all(stage.busy > 0 for stage in stages[:-1])


def test_they_stand_still_once_the_iterator_has_ended_and_travel_as_json_or_pickles():
    stream = loader.from_items(range(10)).map(quick)
    assert (stream.stats().stages, stream.stats().bottleneck) == ([], None)
    consume(stream, 5)
    assert stream.stats().seconds == stream.stats().seconds > 0
    list(stream)
    figures = stream.stats().as_dict()
    assert json.loads(json.dumps(figures)) == figures == stream.stats().as_dict()
    assert pickle.loads(pickle.dumps(stream.stats())).as_dict() == figures
    assert 0 < figures["waiting"] <= figures["seconds"] and figures["records"] == 10


def test_the_streams_of_a_mix_and_of_an_interleave_have_rows_of_their_own():
    nested = loader.from_items([2, 3]).interleave(lambda n: loader.from_items(range(n)))
    stream = loader.mix([nested, loader.from_items(range(7)).map(quick)], stop="all").repeat(2)
    list(stream)
    assert [(stage.name, stage.records) for stage in stream.stats().stages] == [
        ("source 0: from_items", 4),
        ("source 0: interleave: from_items", 10),
        ("source 0: interleave", 10),
        ("source 1: from_items", 14),
        ("source 1: map(quick)", 14),
        ("mix", 24),
        ("repeat", 24),
    ]


@pytest.mark.parametrize("workers", [0, 2])
def test_retries_and_rows_are_gathered_across_workers(site, workers):
    urls = [site.url(path.name, "503") for path in write_shards(site.folder, "jsonl", [20, 30])]
    stream = loader.read(urls).map(lambda r: r).batch(10)
    stream = stream.parallel(workers) if workers else stream
    list(stream)
    assert stream.stats().retries == site.stats()["faults"] == 4
    stages = by_name(stream)
    assert (stages["parse"].records, stages["batch"].records) == (50, 5)
    assert stages["fetch"].bytes == site.stats()["bytes_sent"]


@pytest.mark.filterwarnings(*TORCH_WARNINGS, "ignore:skipping a damaged record")
def test_they_are_gathered_from_the_workers_of_a_dataloader(tmp_path):
    for path in write_shards(tmp_path, "jsonl", [5, 6, 7]):
        path.write_bytes(path.read_bytes() + b"bad\n")
    stream = loader.read(tmp_path, on_error="skip")
    dataset = stream.to_torch()
    for workers in (3, 2):
        assert len(list(torch.utils.data.DataLoader(dataset, None, num_workers=workers))) == 18
        assert stream.stats() == {"records": 18, "skipped": 3}
        assert by_name(stream)["parse"].records == 18


def test_sizes_are_estimated_without_running_a_records_code():
    class Touchy:
        def __getattr__(self, name):
            raise AssertionError(name)

    loop = []
    loop.append(loop)
    assert sizes.of_value([loop]) == 0 and sizes.of_value([Touchy()]) == 8
    record = {"a": np.zeros((2, 3), np.float32), "b": (b"xy", torch.zeros(5)), "c": ["abc"] * 4}
    assert sizes.of_value([record] * 10) == 10 * (24 + 22 + 12)


def test_one_large_field_counts_in_any_kind_of_record():
    image = np.zeros(10_000, np.uint8)
    wide = {"jpg": image, **dict.fromkeys(range(40), 1)}
    pair, sample = namedtuple("Pair", "jpg cls"), make_dataclass("Sample", ["jpg", "cls"])
    records = wide, OrderedDict(wide), UserDict(wide), [image, 1], pair(image, 1), sample(image, 1)
    assert [sizes.of_value(record) // 1000 for record in records] == [10] * 6


class TestTheBottleneck:
    @pytest.mark.parametrize("kind", ["tar", "parquet"])
    def test_the_network(self, kind):
        data = encode(kind, range(20))

        def respond(handler):
            time.sleep(0.2)
            send_file(handler, data)

        with answering(respond) as base:
            stream = loader.read(
                [f"{base}/{n}.{kind}" for n in range(3)], prefetch_input_elements=0
            )
            list(stream := stream.map(quick, num_parallel_calls=2).batch(4).prefetch(2))
        name, advice = verdict(stream)
        assert name == "network" and "the network" in advice and "cache=" in advice
        assert by_name(stream)["fetch"].waiting > 0.4

    def test_parsing(self, site):
        (site.folder / "a.csv").write_text("a,b,c,d\n" + "1,2.5,x,4\n" * 100_000)
        list(stream := loader.read(site.url("a.csv")).take(100_000))
        name, advice = verdict(stream)
        assert name == "parsing" and "parallel(n)" in advice

    def test_parsing_is_not_blamed_on_the_stage_that_it_interrupts(self, tmp_path, monkeypatch):
        parse = JsonLinesParser.parse
        monkeypatch.setattr(JsonLinesParser, "parse", lambda *args: dawdle(parse(*args)))
        monkeypatch.setattr(JsonLinesParser, "slice_bytes", 200)

        async def give_way(record):
            await asyncio.sleep(1e-9)

        list(stream := loader.read(write(tmp_path / "a.jsonl", range(300))).map(give_way))
        assert verdict(stream)[0] == "parsing"

    @pytest.mark.parametrize("function", [dawdle, dawdle_later])
    @pytest.mark.parametrize("calls", [None, 2])
    def test_a_named_map(self, site, function, calls):
        write(site.folder / "a.tar", range(60))
        stream = loader.read(site.url("a.tar")).map(quick).map(function, num_parallel_calls=calls)
        list(stream := stream.map(len, num_parallel_calls=2).prefetch(2))
        name, advice = verdict(stream)
        assert name == f"map({function.__name__})" and name in advice
        assert ("2 calls at once" if calls else "num_parallel_calls=AUTOTUNE") in advice
        stages = by_name(stream)
        assert stages[name].busy > 0.4 > stages["map(len)"].busy
        assert stages["map(len)"].waiting > 0.2

    def test_a_map_in_a_worker(self, tmp_path):
        stream = loader.read(write_shards(tmp_path, "jsonl", [20, 20]))
        list(stream := stream.map(lambda record: time.sleep(0.04)).parallel(2))
        assert verdict(stream)[0] == "map(<lambda>)"

    @pytest.mark.parametrize("use_async", [False, True])
    async def test_the_consumer(self, tmp_path, use_async):
        stream = loader.read(write(tmp_path / "a.tar", range(50))).map(quick).batch(1).prefetch(4)
        if use_async:
            async for batch in stream:
                await dawdle_later(batch)
        else:
            list(map(dawdle, stream))
        name, advice = verdict(stream)
        assert name == "consumer" and "the consumer" in advice
        assert by_name(stream)["prefetch"].queue_fill > 0.5


def test_the_counts_of_ended_workers_are_added_up_and_not_kept(light_workers):
    records = iter(loader.from_items(range(6)).map(abs).parallel(2).repeat(20))
    assert len(list(records)) == 120 and len(records.iteration.snapshot().workers) == 1
    assert {stage.records for stage in records.stats().stages} == {120}

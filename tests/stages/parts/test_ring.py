import asyncio
import json
import math
from contextlib import aclosing

import pytest

import loader
from loader.records import Chunk, ListBlock, SourceProgress, Start
from loader.stages.parts.ring import Ring, RingOptions
from support import GOLDEN, consume, ids, resumed, saved, write, write_shards

CASES = json.loads((GOLDEN / "interleave.json").read_text())["cases"]


@pytest.mark.parametrize("number", range(len(CASES)))
def test_the_order_is_that_of_tf_data(tmp_path, recut, number):
    case = CASES[number]
    recut(number)
    stream = loader.read(
        write_shards(tmp_path, ["jsonl", "parquet"][number % 2], case["lengths"], step=100),
        cycle_length=case["cycle_length"],
        block_length=case["block_length"],
        num_parallel_calls=[None, 1, 2, loader.AUTOTUNE][number % 4],
    )
    assert ids(stream) == case["order"]
    for stop in range(1, len(case["order"]), 4):
        consume(stream, stop)
        assert ids(resumed(stream, saved(stream))) == case["order"][stop:]


@pytest.mark.parametrize("cycle_length", [None, 2])
@pytest.mark.parametrize("use_async", [False, True])
def test_out_of_order_a_stalled_shard_holds_up_no_other(site, cycle_length, use_async):
    write_shards(site.folder, "jsonl", [100] * 6)
    urls = [site.url("000.jsonl", "stall"), site.url("{001..005}.jsonl")]
    stream = loader.read(urls, cycle_length=cycle_length, deterministic=False, read_timeout=9999)
    others = consume(stream.filter(lambda record: record["id"] >= 1000), 500, use_async=use_async)
    assert sorted(ids(others)) == [1000 * i + j for i in range(1, 6) for j in range(100)]


def test_out_of_order_there_is_no_state(tmp_path):
    stream = loader.read(write(tmp_path / "a.jsonl", [1]), deterministic=False)
    with pytest.raises(loader.StateError, match="deterministic=False"):
        stream.state_dict()


class Inputs:
    """Endless inputs that count what is asked of them. A chunk is 1 record and 10 bytes."""

    def __init__(self):
        self.produced, self.busy, self.most_busy = {}, 0, 0

    async def open(self, index, position, cues):
        self.produced[index] = 0
        while True:
            self.busy += 1
            self.most_busy = max(self.most_busy, self.busy)
            await asyncio.sleep(0)
            self.busy -= 1
            self.produced[index] += 1
            yield Chunk(ListBlock([index]), Start(None), nbytes=10)

    async def run(self, *, calls=3, ahead=0, records=5, nbytes=math.inf):
        options = RingOptions(3, 1, True, calls, ahead, records, nbytes)
        async with aclosing(Ring(99, self.open, options, SourceProgress()).chunks(None)) as chunks:
            await anext(chunks)
            for _ in range(300):
                await asyncio.sleep(0)
        return self


@pytest.mark.parametrize("calls", [1, 2, 3])
async def test_num_parallel_calls_bounds_the_inputs_being_read(calls):
    assert (await Inputs().run(calls=calls)).most_busy == calls


@pytest.mark.parametrize("ahead", [0, 4])
async def test_prefetch_input_elements_opens_inputs_before_their_turn(ahead):
    assert sorted((await Inputs().run(ahead=ahead)).produced) == list(range(3 + ahead))


async def test_each_input_is_buffered_up_to_its_limits():
    assert (await Inputs().run(records=5)).produced == {0: 6, 1: 5, 2: 5}
    assert (await Inputs().run(records=50, nbytes=30)).produced == {0: 3, 1: 3, 2: 3}


@pytest.mark.parametrize(("ahead", "opened"), [(None, 3), (0, 1), (5, 6)])
async def test_the_next_shards_are_fetched_while_the_first_is_read(site, ahead, opened):
    write_shards(site.folder, "jsonl", [9] * 9)
    stream = loader.read(site.url("{000..008}.jsonl"), prefetch_input_elements=ahead)
    async with aclosing(aiter(stream)) as iterator:
        await anext(iterator)
        while len(site.stats()["files"]) < opened:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
    assert len(site.stats()["files"]) == opened


@pytest.mark.parametrize(("calls", "caller", "due"), [(6, 1, [3]), (6, 2, []), (5, 1, [])])
async def test_an_active_input_makes_way_for_its_successor_if_no_limit_forbids(calls, caller, due):
    def opener(index, position, cues):
        all_cues[index] = cues
        return Inputs().open(index, position, cues)

    all_cues, options = {}, RingOptions(2, 1, True, calls, 4, 5)
    async with aclosing(Ring(99, opener, options, SourceProgress()).chunks(None)) as chunks:
        await anext(chunks), await anext(chunks)
        all_cues[caller].make_way()
    assert [index for index, cues in all_cues.items() if cues.due.is_set()] == [0, 1, *due]
    assert [index for index, cues in all_cues.items() if cues.active.is_set()] == [0, 1]

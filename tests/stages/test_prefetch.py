"""`prefetch` on a 50 ms source. What the source has done shows the overlap, not a clock."""

import asyncio
import time
from contextlib import aclosing, closing

import pytest

import loader

NUMBERS = loader.from_items(range(10))


def source(made, last):
    async def slow(number):
        await asyncio.sleep(0.05)
        made.append(number)
        return number

    stream = loader.from_items(range(100)).map(slow).prefetch(3)
    return stream if last else stream.map(int)


@pytest.mark.parametrize("last", [True, False])
def test_works_ahead_of_a_busy_consumer_up_to_its_bound(last):
    made = []
    with closing(iter(source(made, last))) as iterator:
        for taken in (1, 2):
            assert next(iterator) == taken - 1
            while len(made) < taken + 3:
                time.sleep(0.05)
            time.sleep(0.2)
            assert len(made) == taken + 3


@pytest.mark.parametrize("last", [True, False])
async def test_works_ahead_of_an_async_consumer(last):
    made = []
    async with aclosing(aiter(source(made, last))) as iterator:
        await anext(iterator)
        while len(made) < 4:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.2)
        assert made == [0, 1, 2, 3]


def test_without_it_no_function_runs_ahead():
    made = []
    with closing(iter(NUMBERS.map(made.append))) as iterator:
        next(iterator)
        time.sleep(0.1)
        assert made == [0]

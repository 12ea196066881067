"""`filter`."""

import asyncio

import loader

NUMBERS = loader.from_items(range(10))


async def negated(number):
    await asyncio.sleep(0.001 * (number % 3))
    return -number


def test_filter():
    assert list(NUMBERS.filter(lambda n: n % 3)) == [1, 2, 4, 5, 7, 8]
    assert list(NUMBERS.filter(negated)) == list(range(1, 10))

"""`flat_map`."""

import itertools

import loader
from support import consume, resumed, saved, until_error

NUMBERS = loader.from_items(range(10))
RECORDS = loader.from_items([{"a": 1, "b": "x"}, {"a": 2, "b": "y"}])


def test_flat_map_takes_any_iterable_lazily():
    assert list(NUMBERS.take(4).flat_map(range)) == [0, 0, 1, 0, 1, 2]
    assert list(NUMBERS.take(3).flat_map(NUMBERS.take)) == [0, 0, 1]
    assert list(RECORDS.batch(2).flat_map(lambda batch: batch)) == list(RECORDS)
    endless = NUMBERS.flat_map(itertools.count)
    consume(endless, 5000)
    assert consume(resumed(endless, saved(endless)), 2) == [5000, 5001]


def test_flat_map_gives_what_came_before_an_error():
    stream = NUMBERS.flat_map(lambda n: (6 // (3 - i) for i in range(n)))
    records, error = until_error(stream, ZeroDivisionError)
    assert records == [2, 2, 3, 2, 3, 6, 2, 3, 6] and "item 4" in error.__notes__[0]

"""`take` and `skip`, also around a `repeat`."""

import loader

NUMBERS = loader.from_items(range(10))


def test_take_skip_and_repeat():
    assert list(NUMBERS.skip(2).take(3).repeat(2)) == [2, 3, 4] * 2
    assert list(NUMBERS.take(99)) == list(NUMBERS.skip(0)) == list(range(10))
    assert list(NUMBERS.take(0).repeat()) == list(NUMBERS.skip(99)) == list(NUMBERS.repeat(0)) == []
    assert list(NUMBERS.repeat().skip(18).take(4)) == [8, 9, 0, 1]

import random

import pytest

from loader.records import History, Numbered


def depth(history):
    return 1 + max(depth(history.inner), depth(history.later)) if history.later else 0


@pytest.mark.parametrize("kept", [1, 10, 300, 10**9])
def test_it_knows_the_kept_records_and_stays_shallow(kept):
    rng, history, count = random.Random(kept), History.starting("start", 5), 5
    assert history.after(4) == "start"
    for _ in range(3000):
        earlier, numbers = history, range(count, count + rng.randint(1, 4))
        history, count = history.plus(count, Numbered("n", numbers)), numbers.stop
        history = history.since(oldest := max(5, count - kept))
        for number in (oldest, rng.randrange(oldest, count), count - 1):
            assert (history.after(number), history.origin(number)) == (number + 1, f"n {number}")
        assert earlier.after(numbers.start - 1) in (numbers.start, "start")
        assert history.chunks <= kept
    assert depth(history) <= 2 * history.chunks.bit_length()

"""A call on a part of a pipeline, which was meant for the whole, says so."""

import pytest

import loader
from support import consume, resumed, saved

WHOLES = {
    "batch": lambda part: part.shuffle().batch(2),
    "mix": lambda part: loader.mix([part.map(abs)]),
    "to_torch": lambda part: part.batch(2).to_torch(),
    "to_dataloader": lambda part: part.to_dataloader(),
    "interleave": lambda part: loader.from_items([0]).interleave(lambda _: part.take(3)),
    "flat_map": lambda part: loader.from_items([0]).flat_map(lambda _: part),
}


@pytest.mark.parametrize("name", WHOLES)
def test_the_state_of_a_part_that_never_ran(name):
    part = loader.from_items(range(9))
    start = saved(part)
    consume(WHOLES[name](part), 1)
    with pytest.warns(UserWarning, match="only as a part"):
        assert saved(part) == start
    assert list(resumed(part, start)) == list(range(9)) and saved(part) != start


@pytest.mark.parametrize("name", ["batch", "mix", "to_dataloader"])
@pytest.mark.parametrize("call", ["set_epoch", "load_state_dict"])
def test_a_call_on_a_part_that_cannot_reach_the_whole(name, call):
    part = loader.from_items(range(9))
    whole = WHOLES[name](part)
    getattr(part, call)(3 if call == "set_epoch" else saved(part))
    with pytest.warns(UserWarning, match=f"{call} was called on a part"):
        consume(whole, 1)


def test_calls_that_have_their_effect_are_quiet():
    part = loader.from_items(range(9))
    held_out, both = part.take(2), part.shuffle()
    part.set_epoch(1)
    shuffled = part.shuffle()
    assert list(held_out) == [0, 1] and list(shuffled) != list(both)
    part.set_epoch(1), both.set_epoch(1)
    assert list(both) == list(shuffled)

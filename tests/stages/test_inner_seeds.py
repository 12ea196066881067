"""Streams within a stream draw numbers of their own."""

import pytest

import loader
from support import consume, flat, on_ranks, resumed, saved

NUMBERS = loader.from_items(range(4))


def noise(_=None):
    return loader.from_items(range(3)).map(lambda _, rng: rng.random(), with_rng=True)


STREAMS = {
    "interleave": NUMBERS.interleave(noise),
    "flat_map": NUMBERS.flat_map(noise),
    "whole": NUMBERS.flat_map(lambda _: noise().distribute(0, 1)),
    "nested": NUMBERS.interleave(lambda _: NUMBERS.flat_map(noise)),
    "in a row": NUMBERS.interleave(noise).interleave(
        lambda x: noise().flat_map(lambda y: [y + x, y])
    ),
    "mix": loader.mix([noise(), loader.mix([noise(), noise()], stop="all")], stop="all"),
    "mix of interleaves": loader.mix([NUMBERS.interleave(noise)] * 2, stop="all"),
    "after a mix": loader.mix([noise()])
    .map(lambda x, rng: [x, rng.random()], with_rng=True)
    .flat_map(iter),
    "repeated": NUMBERS.flat_map(noise).repeat(2),
}


@pytest.mark.parametrize("name", STREAMS)
def test_no_number_comes_twice_over_ranks_and_epochs(name):
    for ranks in (1, 2):
        drawn = flat(flat(on_ranks(STREAMS[name], ranks, epoch)) for epoch in (0, 1))
        assert len(set(drawn)) == len(drawn) >= 8


@pytest.mark.parametrize("name", STREAMS)
def test_a_resume_draws_the_same(name):
    expected = list(stream := STREAMS[name])
    for stop in range(1, len(expected), 2):
        assert consume(stream, stop) + list(resumed(stream, saved(stream))) == expected


@pytest.mark.parametrize("method", ["interleave", "flat_map"])
def test_inner_shuffles_and_mixes_differ(method):
    def orders(inner):
        batches = getattr(NUMBERS, method)(lambda _: inner.batch(99, collate=tuple))
        return len(set(batches))

    assert orders(loader.from_items(range(30)).shuffle()) == 4
    assert orders(loader.mix([loader.from_items(c * 30) for c in "ab"], stop="all")) == 4


def test_a_source_that_collides_with_none_draws_as_it_does_alone():
    other = NUMBERS.map(lambda n, rng: -1, with_rng=True, seed=1)
    assert [x for x in loader.mix([other, noise()], stop="all") if x >= 0] == list(noise())

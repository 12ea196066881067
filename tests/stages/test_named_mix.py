"""A mix of named sources, which may change at a resume."""

import random
from collections import Counter

import pytest

import loader
from support import SEEDS, consume, flat, resumed, saved, until_error, write_shards

STARTS = {"a": 0, "b": 1000, "c": 2000, "d": 3000}


def source(name, length=60):
    return loader.from_items(range(STARTS[name], STARTS[name] + length))


def mixed(weights, make=source, **options):
    return loader.mix({name: make(name) for name in weights}, weights, **options)


def endless(name):
    return loader.from_items([name] * 10).repeat()


def test_weights_go_by_name_whatever_the_order_of_the_dicts():
    stream = mixed({"b": 3, "a": 1, "c": 0}, endless)
    seen = consume(stream, 4000)
    assert seen.count("b") / 4000 == pytest.approx(0.75, abs=0.03)
    assert stream.stats()["sources"] == {name: seen.count(name) for name in "abc"}
    assert str(stream.stats()).splitlines()[4].split() == ["source", "c", "0"]
    assert "b: repeat" in [stage.name for stage in stream.stats().stages]
    assert consume(mixed({"a": 1, "b": 3}, endless), 4000) == seen


def test_new_weights_apply_from_the_next_draw_and_each_source_goes_on():
    seen = consume(stream := mixed({"a": 1, "b": 1}), 20)
    later = consume(changed := resumed(mixed({"a": 0, "b": 1, "c": 1}), saved(stream)), 30)
    by_source = {name: [n for n in seen + later if 0 <= n - STARTS[name] < 1000] for name in "abc"}
    assert min(later) >= 1000 and by_source["c"]
    assert all(got == consume(source(name), len(got)) for name, got in by_source.items())
    assert changed.stats()["sources"] == {name: len(got) for name, got in by_source.items()}


def tokens(number):
    return {"ids": [10 * number + place for place in range(1 + number % 4)]}


def unpacked(row):
    return row["ids"].tolist()


@pytest.mark.parametrize("seed", range(40 * SEEDS))
def test_no_token_is_lost_or_repeated_however_the_weights_change(seed, recut, light_workers):
    rng = random.Random(seed)
    passes, size = rng.choice([1, 1, 2]), rng.choice([2, 9, 40])
    steps = [
        lambda s: s.shuffle(buffer_size=size),
        lambda s: s.map(lambda n, rng: n, with_rng=True),
        lambda s: s.batch(3, collate=list).shuffle(buffer_size=2).flat_map(list),
        lambda s: s.interleave(lambda n: loader.from_items([n]), 3),
    ]
    chosen, packs = rng.sample(steps, rng.randint(0, 2)), rng.random() < 0.7
    shuffles_rows, workers = rng.random() < 0.5, rng.choice([0, 0, 2])
    partitions = rng.choice([None, None, 3])

    def build(weights):
        stream = mixed(weights, lambda name: source(name, 24).shuffle(buffer_size=3), stop="all")
        stream = stream.repeat(passes)
        for step in chosen:
            stream = step(stream)
        stream = stream.map(tokens)
        stream = stream.pack(5, "ids").map(unpacked) if packs else stream.map(lambda r: r["ids"])
        stream = stream.shuffle(buffer_size=4) if shuffles_rows else stream
        stream = stream.parallel(workers) if workers else stream
        return stream.distribute(0, 1, partitions=partitions)

    seen, state = [], None
    for count in [rng.choice([0, 1, 3, 10, 25]) for _ in range(4)] + [10**6]:
        recut(rng.random())
        weights = {name: rng.choice([0.1, 1, 5]) for name in "abc"}
        stream = resumed(build(weights), state) if state else build(weights)
        if state and rng.random() < 0.3:  # The same weights give the same run, however it is cut.
            whole = consume(stream, count)
            head = consume(resumed(stream, state), count // 2)
            assert head + consume(resumed(stream, saved(stream)), count - len(head)) == whole
            resumed(stream, state)
        seen += flat(consume(stream, count))
        state = saved(stream)
    every = flat(tokens(n)["ids"] for name in "abc" for n in source(name, 24))
    assert Counter(seen) == Counter(every * passes)


def test_a_retired_sources_buffered_records_still_come_and_it_is_then_left_alone(tmp_path):
    [path] = write_shards(tmp_path, "jsonl", [999])

    def build(weight):
        sources = {"bad": loader.read(path).map(lambda row: row["id"]), "good": endless("good")}
        return loader.mix(sources, {"bad": weight, "good": 1}).shuffle(buffer_size=20)

    seen = consume(stream := build(1), 100)
    drawn = stream.stats()["sources"]["bad"]
    seen += consume(stream := resumed(build(0), saved(stream)), 100)
    assert sorted(n for n in seen if n != "good") == list(range(drawn))
    path.write_text("damaged")
    assert consume(resumed(stream, saved(stream)), 100) == ["good"] * 100


def test_a_source_that_fails_can_be_retired():
    def make(name):
        return source(name).map(lambda n: n + 0 // (n - 5))

    seen, _ = until_error(stream := mixed({"a": 1, "b": 1}, make), ZeroDivisionError)
    seen += resumed(mixed({"a": 0, "b": 1}, make), saved(stream))
    assert sorted(seen) == [*range(5), *source("b")]


def test_the_state_forgets_weights_that_no_replay_needs():
    def build(weight):
        return mixed({"a": weight, "b": 1}, endless).shuffle(buffer_size=50)

    def remembered(stream):
        return len(saved(stream)["position"]["jobs"][0]["weights"])

    consume(stream := build(1), 200)
    for weight in (2, 3):
        consume(stream := resumed(build(weight), saved(stream)), 5)
    assert remembered(stream) == 3
    consume(resumed(stream, saved(stream)), 150)
    assert remembered(stream) == 1


@pytest.mark.parametrize("stop", ["first", "all"])
@pytest.mark.parametrize("holds", [False, True])
def test_a_mix_that_has_ended_stays_ended(stop, holds):
    def build(weights):
        stream = mixed(weights, lambda name: source(name, 9 if name == "a" else 40), stop=stop)
        # The filter hides the last draws from the shuffle.
        return stream.filter(lambda n: n % 1000 < 6).shuffle(buffer_size=5) if holds else stream

    expected = list(stream := build({"a": 1, "b": 1}))
    seen = consume(stream, len(expected) - 2 * holds)
    assert seen + list(resumed(build({"a": 0, "b": 1, "c": 9}), saved(stream))) == expected


def test_a_short_batch_that_is_read_again_stays_short():
    def build(b):
        # The filter hides the last draws from the batch.
        kept = mixed({"a": 1, "b": b}).filter(lambda n: n % 1000 < 7)
        return kept.batch(4, collate=list).flat_map(list)

    assert consume(stream := build(0), 5) + list(resumed(build(1), saved(stream))) == [*range(7)]


def test_an_interleave_that_has_seen_the_end_keeps_its_order():
    def build(b):
        kept = mixed({"a": 1, "b": b}).filter(lambda n: n % 1000 < 2)
        return kept.interleave(lambda n: loader.from_items([n] * 4), 3).shuffle(buffer_size=2)

    seen = consume(stream := build(0), 3)
    assert seen + list(resumed(build(1), saved(stream))) == list(build(0))


def test_a_last_pass_that_was_empty_stays_empty():
    def build(a, b):
        sources = {"a": source("a"), "b": source("b", 0)}
        return loader.mix(sources, {"a": a, "b": b}).repeat(2).shuffle(buffer_size=5)

    consume(stream := build(1, 0), 5)
    rest = list(resumed(build(0, 1), state := saved(stream)))
    head = consume(draining := resumed(build(0, 1), state), 2)
    assert head + list(resumed(build(1, 0), saved(draining))) == rest


def test_added_sources_leave_the_random_numbers_of_the_others_alone():
    def build(weights):
        def noisy(name):
            return source(name).map(lambda n, rng: (n, rng.random()), with_rng=True)

        return mixed(weights, noisy).map(lambda pair, rng: (*pair, rng.random()), with_rng=True)

    assert list(build({"b": 1, "c": 1})) == list(build({"a": 0, "b": 1, "c": 1}))
    assert len({noise for _, noise, _ in build({"b": 1, "c": 1})}) > 60


def test_changes_that_are_refused(light_workers):
    consume(stream := mixed({"a": 1, "b": 1}), 9)
    for other, words in [
        (mixed({"a": 1}), "source 'b', which this mix lacks.*weight of 0"),
        (mixed({"a": 1, "b": 1}, lambda name: source(name).shuffle()), "in the source 'a'"),
        (mixed({"a": 1, "b": 1}, seed=1), "mix's seed changed"),
        (loader.mix([source("a"), source("b")]), "another pipeline|other files"),
    ]:
        with pytest.raises(loader.StateError, match=words):
            other.load_state_dict(saved(stream))
    for wrap in (lambda s: s.parallel(2).shuffle(), lambda s: loader.concat([s])):
        expected = list(stream := wrap(mixed({"a": 1, "b": 1})))
        assert consume(stream, 9) + list(resumed(stream, saved(stream))) == expected
        with pytest.raises(loader.StateError, match="only a mix of named sources may change"):
            wrap(mixed({"a": 2, "b": 1})).load_state_dict(saved(stream))


def test_bad_arguments():
    one = source("a")
    for weights, words in [
        ({"b": 1}, "no weight for 'a'"),
        ({"a": 1, "b": 1}, "no stream for 'b'"),
        ({"a": 0}, "at least one weight"),
        ({"a": -1}, "the weight of 'a'"),
    ]:
        with pytest.raises(ValueError, match=words):
            loader.mix({"a": one}, weights)
    for streams, weights in [({"a": one}, [1]), ([one], {"a": 1}), ({1: one}, None)]:
        with pytest.raises(TypeError, match="name"):
            loader.mix(streams, weights)

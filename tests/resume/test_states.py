"""Promises 3 and 4, case by case. test_properties.py has the random pipelines."""

import json
import os
import pickle
import subprocess
import sys

import pytest

import loader
from support import KINDS, consume, ids, resumed, saved, until_error, write, write_shards


def twelve():
    return loader.from_items(range(12)).shuffle(buffer_size=5, seed=3)


def test_the_rest_of_a_shuffle_once_only():
    stream, order = twelve(), list(twelve())
    consume(stream, 3)
    fresh = resumed(twelve(), saved(stream))
    assert list(fresh) == order[3:]
    assert list(fresh) == order


def test_the_state_is_what_was_handed_out_not_what_was_fetched():
    stream = loader.from_items(range(5000)).map(int, num_parallel_calls=4).prefetch(999)
    consume(stream, 200)
    assert consume(resumed(stream, saved(stream)), 1) == [200]


@pytest.mark.parametrize("ended", [False, True])
def test_saving_after_the_last_batch_loses_and_replays_no_epoch(ended):
    def epochs(stream, numbers):
        return [stream.set_epoch(number) or list(stream) for number in numbers]

    def build():
        return twelve().batch(5, collate=list)

    stream = build()
    stream.set_epoch(4)
    consume(stream, 99 if ended else 3)
    state = saved(stream)
    assert saved(resumed(build(), state)) == state
    assert list(resumed(build(), state)) == []
    assert epochs(resumed(build(), state), [4, 5]) == [[], *epochs(build(), [5])]
    assert epochs(resumed(build(), state), [5]) == epochs(build(), [5])


def test_saving_between_set_epoch_and_the_loop():
    stream = twelve()
    list(stream)
    stream.set_epoch(1)
    assert list(resumed(twelve(), saved(stream))) == list(stream) != list(twelve())


def test_a_state_that_would_go_unused_is_warned_of():
    stream = twelve()
    stream.set_epoch(3)
    with pytest.warns(UserWarning, match="from epoch 3"):
        resumed(twelve(), saved(stream)).set_epoch(0)
    with pytest.warns(UserWarning, match="finished pipeline"):
        resumed(twelve(), saved(stream)).batch(2)


def test_each_iterator_has_its_own_state_and_the_stream_the_latest():
    stream = twelve()
    first, second = iter(stream), iter(stream)
    next(first), next(second), next(first)
    assert stream.state_dict() == second.state_dict()
    assert list(resumed(twelve(), first.state_dict())) == list(twelve())[2:]


def test_in_a_new_process(tmp_path):
    write_shards(tmp_path, "jsonl.gz", [50] * 4)
    stream = loader.read(tmp_path).shuffle(buffer_size=20).repeat(3)
    expected = ids(stream)
    consume(stream, 450)
    code = (
        "import json, pickle, sys; stream = pickle.load(sys.stdin.buffer); "
        "stream.load_state_dict(json.loads(sys.argv[1])); print([r['id'] for r in stream])"
    )
    command = [sys.executable, "-c", code, json.dumps(stream.state_dict())]
    assert (
        json.loads(subprocess.check_output(command, input=pickle.dumps(stream))) == expected[450:]
    )


def test_tuning_functions_host_and_the_final_batch_size_may_change(site):
    write_shards(site.folder, "tar", [30] * 3)
    url = site.url("{000..002}.tar")
    stream = loader.read(url + "?key=1").shuffle(buffer_size=9).map(dict).batch(4, collate=ids)
    expected = [number for batch in stream for number in batch]
    consume(stream, 5)
    other = loader.read(url.replace("127.0.0.1", "localhost") + "?key=2", num_parallel_calls=1)
    other = other.shuffle(buffer_size=9).map(lambda r: r).batch(7, collate=ids).prefetch(2)
    assert [number for batch in resumed(other, saved(stream)) for number in batch] == expected[20:]


def test_another_pipeline_or_other_files_are_refused(tmp_path):
    paths = write_shards(tmp_path, "jsonl", [9, 9])

    def build(urls=paths, size=2, block=1, **shuffle):
        return loader.read(urls, block_length=block).batch(size).shuffle(**shuffle)

    stream = build()
    consume(stream, 1)
    others = [build(seed=1), build(buffer_size=9), build(size=3), build(block=2), build().skip(1)]
    for other in others:
        with pytest.raises(loader.StateError, match="another pipeline"):
            other.load_state_dict(saved(stream))
    for other in (build(paths[:1]), build(paths[::-1])):
        with pytest.raises(loader.StateError, match="other files"):
            other.load_state_dict(saved(stream))


def test_a_malformed_state_is_refused():
    state = saved(twelve())
    for bad in (None, [], {}, "text", {"format": 1}, {**state, "position": 3}, {**state, "x": {1}}):
        with pytest.raises(loader.StateError):
            twelve().load_state_dict(bad)
    with pytest.raises(loader.StateError, match="format 4"):
        twelve().load_state_dict({**state, "format": 4})


@pytest.mark.parametrize("kind", ["tar", "jsonl.gz", "csv", "parquet"])
@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("length", [1, 50])
def test_a_changed_shard_is_refused_before_any_record(site, kind, remote, length):
    paths = write_shards(site.folder, kind, [50, 50])
    stream = loader.read([site.url(p.name) if remote else p for p in paths], cycle_length=2)
    consume(stream, 40)
    write(paths[1], range(2000, 2000 + length))
    records, error = until_error(resumed(stream, saved(stream)), loader.StateError)
    assert records == [] and error.shard.endswith(paths[1].name)


@pytest.mark.parametrize("passes", [1, 2])
def test_so_is_one_that_was_read_whole_into_the_buffer(tmp_path, passes):
    paths = write_shards(tmp_path, "jsonl", [3] * 6)
    for path in paths:
        stream = loader.read(paths, cycle_length=1).repeat(passes).shuffle(buffer_size=18)
        consume(stream, 1)
        os.utime(path, (1, 1))
        assert until_error(resumed(stream, saved(stream)), loader.StateError)[0] == []


def test_so_is_a_filter_that_decides_otherwise():
    numbers = loader.from_items(range(100))
    stream = numbers.filter(lambda n: n % 2).shuffle(buffer_size=10)
    consume(stream, 20)
    other = resumed(numbers.filter(lambda n: n % 3).shuffle(buffer_size=10), saved(stream))
    assert "not deterministic" in str(until_error(other, loader.StateError)[1])


@pytest.mark.parametrize("kind", KINDS)
def test_resuming_late_fetches_only_the_end(site, kind):
    path = write(site.folder / f"a.{kind}", range(20_000), pad=1000, group=200)
    stream = loader.read(site.url(path.name)).shuffle(buffer_size=100)
    iterator = iter(stream)
    consume(iterator, 19_000)
    state, rest = saved(stream), ids(iterator)
    site.reset()
    assert ids(resumed(stream, state)) == rest
    # CSV also reads its first rows again, and sockets buffer some more.
    assert site.stats()["bytes_sent"] < path.stat().st_size * (0.6 if "sv" in kind else 0.08)


@pytest.mark.parametrize("stop", [1000, 95_000])
def test_the_work_of_a_resume_follows_the_buffer(stop):
    calls = []
    stream = loader.from_items(range(100_000)).map(lambda n: calls.append(n) or n)
    stream = stream.shuffle(buffer_size=500)
    consume(stream, stop)
    calls.clear()
    consume(resumed(stream, saved(stream)), 1)
    assert 500 < len(calls) <= 2500


@pytest.mark.parametrize(("shards", "length"), [(10, 600), (1500, 1)])
def test_the_state_is_small(tmp_path, shards, length):
    write_shards(tmp_path, "jsonl", [length] * shards)
    stream = loader.read(tmp_path).shuffle(buffer_size=500).batch(10).prefetch(2)
    consume(stream, 90)
    assert len(json.dumps(stream.state_dict())) < 1500


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"seed": 5}, r"pipeline: shuffle's seed changed from \(0\) to \(5\)$"),
        (
            {"weights": [3, 1]},
            r"mix's weights changed from \(\[0.5, 0.5\]\) to \(\[0.75, 0.25\]\)\nonly a mix",
        ),
        ({"block": 2}, r"read's block_length changed from \(unset\) to \(2, 2\)$"),
        ({"cut": 1}, "mix's shards in each source changed"),
        ({"shards": 3}, r"other files: the count of shards changed from \(4\) to \(3\)$"),
        ({"skips": True}, r"the stages changed from \(read, read, mix, shuffle, batch\) to"),
    ],
)
def test_a_refusal_names_the_part_that_differs(tmp_path, changes, words):
    paths = write_shards(tmp_path, "jsonl", [9] * 4)

    def build(size, seed=0, weights=None, block=1, cut=2, shards=4, skips=False):
        sources = [loader.read(p, block_length=block) for p in (paths[:cut], paths[cut:shards])]
        stream = loader.mix(sources, weights).shuffle(seed=seed)
        return (stream.skip(1) if skips else stream).batch(size)

    with pytest.raises(loader.StateError, match=words):
        build(3, **changes).load_state_dict(saved(build(2)))


def test_the_settings_of_many_sources_take_little_room():
    def build(seed):
        return loader.mix([twelve().shuffle(seed=seed + n) for n in range(200)])

    state = saved(build(0))
    assert len(json.dumps(state)) < 1000
    with pytest.raises(loader.StateError, match=r"shuffle's seed changed$"):
        build(1).load_state_dict(state)


AFTER_A_BATCH = {
    "nothing": lambda s: s,
    "take": lambda s: s.take(6),
    "skip": lambda s: s.skip(3),
    "shuffle": lambda s: s.shuffle(buffer_size=3),
    "rng": lambda s: s.map(lambda batch, rng: (batch, rng.random()), with_rng=True),
    "batch": lambda s: s.batch(2, collate=list),
    "mix": lambda s: loader.mix([s, loader.from_items(range(99))]),
    "parallel": lambda s: s.parallel(2),
    "interleave": lambda s: s.interleave(loader.from_items, 2),
}


@pytest.mark.parametrize("name", AFTER_A_BATCH)
def test_a_resume_after_an_error_gives_the_undisturbed_batches(name, tmp_path, light_workers):
    def step(number):
        if number == 10 and not (tmp_path / "mended").exists():
            raise ConnectionError
        return number

    stream = AFTER_A_BATCH[name](loader.from_items(range(40)).map(step).batch(4, collate=list))
    before, _ = until_error(stream, ConnectionError)
    (tmp_path / "mended").touch()
    assert before + list(resumed(stream, saved(stream))) == list(stream)


@pytest.mark.filterwarnings("ignore:skipping")
@pytest.mark.parametrize("name", [*list(AFTER_A_BATCH)[1:], "batched map"])
def test_a_run_goes_on_past_damage_as_if_it_had_always_skipped(name, tmp_path, light_workers):
    (tmp_path / "a.jsonl").write_text("".join("?\n" if n == 10 else f"{n}\n" for n in range(40)))

    def build(on_error):
        stream = loader.read(tmp_path, on_error=on_error)
        if name == "batched map":
            return stream.map(lambda numbers: numbers - numbers[0], batched=True, batch_size=4)
        return AFTER_A_BATCH[name](stream.batch(4, collate=list))

    before, _ = until_error(failing := build("raise"), loader.FormatError)
    assert before + list(resumed(build("skip"), saved(failing))) == list(build("skip"))

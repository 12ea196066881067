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
    with pytest.raises(loader.StateError, match="format 3"):
        twelve().load_state_dict({**state, "format": 3})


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

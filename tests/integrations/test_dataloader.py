"""`to_dataloader` in one process."""

import collections
import itertools
import json
import pickle
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import loader
from support import TORCH_WARNINGS, consume, flat, on_ranks, saved, until_error

NUMBERS = loader.from_items(range(22)).shuffle(buffer_size=6).batch(4)


def lists(batches, count=None):
    return [batch.tolist() for batch in itertools.islice(batches, count)]


def epoch_of(stream, epoch):
    [stream] = on_ranks(stream, 1, epoch)
    return lists(stream)


def loaded(state, stream=NUMBERS, **options):
    batches = stream.to_dataloader(**options)
    batches.load_state_dict(json.loads(json.dumps(state)))
    return batches


def test_arrays_become_tensors_at_any_depth():
    pair = collections.namedtuple("pair", "a b")
    frozen = np.frombuffer(b"\1\2", np.uint8)
    odd = [frozen, np.arange(3)[::-1], np.arange(2, dtype=">i4"), np.float32(2)]
    batch = {"odd": odd, "pair": pair(np.eye(2), "x"), "kept": (np.array(["a"]), [1, 2], None)}
    [got] = loader.from_items([batch]).to_dataloader()
    assert [(t.tolist(), t.dtype) for t in got["odd"]] == [
        ([1, 2], torch.uint8),
        ([2, 1, 0], torch.int64),
        ([0, 1], torch.int32),
        (2, torch.float32),
    ]
    assert torch.equal(got["pair"].a, torch.eye(2, dtype=torch.float64)) and got["pair"].b == "x"
    assert got["kept"][0].tolist() == ["a"] and got["kept"][1:] == ([1, 2], None)
    [wrapped] = loader.from_items([collections.UserDict(x=np.ones(1))]).to_dataloader(device="meta")
    assert type(wrapped) is collections.UserDict and wrapped["x"].device.type == "meta"


def test_each_for_that_gave_a_batch_is_followed_by_the_next_epoch():
    batches = NUMBERS.to_dataloader()
    iter(batches)
    assert (lists(batches), batches.epoch) == (epoch_of(NUMBERS, 0), 0)
    assert (lists(batches, 2), batches.epoch) == (epoch_of(NUMBERS, 1)[:2], 1)
    assert (lists(batches), batches.epoch) == (epoch_of(NUMBERS, 2), 2)
    for epoch in (2, 2, 0):
        batches.set_epoch(epoch)
        assert (batches.epoch, lists(batches)) == (epoch, epoch_of(NUMBERS, epoch))
    assert lists(batches) == epoch_of(NUMBERS, 1) != epoch_of(NUMBERS, 0)


@pytest.mark.parametrize("sets_the_epoch", [False, True])
@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"steps": 4, "device": "cpu"}])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_resume_from_any_moment_is_exact(options, sets_the_epoch, workers, light_workers):
    stream = NUMBERS.parallel(workers) if workers else NUMBERS

    def train(batches):
        seen, states = [], [(0, batches.state_dict())]
        for epoch in range(batches.epoch, 3):
            if sets_the_epoch:
                batches.set_epoch(epoch)
                states.append((len(seen), batches.state_dict()))
            for batch in batches:
                seen.append((batches.epoch, batch.tolist()))
                states.append((len(seen), batches.state_dict()))
            states.append((len(seen), batches.state_dict()))
        return seen, states

    expected, states = train(stream.to_dataloader(**options))
    for done, state in states:
        assert list(state) == ["shardloader"] and type(state["shardloader"]) is str
        batches = loaded(state, stream, **options)
        assert train(batches)[0] == expected[done:]


def test_a_finished_epoch_stays_finished_if_it_is_set_again():
    batches = NUMBERS.to_dataloader()
    batches.set_epoch(1)
    lists(batches)
    again = loaded(batches.state_dict())
    again.set_epoch(1)
    assert [lists(again), lists(again)] == [[], epoch_of(NUMBERS, 2)]
    with pytest.warns(UserWarning, match="drops the loaded state"):
        (again := loaded(batches.state_dict())).set_epoch(0)
    assert lists(again) == epoch_of(NUMBERS, 0)


@pytest.mark.parametrize(
    ("stream", "endless"),
    [
        (NUMBERS, NUMBERS.repeat()),
        (NUMBERS.repeat(), NUMBERS.repeat()),
        (NUMBERS.repeat().take(7), NUMBERS.repeat().take(7).repeat()),
        (NUMBERS.parallel(2), NUMBERS.repeat().parallel(2)),
        (NUMBERS.parallel(2).take(3), NUMBERS.parallel(2).take(3).repeat()),
        (loader.mix([NUMBERS.repeat(), NUMBERS]), loader.mix([NUMBERS.repeat(), NUMBERS]).repeat()),
    ],
)
def test_with_steps_the_stream_goes_on_where_it_was(stream, endless, light_workers):
    batches = stream.to_dataloader(steps=5, device="cpu")
    epochs = [lists(batches), lists(batches, 2), lists(batches), lists(batches)]
    assert (len(batches), batches.epoch, list(map(len, epochs))) == (5, 3, [5, 2, 5, 5])
    assert flat(epochs) == lists(endless, 17)
    batches.set_epoch(0)
    assert lists(batches) == epochs[0]


def test_steps_of_an_empty_stream_are_an_error():
    with pytest.raises(loader.LoaderError, match="empty"):
        list(NUMBERS.take(0).to_dataloader(steps=2))


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"steps": 6}])
def test_an_error_comes_in_its_turn_stays_and_loses_nothing(options):
    failing = [True]

    def step(number):
        if number == 10 and failing and failing.pop():
            raise ConnectionError
        return number

    batches = loader.from_items(range(24)).map(step).batch(4).to_dataloader(**options)
    iterator = iter(batches)
    before, error = until_error(iterator, ConnectionError)
    assert until_error(iterator, ConnectionError) == ([], error) and len(before) == 2
    batches.load_state_dict(batches.state_dict())
    assert lists(before) + lists(batches) == np.arange(24).reshape(6, 4).tolist()


def test_an_iterator_that_has_been_replaced_says_so():
    batches = NUMBERS.to_dataloader()
    first, second = iter(batches), iter(batches)
    next(first), next(second)
    with pytest.raises(loader.LoaderError, match="replaced"):
        next(first)
    assert lists(second) == epoch_of(NUMBERS, 1)[1:]


def test_the_states_of_streams_load_too():
    ranks = on_ranks(NUMBERS, 2, epoch=2)
    seen = flat(lists(consume(rank, 1)) for rank in ranks)
    batches = loaded([saved(rank) for rank in ranks])
    assert batches.epoch == 2 and sorted(flat(seen + lists(batches))) == list(range(22))
    assert (
        lists(loaded(saved(ranks[1]), ranks[1].prefetch(1), uneven="ignore")) == lists(ranks[1])[1:]
    )


def test_a_state_that_does_not_fit_is_refused_at_the_load():
    batches = NUMBERS.to_dataloader()
    lists(batches, 1)
    state = batches.state_dict()
    text = state["shardloader"]
    for bad, words in [
        ({"shardloader": text.replace('"step":1', '"step":2')}, "checksum"),
        ({"shardloader": text.replace('"format":1', '"format":9')}, "format 9"),
        ({"shardloader": 3}, "damaged"),
        ({}, "not a state"),
    ]:
        with pytest.raises(loader.StateError, match=words):
            loaded(bad)
    with pytest.raises(loader.StateError, match="another pipeline"):
        loaded(state, NUMBERS.skip(1))
    with pytest.raises(loader.StateError, match="into to_dataloader"):
        NUMBERS.load_state_dict(state)


def test_a_state_is_written_even_if_the_files_cannot_be_listed(tmp_path):
    batches = loader.read(tmp_path / "*.tar").to_dataloader()
    until_error(batches, loader.FetchError)
    with pytest.warns(UserWarning, match="could not be taken: no shard matches"):
        state = batches.state_dict()
    with pytest.warns(UserWarning, match="older, from step 0 of epoch 0"):
        batches.load_state_dict(state)


def test_the_wrong_line_says_what_to_write(monkeypatch):
    for dataset, words in [
        (NUMBERS, r"to_dataloader\(\).*to_torch\(\).*TrainerMixin"),
        (NUMBERS.to_dataloader(), "in place of a torch DataLoader"),
        (NUMBERS.to_dataloader(steps=3), "in place of a torch DataLoader"),
    ]:
        assert dataset
        with pytest.raises(TypeError, match=words):
            list(DataLoader(dataset))
    assert lists(loader.from_items(NUMBERS).take(0)) == []
    for options in ({"steps": 0}, {"uneven": "drop"}, {"state_timeout": 0}, {"group": 1}):
        with pytest.raises((ValueError, TypeError), match=next(iter(options))):
            NUMBERS.to_dataloader(**options)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(loader.LoaderError, match="init_process_group"):
        list(NUMBERS.to_dataloader())
    assert lists(NUMBERS.to_dataloader(uneven="ignore")) == lists(NUMBERS.distribute(1, 2))


def test_it_pickles_before_it_has_run():
    assert lists(pickle.loads(pickle.dumps(NUMBERS.to_dataloader()))) == epoch_of(NUMBERS, 0)


def test_pinning_without_a_gpu_warns(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no effect"):
        assert lists(NUMBERS.to_dataloader(pin_memory=True)) == epoch_of(NUMBERS, 0)


def test_the_calls_that_copy_to_cuda_come_in_order(monkeypatch):
    """CUDA is a stand-in here, so this shows only what is asked of it, and when."""
    calls, current = [], ["step"]

    def noting(name):
        def method(tensor, *arguments, **options):
            calls.append((name, tensor.item(), current[-1], *options))
            return tensor

        return method

    @contextmanager
    def on(stream):
        current.append("side")
        yield
        current.pop()

    side = SimpleNamespace(record_event=lambda: calls[-1][1])
    step = SimpleNamespace(wait_event=lambda event: calls.append(("wait", event)))
    for name in ("pin_memory", "to", "record_stream"):
        monkeypatch.setattr(torch.Tensor, name, noting(name))
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: side)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: step)
    assert next(iter(loader.from_items(range(3)).batch(1).to_dataloader(device="cuda"))) == 0
    assert calls == [
        *[("pin_memory", 0, "step"), ("to", 0, "side", "non_blocking")],
        *[("wait", 0), ("record_stream", 0, "step")],
        *[("pin_memory", 1, "step"), ("to", 1, "side", "non_blocking")],
    ]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_batches_arrive_whole_on_a_gpu():
    stream = loader.from_items(range(64)).map(lambda n: np.full(1 << 20, n)).batch(2)
    sums = [batch.sum(1) for batch in stream.to_dataloader(device="cuda")]
    assert sums[0].is_cuda and torch.cat(sums).tolist() == [n << 20 for n in range(64)]


@pytest.mark.parametrize("steps", [None, 4])
def test_partitions_give_the_same_epochs_with_any_workers_and_across_a_resume(steps, light_workers):
    def epochs(batches):
        return [lists(batches) for _ in range(batches.epoch, 3)]

    expected = epochs(NUMBERS.distribute(partitions=3).to_dataloader(steps=steps))
    assert expected != epochs(NUMBERS.to_dataloader(steps=steps))
    head = lists(first := NUMBERS.parallel(2).to_dataloader(steps=steps, partitions=3), 2)
    rest = epochs(loaded(first.state_dict(), steps=steps, partitions=3))
    assert [head + rest[0], *rest[1:]] == expected


def test_steps_over_partitions_are_the_same_wherever_parallel_stands(light_workers):
    def build(first=lambda s: s, last=lambda s: s):
        stream = last(first(loader.from_items(range(22))).batch(4).map(np.negative))
        return stream.to_dataloader(steps=9, partitions=2)

    head = lists(early := build(first=lambda s: s.parallel(2)), 7)
    late = build(last=lambda s: s.parallel(2))
    late.load_state_dict(early.state_dict())
    assert head + lists(late) == lists(build())


@pytest.mark.filterwarnings(*TORCH_WARNINGS)
def test_what_partitions_refuse():
    stream = NUMBERS.distribute(partitions=4)
    with pytest.raises(ValueError, match="partitions=2 disagrees"):
        stream.to_dataloader(partitions=2)
    with pytest.raises(ValueError, match="cannot keep the order of partitions"):
        list(DataLoader(stream.to_torch(), None, num_workers=2))

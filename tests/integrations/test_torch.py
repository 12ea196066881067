"""`to_torch`, under torch's DataLoader and torchdata's."""

import copy
import itertools
import warnings

import pytest
import torch
from torch.utils.data import DataLoader, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import loader
from support import TORCH_WARNINGS, all_ids, flat, id_of, on_ranks, write, write_shards

pytestmark = pytest.mark.filterwarnings(*TORCH_WARNINGS)
LENGTHS = [30, 12, 25, 40, 9, 18]


@pytest.fixture
def numbers(tmp_path):
    write_shards(tmp_path, "tar", LENGTHS)
    return loader.read(tmp_path).shuffle(buffer_size=9, max_buffer_input_shards=1).map(id_of)


def lists(batches, count=None):
    return [batch.tolist() for batch in itertools.islice(batches, count)]


@pytest.mark.parametrize(("workers", "context"), [(0, None), (1, None), (2, "fork"), (2, "spawn")])
def test_workers_split_the_stream_and_follow_the_epoch(numbers, workers, context):
    def epochs(stream, persistent, order):
        dataset = stream.to_torch()
        batches = DataLoader(
            dataset,
            batch_size=None,
            num_workers=workers,
            multiprocessing_context=context if persistent else None,
            persistent_workers=persistent and workers > 0,
        )
        setters = dataset.set_epoch, stream.set_epoch
        return [setters[epoch](epoch) or lists(batches) for epoch in order]

    first, second = epochs(numbers.map(lambda n: n).batch(4), True, [0, 1])
    assert sorted(flat(first)) == sorted(flat(second)) == all_ids(LENGTHS) and first != second
    assert epochs(numbers.batch(4), False, [1, 0]) == [second, first]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_one_shard_on_two_ranks_of_two_workers(tmp_path, kind):
    stream = loader.read(write(tmp_path / f"a.{kind}", range(100, 200), group=5))
    stream = stream.map(lambda record: (get_worker_info().id, record["id"]))
    rows = [list(DataLoader(r.to_torch(), None, num_workers=2)) for r in on_ranks(stream, 2)]
    assert sorted(number for _, number in flat(rows)) == list(range(100, 200))
    assert all(20 < sum(w == worker for w, _ in rank) < 30 for rank in rows for worker in (0, 1))


@pytest.mark.parametrize("workers", [0, 2, 4])
def test_a_take_counts_for_the_rank(numbers, workers):
    dataset = numbers.repeat().take(4000).batch(20).to_torch()
    shapes = [batch.shape for batch in DataLoader(dataset, None, num_workers=workers)]
    assert shapes == [torch.Size([20])] * 200


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
@pytest.mark.parametrize("stop", ["early", "late", "last", "ended"])
def test_stateful_dataloader_resumes_exactly_and_goes_on(numbers, workers, persistent, stop):
    def build():
        dataset = numbers.filter(lambda n: n % 3).to_torch()
        return StatefulDataLoader(dataset, 4, num_workers=workers, persistent_workers=persistent)

    def epochs(batches, order):
        return [batches.dataset.set_epoch(epoch) or lists(batches) for epoch in order]

    third, fourth = epochs(build(), [3, 4])
    steps = {"early": 3, "late": len(third) - 1, "last": len(third), "ended": None}[stop]
    batches = build()
    batches.dataset.set_epoch(3)
    lists(batches, steps)
    state = copy.deepcopy(batches.state_dict())
    if stop != "ended":
        (batches := build()).load_state_dict(state)
        assert epochs(batches, [3, 4]) == [third[steps:], fourth]
    if stop == "early":  # with no set_epoch, the state's holds
        (batches := build()).load_state_dict(state)
        assert lists(batches) == third[steps:]
    # The loop goes straight on. Without workers, torchdata itself ends after a short batch.
    elif stop == "ended" or (stop == "last" and workers):
        (batches := build()).load_state_dict(state)
        assert sorted(epochs(batches, [4])[0]) == sorted(fourth)


@pytest.mark.parametrize(("before", "after"), [(2, 1), (0, 2), (2, 3)])
def test_the_states_of_stateful_dataloaders_resume_on_another_layout(numbers, before, after):
    seen, states = [], []
    for rank in on_ranks(numbers, 2, epoch=1):
        batches = StatefulDataLoader(rank.to_torch(), 3, num_workers=before)
        seen += flat(lists(batches, 3))
        states.append(batches.state_dict())
    dataset = numbers.to_torch()
    dataset.load_state_dict(states)
    batches = StatefulDataLoader(dataset, 5, num_workers=after, worker_init_fn=ignore_warnings)
    assert sorted(seen + flat(lists(batches))) == all_ids(LENGTHS)
    assert sorted(flat(lists(batches))) == all_ids(LENGTHS)  # a state is for one iteration


def ignore_warnings(_):
    warnings.filterwarnings("ignore", ".*nothing left")


def test_a_state_that_would_be_wrong_is_an_error(numbers):
    dataset = numbers.to_torch()
    lists(DataLoader(dataset, 4), 2)
    state = dataset.state_dict()
    batches = DataLoader(dataset, 4, num_workers=2, persistent_workers=True)
    lists(batches, 2)
    for ask in (dataset.state_dict, numbers.state_dict):
        with pytest.raises(loader.StateError, match=r"StatefulDataLoader.*parallel"):
            ask()
    dataset.load_state_dict([state])
    assert dataset.state_dict() == state
    with pytest.raises(loader.StateError, match="make a new DataLoader"):
        lists(batches)
    batches._iterator._shutdown_workers()  # left to the collector, this takes ten seconds


def test_the_state_of_one_worker_is_refused_on_another_layout(numbers):
    batches = StatefulDataLoader(numbers.to_torch(), 4, num_workers=2)
    lists(batches, 2)
    worker = batches.state_dict()["_snapshot"]["_worker_snapshots"]["worker_1"]
    with pytest.raises(loader.StateError, match="worker 1 of 2"):
        numbers.to_torch().load_state_dict(worker["dataset_state"])
    batches._iterator._shutdown_workers()


def test_our_workers_go_under_a_dataloader_without_any(numbers):
    dataset = numbers.batch(4).parallel(2).to_torch()
    assert sorted(flat(lists(DataLoader(dataset, None)))) == all_ids(LENGTHS)
    batches = iter(DataLoader(dataset, None, num_workers=2))
    with pytest.raises(ValueError, match="num_workers=0"):
        next(batches)
    batches._shutdown_workers()

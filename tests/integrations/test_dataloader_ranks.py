"""`to_dataloader` on real ranks, in a plain loop, with torch.distributed.checkpoint."""

import itertools
import os
import signal
import time
import warnings
from unittest.mock import patch

import pytest

import fake_hub
import loader
from support import encode, flat, ids
from torchrun import EVERY_ID, assert_once_but_for, heard, records

pytestmark = pytest.mark.timeout(600)
SETUPS = {
    "stop": (0, {}),
    "workers": (2, {"device": "cpu"}),
    "pad": (0, {"uneven": "pad"}),
    "steps": (0, {"steps": 7}),
}
EARLY = 3


def build(folder, workers=0, **options):
    stream = records(folder).batch(4, collate=ids)
    return (stream.parallel(workers) if workers else stream).to_dataloader(**options)


def train(batches, after_step=lambda step: None):
    steps, dropped = [], {}
    for epoch in range(batches.epoch, 2):
        for batch in batches:
            steps.append([epoch, batch, batches.is_padding])
            after_step(len(steps))
        dropped[epoch] = batches.dropped
    return {"steps": steps, "dropped": dropped}


def resumed(folder, name, step):
    import torch.distributed.checkpoint as dcp

    workers, options = SETUPS[name]
    batches = build(folder, workers, **options)
    dcp.load({"data": batches}, checkpoint_id=folder / f"{name}-{step}")
    return batches


def checkpoints(folder, name):
    import torch.distributed.checkpoint as dcp

    workers, options = SETUPS[name]
    batches = build(folder, workers, **options)
    save = lambda step: dcp.save({"data": batches}, checkpoint_id=folder / f"{name}-{step}")  # noqa: E731
    whole = train(batches, save)
    last = sum(epoch == 0 for epoch, *_ in whole["steps"])
    stops = (EARLY, last) if workers else range(1, len(whole["steps"]) + 1)
    return {**whole, "resumed": [[s, train(resumed(folder, name, s))["steps"]] for s in stops]}


def saving_alone(folder, rank):
    import torch.distributed as dist

    batches, found = build(folder, state_timeout=0.5), {}
    iterator = iter(batches)
    next(iterator)
    whole, second = batches.state_dict(), next(iterator)
    found["copies"] = whole
    with heard() as found["saving"]:
        states = [batches.state_dict() if rank else None]
    dist.broadcast_object_list(states, 1)
    with heard() as found["loading"]:
        (again := build(folder)).load_state_dict(states[0])
    found["is_older"] = next(iter(again)) == second
    with heard() as found["late"]:
        found["late state"] = batches.state_dict()

    patient = build(folder, state_timeout=200)
    next(iter(patient))
    with heard() as found["signal"]:
        if rank:
            signal.signal(signal.SIGUSR1, lambda *_: patient.state_dict())
            signal.raise_signal(signal.SIGUSR1)
    dist.barrier()
    return found


def not_in_step(folder, rank):
    """The ranks reach the end of an epoch at different steps."""
    stream = loader.from_items(range(5)).batch(1, collate=list)

    def forever(batches):
        return itertools.chain.from_iterable(itertools.repeat(batches))

    batches = stream.to_dataloader(uneven="ignore")
    steps, states = [], []
    for batch in itertools.islice(forever(batches), 9):
        time.sleep(0.02 * rank)
        steps.append(batch), states.append(batches.state_dict())
    for done, state in enumerate(states, 1):
        (again := stream.to_dataloader(uneven="ignore")).load_state_dict(state)
        assert list(itertools.islice(forever(again), 9 - done)) == steps[done:]
    return states


def two_ranks(folder):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    warnings.simplefilter("ignore")
    found = {name: checkpoints(folder, name) for name in SETUPS}
    found["alone"], found["ignore"] = saving_alone(folder, rank), not_in_step(folder, rank)
    failing = loader.from_items(range(20)).map(lambda n: 1 // (n - 7) * 0 + n).batch(1)
    for name, options in {"failure": {}, "failure in steps": {"steps": 9}}.items():
        batches, seen = failing.to_dataloader(**options), []
        with heard() as said:
            seen += (batch.item() for batch in batches)
        found[name] = [said, seen, batches.state_dict()]
    with heard() as found["lopsided"]:
        list(loader.from_items(range(40)).filter(lambda n: n % 2 or n < 9).to_dataloader())
    found["borrowed"] = list(loader.from_items([[7]]).to_dataloader(uneven="pad"))
    changing = loader.from_items(range(10, 15)).batch(1).to_dataloader(uneven="pad")
    found["changed"] = [batch.sub_(10).item() for batch in changing]
    list(alone := build(folder, state_timeout=0.1))
    with heard() as found["alone at the end"]:
        if rank:
            alone.state_dict()
    with heard() as found["apart"]:
        (batches := build(folder)).set_epoch(rank)
        list(batches)
    no_cpu = dist.new_group(backend="cuda:gloo")
    found["no CPU backend"] = [
        list(loader.lockstep(range(3 + rank), group=no_cpu)),
        len(list(build(folder, group=no_cpu))),
    ]
    found["listing"] = on_the_hub()
    return found


def on_the_hub():
    """Each rank serves a Hub of its own, but a listing names the files on that of its maker."""
    import torch.distributed as dist

    found = []
    with fake_hub.serve() as hub, patch.dict(os.environ, HF_ENDPOINT=hub.url):
        for files in (4, 6):
            shards = {
                f"{n}.parquet": encode("parquet", range(9 * n, 9 * n + 9)) for n in range(files)
            }
            hub.push("me/set", shards)
            stream = loader.read("hf://datasets/me/set/*.parquet", token=False).reshard()
            batches = stream.batch(3, collate=ids).to_dataloader(uneven="ignore")
            epochs = [flat(batches), flat(batches)]
            dist.barrier()
            found.append([epochs, sum("/api/datasets/" in path for _, path, _ in hub.requests)])
            hub.requests.clear()
            dist.barrier()
    return found


def three_ranks(folder):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, pair = dist.get_rank(), dist.new_group([1, 2])
    warnings.simplefilter("ignore")
    found = {name: train(resumed(folder, name, EARLY)) for name in ("stop", "workers", "pad")}
    if rank:
        found["pair"] = train(build(folder, group=pair, uneven="pad"))
    # Ranks 0 and 1 split a model, and read the same share.
    share = records(folder).distribute(rank // 2, 2).batch(4, collate=ids)
    batches, again = share.to_dataloader(), share.to_dataloader()
    iterator = iter(batches)
    next(iterator)
    again.load_state_dict(batches.state_dict())
    found["split model"] = [list(iterator), list(again)]
    return found


def batches_of(runs, epoch, stop=None):
    steps = flat(run["steps"][:stop] for run in runs)
    return [batch for number, batch, is_padding in steps if number == epoch and not is_padding]


@pytest.mark.parametrize("name", ["stop", "workers", "pad"])
def test_each_epoch_has_every_record_once_in_equal_steps(two, name):
    runs = [rank[name] for rank in two]
    assert [step[0] for step in runs[0]["steps"]] == [step[0] for step in runs[1]["steps"]]
    for epoch in (0, 1):
        dropped = sum(run["dropped"][str(epoch)] for run in runs)
        assert_once_but_for(batches_of(runs, epoch), dropped)
        assert name != "pad" or not dropped
    assert batches_of(runs, 0) != batches_of(runs, 1)


def test_the_shares_of_these_tests_are_uneven(two):
    assert any(flat(rank["stop"]["dropped"].values() for rank in two))
    assert any(is_padding for rank in two for *_, is_padding in rank["pad"]["steps"])


@pytest.mark.parametrize("name", SETUPS)
def test_a_resume_sees_the_batches_of_the_undisturbed_run(two, name):
    for run in (rank[name] for rank in two):
        assert run["resumed"] == [[stop, run["steps"][stop:]] for stop, _ in run["resumed"]]


@pytest.mark.parametrize("name", ["stop", "workers", "pad"])
def test_three_ranks_give_every_unseen_record_once(two, three, name):
    before, runs = batches_of([rank[name] for rank in two], 0, EARLY), [r[name] for r in three]
    assert len({len(run["steps"]) for run in runs}) == 1 and batches_of(runs, 0)
    assert_once_but_for(before + batches_of(runs, 0), sum(run["dropped"]["0"] for run in runs))
    assert_once_but_for(batches_of(runs, 1), sum(run["dropped"]["1"] for run in runs))


def test_a_group_gives_the_rank_and_the_world_size(three):
    assert sorted(flat(batches_of([rank["pair"] for rank in three[1:]], 0))) == EVERY_ID


def test_ranks_that_read_the_same_share_resume(three):
    (first, first_again), (second, second_again), (third, third_again) = (
        rank["split model"] for rank in three
    )
    assert first == first_again == second == second_again != third == third_again


def test_one_rank_lists_for_the_job_and_a_new_read_lists_again(two):
    for (files, pages), *ranks in zip([(4, 1), (6, 2)], *(r["listing"] for r in two), strict=True):
        assert sorted(requests for _, requests in ranks) == [0, 1 + pages]
        for epoch in (0, 1):
            assert sorted(flat(epochs[epoch] for epochs, _ in ranks)) == list(range(9 * files))


def test_every_rank_has_the_same_state(two):
    assert two[0]["alone"]["copies"] == two[1]["alone"]["copies"]
    assert two[0]["ignore"] == two[1]["ignore"]


def test_a_rank_that_saves_alone_gets_an_older_state_which_says_so(two):
    first, second = (rank["alone"] for rank in two)
    assert first["saving"] == [] and "alone" in second["saving"][0]
    for rank in (first, second):
        [warning] = rank["loading"]
        assert "step 2 of epoch 0 could not" in warning and "from step 1 of epoch 0" in warning
        assert rank["is_older"] and rank["late"] == []
    assert first["late state"] == second["late state"] != first["copies"]
    assert "waited 5 s" in second["signal"][0]


@pytest.mark.parametrize("name", ["failure", "failure in steps"])
def test_a_failure_on_one_rank_ends_all_and_leaves_a_whole_state(two, name):
    (said, seen, state), (own, own_seen, own_state) = (rank[name] for rank in two)
    assert "another rank failed" in said[0] and "ZeroDivisionError" in own[0]
    assert (seen, own_seen, state) == ([0, 2, 4], [1, 3, 5], own_state)
    options = {"steps": 17} if "steps" in name else {}
    batches = loader.from_items(range(20)).map(abs).batch(1).to_dataloader(**options)
    batches.load_state_dict(state)
    assert sorted(batch.item() for batch in batches) == list(range(6, 20))


def test_a_stop_that_drops_much_warns(two):
    assert all("dropped 15 of 25 batches" in rank["lopsided"][0] for rank in two)


def test_a_rank_with_no_batch_borrows_one(two):
    assert [rank["borrowed"] for rank in two] == [[[7]], [[7]]]


def test_padding_is_the_batch_as_it_was_before_the_step_changed_it(two):
    assert [rank["changed"] for rank in two] == [[0, 2, 4], [1, 3, 3]]


def test_a_rank_that_saves_alone_after_an_epoch_loses_none_of_it(two):
    assert "from step 0 of epoch 1" in two[1]["alone at the end"][0]


def test_ranks_in_different_epochs_are_an_error(two):
    assert all("the same epoch" in rank["apart"][0] for rank in two)


def test_a_group_needs_no_cpu_backend(two):
    steps = sum(epoch == 0 for epoch, *_ in two[0]["stop"]["steps"])
    assert [rank["no CPU backend"] for rank in two] == [[[0, 1, 2], steps]] * 2

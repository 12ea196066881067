"""`to_dataloader` and `to_torch` under Accelerate, on real ranks."""

import warnings

import pytest

from peers import needs
from support import flat, id_of
from torchrun import EVERY_ID, assert_once_but_for, batches_of, heard, records

pytestmark = [pytest.mark.timeout(600), needs("accelerate")]
EARLY = 4


def train(folder, workers, checkpoint=None, saves=False):
    import torch
    from accelerate import Accelerator

    torch.manual_seed(0)
    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), torch.nn.Linear(1, 1)
    stream = records(folder).map(id_of).batch(4)
    loader = (stream.parallel(workers) if workers else stream).to_dataloader()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, batches = accelerator.prepare(model, optimizer, loader)
    assert batches is loader
    accelerator.register_for_checkpointing(batches)
    if checkpoint:
        accelerator.load_state(folder / f"{workers}-{checkpoint}")
    steps, dropped = [], []
    for epoch in range(batches.epoch, 2):
        for batch in batches:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch[:, None] / 1e4).square().mean())
                optimizer.step()
                optimizer.zero_grad()
            steps.append([epoch, batch.tolist()])
            if saves:
                accelerator.save_state(folder / f"{workers}-{len(steps)}")
        dropped.append(batches.dropped)
    accelerator.wait_for_everyone()
    return {"steps": steps, "dropped": dropped, "weight": model.module.weight.item()}


def prepared(stream, dispatch, workers=0):
    from accelerate import Accelerator, DataLoaderConfiguration
    from torch.utils.data import DataLoader

    settings = DataLoaderConfiguration(dispatch_batches=dispatch)
    accelerator = Accelerator(cpu=True, dataloader_config=settings)
    found = {"seen": []}
    with heard() as found["said"]:
        dataset = stream.to_torch()
        for batch in accelerator.prepare(DataLoader(dataset, 2, num_workers=workers)):
            found["seen"] += batch.tolist()
    with heard() as found["of the state"]:
        dataset.state_dict()
    return found


def two_ranks(folder):
    import torch
    from accelerate import Accelerator

    import loader

    warnings.simplefilter("ignore")
    found = {}
    for workers in (0, 2):
        whole = train(folder, workers, saves=True)
        last = sum(epoch == 0 for epoch, _ in whole["steps"])
        again = [[stop, train(folder, workers, stop)] for stop in (EARLY, last)]
        found[workers] = {**whole, "resumed": again}

    numbers = records(folder).map(id_of)
    for dispatch in (True, False):
        found[f"whole {dispatch}"] = prepared(numbers.prefetch(1), dispatch)
        found[f"shared {dispatch}"] = prepared(numbers.distribute(), dispatch)
        found[f"workers {dispatch}"] = prepared(numbers.distribute(), dispatch, workers=1)
    found["unordered"] = prepared(numbers.with_options(deterministic=False), False)

    class Wrapper(torch.utils.data.IterableDataset):
        def __iter__(self):
            yield from loader.from_items(range(8)).distribute()

        def to_torch(self):
            return self

    found["wrapped"] = prepared(Wrapper(), False)

    accelerator, batches = Accelerator(cpu=True), numbers.batch(4).to_dataloader(uneven="pad")
    own = flat(batch.tolist() for batch in accelerator.prepare(batches) if not batches.is_padding)
    found["evaluated"] = accelerator.gather_for_metrics(own, use_gather_object=True)
    return found


def three_ranks(folder):
    warnings.simplefilter("ignore")
    return {workers: train(folder, workers, EARLY) for workers in (0, 2)}


@pytest.mark.parametrize("workers", "02")
def test_each_epoch_has_every_record_once(two, workers):
    runs = [rank[workers] for rank in two]
    for epoch in (0, 1):
        assert_once_but_for(batches_of(runs, epoch), sum(run["dropped"][epoch] for run in runs))
    assert batches_of(runs, 0) != batches_of(runs, 1)


@pytest.mark.parametrize("workers", "02")
def test_a_resume_trains_on_the_same_batches(two, workers):
    for run in (rank[workers] for rank in two):
        for stop, again in run["resumed"]:
            assert again["steps"] == run["steps"][stop:]
            # Accelerate does not save the gradients of half an update.
            assert stop % 2 or again["weight"] == run["weight"]


@pytest.mark.parametrize("workers", "02")
def test_three_ranks_give_every_unseen_record_once(two, three, workers):
    before, runs = batches_of([r[workers] for r in two], 0, EARLY), [r[workers] for r in three]
    assert_once_but_for(before + batches_of(runs, 0), sum(run["dropped"][0] for run in runs))


def test_evaluation_counts_every_record_once(two):
    assert [sorted(rank["evaluated"]) for rank in two] == [EVERY_ID] * 2


@pytest.mark.parametrize("dispatch", [True, False])
def test_to_torch_gives_every_record_if_accelerate_does_the_sharing(two, dispatch):
    runs = [rank[f"whole {dispatch}"] for rank in two]
    assert sorted(flat(run["seen"] for run in runs)) == EVERY_ID
    for run in runs:
        assert run["said"] == [] and "to_dataloader" in run["of the state"][0]


@pytest.mark.parametrize(
    "name", ["shared True", "shared False", "workers True", "workers False", "unordered", "wrapped"]
)
def test_a_stream_that_accelerate_would_lose_records_of_is_refused(two, name):
    for run in (rank[name] for rank in two):
        assert run["seen"] == [] and run["said"][0].startswith("ValueError")
        assert "to_dataloader" in run["said"][0]

"""`loader.hf` in a torch DataLoader, and in a plain Trainer on real ranks."""

from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

import loader.hf as hf
from peers import needs
from support import TORCH_WARNINGS, flat
from torchrun import EVERY_ID, heard

pytestmark = pytest.mark.filterwarnings(*TORCH_WARNINGS)


def records(folder, library=hf):
    files = sorted(map(str, (folder / "data").iterdir()))
    return library.load_dataset("json", data_files=files, split="train", streaming=True)


def numbers(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize(
    "program",
    [
        lambda lib, d: d.skip(5).take(41),
        lambda lib, d: d.shard(12, 3),
        lambda lib, d: lib.distributed.split_dataset_by_node(d, 1, 2).take(9),
        lambda lib, d: lib.distributed.split_dataset_by_node(d, 1, 5),
        lambda lib, d: lib.interleave_datasets([d.shard(4, 0), d.shard(2, 1)]),
    ],
)
@needs("datasets")
def test_workers_give_what_they_give_with_datasets(folder, program):
    import datasets.distributed

    theirs, ours = (
        numbers(DataLoader(program(library, records(folder, library)), 4, num_workers=2))
        for library in (datasets, hf)
    )
    assert ours == theirs


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_persistent_workers_follow_the_epoch(folder, start):
    rows = records(folder).map(lambda row: {"n": 1}).shuffle(buffer_size=5)
    batches = DataLoader(
        rows, 4, num_workers=1, multiprocessing_context=start, persistent_workers=True
    )
    epochs = []
    for epoch in range(2):
        rows.set_epoch(epoch)
        epochs.append(flat(numbers(batches)))
    with pytest.warns(UserWarning, match="StatefulDataLoader"):
        rows.state_dict()
    assert epochs[0] != epochs[1] == list(rows["id"]) and sorted(epochs[0]) == EVERY_ID


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_dataloader_resumes_exactly(folder, workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def build():
        rows = records(folder).shuffle(seed=1, buffer_size=9).map(dict, batched=True, batch_size=7)
        rows.set_epoch(1)
        return rows, StatefulDataLoader(rows, 4, num_workers=workers)

    (_, first), (_, second), (rows, third) = build(), build(), build()
    batches = iter(first)
    before, middle = numbers(islice(batches, 7)), first.state_dict()
    rest, end = numbers(batches), first.state_dict()
    second.load_state_dict(middle)
    assert numbers(second) == rest and sorted(flat(before + rest)) == EVERY_ID
    third.load_state_dict(end)
    rows.set_epoch(2)
    assert sorted(flat(numbers(third))) == EVERY_ID


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, id):
        self.seen += id.tolist()
        return {"loss": self.weight.sum()}


def two_ranks(folder):
    import transformers

    def train(rows, **accelerator):
        settings = {"per_device_train_batch_size": 2, "max_steps": len(EVERY_ID) // 4}
        settings |= {"use_cpu": True, "report_to": "none", "save_strategy": "no"}
        args = transformers.TrainingArguments(folder, accelerator_config=accelerator, **settings)
        transformers.Trainer(model := Model(), args, train_dataset=rows).train()
        return model.seen

    rows = records(folder).shuffle(buffer_size=5)
    with heard() as warned:
        seen = [train(rows), train(rows, dispatch_batches=False)]
    with heard() as refused:
        train(hf.distributed.split_dataset_by_node(rows, torch.distributed.get_rank(), 2))
    return {"seen": seen, "warned": warned, "refused": refused}


@pytest.mark.timeout(600)
@needs("transformers")
def test_a_plain_trainer_loses_no_record_on_two_ranks(two):
    for first, second in zip(two[0]["seen"], two[1]["seen"], strict=True):
        assert sorted(first + second) == EVERY_ID
    for rank in two:
        assert not [text for text in rank["warned"] if "stream" in text]
        assert "leave that call out" in rank["refused"][0]

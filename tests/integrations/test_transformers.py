"""`TrainerMixin`, on real ranks."""

import os
import shutil
import warnings
from pathlib import Path

import pytest

import loader
from peers import needs
from support import flat
from torchrun import EVERY_ID, assert_once_but_for, batches_of, heard, records

pytestmark = [pytest.mark.timeout(600), needs("transformers")]
SETUPS = {"plain": (0, 1), "accumulating workers": (2, 3)}  # the workers, and the accumulation
EARLY = 1
FROZEN = Path(__file__).parents[1] / "frozen/trainer-1"


def example(record):
    """Of unequal lengths, and with a field that the model does not take."""
    number = record["id"]
    return {"number": number, "input_ids": [number % 7 + 1] * (2 + number % 3), "unused": "x"}


def collate(examples):
    import torch

    tokens = [torch.tensor(each["input_ids"]) for each in examples]
    return {
        "number": torch.tensor([each["number"] for each in examples]),
        "input_ids": torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True),
        "labels": torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True, padding_value=-100),
        "noise": torch.rand(1).expand(len(examples)),
    }


def trainer_for(folder, examples, *, mixin=True, options=None, **arguments):
    import torch
    import transformers

    from loader.integrations.transformers import TrainerMixin

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(8, 8)
            self.seen = []

        def forward(self, number, input_ids, labels, noise, **kwargs):
            self.seen.append(number.tolist())
            logits = self.table(input_ids) * (1 + self.training * noise[:, None, None])
            losses = torch.nn.functional.cross_entropy(logits.mT, labels, reduction="none")
            count = kwargs.get("num_items_in_batch") or (labels >= 0).sum()
            return {"loss": losses.sum() / count, "logits": logits, "number": number}

    class Trainer(*[TrainerMixin] * mixin, transformers.Trainer):
        pass

    torch.manual_seed(0)
    settings = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "max_steps": 9}
    settings |= {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    args = transformers.TrainingArguments(folder, **settings | arguments)
    return Trainer(Model(), args, collate, examples, **options or {})


def train(folder, name, checkpoint=None, callback=None):
    """Two epochs."""
    import transformers

    class Watch(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            ends.append(len(model.seen))

        def on_epoch_end(self, args, state, control, **_):
            steps.extend([trainer.batches.epoch, batch] for batch in model.seen[len(steps) :])
            dropped[trainer.batches.epoch] = trainer.batches.dropped
            control.should_training_stop |= trainer.batches.epoch == 1

    steps, ends, dropped, (workers, accumulation) = [], [], {}, SETUPS[name]
    trainer = trainer_for(
        folder / ("again" if checkpoint or callback else name),
        records(folder).map(example),
        options={"callbacks": [Watch(), *filter(None, [callback])]},
        dataloader_num_workers=workers,
        gradient_accumulation_steps=accumulation,
        max_steps=99,
        save_steps=1,
        save_strategy="no" if checkpoint or callback else "steps",
    )
    model = trainer.model
    if callback:
        callback.trainer = trainer
    trainer.train(checkpoint and str(folder / checkpoint))
    trainer.accelerator.wait_for_everyone()
    weight = model.table.weight.sum().item()
    return {"steps": steps, "ends": ends, "dropped": dropped, "weight": weight}


def interrupted(folder, rank):
    """The Trainer's checkpoint on a signal, which comes after the batches have been drawn."""
    import transformers
    from transformers.trainer_jit_checkpoint import CheckpointManager

    class Signal(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **_):
            if state.global_step == 2 or (state.global_step == 4 and not rank):
                CheckpointManager(self.trainer).execute_jit_checkpoint()

    train(folder, "plain", callback=Signal())
    found = {"together": train(folder, "plain", "again/checkpoint-2")["steps"]}
    with heard() as found["said"]:
        found["alone"] = train(folder, "plain", "again/checkpoint-4")["steps"]
    return found


def evaluated(folder):
    import torch

    def metrics(prediction):
        return {"numbers": sorted(prediction.predictions[1].tolist())}

    def in_batches(prediction, compute_result):
        numbers.extend(prediction.predictions[1].tolist())
        return {"numbers": sorted(numbers)} if compute_result else {}

    examples, numbers = loader.read(folder / "data").map(example), []
    options = {"compute_metrics": metrics, "eval_dataset": {"a": examples, "b": examples.take(1)}}
    trainer = trainer_for(folder / "scores", None, options=options)
    found = trainer.evaluate()
    found["whole"] = trainer.evaluate(examples.distribute(0, 1))["eval_numbers"]
    found["predicted"] = trainer.predict(examples).predictions[1].tolist()
    # With one token in each, the mean over examples is plain to work out.
    single = examples.map(lambda each: {"input_ids": each["input_ids"][:1]}, merge=True)
    tokens = torch.tensor([number % 7 + 1 for number in EVERY_ID])
    expected = torch.nn.functional.cross_entropy(trainer.model.table(tokens), tokens).item()
    found["losses"] = [trainer.evaluate(single)["eval_loss"], expected]
    options = {"compute_metrics": in_batches}
    trainer = trainer_for(folder / "scores", None, options=options, batch_eval_metrics=True)
    found["in batches"] = trainer.evaluate(examples)["eval_numbers"]
    return found


def two_ranks(folder):
    warnings.simplefilter("ignore")
    found, rank = {}, int(os.environ["RANK"])
    for name in SETUPS:
        whole = train(folder, name)
        last = 1 + whole["ends"].index(sum(epoch == 0 for epoch, _ in whole["steps"]))
        again = [[s, train(folder, name, f"{name}/checkpoint-{s}")] for s in (EARLY, last)]
        found[name] = {**whole, "resumed": again}
    found["interrupted"], found["evaluated"] = interrupted(folder, rank), evaluated(folder)

    examples = records(folder).map(example)
    failing = examples.map(lambda each: each if each["number"] != 3 else 1 / 0).repeat()
    for name, dataset, mixin in [
        ("bare", examples, False),
        ("to_torch", examples.distribute().to_torch(), False),
        ("failing", failing, True),
    ]:
        with heard() as found[name]:
            trainer_for(folder / "wrong", dataset, mixin=mixin, max_steps=99).train()

    shutil.copytree(folder / "plain/checkpoint-2", stateless := folder / f"stateless-{rank}")
    (stateless / "shardloader.json").unlink()
    with heard() as found["stateless"]:
        trainer_for(folder / "wrong", examples).train(str(stateless))
    found["frozen"] = after_the_frozen_state(folder, rank)
    return found


def after_the_frozen_state(folder, rank):
    """Go on from a checkpoint that has the loader's file as this release first wrote it."""
    shutil.copytree(folder / "plain/checkpoint-2", checkpoint := folder / f"frozen-{rank}")
    (checkpoint / "shardloader.json").unlink()
    shutil.copytree(FROZEN, checkpoint, dirs_exist_ok=True)
    examples = loader.from_items([{"id": n} for n in range(40)]).shuffle().map(example)
    trainer = trainer_for(folder / "wrong", examples, max_steps=4)
    trainer.train(str(checkpoint))
    return trainer.model.seen


def three_ranks(folder):
    warnings.simplefilter("ignore")
    return {name: train(folder, name, f"{name}/checkpoint-{EARLY}") for name in SETUPS}


@pytest.mark.parametrize("name", SETUPS)
def test_each_epoch_has_every_record_once(two, name):
    runs = [rank[name] for rank in two]
    for epoch in (0, 1):
        assert_once_but_for(batches_of(runs, epoch), sum(r["dropped"][str(epoch)] for r in runs))
    assert batches_of(runs, 0) != batches_of(runs, 1)


@pytest.mark.parametrize("name", SETUPS)
def test_a_resume_trains_on_the_same_batches_to_the_same_weights(two, name):
    for run in (rank[name] for rank in two):
        for step, again in run["resumed"]:
            assert again["steps"] == run["steps"][run["ends"][step - 1] :]
            assert again["weight"] == run["weight"]


@pytest.mark.parametrize("name", SETUPS)
def test_three_ranks_give_every_unseen_record_once(two, three, name):
    before = batches_of([rank[name] for rank in two], 0, two[0][name]["ends"][EARLY - 1])
    runs = [rank[name] for rank in three]
    assert_once_but_for(before + batches_of(runs, 0), sum(run["dropped"]["0"] for run in runs))


def test_a_checkpoint_on_a_signal_loses_no_batch(two):
    for rank in two:
        found = rank["interrupted"]
        assert found["together"] == found["alone"] == rank["plain"]["steps"][2:]
        assert any("alone" in text and "from step 2 of epoch 0" in text for text in found["said"])


def test_evaluation_scores_each_record_once(two):
    for found in (rank["evaluated"] for rank in two):
        assert found["eval_a_numbers"] == found["whole"] == found["in batches"] == EVERY_ID
        assert found["eval_b_numbers"] == [0] and found["predicted"] == EVERY_ID
        assert found["losses"][0] == pytest.approx(found["losses"][1], rel=1e-5)


def test_a_failing_rank_ends_the_other(two):
    errors = sorted(rank["failing"][0].partition(":")[0] for rank in two)
    assert errors == ["LoaderError", "ZeroDivisionError"]


def test_the_wrong_line_says_what_to_write(two):
    for text in flat([rank["bare"][0], rank["to_torch"][0]] for rank in two):
        assert "Error" in text and "to_dataloader" in text and "TrainerMixin" in text


def test_a_checkpoint_without_our_state_says_so(two):
    assert all("has no shardloader.json" in " ".join(rank["stateless"]) for rank in two)


def test_the_file_in_a_checkpoint_of_format_1_still_loads(two):
    assert [rank["frozen"] for rank in two] == [
        [[38, 36, 16, 30], [8, 18, 2, 28]],
        [[21, 17, 3, 23], [9, 33, 35, 25]],
    ]

"""`DataModule`: on real ranks, and in one process from every kind of checkpoint."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import loader
from support import flat, id_of
from torchrun import EVERY_ID, assert_once_but_for, batches_of, heard, records

pytestmark = pytest.mark.timeout(600)
EARLY = 2
FROZEN = Path(__file__).parents[1] / "frozen/lightning-1.json"
# For each: the workers, the options of the DataModule, and those of the Trainer.
SETUPS = {
    "plain": (0, {}, {}),
    "accumulating workers": (2, {}, {"accumulate_grad_batches": 2}),
}
ALONE = {
    "plain": ({}, {}),
    "steps": ({"steps": 4}, {}),
    "limited": ({}, {"limit_train_batches": 3}),
    "by steps": ({"device": "cpu"}, {"max_steps": 13, "max_epochs": -1, "val_check_interval": 2}),
}


def fit(data, folder, checkpoint=None, *, saves=False, fails_at=None, **settings):
    import lightning
    import torch

    found = {"steps": [], "validated": [], "dropped": {}, "saved": []}

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            if len(found["steps"]) == fails_at:
                raise KeyError("a step fails")
            epoch = data.batches.epoch if hasattr(data, "batches") else None
            found["steps"].append([epoch, batch.tolist()])
            return self.layer(torch.as_tensor(batch)[:, None] / 1e4).square().mean()

        def on_validation_epoch_start(self):
            found["validated"].append([])

        def validation_step(self, batch, _):
            found["validated"][-1] += batch.tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class Saver(lightning.pytorch.callbacks.Checkpoint):
        def save(self, trainer, kind):
            if saves and not trainer.sanity_checking:
                found["saved"].append([len(found["steps"]), f"{kind}-{len(found['steps'])}.ckpt"])
                trainer.save_checkpoint(folder / found["saved"][-1][1])

        def on_train_batch_end(self, trainer, *_):
            self.save(trainer, "batch")

        def on_validation_end(self, trainer, _):
            self.save(trainer, "validation")

        def on_train_epoch_end(self, trainer, _):
            if hasattr(data, "batches"):
                found["dropped"][data.batches.epoch] = data.batches.dropped
            self.save(trainer, "epoch")

    if fails_at is not None and os.environ.get("RANK", "0") == "0":
        (folder / "failure.ckpt").unlink(missing_ok=True)  # or Lightning would resume from it
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    callbacks = [Saver(), lightning.pytorch.callbacks.OnExceptionCheckpoint(folder, "failure")]
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    settings = {"max_epochs": 2, "accelerator": "cpu", "devices": ranks, **quiet, **settings}
    trainer = lightning.Trainer(callbacks=callbacks[: 1 + (fails_at is not None)], **settings)
    with heard() as found["said"]:
        trainer.fit(Model(), data, ckpt_path=checkpoint and folder / checkpoint)
    return found


def errors(found):
    return [text for text in found["said"] if text.partition(":")[0].endswith("Error")]


def on_ranks(folder, name, checkpoint=None):
    from loader.integrations.lightning import DataModule

    workers, options, settings = SETUPS[name]
    stream = records(folder).map(id_of).batch(4)
    data = DataModule(stream.parallel(workers) if workers else stream, stream, **options)
    found = fit(data, folder / name, checkpoint, saves=not checkpoint, **settings)
    assert not errors(found), found["said"]
    return found


def two_ranks(folder):
    from loader.integrations.lightning import DataModule

    found = {}
    for name in SETUPS:
        whole = on_ranks(folder, name)
        last = sum(epoch == 0 for epoch, _ in whole["steps"])
        stops = [(EARLY, "batch"), (last, "batch"), (last, "epoch")]
        again = [[n, on_ranks(folder, name, f"{kind}-{n}.ckpt")["steps"]] for n, kind in stops]
        found[name] = {**whole, "resumed": again}
    train, val = (loader.from_items(range(count)).batch(2) for count in (4, 1))
    found["one to validate"] = fit(DataModule(train, val), folder)
    failing = loader.from_items(range(40)).map(lambda n: n + 0 // (n - 13)).batch(2)
    found["failing"] = fit(DataModule(failing), folder, fails_at=99)
    mended = loader.from_items(range(40)).map(abs).batch(2)
    found["mended"] = fit(DataModule(mended), folder, "failure.ckpt", max_epochs=1)
    return found


def three_ranks(folder):
    return {name: on_ranks(folder, name, f"batch-{EARLY}.ckpt") for name in SETUPS}


def one_rank(folder):
    from loader.integrations.lightning import DataModule

    warnings.simplefilter("ignore")
    found, stream = {}, loader.from_items(range(18)).shuffle().batch(4)
    for name, (options, settings) in ALONE.items():
        for val in (None, stream):

            def run(checkpoint=None, options=options, settings=settings, val=val, **more):
                data = DataModule(stream, val, **options)
                return fit(data, folder, checkpoint, **{"max_epochs": 3, **settings, **more})

            whole = run(saves=True)
            again = [[n, path, run(path)] for n, path in whole["saved"]]
            again += [[n, run(fails_at=n) and "failure", run("failure.ckpt")] for n in (2, 4)]
            found[f"{name}, {val is not None}"] = {**whole, "resumed": again}
    for name, build in {
        "stream": lambda: stream.prefetch(1),
        "loader": stream.to_dataloader,
    }.items():
        found[name] = [fit(build(), folder, saves=True), fit(build(), folder, "batch-2.ckpt")]
    found["frozen"] = after_the_frozen_state(folder, stream)
    return found


def after_the_frozen_state(folder, stream):
    """Go on from a checkpoint that has the DataModule's entry as this release first wrote it."""
    import torch

    from loader.integrations.lightning import DataModule

    fit(DataModule(stream), folder, saves=True, max_epochs=1)
    checkpoint = torch.load(folder / "batch-1.ckpt") | json.loads(FROZEN.read_text())
    torch.save(checkpoint, folder / "frozen.ckpt")
    return fit(DataModule(stream), folder, "frozen.ckpt", max_epochs=1)["steps"]


def own_launcher(folder):
    """It starts the second rank by running this script again, and sets no RANK."""
    from loader.integrations.lightning import DataModule

    data = DataModule(records(folder).distribute().map(id_of).batch(4), uneven="pad")
    return fit(data, folder, devices=2, max_epochs=1)


def without_torchrun(name, folder):
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}
    env["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, __file__, name, folder]
    # The output's pipe stays open until the second rank, too, has ended.
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, timeout=200)
    assert done.returncode == 0, done.stderr[-6000:]
    return [json.loads(path.read_text()) for path in sorted(folder.glob(f"{name}-*.json"))]


@pytest.fixture(scope="module")
def one(folder):
    return without_torchrun("one_rank", folder)[0]


@pytest.mark.parametrize("name", SETUPS)
def test_each_epoch_has_every_record_once(two, name):
    runs = [rank[name] for rank in two]
    for epoch in (0, 1):
        assert_once_but_for(batches_of(runs, epoch), sum(r["dropped"][str(epoch)] for r in runs))
    assert batches_of(runs, 0) != batches_of(runs, 1)


def test_lightnings_own_launcher_shares_the_stream(folder):
    first, second = (
        set(flat(batches_of([r], 0))) for r in without_torchrun("own_launcher", folder)
    )
    assert first.isdisjoint(second) and sorted(first | second) == EVERY_ID


def test_validation_has_every_record_once_in_the_same_order(two):
    _, first, second = zip(*(rank["plain"]["validated"] for rank in two), strict=True)
    assert first == second and sorted(flat(first)) == EVERY_ID


def test_a_rank_with_nothing_to_validate_warns(two):
    said = [" ".join(rank["one to validate"]["said"]) for rank in two]
    assert ["no validation record" in text for text in said] == [False, True]


@pytest.mark.parametrize("name", SETUPS)
def test_a_resume_sees_the_batches_of_the_undisturbed_run(two, name):
    for run in (rank[name] for rank in two):
        assert run["resumed"] == [[stop, run["steps"][stop:]] for stop, _ in run["resumed"]]


@pytest.mark.parametrize("name", SETUPS)
def test_three_ranks_give_every_unseen_record_once(two, three, name):
    before, runs = batches_of([rank[name] for rank in two], 0, EARLY), [r[name] for r in three]
    assert_once_but_for(before + batches_of(runs, 0), sum(run["dropped"]["0"] for run in runs))


def test_a_failing_rank_ends_the_other_and_the_checkpoint_is_exact(two):
    kinds = [errors(rank["failing"])[0].partition(":")[0] for rank in two]
    assert kinds == ["LoaderError", "ZeroDivisionError"]
    runs = [rank[part] for rank in two for part in ("failing", "mended")]
    assert sorted(flat(batches_of(runs, 0))) == list(range(40))


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("name", ALONE)
def test_every_kind_of_checkpoint_resumes_exactly(one, name, validates):
    run = one[f"{name}, {validates}"]
    assert not errors(run) and {epoch for epoch, _ in run["steps"]} == {0, 1, 2}
    for stop, path, again in run["resumed"]:
        assert (path, errors(again), again["steps"]) == (path, [], run["steps"][stop:])


def test_the_entry_in_a_checkpoint_of_format_1_still_loads(one):
    assert one["frozen"] == [[0, [7, 14, 6, 10]], [0, [16, 1]]]


def test_without_the_datamodule_a_checkpoint_says_what_to_write(one):
    for first, _ in (one["stream"], one["loader"]):
        assert len(first["steps"]) == 10 and "DataModule" in " ".join(first["said"])
    assert "DataModule" in errors(one["loader"][1])[0]


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    found = {"one_rank": one_rank, "own_launcher": own_launcher}[name](Path(folder))
    Path(folder, f"{name}-{os.environ.get('LOCAL_RANK', 0)}.json").write_text(json.dumps(found))

"""The programs in examples/. Run as a script, this file is a rank of the pretraining one."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from tokenizers import Tokenizer

import loader
import pretrain
from pretrain import PARTITIONS

SAVED, KILLED, LAST = 3, 5, 24
WEIGHTS = {"a": 2, "b": 3, "c": 7}
# Each partition gets one shard of each source in a pass.
SHARD_DOCUMENTS = 10


def documents(source):
    """Every token of a document tells its source."""
    rng = random.Random(source)
    words = [source * length for length in range(1, 9)]
    count = PARTITIONS * SHARD_DOCUMENTS
    return [" ".join(rng.choices(words, k=rng.randint(8, 20))) for _ in range(count)]


def watched(arguments, halts=False):
    """Run the program, and write down each batch that this rank's model is given."""
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    out, forward, seen = Path(arguments[0]), pretrain.Model.forward, []

    def watching(model, input_ids):
        seen.append(input_ids.tolist())
        (out / f"{rank}-of-{ranks}.json").write_text(json.dumps(seen))
        if halts and len(seen) == KILLED * PARTITIONS // ranks:
            (out / f"{os.getpid()}.halted").touch()
            time.sleep(120)
        return forward(model, input_ids)

    with patch.object(pretrain.Model, "forward", watching):
        pretrain.main(list(map(str, arguments)))


def trained_on(out, ranks):
    """Return each step's batches, in the order of the partitions."""
    seen = [json.loads((out / f"{rank}-of-{ranks}.json").read_text()) for rank in range(ranks)]
    batches = [batch for turn in zip(*seen, strict=True) for batch in turn]
    return [batches[start : start + PARTITIONS] for start in range(0, len(batches), PARTITIONS)]


@contextmanager
def launched(ranks, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    env = {**os.environ, "RES_OPTIONS": "attempts:0", "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([*command, __file__, *map(str, arguments)], env=env) as job:
        try:
            yield job
        finally:
            job.terminate()  # torchrun passes it on to the ranks.


@pytest.fixture(scope="module", autouse=True)
def one_thread_on_loopback():
    """Models this small are far slower on threads that share their cores with other tests."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A job on 2 ranks, killed in mid-step, two steps after its checkpoint."""
    data, out = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("killed")
    for source in WEIGHTS:
        records = [{"text": text} for text in documents(source)]
        loader.write(records, data / source / "%02d.jsonl.gz", max_count=SHARD_DOCUMENTS)
    with launched(2, "halt", out, "--data", data, "--save-steps", SAVED) as job:
        while len(halted := list(out.glob("*.halted"))) < 2:
            assert job.poll() is None
            time.sleep(0.05)
        for path in halted:
            with suppress(ProcessLookupError):
                os.kill(int(path.stem), signal.SIGKILL)
        assert job.wait() != 0
    assert torch.load(out / "checkpoint.pt")["step"] == SAVED
    return SimpleNamespace(data=data, out=out, steps=trained_on(out, 2))


def test_with_the_same_weights_a_killed_job_goes_on_as_an_undisturbed_one(killed, tmp_path):
    resumed, undisturbed = shutil.copytree(killed.out, tmp_path / "a"), tmp_path / "b"
    for out in (resumed, undisturbed):
        watched([out, "--data", killed.data, "--steps", 7])
    steps = trained_on(undisturbed, 1)
    assert len(steps) == 7
    assert killed.steps == steps[:KILLED] and trained_on(resumed, 1) == steps[SAVED:]
    heads = [
        torch.load(out / "checkpoint.pt")["model"]["module.head.weight"]
        for out in (resumed, undisturbed)
    ]
    torch.testing.assert_close(*heads)


def test_with_other_ranks_and_weights_no_token_is_lost_or_repeated(killed, tmp_path):
    out = shutil.copytree(killed.out, tmp_path / "out")
    weights = [f"{source}={weight}" for source, weight in WEIGHTS.items()]
    options = ["--data", killed.data, "--steps", LAST, "--weights", *weights]
    with launched(3, "finish", out, *options) as job:
        assert job.wait() == 0
    before, after = killed.steps[:SAVED], trained_on(out, 3)
    assert len(before + after) == LAST
    tokenizer = Tokenizer.from_file(str(out / "tokenizer.json"))

    def source_of(row):
        [source] = set(tokenizer.decode(row)) & set(WEIGHTS)
        return source

    drawn = Counter(source_of(row) for step in after for batch in step for row in batch)
    for source, weight in WEIGHTS.items():
        share = weight / sum(WEIGHTS.values())
        assert drawn[source] / drawn.total() == pytest.approx(share, abs=0.06)
        passes = []
        for partition in zip(*before, *after, strict=True):
            rows = [row for batch in partition for row in batch if source_of(row) == source]
            text = tokenizer.decode([t for row in rows for t in row], skip_special_tokens=False)
            *whole, _ = text.split(pretrain.END)
            passes += [(at // SHARD_DOCUMENTS, document) for at, document in enumerate(whole)]
        first_pass = [document for number, document in passes if number == 0]
        assert sorted(first_pass) == sorted(documents(source))
        assert len(set(passes)) == len(passes) and {d for _, d in passes} == set(first_pass)


def test_pretraining_learns_from_its_sample_data(tmp_path, capsys):
    pretrain.main([str(tmp_path), "--steps=4", "--save-steps=1"])
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(losses) == 4 and losses == sorted(losses, reverse=True)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    pytest.importorskip("transformers")
    import finetune  # Here, or each rank would import transformers too.

    out = tmp_path_factory.mktemp("tuned")
    trainer = finetune.main([str(out), "--steps=20"])
    tokenizer = Tokenizer.from_file(str(out / "tokenizer.json"))
    return SimpleNamespace(trainer=trainer, tokenizer=tokenizer, data=out / "data")


def conversations_in(rows, tokenizer):
    """Yield each conversation's text, and the text of its labels."""
    for row in rows:
        segments, ids, labels = row["segment_ids"], row["input_ids"], row["labels"]
        assert ((labels == ids) | (labels == -100)).all()
        assert (labels[(segments == 0) | (row["position_ids"] == 0)] == -100).all()
        for segment in set(segments) - {0}:
            parts = ids[segments == segment], ids[(segments == segment) & (labels != -100)]
            yield tuple(tokenizer.decode(part, skip_special_tokens=False) for part in parts)


def test_each_conversation_is_whole_on_one_side_with_only_its_answers_as_labels(tuned):
    train, held_out = (
        Counter(conversations_in(rows, tuned.tokenizer))
        for rows in (tuned.trainer.train_dataset, tuned.trainer.eval_dataset)
    )
    expected = Counter(
        (
            "".join(f"<|{m['role']}|>{m['content']}<|end|>" for m in row["messages"]),
            "".join(f"{m['content']}<|end|>" for m in row["messages"][1::2]),
        )
        for row in loader.read(tuned.data)
    )
    assert train + held_out == expected and not train & held_out
    assert held_out.total() / expected.total() == pytest.approx(0.05, abs=0.03)


def test_conversations_in_a_row_do_not_attend_to_each_other(tuned):
    batch = next(iter(tuned.trainer.get_eval_dataloader()))
    with torch.no_grad():
        logits = tuned.trainer.model(**batch).logits[0]
        sizes = Counter((batch["position_ids"][0] == 0).cumsum(0).tolist()).values()
        parts = batch["input_ids"][0].split(list(sizes))
        alone = torch.cat([tuned.trainer.model(part[None]).logits[0] for part in parts])
        joined = tuned.trainer.model(batch["input_ids"]).logits[0]
    torch.testing.assert_close(logits, alone, atol=1e-4, rtol=0)
    assert not torch.allclose(joined, alone, atol=1e-2)


def test_a_trainer_that_is_not_distributed_reads_all_whatever_the_environment(tuned, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("SLURM_NTASKS", "2")
    stream = loader.from_items(range(6))
    assert len(list(stream.distribute())) == 3
    batches = tuned.trainer._batched(stream, 6, workers=0, drop_last=False).to_dataloader()
    assert [len(batch) for batch in batches] == [6]


def test_the_held_out_loss_falls(tuned):
    before = tuned.trainer.state.log_history[0]["eval_loss"]
    assert tuned.trainer.evaluate()["eval_loss"] < 0.7 * before


if __name__ == "__main__":
    watched(sys.argv[2:], halts=sys.argv[1] == "halt")

"""`lockstep`, on three real ranks with gloo. Run as a script, this file is one of them."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

import loader
from support import all_ids, flat, ids, resumed, write_shards

LENGTHS = [86, 80, 10, 16, 4, 31]


def one_rank(folder, rank):
    import torch.distributed
    from torch.utils.data import DataLoader

    def run(batches, mode, group=None):
        steps = loader.lockstep(batches, mode, group=group)
        found = [(batch, steps.is_padding) for batch in steps]
        return {"batches": found, "counts": [steps.steps, steps.dropped, steps.padded]}

    uneven = loader.read(f"{folder}/*.tar").distribute().batch(4, collate=ids)  # before the group
    torch.distributed.init_process_group("gloo", f"file://{folder}/group", world_size=3, rank=rank)
    pair = torch.distributed.new_group([1, 2])
    results = {mode: run(uneven, mode) for mode in ("stop", "pad")}
    results["empty"] = run(loader.from_items("ab").distribute(), "pad")
    if rank:
        five = loader.from_items(range(5)).distribute(rank - 1, 2)
        results["five"] = [run(five, mode, pair)["counts"] for mode in ("stop", "pad")]
    dataset = loader.from_items(range(6)).distribute().to_torch()
    context = "spawn" if rank == 1 else "fork"
    results["workers"] = list(
        DataLoader(dataset, None, num_workers=1, multiprocessing_context=context)
    )
    failing = loader.from_items([1, rank, 1]).distribute(0, 1).map(lambda n: 1 / n)
    try:
        run(failing, "stop")
    except Exception as error:
        results["error"] = type(error).__name__
    if rank:
        results["rest"] = list(resumed(failing, failing.state_dict()))
    print(json.dumps(results))
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lockstep")
    write_shards(folder, "tar", LENGTHS)
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    with ExitStack() as stack:
        processes = []
        for rank in range(3):
            command = [sys.executable, __file__, folder, str(rank)]
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=-1, env=env)))
            stack.callback(processes[-1].kill)
        return [json.loads(p.communicate(timeout=100)[0].splitlines()[-1]) for p in processes]


def test_pad_gives_equal_steps_and_every_record(ranks):
    results = [rank["pad"] for rank in ranks]
    real = [[batch for batch, is_padding in each["batches"] if not is_padding] for each in results]
    assert sorted(flat(flat(real))) == all_ids(LENGTHS)
    most = max(map(len, real))
    assert [each["counts"] for each in results] == [[most, 0, most - len(own)] for own in real]
    for each, own in zip(results, real, strict=True):
        assert each["batches"][len(own) :] == [[own[-1], True]] * (most - len(own))


def test_stop_gives_equal_steps_and_counts_the_rest(ranks):
    lengths = [rank["pad"]["counts"][0] - rank["pad"]["counts"][2] for rank in ranks]
    assert len(set(lengths)) == 3
    for rank, length in zip(ranks, lengths, strict=True):
        assert rank["stop"]["counts"] == [min(lengths), length - min(lengths), 0]
        assert rank["stop"]["batches"] == rank["pad"]["batches"][: min(lengths)]


def test_five_rows_on_a_group_of_two(ranks):
    assert [rank["five"] for rank in ranks[1:]] == [[[2, 1, 0], [3, 0, 0]], [[2, 0, 0], [3, 0, 1]]]


def test_a_rank_with_no_batch_borrows_one(ranks):
    batches = [rank["empty"]["batches"] for rank in ranks]
    assert batches == [[["a", False]], [["b", False]], [["b", True]]]


def test_dataloader_workers_know_the_rank_of_the_process_group(ranks):
    assert [rank["workers"] for rank in ranks] == [[0, 3], [1, 4], [2, 5]]


def test_an_error_on_one_rank_ends_all(ranks):
    assert [rank["error"] for rank in ranks] == ["ZeroDivisionError", "LoaderError", "LoaderError"]
    assert [rank["rest"] for rank in ranks[1:]] == [[1, 1], [0.5, 1]]


def test_alone_it_passes_everything_and_does_not_read_ahead(monkeypatch):
    stream = loader.from_items(range(5))
    steps = loader.lockstep(stream)
    assert [(n, stream.stats()["records"]) for n in steps] == [(n, n + 1) for n in range(5)]
    assert (steps.steps, steps.dropped, steps.padded) == (5, 0, 0)
    with pytest.raises(ValueError, match="stop, pad"):
        loader.lockstep(stream, "drop")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(loader.LoaderError, match="init_process_group"):
        list(steps)


if __name__ == "__main__":
    one_rank(sys.argv[1], int(sys.argv[2]))

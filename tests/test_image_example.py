"""The program in examples/ that classifies images."""

import pytest
import torch

import classify
from support import TORCH_WARNINGS


@pytest.fixture(autouse=True)
def one_thread():
    """A model this small is far slower on threads that share their cores with other tests."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.filterwarnings(*TORCH_WARNINGS)
def test_it_learns_and_a_stopped_run_ends_as_an_undisturbed_one(tmp_path, capsys):
    classify.main([str(tmp_path / "a"), "--epochs=3"])
    undisturbed = capsys.readouterr().out
    assert float(undisturbed.split()[-1]) > 0.9
    for epochs in (1, 3):
        classify.main([str(tmp_path / "b"), f"--epochs={epochs}", f"--data={tmp_path}/a/data"])
    assert capsys.readouterr().out == undisturbed
    models = [torch.load(tmp_path / name / "checkpoint.pt")["model"] for name in "ab"]
    torch.testing.assert_close(*models, rtol=0, atol=0)

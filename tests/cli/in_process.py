"""The `run` fixture, which runs a command in this process."""

import json
import sys
from typing import NamedTuple

import pytest

from loader import cli


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def facts(self):
        return json.loads(self.out)


@pytest.fixture(name="run")
def run_fixture(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["loader", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return Done(exit.value.code, *capsys.readouterr())

    return run

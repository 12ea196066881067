"""Every public name is in the reference, and its docstring names just its parameters."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import loader
import loader.hf
from site_hooks import listed

PAGES = Path(__file__).resolve().parents[2] / "docs/reference"
ENTRIES = {
    f"{module}:{name}": is_called
    for page in sorted(PAGES.glob("*.md"))
    for module, name, is_called in listed(page.read_text("utf-8"))
}
# Those of loader.hf keep the parameters of `datasets`, which tests/hf compares.
OURS = [path for path in ENTRIES if not path.startswith("loader.hf:")]
CONSTANTS = ("loader:AUTOTUNE", "loader:IterableDataset")  # Python drops their docstrings.
# The package or a framework calls these.
NOT_FOR_USERS = {
    "Audio": {"decode"},
    "Image": {"decode", "is_random"},
    "Video": {"decode"},
    "FormatError": {"unskippable"},
    "StageStats": {"cells"},
    "DataModule": {"train_dataloader", "state_dict", "load_state_dict", "teardown"},
    "TrainerMixin": {
        *("get_train_dataloader", "get_eval_dataloader", "get_test_dataloader"),
        *("get_batch_samples", "evaluation_loop"),
    },
}


def described(docstring):
    """Return the text of each entry under Args, by its name."""
    section = re.search(r"^Args:\n((?: .*\n?)+)", docstring, re.M)
    return dict(
        re.findall(r"^ {4}\**(\w+): (.*(?:\n {8}.*)*)", section[1] if section else "", re.M)
    )


def test_every_exported_name_is_in_the_reference():
    assert not [name for name in loader.__all__ if f"loader:{name}" not in ENTRIES]
    page = (PAGES / "hf.md").read_text("utf-8")
    assert not [name for name in loader.hf.__all__ if not re.search(rf"`{name}\b", page)]


@pytest.mark.parametrize("path", [path for path in OURS if path not in CONSTANTS])
def test_an_entry_describes_each_parameter_and_lists_each_method(path):
    if path.startswith("loader.integrations.transformers"):
        pytest.importorskip("transformers")
    found = pkgutil.resolve_name(path)
    assert found.__doc__
    if inspect.isclass(found):
        assert not [name for name in methods(found) if f"{path}.{name}" not in ENTRIES]
    else:
        assert ENTRIES[path] == callable(found), "write () after what is called"
    if ENTRIES[path]:
        parameters = [p for p in inspect.signature(found).parameters.values() if p.name != "self"]
        texts = described(inspect.getdoc(found))
        assert list(texts) == [p.name for p in parameters]
        for p in parameters:
            if p.default is None or p.default is loader.AUTOTUNE:
                assert repr(p.default) in texts[p.name], f"say what {p.name}={p.default!r} means"


def methods(kind):
    return {
        name
        for base in kind.__mro__
        if base.__module__.startswith("loader.")
        for name, member in vars(base).items()
        if inspect.isfunction(member) or isinstance(member, property | classmethod | staticmethod)
        if not name.startswith("_") and name not in NOT_FOR_USERS.get(base.__name__, ())
    }

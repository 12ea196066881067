import pytest

import loader
from support import encode, ids


def test_a_hidden_folder_that_may_hold_data_is_named(tmp_path, hub):
    files = {f"{name}/a.jsonl": encode("jsonl", [1]) for name in ("b", "__label__a", "__MACOSX")}
    hub.push("me/set", files)
    for name, data in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(data)
    for folder in (tmp_path, "hf://datasets/me/set"):
        with pytest.warns(UserWarning, match="not reading 1 folder.*__label__a"):
            assert ids(loader.read(folder)) == [1]

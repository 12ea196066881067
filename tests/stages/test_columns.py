"""`to_tuple` and the column methods."""

import pytest

import loader
from support import until_error, write


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_the_column_methods(tmp_path, kind):
    stream = loader.read(write(tmp_path / f"a.{kind}", [1]))
    assert list(stream.to_tuple("text", "key;id", "id")) == [("t1é", 1, 1)]
    assert repr(list(stream.select_columns(["text", "id"]))) == "[{'text': 't1é', 'id': 1}]"
    assert list(stream.remove_columns("text")) == [{"id": 1}]
    assert list(stream.remove_columns(["text", "id", "other"])) == [{}]
    assert repr(list(stream.rename_column("id", "n"))) == "[{'n': 1, 'text': 't1é'}]"
    for missing in (
        stream.to_tuple("x"),
        stream.select_columns("x"),
        stream.rename_column("x", "y"),
    ):
        _, error = until_error(missing, KeyError)
        assert "id, text" in str(error) and f"a.{kind}" in error.__notes__[0]
    assert "already" in str(until_error(stream.rename_column("id", "text"), ValueError)[1])

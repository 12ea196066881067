"""A config can say all that the functions take."""

from inspect import signature

import pytest

import loader
from support import ids, write

# These return a stream, but start one from Python's objects.
METHODS = [
    name
    for name, method in vars(loader.Stream).items()
    if callable(method) and name[0] != "_" and name != "from_generator"
    if signature(method).return_annotation in ("Stream", "list[Stream]")
]


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.jsonl", range(4))
    write(tmp_path / "b.jsonl", range(4, 6))

    def build(text):
        (tmp_path / "a.toml").write_text(text)
        return loader.from_config("a.toml")

    return build


@pytest.mark.parametrize("name", ["read", "load_dataset", "mix", "concat", *METHODS])
def test_each_parameter_is_a_key(build, name):
    is_stage = name in METHODS
    heading = f"read.urls = 'a.jsonl'\n[[stages]]\nstage = '{name}'" if is_stage else f"[{name}]"
    with pytest.raises(ValueError, match="unknown key 'zzz'") as error:
        build(f"{heading}\nzzz = 1")
    keys = str(error.value).partition("choose from ")[2].split(", ")
    parameters = signature(getattr(loader.Stream if is_stage else loader, name)).parameters
    assert parameters.keys() - keys <= {"self", "more", "options", "streaming", "cache_dir"}


def test_concat_keeps_the_order_of_the_file(build):
    listed = "[[concat.streams]]\nread.urls = 'b.jsonl'\n[[concat.streams]]\nread.urls = 'a.jsonl'"
    named = "concat.streams.z.read.urls = 'b.jsonl'\nconcat.streams.a.read.urls = 'a.jsonl'"
    assert ids(build(listed)) == ids(build(named)) == [4, 5, 0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"concat: streams\[2\]: read: the key 'urls'"):
        build(listed + "\n[[concat.streams]]\n[concat.streams.read]")


def test_a_filter_as_text_and_a_function_as_a_key(build):
    stream = build(
        "read = {urls = 'a.jsonl', filters = 'id in 1,3 or id == 0'}\n[[stages]]\n"
        "stage = 'batch_by_key'\nkey = {fn = 'builtins:len'}\nsize = 3\nbuffer_size = 9"
    )
    assert [list(batch["id"]) for batch in stream] == [[0, 1, 3]]


def test_map_skips_and_gives_up_its_order(build):
    stream = build(
        "read.urls = 'b.jsonl'\n[[stages]]\nstage = 'map'\nfn = 'math:sqrt'\n"
        "on_error = 'skip'\ndeterministic = false\nnum_parallel_calls = 2"
    )
    with pytest.warns(UserWarning, match="TypeError"):
        assert list(stream) == [] and stream.stats()["skipped"] == 2


def test_false_leaves_a_field_undecoded(build):
    loader.write([{"cls": 1, "txt": "a"}], "a.tar")
    [row] = build("read.urls = 'a.tar'\nstages = [{stage = 'decode', decoders = {cls = false}}]")
    assert (row["cls"], row["txt"]) == (b"1", "a")

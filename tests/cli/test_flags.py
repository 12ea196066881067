"""The flags that all commands share, and how messages name them."""

import shlex
from datetime import date, datetime
from importlib.metadata import version
from inspect import signature
from pathlib import Path

import lz4.frame
import numpy as np
import pytest
from in_process import run_fixture  # noqa: F401

import loader
from loader.api.filter_text import parse_filters
from loader.cli import flags
from loader.cli.source import SourceArguments

pytestmark = pytest.mark.filterwarnings("always::UserWarning")


def test_version(run):
    assert run("--version") == (0, f"loader {version('shardloader')}\n", "")


def test_each_argument_of_read_has_a_flag_or_a_reason():
    tuning = {"block_length", "num_parallel_calls", "deterministic", "connections"}
    tuning |= {"buffer_output_elements", "prefetch_input_elements"}
    arguments = {*signature(loader.read).parameters, *signature(loader.Tokens).parameters}
    # The Hub's token comes from the environment, where other users' `ps` does not show it.
    assert arguments ^ flags.FLAGS.keys() == {"urls", "token", *tuning}


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["lang == en"], [[("lang", "==", "en")]]),
        (["n>=-2 and x<1.5e1"], [[("n", ">=", -2), ("x", "<", 15.0)]]),
        (["'a b' = \"1 or 2\""], [[("a b", "=", "1 or 2")]]),
        (["a in en, no", "b not in [1,2]"], [[("a", "in", ["en", "no"]), ("b", "not in", [1, 2])]]),
        (["a == null or b != true"], [[("a", "in", [None])], [("b", "!=", True)]]),
        (["a<1 or a>2", "b<3"], [[("a", "<", 1), ("b", "<", 3)], [("a", ">", 2), ("b", "<", 3)]]),
        (["a < 2024-01-02"], [[("a", "<", date(2024, 1, 2))]]),
        (["a < 2024-01-02T03:04"], [[("a", "<", datetime(2024, 1, 2, 3, 4))]]),
    ],
)
def test_the_syntax_of_filters(texts, expected):
    assert repr(parse_filters(texts)) == repr(expected)


@pytest.mark.parametrize("text", ["", "a", "a ==", "a == b c", "a == 1 and ", "a < null", "a=='b"])
def test_a_filter_that_is_not_understood_is_refused(text):
    with pytest.raises(ValueError, match="filters must"):
        parse_filters([text])


def test_every_command_takes_filters_and_hive_folders(run):
    for lang in ("en", "de"):
        loader.write(({"n": n} for n in range(6)), f"lake/lang={lang}/a.jsonl")
    source = ["lake", "--partitioning", "hive", "--filter", "lang == en", "--filter", "n >= 2"]
    assert run("head", *source, "-n", 1).facts == {"n": 2, "lang": "en"}
    others = [["check"], ["bench"], ["convert", "a.parquet"], ["shuffle-report", "--label", "n"]]
    for command, *more in others:
        assert run(command, *source, *more, "--json").facts["records"] == 4
    out = run("inspect", *source).out
    assert "1 shard(s)" in out and "Records: 6, before the filter" in out


@pytest.mark.parametrize(
    ("data", "line", "record"),
    [
        (b'#\n"x\t07\n', "a.csv --skip-rows 1 --delimiter tab --quotechar none --column-names a,b "
         "--types b=str", {"a": '"x', "b": "07"}),
        (b"a; b\n\xe9; 1,5\n", "a.csv --delimiter ; --decimal , --encoding cp1252 "
         "--skipinitialspace", {"a": "é", "b": 1.5}),
        (b'{"rows": [{"a": 1, "b": 2}]}', "a.json --field rows --columns b", {"b": 2}),
        (b'?\n{"a": 1}\n', "a.jsonl --on-error skip", {"a": 1}),
        (lz4.frame.compress(b'{"a": 1}'), "a --format jsonl --compression lz4", {"a": 1}),
        (np.arange(3, dtype="uint16").tobytes(), "a.bin --dtype uint16 --length 2 --header-bytes 2",
         {"input_ids": [1, 2]}),
        (b"abc", "a.bin --format my_format:sizes", {"size": 3}),
    ],
)  # fmt: skip
def test_flags_reach_the_reader(run, data, line, record):
    Path("my_format.py").write_text("def sizes(file):\n    yield {'size': len(file.read())}")
    Path(line.split()[0]).write_bytes(data)
    assert run("head", *line.split()).facts == record


def test_settings_of_stores_are_parsed_and_never_shown(run):
    given = {"storage_options": ["anon=true", "key=a=b"], "headers": ["X-Key: a:b"]}
    expected = {"storage_options": {"anon": True, "key": "a=b"}, "headers": {"X-Key": "a:b"}}
    assert flags.as_arguments(given) == expected
    for flag in ("--header", "--storage-option"):
        done = run("head", "a.jsonl", flag, "secret")
        assert done.status == 2 and flag in done.err and "secret" not in done.err


@pytest.mark.parametrize(
    ("text", "line", "by_flag", "by_key"),
    [
        ('a,b\n"x,1\ny",2,3\n', "a.csv", "pass --quotechar none", "pass quotechar = false"),
        ("a, b\n1, x\n", "a.csv", "or --no-skipinitialspace", "pass skipinitialspace = true"),
        ("a\tb\n1,5\tx\n", "a.tsv", "or --types a=str", 'types = {"a" = "str"}'),
        ("", "a.bin", "pass --format (", "pass the key format ("),
        ("[\n1]", "a.jsonl", "pass --format json", 'pass format = "json"'),
        ("", "a.csv --format xml", "loader: --format must be", None),
        ("", "a.csv --column-names a,a", "loader: --column-names must differ", None),
        ("", "a.csv --types a=x", "loader: --types for 'a' must be", None),
        ("", "a.bin --dtype uint16", "both --dtype and --length", None),
        ("1", "a.jsonl --field a", "--field applies to --format json", None),
        ("1234\n", "a.jsonl --max-record-bytes 2", "over --max-record-bytes (2)", None),
    ],
)
def test_a_message_names_the_flag_or_the_key(run, text, line, by_flag, by_key):
    name, *_ = words = shlex.split(line)
    Path(name).write_text(text)
    assert by_flag in run("head", *words).err
    if by_key:
        Path("a.toml").write_text(f"read.urls = '{name}'")
        assert by_key in run("head", "a.toml").err


def test_an_example_of_a_value_becomes_the_flags():
    wording = SourceArguments.of(["a.csv"], {}, []).wording
    assert wording("pass types=, such as {'a b': str}") == "pass --types 'a b=str'"


@pytest.mark.parametrize(
    "message",
    [
        "lake/format=csv/field=1/skip_rows.csv, line 2: it is cut",
        "format=1.csv: it is cut",
        "pass format= here.csv: it is cut",
        "no record has the field 'over max_nesting ', nor \"pass format= \"",
        "the record has skip_rows, max_nesting",
    ],
)
def test_the_users_own_words_stay(message):
    assert SourceArguments.of(["pass format= here.csv"], {}, []).wording(message) == message


def test_a_config_that_names_tokens_is_told_to_write_a_table(run):
    Path("a.toml").write_text('read = {urls = "a.bin", format = "tokens"}')
    done = run("head", "a.toml")
    assert done.status == 2 and "as a table of dtype and length" in done.err

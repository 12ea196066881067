"""A `pipe:` command runs if the program has spelled it out, and never if the data has."""

import gzip
import json

import pytest

import loader
from support import tar_bytes, until_error


def text(url):
    return loader.read(url, format="text")


def lines(url):
    yield from text(url)


async def later(url):
    return [line async for line in text(url)]


def url_of(record):
    return record["url"]


USES = {
    "interleave": lambda s: s.interleave(lambda r: text(r["url"])),
    "cut up": lambda s: s.interleave(lambda r: text(f" {r['url']} ".strip() + " #.txt")),
    "further on": lambda s: s.map(url_of).shuffle().batch(2).flat_map(list).interleave(text),
    "in a mix": lambda s: loader.mix([s]).interleave(lambda r: loader.mix([text(r["url"])])),
    "two deep": lambda s: s.interleave(lambda r: loader.from_items([r["url"]]).interleave(text)),
    "from within": lambda s: (
        loader.from_items([0]).interleave(lambda _: s).map(url_of).interleave(text)
    ),
    "in workers": lambda s: s.map(url_of).interleave(text).parallel(1),
    "after workers": lambda s: s.map(url_of).parallel(1).interleave(text),
    "flat_map": lambda s: s.map(url_of).flat_map(text),
    "generator": lambda s: s.map(url_of).flat_map(lines),
    "map": lambda s: s.map(lambda r: list(text(r["url"]))),
    "map, from within": lambda s: (
        loader.from_items([s]).flat_map(lambda s: s).map(url_of).map(later)
    ),
    "collate": lambda s: s.batch(1, collate=lambda rows: list(text(rows[0]["url"]))),
    "changed": lambda s: s.interleave(lambda r: text(r["url"].replace("#.tar", "#.txt"))),
    "threads": lambda s: s.map(lambda r: list(text(r["url"])), num_parallel_calls=2),
    "tasks": lambda s: s.map(url_of).map(later, num_parallel_calls=2),
    "filter": lambda s: s.filter(lambda r: list(text(r["url"]))),
    "load_dataset": lambda s: s.interleave(
        lambda r: loader.load_dataset("text", data_files=r["url"], split="train", streaming=True)
    ),
}


@pytest.fixture
def ran(tmp_path):
    return tmp_path / "ran"


def assert_refused(stream, ran):
    _, error = until_error(stream, ValueError)
    assert "comes from the data" in str(error) and str(ran) not in str(error) and not ran.exists()


@pytest.mark.parametrize("name", USES)
def test_a_command_in_the_data_is_not_run(read, ran, name, light_workers):
    row = {"url": f"pipe:touch {ran} #.tar"}
    assert_refused(USES[name](read("a.jsonl", json.dumps(row))), ran)
    list(USES[name](loader.from_items([row])))
    assert ran.exists()


def test_wherever_it_is_stored(read, ran, tmp_path):
    row = {"url": f"pipe:touch {ran}"}
    escaped = json.dumps(row).replace("pipe", "\\u0070ipe")
    [parquet] = loader.write([row], tmp_path / "a.parquet")
    table = loader.load_dataset("parquet", data_files=parquet, split="train", cache_dir=tmp_path)
    packed = tar_bytes([("0.json.gz", gzip.compress(escaped.encode()))])
    for urls in [
        loader.read(parquet).map(url_of),
        table.to_iterable_dataset().map(url_of),
        read("a.jsonl", escaped).map(url_of),
        read("b.jsonl", json.dumps([1, [row]])).map(lambda r: r[1][0]["url"]),
        read("a.txt", f"3,{row['url']}").map(lambda r: r["text"].split(",")[1]),
        read("a.tar", tar_bytes([("0.u", row["url"].encode())])).map(lambda r: r["u"].decode()),
        read("b.tar", packed).decode().map(lambda r: r["json.gz"]["url"]),
    ]:
        assert_refused(urls.interleave(text), ran)


@pytest.mark.parametrize("command", ["pipe:>{}", 'pipe:"touch" {}', "pipe:  touch\t{}"])
def test_however_it_is_spelled_or_passed(read, ran, command):
    urls = read("a.jsonl", json.dumps(command.format(ran)))
    assert_refused(urls.interleave(lambda url: text(f"{url} #.txt")), ran)
    with pytest.raises(ValueError, match="comes from the data"):
        text(urls)


@pytest.mark.parametrize(
    "note", ["pipe:rm", "a man with a pipe:", "a pipe: c", "pipe: 水管", "pipe:cat old.tar"]
)
def test_a_command_that_the_program_spells_out_runs(read, tmp_path, note):
    (tmp_path / "a.txt").write_text("hello\n")
    paths = read("a.jsonl", json.dumps({"path": str(tmp_path / "a.txt"), "note": note}))
    command = f"pipe:cat {tmp_path}/a.txt"
    for stream in [
        paths.interleave(lambda r: text(f"pipe:cat {r['path']}")),
        paths.map(lambda r: f"pipe:cat {r['path']}").shuffle().interleave(text),
        paths.map(lambda r: f"pipe:cat {r['path']}").flat_map(text),
        paths.map(lambda r: next(iter(text(f"pipe:cat {r['path']}")))),
        loader.Stream.from_generator(lambda: [command]).interleave(text),
        loader.Dataset.from_dict({"url": [command]})
        .to_iterable_dataset()
        .map(url_of)
        .interleave(text),
    ]:
        assert list(stream) == [{"text": "hello"}]

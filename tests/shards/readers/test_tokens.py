import gzip
import io
import random

import numpy as np
import pytest

import loader
from loader import Tokens
from support import assert_reads_and_resumes, consume, flat, on_ranks, plain, resumed, saved


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def lists(stream):
    return [row["input_ids"].tolist() for row in stream]


def rows_of(values, length):
    return [list(values[at : at + length]) for at in range(0, len(values), length)]


VALUES = np.arange(300, 323, dtype="<u2")
FILES = {
    "raw.bin": (VALUES.tobytes(), Tokens("uint16", 5)),
    "raw.npy": (VALUES.tobytes(), Tokens("uint16", 5)),
    "saved.npy": (npy(VALUES), Tokens(np.uint16, 5)),
    "grid.npy": (npy(VALUES.reshape(1, 23)), Tokens(np.uint16, 5, header_bytes=128)),
    "big-endian.bin": (VALUES.astype(">i4").tobytes(), Tokens(">i4", 5)),
    "header.bin": (b"x" * 70_001 + VALUES.tobytes(), Tokens("uint16", 5, header_bytes=70_001)),
    "saved.npy.gz": (gzip.compress(npy(VALUES)), Tokens("uint16", 5)),
}


@pytest.mark.filterwarnings("ignore:.*cannot be split")
@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_resumed_counted_and_shared(read, name):
    data, format = FILES[name]
    stream = read(name, data, format=format, max_buffer_bytes=1)
    rows = stream.map(lambda row: row["input_ids"].tolist())
    assert_reads_and_resumes(rows, rows_of(range(300, 323), 5))
    assert stream.count() == 5 and sorted(flat(on_ranks(rows, 3))) == list(rows)


def test_tokens_that_look_compressed_and_empty_files(read):
    assert lists(read("a.bin", b"\x1f\x8b\x08\0", format=Tokens("<u2", 4))) == [[0x8B1F, 8]]
    for data in (b"", npy(VALUES[:0])):
        stream = read("empty.npy", data, format=Tokens("uint16", 4))
        assert stream.count() == 0 and not flat([stream, *on_ranks(stream, 2)])


@pytest.mark.filterwarnings("ignore:.*cannot be split")
@pytest.mark.parametrize("mode", ["ok", "norange", "chunked", "pipe"])
def test_records_span_fragments_from_any_store(site, mode):
    path, values = site.folder / "a.npy", np.arange(50_001, dtype=np.int32)
    path.write_bytes(npy(values))
    url = f"pipe:cat {path}" if mode == "pipe" else site.url("a.npy", mode)
    for length in (777, 20_000):
        stream = loader.read(url, format=Tokens("int32", length), max_buffer_bytes=1)
        expected = rows_of(range(50_001), length)
        assert lists(stream) == expected and stream.count() == len(expected)
        assert lists(resumed(stream, saved(stream))) == []
        consume(stream, 2)
        assert lists(resumed(stream, saved(stream))) == expected[2:]
        assert sorted(flat(map(lists, on_ranks(stream, 2)))) == expected


def test_ranks_fetch_their_own_bytes_and_a_resume_only_the_rest(site):
    np.arange(500_000, dtype=np.uint32).tofile(site.folder / "a.bin")
    stream = loader.read(site.url("a.bin"), format=Tokens("uint32", 1000))
    assert [len(list(rank)) for rank in on_ranks(stream, 4)] == [125] * 4
    assert site.stats()["bytes_sent"] < 2_050_000
    consume(stream, 490)
    stream.load_state_dict(saved(stream))
    site.reset()
    assert len(list(stream)) == 10
    assert site.stats()["requests"] == 1 and site.stats()["bytes_sent"] < 41_000


@pytest.mark.filterwarnings("ignore:.*has nothing left to read")
@pytest.mark.parametrize("seed", range(6))
def test_shuffled_ranks_go_on_with_another_layout(tmp_path, light_workers, seed):
    rng, expected = random.Random(seed), []
    for shard in range(rng.randint(1, 3)):
        values = range(1000 * shard, 1000 * shard + rng.randrange(400))
        np.save(tmp_path / f"{shard}.npy", np.array(values, np.uint16))
        expected += rows_of(values, 7)
    stream = loader.read(tmp_path, format=Tokens("uint16", 7))
    stream = stream.reshard(3) if seed % 2 else stream
    assert stream.count() == len(expected)
    assert sorted(flat(map(lists, on_ranks(stream.skip(3), 4)))) == expected[3:]
    stream = stream.shuffle(buffer_size=5, seed=seed)
    before = on_ranks(stream, rng.randint(1, 4))
    seen = flat(lists(consume(rank, rng.randint(1, 6))) for rank in before)
    states = [saved(rank) for rank in before]
    for rank in on_ranks(stream.parallel(2), rng.randint(1, 4)):
        seen += lists(resumed(rank, states))
    assert sorted(seen) == expected


def test_arrays_keep_their_dtype_and_own_their_memory(read):
    stream = read("a.bin", VALUES.tobytes(), format=Tokens("uint16", 5))
    for row in stream.shuffle():
        assert row["input_ids"].flags.writeable and row["input_ids"].base is None
    whole, ragged = (batch["input_ids"] for batch in stream.batch(3))
    assert plain(whole) == ("uint16", rows_of(range(300, 315), 5)) and whole.flags.writeable
    assert plain(ragged) == [("uint16", [315, 316, 317, 318, 319]), ("uint16", [320, 321, 322])]
    pairs = stream.rename_column("input_ids", "x").to_tuple("x", "x")
    for inputs, labels in (next(iter(pairs)), next(iter(pairs.batch(2)))):
        assert (inputs == labels).all() and not np.shares_memory(inputs, labels)
    assert lists(stream.pack(10, "input_ids")) == rows_of(range(300, 323), 10)


@pytest.mark.parametrize(
    ("data", "header", "cause"),
    [
        (bytes(11), 0, "11 bytes, is not a multiple of 2"),
        (bytes(10), 1, "9 bytes, is not a multiple of 2"),
        (bytes(10), 12, "shorter than header_bytes=12"),
        (npy(VALUES.astype("int32")), 0, "the dtype is int32, not uint16"),
        (npy(VALUES), 64, "has 128 bytes, not header_bytes=64"),
        (npy(VALUES)[:-2], 0, "says that the file has 174 bytes, but it has 172"),
        (npy(VALUES)[:40], 0, "cannot read the .npy header"),
        (npy(np.zeros((2, 3), "uint16", order="F")), 0, "Fortran order"),
        (b"version https://git-lfs.github.com/spec/v1", 0, "Git LFS pointer"),
    ],
    ids=range(9),
)
def test_a_file_that_does_not_fit_is_an_error(read, data, header, cause):
    format = Tokens("uint16", 2, header_bytes=header)
    stream = read("a.bin", data, format=format)
    packed = read("a.bin.gz", gzip.compress(data), format=format)
    for use in (stream.count, iter(stream).__next__, iter(stream.distribute(1, 2)).__next__):
        with pytest.raises(loader.FormatError, match=cause):
            use()
    if "LFS" not in cause:
        with pytest.raises(loader.FormatError, match=cause):
            packed.count()


def test_a_folder_gives_only_its_token_files(tmp_path):
    VALUES.tofile(tmp_path / "train.bin")
    (tmp_path / "meta.pkl").write_bytes(b"xx")
    with pytest.warns(UserWarning, match=r"meta\.pkl"):
        assert loader.read(tmp_path, format=Tokens("uint16", 100)).count() == 1


def test_a_state_is_of_one_length(read):
    state = saved(read("a.bin", VALUES.tobytes(), format=Tokens("uint16", 5)))
    other = read("a.bin", VALUES.tobytes(), format=Tokens("uint16", 4))
    with pytest.raises(loader.StateError, match="format changed"):
        other.load_state_dict(state)


def test_bad_arguments(read):
    for arguments in [("float32", 4), ("uint16", 0)]:
        with pytest.raises(ValueError, match="must be"):
            Tokens(*arguments)
    for format in ("tokens", Tokens):
        with pytest.raises(ValueError, match=r"as in Tokens\("):
            loader.read("a.bin", format=format)
    with pytest.raises(loader.FormatError, match=r"pass format=.*loader\.Tokens"):
        list(read("a.bin", b"00"))

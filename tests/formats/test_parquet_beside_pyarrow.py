"""Random Parquet files, whole and damaged, give what pyarrow gives for each row group alone."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from support import until_error


def write_random(path, rng):
    count, longest = rng.choice([300, 2000]), rng.choice([5, 600])
    texts = [rng.choice([None, *[rng.randbytes(longest).hex()] * 9]) for _ in range(count)]
    lists = [[number] * (number % 3) for number in range(count)]
    pq.write_table(
        pa.table({"id": range(count), "text": texts, "list": lists}),
        path,
        row_group_size=rng.choice([17, 130]),
        compression=rng.choice(["snappy", "zstd", "none"]),
        write_page_checksum=True,
    )


def damage(path, rng):
    """Overwrite the last byte of a column, which a page's checksum covers."""
    data, metadata = bytearray(path.read_bytes()), pq.read_metadata(path)
    column = metadata.row_group(rng.randrange(metadata.num_row_groups)).column(rng.randrange(3))
    data[column.dictionary_page_offset + column.total_compressed_size - 1] ^= 0xFF
    path.write_bytes(data)


def row_groups(path):
    """Yield the rows of each, or None if pyarrow refuses it."""
    for group in range(pq.read_metadata(path).num_row_groups):
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            try:
                yield file.read_row_group(group).to_pylist()
            except OSError:
                yield None


@pytest.mark.filterwarnings("ignore:skipping a damaged row group")
@pytest.mark.parametrize("seed", range(12))
def test_the_same_rows_and_the_same_damage(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "a.parquet"
    write_random(path, rng)
    options = {"max_buffer_bytes": rng.choice([1 << 20, 256 << 20])}
    assert list(loader.read(path, **options)) == pq.read_table(path).to_pylist()

    damage(path, rng)
    groups = list(row_groups(path))
    rows, error = until_error(loader.read(path, **options), loader.FormatError)
    assert rows == [row for group in groups[: groups.index(None)] for row in group]
    assert error.position.startswith(f"row group {groups.index(None)} ")
    kept = [row for group in groups for row in group or ()]
    assert list(loader.read(path, on_error="skip", **options)) == kept

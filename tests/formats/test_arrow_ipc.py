"""Arrow IPC streams and files."""

import gzip
import io
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest

import loader
from support import (
    assert_reads_and_resumes,
    consume,
    flat,
    ids,
    on_ranks,
    resumed,
    saved,
    until_error,
)

TABLE = pa.table({"id": range(20), "tags": [["a", "é"][: n % 3] for n in range(20)]})


def arrow_bytes(table, kind="stream", **options):
    file = io.BytesIO()
    new = pa.ipc.new_stream if kind == "stream" else pa.ipc.new_file
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=6)
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.arrow", "a.feather", "a.arrow.gz"])
@pytest.mark.parametrize("dictionary", [False, True])
def test_arrow(site, name, dictionary, recut):
    recut(0)
    table = TABLE
    if dictionary:
        table = table.append_column("kind", pa.array("ab" * 10).dictionary_encode())
    data = arrow_bytes(table, "file" if "feather" in name else "stream", compression="zstd")
    (site.folder / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    assert_reads_and_resumes(loader.read(site.url(name)), table.to_pylist())
    [batch] = loader.read(site.folder, columns=["id"]).shuffle().batch(99)
    assert list(batch) == ["id"] and batch["id"].dtype == np.int64
    with pytest.warns(UserWarning, match="by stride"):
        assert sorted(flat(map(ids, on_ranks(loader.read(site.folder), 2)))) == list(range(20))


def test_a_late_resume_in_arrow_skips_the_batches_before(site):
    table = pa.table({"id": range(6000), "pad": [bytes(2000)] * 6000})
    (site.folder / "a.arrow").write_bytes(data := arrow_bytes(table))
    consume(stream := loader.read(site.url("a.arrow")), 6000 - 5)
    site.reset()
    assert ids(resumed(stream, saved(stream))) == list(range(5995, 6000))
    assert site.stats()["bytes_sent"] < len(data) / 4


def test_a_file_as_polars_writes_it_has_a_bare_schema_and_views(tmp_path):
    table = TABLE.append_column("view", pa.array("ab" * 10, pa.string_view()))
    data = arrow_bytes(table, "file")
    (tmp_path / "a.arrow").write_bytes(data[:8] + data[16:])
    assert_reads_and_resumes(loader.read(tmp_path), table.to_pylist())


def test_a_folder_that_datasets_saved(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"label": datasets.ClassLabel(names=["no", "yes"])})
    rows = datasets.Dataset.from_dict({"label": [1, 0, 1]}, features)
    rows.save_to_disk(tmp_path, num_shards=2)
    assert [r["label"] for r in loader.read(tmp_path).decode(class_names=True)] == [
        "yes",
        "no",
        "yes",
    ]


@pytest.mark.parametrize("kind", ["stream", "file"])
def test_a_cut_or_changed_arrow_file_raises_only_format_errors(tmp_path, kind):
    data, path = arrow_bytes(TABLE.slice(0, 8), kind), tmp_path / "a.arrow"
    for length in [*range(0, len(data), 7), len(data) - 1]:
        path.write_bytes(data[:length])
        records, error = until_error(loader.read(path), loader.FormatError)
        assert records == TABLE.to_pylist()[: len(records)] and error.position.startswith("byte")
        path.write_bytes(data[:length] + bytes([data[length] ^ 0x81]) + data[length + 1 :])
        with suppress(loader.FormatError):
            list(loader.read(path))
    path.write_bytes(data)
    assert "max_record" in str(until_error(loader.read(path, max_record_bytes=99), Exception)[1])
    if kind == "stream":
        path.write_bytes(data * 2)
        assert "follows the end" in str(until_error(loader.read(path), loader.FormatError)[1])

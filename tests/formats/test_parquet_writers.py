"""Parquet and Arrow as other programs write them."""

import base64
import datetime as dt
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.parquet import encryption

import loader
from support import plain

FAR, FINE = dt.datetime(9999, 12, 31), pd.Timestamp("2020-01-01 00:00:00.000000001")


def saved(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def as_spark(path, columns):
    return saved(path, columns, use_deprecated_int96_timestamps=True, store_schema=False)


def with_footer(path, change):
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = change(data[start:-8])
    assert footer != data[start:-8]
    path.write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")


def thrift(number):
    """Encode an i64 that directly follows the field before it."""
    groups = [2 * number >> shift & 0x7F for shift in range(0, (2 * number).bit_length() or 1, 7)]
    return bytes([0x16, *(group | 0x80 for group in groups[:-1]), groups[-1]])


def test_int96_keeps_far_dates_and_nanoseconds(tmp_path):
    dates = [FAR, dt.datetime(1, 1, 1), None]
    columns = {"t": dates, "nested": [[{"t": t}] for t in dates]}
    path = as_spark(
        tmp_path / "a.parquet", columns | {"fine": pa.array([FINE] * 3, "timestamp[ns]")}
    )
    assert list(loader.read(path)) == [{"t": t, "nested": [{"t": t}], "fine": FINE} for t in dates]
    since = dt.datetime(2020, 1, 1)
    assert len(list(loader.read(path, filters=[("t", ">", since), ("fine", ">", since)]))) == 1


def test_int96_that_has_both_is_refused(tmp_path):
    path, options = tmp_path / "a.parquet", {"use_dictionary": False, "compression": None}
    saved(path, {"t": [FAR.replace(second=1)]}, use_deprecated_int96_timestamps=True, **options)
    second, more = ((10**9 + n).to_bytes(8, "little") for n in (0, 1))
    path.write_bytes(path.read_bytes().replace(second, more))
    with pytest.raises(loader.FormatError, match=r"a\.parquet, row group 0.*'t' has both"):
        list(loader.read(path))


@pytest.mark.parametrize("writer", [b"parquet-mr", b"parquet-mr version 1.2.8 (build 1)"])
def test_old_parquet_mr_did_not_count_a_dictionarys_header(tmp_path, writer):
    texts, padding = ["a", "b"] * 5, [np.random.default_rng(0).bytes(5000)] * 10
    columns = {"text": texts, "padding": padding}
    path = saved(tmp_path / "a.parquet", columns, use_dictionary=["text"], compression=None)
    metadata = pq.read_metadata(path)
    size, own = metadata.row_group(0).column(0).total_compressed_size, metadata.created_by.encode()
    with_footer(path, lambda footer: footer.replace(thrift(size), thrift(size - 13)))
    with_footer(path, lambda f: f.replace(bytes([len(own)]) + own, bytes([len(writer)]) + writer))
    assert [row["text"] for row in loader.read(path, columns=["text"])] == texts


def test_a_footer_whose_total_is_zero(tmp_path):
    path = saved(tmp_path / "a.parquet", {"id": range(50)}, row_group_size=20)
    with_footer(path, lambda footer: footer.replace(thrift(50), thrift(0), 1))
    assert pq.read_metadata(path).num_rows == 0
    assert [row["id"] for row in loader.read(path)] == list(range(50))
    assert loader.read(path).count() == 50
    with_footer(path, lambda footer: footer.replace(thrift(0) + b"\x19", thrift(7) + b"\x19", 1))
    with pytest.raises(loader.FormatError, match="do not add up"):
        list(loader.read(path))


class OpenKeys(encryption.KmsClient):
    def wrap_key(self, key, name):
        return base64.b64encode(key)


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_encryption_is_named(tmp_path, plaintext_footer):
    settings = encryption.EncryptionConfiguration(
        "footer", column_keys={"key": ["secret"]}, plaintext_footer=plaintext_footer
    )
    factory = encryption.CryptoFactory(lambda _: OpenKeys())
    keys = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    path = saved(tmp_path / "a.parquet", {"id": [1], "secret": [2]}, encryption_properties=keys)
    for options in ({}, {"on_error": "skip"}):
        with pytest.raises(loader.FormatError, match="is encrypted"):
            list(loader.read(path, **options))
    if plaintext_footer:
        assert list(loader.read(path, columns=["id"])) == [{"id": 1}]


def test_tensors_are_writable_arrays_that_batch_as_one(tmp_path):
    grids = np.arange(12, dtype="float32").reshape(2, 2, 3)
    path = saved(tmp_path / "a.parquet", {"t": pa.FixedShapeTensorArray.from_numpy_ndarray(grids)})
    rows, [batch] = list(loader.read(path)), loader.read(path).batch(2)
    assert plain([row["t"] for row in rows]) == plain(list(grids))
    assert plain(batch["t"]) == plain(grids)
    assert rows[0]["t"].flags.writeable and batch["t"].flags.writeable


def test_tensors_of_varying_shape(tmp_path, light_workers):
    kind = pa.struct({"data": pa.list_(pa.int8()), "shape": pa.list_(pa.int32(), 2)})
    notes = {
        "ARROW:extension:name": "arrow.variable_shape_tensor",
        "ARROW:extension:metadata": '{"permutation": [1, 0]}',
    }
    schema = pa.schema([pa.field("t", kind, metadata=notes)])
    with pa.ipc.new_stream(path := tmp_path / "a.arrow", schema) as writer:
        writer.write(pa.table({"t": [{"data": [1, 2], "shape": [1, 2]}, None]}, schema))
    found = [row["t"] for row in loader.read(path).parallel(1)]
    assert plain(found) == [("int8", [[1], [2]]), None]


def test_json_that_only_a_feature_marks(tmp_path):
    features = {"v": {"calls": {"_type": "List", "feature": {"_type": "Json"}}}}
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"v": [{"calls": ["{}"]}]}, metadata=notes), tmp_path / "a.parquet")
    assert list(loader.read(tmp_path)) == [{"v": {"calls": [{}]}}]


@pytest.mark.parametrize(
    "array",
    [
        pa.array([0, 1], pa.time64("ns")),
        pa.array([0, 2**30], pa.date32()),
        pa.array(["{}", "{"], pa.json_()),
    ],
)
def test_a_value_that_python_cannot_hold_is_named(tmp_path, array):
    path = saved(tmp_path / "a.parquet", {"v": array})
    with pytest.raises(loader.FormatError, match=r"a\.parquet, row \d.*column 'v'"):
        list(loader.read(path))


def test_two_columns_of_one_name(tmp_path):
    pq.write_table(pa.table([[1], [2], [3]], ["a", "a", "b"]), tmp_path / "a.parquet")
    with pytest.raises(loader.FormatError, match="2 columns are named 'a'"):
        list(loader.read(tmp_path))
    assert list(loader.read(tmp_path, columns=["b"])) == [{"b": 3}]

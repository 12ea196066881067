"""Input past a limit is refused, in little memory."""

import gzip
import io
import json
import lzma
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

import loader
from loader.formats.compression import _zstd_module
from loader.formats.tfrecord import _masked_crc
from support import saved, until_error

TERABYTE = 10**12
UNDER_A_CAP = """
import json, resource, sys, loader
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
for url, options in json.load(sys.stdin):
    try:
        stream = loader.read(url, max_record_bytes=32 << 20, **options)
        list(stream.decode(max_decoded_bytes=32 << 20))
        print("read")
    except loader.FormatError as error:
        print(error.cause)
"""


def made(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
def test_false_lengths_endless_lines_and_bombs_under_a_cap_of_600_mb(tmp_path):
    header, length = tarfile.TarInfo("a.bin"), struct.pack("<Q", TERABYTE)
    header.size = TERABYTE
    bomb = gzip.compress(b"x" * (1 << 24)) * 256  # 4 GiB
    shape = {"descr": "<f8", "fortran_order": False, "shape": (TERABYTE,)}
    png = bytearray(made(lambda file: Image.new("L", (1, 1)).save(file, "png")))
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))

    def zipped(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("a.npy", bytes(40 << 20))

    files = {
        "gnu.tar": header.tobuf(tarfile.GNU_FORMAT),
        "pax.tar": header.tobuf(tarfile.PAX_FORMAT),
        "a.tfrecord": length + struct.pack("<I", _masked_crc(length)),
        "a.arrow": b"\xff" * 7 + b"\x7f",
        **{f"a.{kind}.gz": bomb for kind in ("txt", "jsonl", "csv")},
        "a.json.gz": gzip.compress(b'["') + bomb,
    }
    cases = {
        (tmp_path / name).write_bytes(data) and name: "max_record" for name, data in files.items()
    }
    fields = {
        "txt.gz": (bomb, "max_decoded_bytes"),
        "npz": (made(zipped), "max_decoded_bytes"),
        "npy": (made(lambda f: np.lib.format.write_array_header_1_0(f, shape)), "too short"),
        "png": (bytes(png), "max_pixels"),
    }
    for field, (data, cause) in fields.items():
        loader.write([{field: data}], tmp_path / f"{field}.tar")
        cases[f"{field}.tar"] = cause
    runs = [(str(tmp_path / name), {}) for name in cases] + [
        ("pipe:cat /dev/zero", {"format": "text"})
    ]
    command = [sys.executable, "-c", UNDER_A_CAP]
    causes = subprocess.check_output(command, input=json.dumps(runs), text=True).splitlines()
    for cause, expected in zip(causes, [*cases.values(), "max_record"], strict=True):
        assert expected in cause


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_nesting(tmp_path, name):
    def read(depth, **options):
        value = '{"a":' * (depth - 1) + '["[[[[", 1]' + "}" * (depth - 1)
        (tmp_path / name).write_text(f"[{value}]" if name == "a.json" else value)
        return loader.read(tmp_path / name, **options)

    assert len(list(read(500))) == len(list(read(3, max_nesting=3))) == 1
    assert len(list(read(600, max_nesting=600))) == 1
    for depth, options in [(501, {}), (100_000, {}), (4, {"max_nesting": 3})]:
        assert "max_nesting" in until_error(read(depth, **options), loader.FormatError)[1].cause


def test_pixels():
    images = loader.from_items([{"png": made(lambda f: Image.new("L", (10, 10)).save(f, "png"))}])
    assert len(list(images.decode(max_pixels=100))) == 1
    assert "max_pixels" in until_error(images.decode(max_pixels=99), loader.FormatError)[1].cause


def test_brace_expansion():
    assert loader.read("http://127.0.0.1:9/{1..9}.tar", max_brace_expansion=9).num_shards == 9
    for pattern, options in [
        ("{1..9}", {"max_brace_expansion": 8}),
        ("{0..999999999999}", {}),
        ("{0..999999999999..2}", {}),
        ("{a,b}" * 12, {"max_brace_expansion": 99}),
    ]:
        with pytest.raises(ValueError, match="max_brace_expansion"):
            list(loader.read(f"{pattern}.tar", **options))


@pytest.mark.parametrize("suffix", ["zst", "xz"])
def test_a_decompressor_holds_no_more_output_than_the_budget(tmp_path, suffix):
    if suffix == "zst":  # as `zstd --long=29` writes it
        zstd = _zstd_module()
        packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 29})
        data = packer.compress(b"a\n") + packer.flush()
    else:
        data = bytearray(lzma.compress(b"a\n"))
        end = 12 + 4 * data[12]
        data[data.index(b"\x21\x01", 12) + 2] = 34  # a dictionary of 512 MiB
        data[end : end + 4] = struct.pack("<I", zlib.crc32(data[12:end]))
    (path := tmp_path / f"a.txt.{suffix}").write_bytes(data)
    assert "max_buffer_bytes" in until_error(loader.read(path), loader.FormatError)[1].cause
    assert list(loader.read(path, max_buffer_bytes=1 << 30)) == [{"text": "a"}]


def test_a_foreign_state_is_refused():
    stream = loader.from_items(range(3))
    of_datasets = {"examples_iterable": {"shard_idx": 0}, "epoch": 0}
    for state in (
        of_datasets,
        [of_datasets],
        [{"_snapshot": 3}],
        [[saved(stream)]],
        {"format": []},
    ):
        with pytest.raises(loader.StateError):
            stream.load_state_dict(state)

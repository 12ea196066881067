"""`decode`, on the fields of a tar sample."""

import io

import numpy as np
import pytest
from PIL import Image

import loader
from support import plain, tar_bytes, until_error

PIXELS = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)


def image(format, **options):
    buffer = io.BytesIO()
    Image.fromarray(PIXELS).save(buffer, format, **options)
    return buffer.getvalue()


def array(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


@pytest.fixture
def sample(tmp_path):
    def sample(fields):
        (tmp_path / "a.tar").write_bytes(tar_bytes((f"k.{n}", v) for n, v in fields.items()))
        return loader.read(tmp_path / "a.tar")

    return sample


def test_each_kind_of_field(sample):
    fields = {
        "seg.png": image("PNG"),
        "JPG": image("JPEG", quality=100, subsampling=0),
        "cls": b"7\n",
        "txt": "café".encode(),
        "json": b'{"a": [1]}',
        "npy": array(np.save, PIXELS),
        "npz": array(np.savez_compressed, x=PIXELS),
        "bin": b"raw",
    }
    [record] = sample(fields).decode()
    for pixels in (record["seg.png"], record["npy"], record["npz"]["x"]):
        assert plain(pixels) == plain(PIXELS) and pixels.flags.writeable
    assert np.abs(record["jpg"].astype(int) - PIXELS).max() < 5
    assert [record[name] for name in ("cls", "txt", "json", "bin")] == [
        7,
        "café",
        {"a": [1]},
        b"raw",
    ]


def test_image_specs(sample):
    stream = sample({"png": image("PNG")})
    images = {s: next(iter(stream.decode(s)))["png"] for s in ("l8", "rgba8", "rgb", "pil", None)}
    assert (images["l8"].shape, images["rgba8"].shape) == ((4, 6), (4, 6, 4))
    assert images["rgb"].dtype == np.float32 and np.allclose(images["rgb"] * 255, PIXELS)
    assert images["pil"].size == (6, 4) and images[None] == image("PNG")


@pytest.mark.parametrize("field", ["png", "cls", "txt", "json", "npy", "npz"])
def test_a_damaged_field_is_named(sample, field):
    _, error = until_error(sample({field: b"\xff rubbish"}).decode(), loader.FormatError)
    assert error.shard.endswith("a.tar") and "'k'" in error.position and field in error.cause


def test_a_pickle_in_an_array_is_refused(sample):
    stream = sample({"npy": array(np.save, np.array([{}]))}).decode()
    assert "pickle" in until_error(stream, loader.FormatError)[1].cause


def test_on_error_overrides_the_source(read):
    shard = tar_bytes([("0.cls", b"?"), ("1.cls", b"1")])
    stream = read("a.tar", shard).decode(on_error="skip")
    with pytest.warns(UserWarning, match="a.tar.*the field 'cls'"):
        assert [row["cls"] for row in stream] == [1]
    assert stream.stats()["skipped_by_cause"] == {"cannot decode the field 'cls'": 1}
    with pytest.raises(loader.FormatError, match="sample '0'"):
        list(read("a.tar", shard, on_error="skip").decode(on_error="raise"))


def test_a_list_of_media_files_is_decoded():
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "PNG")
    [row] = loader.from_items([{"views": [{"bytes": file.getvalue(), "path": None}] * 2}]).decode()
    assert plain(row["views"]) == plain([PIXELS] * 2)

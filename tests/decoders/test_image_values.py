"""Images of every depth and colour model: what is stored, and how bright it looks."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, features

import loader
from loader.decoders import images
from support import plain, until_error

TIFF_SAMPLE_FORMATS = {"u": 1, "i": 2, "f": 3}


def decoded(data, mode="rgb8", field="png", **options):
    [record] = loader.from_items([{field: data}]).decode(loader.Image(mode, **options))
    return record[field]


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def samples(white, channels=1, dtype=None):
    values = np.random.default_rng(0).random((4, 8, channels)) * white
    values[0, 0], values[0, 1] = 0, white
    dtype = dtype or ("u1" if white < 256 else "u2")
    return values.astype(dtype).reshape(4, 8, *([channels] if channels > 1 else []))


def rows_of(values, bits):
    if bits >= 8:
        return [row.astype(f">u{bits // 8}").tobytes() for row in values]
    return [np.packbits(np.unpackbits(row[:, None], 1)[:, -bits:]).tobytes() for row in values]


def png(values, bits, transparent=None, size=None):
    """Pillow writes few of these depths."""

    def chunk(name, body):
        return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)

    colours = {1: 0, 2: 4, 3: 2, 4: 6}[np.atleast_3d(values).shape[2]]
    header = struct.pack(">IIBB3x", *(size or values.shape[1::-1]), bits, colours)
    key = b"" if transparent is None else chunk(b"tRNS", np.array(transparent, ">u2").tobytes())
    body = zlib.compress(b"".join(b"\0" + row for row in rows_of(values, bits)))
    chunks = chunk(b"IHDR", header), key, chunk(b"IDAT", body), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def tiff(values, order="<", deflate=False, white_is_zero=False, in_planes=False):
    rows, columns, channels = np.atleast_3d(values).shape
    body = values.astype(values.dtype.newbyteorder(order)).tobytes()
    body = zlib.compress(body) if deflate else body
    tags = {256: columns, 257: rows, 258: 8 * values.itemsize, 259: 8 if deflate else 1}
    tags |= {262: 2 if channels > 1 else int(not white_is_zero), 273: 8, 277: channels, 278: rows}
    tags |= {279: len(body), 284: 1 + in_planes, 339: TIFF_SAMPLE_FORMATS[values.dtype.kind]}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, n) for tag, n in tags.items())
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def netpbm(values, white, as_text=False):
    header = b"P%d 8 4 %d\n" % (values.ndim + (0 if as_text else 3), white)
    text = " ".join(map(str, values.flat)).encode()
    return header + (text if as_text else b"".join(rows_of(values, 8 * values.itemsize)))


def files():
    """Yield a name, the file, its values, and the value of white."""
    for bits, channels in [(1, 1), (2, 1), (4, 1), (8, 2), *((16, n) for n in (1, 2, 3, 4))]:
        values = samples(2**bits - 1, channels)
        yield f"png-{bits}x{channels}", png(values, bits), values, 2**bits - 1
    kinds = [("u2", 1, 65535), ("u2", 3, 65535), ("i2", 1, 32767), ("i4", 1, 65535)]
    for dtype, channels, white in [*kinds, ("i4", 1, 255), ("f4", 1, 1), ("f4", 1, 255)]:
        values = samples(white, channels, dtype)
        for options in [("<", False), (">", False), (">", True)]:
            yield (
                f"tiff-{dtype}x{channels}-{white}-{options}",
                tiff(values, *options),
                values,
                white,
            )
    for white, channels in [(15, 1), (1023, 1), (65535, 1), (100, 3), (65535, 3)]:
        values = samples(white, channels)
        yield f"netpbm-{white}x{channels}", netpbm(values, white), values, white
    for white in (15, 1023):
        yield f"text-{white}", netpbm(samples(white), white, as_text=True), samples(white), white


@pytest.mark.parametrize(
    ("data", "values", "white"), [pytest.param(*file, id=name) for name, *file in files()]
)
def test_every_depth_is_kept_by_raw_and_scaled_by_the_rest(data, values, white):
    raw = decoded(data, "raw")
    assert raw.dtype == values.dtype and np.array_equal(raw, values) and raw.flags.writeable
    assert np.array_equal(decoded(data, "raw", size=(8, 24)), values.repeat(2, 0).repeat(3, 1))
    eight_bits = Image.fromarray(np.rint(values / white * 255).astype(np.uint8))
    for mode, (channels, dtype, holder) in images.SPECS.items():
        result = np.asarray(decoded(data, mode))
        assert result.dtype == dtype
        result = result.transpose(1, 2, 0) if holder == "torch" and result.ndim == 3 else result
        expected = np.array(eight_bits.convert(channels.upper()), float)
        assert np.abs(result * (255.0 if dtype == "float32" else 1.0) - expected).max() < 1.5, mode


@pytest.mark.parametrize("channels", [1, 3])
def test_floats_keep_all_sixteen_bits(channels):
    values = samples(65535, channels)
    result = decoded(png(values, 16), "l" if channels == 1 else "rgb")
    np.testing.assert_allclose(result, values / 65535, atol=1e-6)


def test_a_transparent_colour_does_not_bleed_in_floats():
    values = np.array([[[65535, 0, 0, 65535], [0, 65535, 0, 0]]], np.uint16)
    assert decoded(png(values, 16), "rgba", size=1).tolist() == [[[1, 0, 0, 0.5]]]


@pytest.mark.parametrize(("bits", "channels"), [(2, 1), (8, 1), (8, 3), (16, 1), (16, 3)])
def test_one_colour_can_be_transparent(bits, channels):
    values = samples(2**bits - 1, channels)
    alpha = decoded(png(values, bits, transparent=values[0, 1]), "rgba8")[..., 3]
    assert np.array_equal(alpha, 255 * (np.atleast_3d(values) != values[0, 1]).any(axis=2))


@pytest.mark.parametrize("white", [255, 65535])
def test_a_tiff_in_which_zero_is_white(white):
    data = tiff(samples(white), white_is_zero=True)
    assert np.array_equal(decoded(data, "raw"), samples(white))
    np.testing.assert_allclose(decoded(data, "l"), 1 - samples(white) / white, atol=1e-6)


@pytest.mark.parametrize("odd", [np.float32("nan"), np.float32(-40), np.int32(70_000)])
def test_values_that_are_no_brightness_are_not_clipped_in_silence(odd):
    values = np.full((2, 2), odd)
    stream = loader.from_items([{"tif": tiff(values)}])
    _, error = until_error(stream.decode(), loader.FormatError)
    assert 'Image("raw")' in error.cause and not error.skippable
    assert np.array_equal(decoded(tiff(values), "raw"), values, equal_nan=True)


def test_what_pillow_would_get_wrong_is_an_error():
    values = samples(65535, 3)
    with pytest.raises(loader.FormatError, match="stored values of this 16-bit RGB PPM"):
        decoded(netpbm(values, 65535, as_text=True), "raw")
    with pytest.raises(loader.FormatError, match="16-bit colours in planes"):
        decoded(tiff(values, in_planes=True))
    with pytest.raises(loader.FormatError, match="doubles"):
        decoded(tiff(np.zeros((2, 2))), "raw")
    with pytest.raises(loader.FormatError, match="truncated"):
        decoded(netpbm(values, 65535)[:-1], "raw")


@pytest.mark.parametrize("format", ["PNG", "GIF", "TIFF", "BMP"])
def test_a_palette_gives_its_indices_or_its_colours(format):
    indices, palette = samples(3), np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0], [9, 9, 99]])
    mask = Image.fromarray(indices)
    mask.putpalette(palette.ravel().tolist())
    data = saved(mask, format)
    assert plain(decoded(data, "raw")) == plain(indices)
    assert set(decoded(data, "raw", size=13).flat) == {0, 1, 2, 3}
    assert np.array_equal(decoded(data), palette[indices])


def test_a_palette_with_alphas_gives_them_and_no_warning():
    mask = Image.fromarray(samples(3))
    mask.putpalette(range(12))
    data = saved(mask, transparency=bytes([0, 80, 160, 240]))
    assert np.array_equal(decoded(data, "rgba8")[..., 3], samples(3) * 80)
    assert np.array_equal(decoded(data)[..., 0], samples(3) * 3)


@pytest.mark.parametrize(("model", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF")])
def test_other_colour_models(model, format):
    image = Image.new("RGB", (8, 8), (200, 90, 40)).convert(model)
    data = saved(image, format)
    assert np.abs(decoded(data, "raw") - np.array(image, int)).max() <= 2
    assert np.abs(decoded(data, size=4) - [200, 90, 40]).max() <= 3
    assert np.abs(decoded(data, "l8").astype(int) - 117).max() <= 3


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF", "TIFF"])
def test_an_animation_gives_its_first_frame(format):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    data = saved(first, format, save_all=True, append_images=[second])
    assert np.abs(decoded(data) - [255, 0, 0]).max() <= 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM"])
def test_any_format_under_any_name(format):
    data = saved(Image.new("RGB", (16, 12), "red"), format)
    record = {**dict.fromkeys(images.EXTENSIONS, data), "column": {"bytes": data, "path": "a.mp4"}}
    [row] = loader.from_items([record]).decode(image_size=8)
    assert np.abs(np.stack(list(row.values())) - [255, 0, 0]).max() <= 3


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"\xff\x0a\xfa\x7f", "JPEG XL"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL"),
        (b"\n<!DOCTYPE html><html>", "a web page"),
        (b'<?xml version="1.0"?>\n<svg>', "SVG"),
        (b"\x89PNG\r\n\x1a\n", "PNG header is damaged"),
        (b"", "empty"),
    ],
)
def test_what_cannot_be_read_is_named(data, cause):
    record = {"__key__": "k", "__url__": "a.tar", "jpg": data}
    _, error = until_error(loader.from_items([record]).decode(), loader.FormatError)
    assert (error.shard, error.position) == ("a.tar", "sample 'k'")
    assert "'jpg'" in error.cause and cause in error.cause and error.skippable


def test_a_missing_codec_is_not_taken_for_damage(monkeypatch):
    stream = loader.from_items([{"avif": saved(Image.new("RGB", (16, 16)), "AVIF")}])
    monkeypatch.setattr(features, "check", lambda name: False)
    _, error = until_error(stream.decode(), loader.FormatError)
    assert "without AVIF" in error.cause and not error.skippable


@pytest.mark.parametrize("mode", ["rgb8", "rgb", "raw"])
def test_a_bomb_is_refused_by_its_header(mode):
    for data in (png(samples(65535, 3), 16, size=(10**5, 10**5)), b"P6 99999 99999 1023\n"):
        with pytest.raises(loader.FormatError, match="max_pixels"):
            decoded(data, mode, size=8, crop="random")
    image = loader.Image(mode, size=8, crop="center")
    for format in ("AVIF", "JPEG"):
        stream = loader.from_items([{"jpg": saved(Image.new("RGB", (16, 16)), format)}])
        with pytest.raises(loader.FormatError, match="max_pixels"):
            list(stream.decode(image, max_pixels=255))

"""`decode`, on files that real encoders made."""

import gzip
import io
import json
import pickle
import wave

import av
import msgpack
import numpy as np
import pyarrow as pa
import pytest
import soundfile
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from webdataset.autodecode import imagehandler

import loader
from loader.decoders import images, resizing
from servers import answering, send
from support import parquet_bytes, plain, until_error

RATE = 16_000
TONE = np.sin(np.arange(RATE) * 2 * np.pi * 440 / RATE).astype(np.float32) / 2
PIXELS = np.linspace(0, 255, 16 * 24 * 3).astype(np.uint8).reshape(16, 24, 3)


def decoded(field, data, *arguments, **options):
    [record] = loader.from_items([{field: data}]).decode(*arguments, **options)
    return record[field]


def made(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def sound(format, samples=TONE):
    if format != "m4a":
        return made(lambda file: soundfile.write(file, samples, RATE, format=format))
    frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
    frame.sample_rate, frame.pts = RATE, 0
    return encoded_by_ffmpeg("ipod", "aac", RATE, [frame], layout="mono")


def encoded_by_ffmpeg(format, codec, rate, frames, **settings):
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        stream = container.add_stream(codec, rate, **settings)
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return file.getvalue()


def movie(format):
    frames = [np.full((32, 48, 3), (40 * n, 90, 200), np.uint8) for n in range(6)]
    frames = [av.VideoFrame.from_ndarray(frame, format="rgb24") for frame in frames]
    return encoded_by_ffmpeg(format, "mpeg4", 12, frames, width=48, height=32)


@pytest.mark.parametrize("format", ["jpeg", "png", "tiff", "webp"])
def test_images(format):
    data = made(lambda file: Image.fromarray(PIXELS).save(file, format, quality=95))
    assert np.abs(decoded(format, data).astype(int) - PIXELS).mean() < 2


@pytest.mark.parametrize("spec", images.SPECS)
def test_image_specs_give_what_webdataset_gives(spec):
    data = made(lambda file: Image.fromarray(PIXELS).save(file, "png"))
    ours, theirs = decoded("png", data, spec), imagehandler(spec)(".png", data)
    assert type(ours) is type(theirs) and np.asarray(ours).dtype == np.asarray(theirs).dtype
    np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), atol=1e-6)


@pytest.mark.parametrize("format", ["wav", "flac", "mp3", "m4a", "ogg"])
def test_audio(format):
    found = decoded(f"speech.{format.upper()}", sound(format))
    samples = found["array"]
    assert found["sampling_rate"] == RATE and samples.dtype == np.float32
    assert RATE <= len(samples) < RATE + 1024
    assert np.abs(samples[:RATE] - TONE).mean() < (1e-4 if format in ("wav", "flac") else 0.03)


@pytest.mark.parametrize("channels", [2, 9])
def test_channels_come_first_with_the_values_that_soundfile_reads(channels):
    data = sound("wav", np.stack([TONE / (n + 1) for n in range(channels)], axis=1))
    expected, _ = soundfile.read(io.BytesIO(data), dtype="float32")
    assert np.array_equal(decoded("wav", data)["array"], expected.T)


def test_audio_that_pythons_wave_wrote():
    def write(file):
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, 8000, 0, "NONE", ""))
            writer.writeframes(np.array([0, 16384, -32768], "<i2").tobytes())

    assert decoded("wav", made(write))["array"].tolist() == [0, 0.5, -1]


@pytest.mark.parametrize("format", ["mp4", "mov", "avi"])
def test_video(format):
    found = decoded(format, movie(format))
    assert found["frames"].shape == (6, 32, 48, 3) and found["frame_rate"] == 12
    colours = found["frames"].mean(axis=(1, 2))
    assert np.abs(colours - [(40 * n, 90, 200) for n in range(6)]).max() < 8


def test_media_can_stay_encoded():
    assert decoded("wav", b"x", audio=False) == decoded("mp4", b"x", video=False) == b"x"


def test_a_playlist_in_a_payload_is_not_followed():
    requests = []
    with answering(lambda handler: requests.append(1) or send(handler, sound("wav"))) as url:
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}/a.wav\n#EXT-X-ENDLIST\n"
        for payload in (playlist, f"ffconcat version 1.0\nfile {url}/a.wav\n"):
            with pytest.raises(loader.FormatError):
                decoded("mp3", payload.encode())
    assert not requests


def test_audio_columns_in_hub_parquet(tmp_path):
    features = {"info": {"features": {"audio": {"sampling_rate": RATE, "_type": "Audio"}}}}
    (tmp_path / "beside.wav").write_bytes(sound("wav"))
    cells = [{"bytes": sound("flac"), "path": None}, {"bytes": None, "path": "beside.wav"}, None]
    table = pa.table({"audio": cells}).replace_schema_metadata(
        {"huggingface": json.dumps(features)}
    )
    (tmp_path / "a.parquet").write_bytes(parquet_bytes(table))
    *sounds, nothing = (row["audio"] for row in loader.read(tmp_path / "a.parquet").decode())
    assert nothing is None and all(np.abs(s["array"] - TONE).max() < 1e-4 for s in sounds)
    own = loader.read(tmp_path / "a.parquet").decode(decoders={"audio": lambda data: data[:4]})
    assert [row["audio"] for row in own] == [b"fLaC", b"RIFF", None]


def test_arrays_msgpack_and_gzipped_fields():
    value = {"a": [1, None, b"\xff", 2.5], 3: "é"}
    assert decoded("mp", msgpack.packb(value)) == value
    array = made(lambda file: np.save(file, PIXELS))
    assert plain(decoded("npy.gz", gzip.compress(array))) == plain(PIXELS)
    archive = made(lambda file: np.savez_compressed(file, x=TONE))
    assert plain(decoded("npz", archive)) == {"x": plain(TONE)}
    assert decoded("txt.gz", gzip.compress(b"hi")) == "hi"
    assert decoded("other.gz", gzip.compress(b"hi")) == b"hi"


def test_public_msgpack_and_gzipped_fields(public):
    raw = list(loader.read(public / "tar/mpdata.tar"))
    assert [r["mp"] for r in loader.from_items(raw).decode()] == [
        msgpack.loads(r["mp"]) for r in raw
    ]
    stream = loader.read(public / "tar/compressed.tar")
    texts = [gzip.decompress(record["txt.gz"]).decode() for record in stream]
    assert [record["txt.gz"] for record in stream.decode()] == texts


def test_your_own_decoders_come_first():
    record = {
        "a.csv": b"1,2",
        "mask.png": b"m",
        "png": b"p",
        "cls": b"3",
        "csv.gz": gzip.compress(b"4"),
    }
    own = {".CSV": lambda data: data.split(b","), "mask.png": len, "png": None}
    [found] = loader.from_items([record]).decode(decoders=own)
    assert found == {"a.csv": [b"1", b"2"], "mask.png": 1, "png": b"p", "cls": 3, "csv.gz": [b"4"]}
    with pytest.raises(TypeError, match="callable"):
        loader.from_items([]).decode(decoders={"a": 1})


def test_pickles_decode_only_when_allowed():
    objects = made(lambda file: np.save(file, np.array([{}], object)))
    tensor = made(lambda file: torch.save(torch.ones(2), file))
    for field, data in [("pkl", pickle.dumps([1])), ("pyd", pickle.dumps([1])), ("pth", tensor)]:
        assert decoded(field, data) == data
        assert sum(decoded(field, data, allow_pickle=True)) >= 1
    with pytest.raises(loader.FormatError, match="allow_pickle"):
        decoded("npy", objects)
    assert decoded("npy", objects, allow_pickle=True).tolist() == [{}]


@pytest.mark.parametrize("field", ["wav", "mp3", "mp4", "mp", "txt.gz"])
def test_a_field_that_is_not_what_its_name_says(field):
    record = {"__key__": "k", "__url__": "a.tar", field: b"\xc1 not that"}
    _, error = until_error(loader.from_items([record]).decode(), loader.FormatError)
    assert (error.shard, error.position) == ("a.tar", "sample 'k'") and field in error.cause


def test_what_decodes_past_a_limit_is_refused():
    for field, data in [("gz", gzip.compress(bytes(2 << 20))), ("avi", movie("avi"))]:
        with pytest.raises(loader.FormatError, match="to over"):
            decoded(field, data, max_decoded_bytes=9999)


class TestImageSize:
    PHOTO = Image.fromarray(load_sample_image("china.jpg"))

    def saved(self, format="JPEG", mode="RGB", **options):
        return made(lambda file: self.PHOTO.convert(mode).save(file, format, **options))

    @pytest.mark.parametrize("size", [224, (100, 300), [900, 50], (427, 640)])
    @pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
    def test_a_jpeg_is_close_to_pillows_resize(self, size, mode):
        data, shape = self.saved(mode=mode), np.broadcast_to(size, 2).tolist()
        expected = Image.open(io.BytesIO(data)).convert("RGB").resize(shape[::-1], Image.BILINEAR)
        pixels = decoded("jpg", data, image_size=size)
        assert pixels.shape == (*shape, 3) and pixels.flags.writeable
        assert np.abs(pixels - np.array(expected, float)).mean() < 3

    @pytest.mark.parametrize("spec", images.SPECS)
    @pytest.mark.parametrize("format", ["JPEG", "PNG"])
    def test_every_kind_of_result(self, spec, format):
        data = made(lambda file: Image.fromarray(PIXELS).save(file, format))
        sized, whole = decoded("jpg", data, spec, image_size=(16, 24)), decoded("jpg", data, spec)
        assert type(sized) is type(whole) and plain(np.asarray(sized)) == plain(np.asarray(whole))

    @pytest.mark.parametrize("size", [224, (50, 70), (900, 31), 1])
    def test_both_resizers_agree_within_a_level(self, size, monkeypatch):
        assert resizing._simd()
        fast = decoded("jpg", self.saved(), image_size=size)
        monkeypatch.setattr(resizing, "_simd", lambda: None)
        assert np.abs(decoded("jpg", self.saved(), image_size=size).astype(int) - fast).max() <= 1

    def test_damage_and_limits_are_as_without_it(self):
        data = self.saved()
        with pytest.raises(loader.FormatError, match="truncated"):
            decoded("jpg", data[: len(data) // 2], image_size=32)
        with pytest.raises(loader.FormatError, match="max_pixels"):
            decoded("jpg", data, image_size=32, max_pixels=2000)
        with_stray_bytes = data.replace(b"\xff\xc0", b"\0\0\xff\xc0", 1)
        assert decoded("jpg", with_stray_bytes, image_size=32).shape == (32, 32, 3)

    def test_a_hub_image_is_turned_upright_first(self):
        exif = Image.Exif()
        exif[0x0112] = 6
        cell = {"bytes": self.saved(exif=exif), "path": "a.jpg"}
        expected = decoded("image", cell, "pil").resize((30, 40), Image.BILINEAR)
        assert (decoded("image", cell, image_size=(40, 30)) == np.array(expected)).all()

    @pytest.mark.parametrize("size", [0, (1, 2, 3), 1.5, "224", (10**6, 10**6)])
    def test_a_bad_size_is_refused_at_the_call(self, size):
        with pytest.raises((ValueError, TypeError), match="image_size"):
            loader.from_items([]).decode(image_size=size)

"""`Video`, against decoding every frame with PyAV."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from PIL import Image

import loader
from clips import by_ffmpeg, decoded, joined, movie, noise
from loader import Video
from loader.decoders import seeking

UNEVEN = np.cumsum([1, 1, 7, 2, 1] * 10).tolist()
B_FRAMES = {"x264-params": "b-adapt=0:bframes=3:scenecut=0"}
OPEN = {"x264-params": "b-adapt=0:bframes=4:scenecut=0:open-gop=1"}


def av1():
    """As root, this encoder gives its caller's thread real-time priority, which starves others."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(movie, "mp4", "libsvtav1", shape=(64, 64), preset="12").result()


SEEKABLE = {
    **{name: lambda name=name: movie(name, **B_FRAMES) for name in ("mp4", "mov", "matroska")},
    "open groups": lambda: movie(**OPEN),
    "a variable rate": lambda: movie(times=UNEVEN, **B_FRAMES),
    "a late start": lambda: movie("matroska", times=range(900, 950), **B_FRAMES),
    "a trimmed start": lambda: movie(times=range(-5, 45), **B_FRAMES),
    "fragments": lambda: movie(piped=True, muxer={"movflags": "frag_keyframe+empty_moov"}),
    "one keyframe": lambda: movie(g="999"),
    "one frame": lambda: movie(times=[0], bf="0"),
    "hevc": lambda: movie("mp4", "libx265", shape=(64, 128), preset="superfast"),
    "vp8 with no index": lambda: movie("webm", "libvpx", UNEVEN, piped=True),
    "vp9": lambda: movie("webm", "libvpx-vp9", speed="8"),
    "av1": av1,
    "mpeg4 in avi": lambda: movie("avi", "mpeg4", bf="2"),
    "avi with gaps": lambda: movie("avi", "mpeg4", UNEVEN),
    "mjpeg": lambda: movie("avi", "mjpeg"),
    "mpeg2": lambda: movie("matroska", "mpeg2video", bf="2"),
    "prores": lambda: movie("mov", "prores", range(20)),
    "a new size": lambda: joined(
        "webm", movie("webm", "libvpx"), movie("webm", "libvpx", shape=(64, 80))
    ),
}
OTHERS = {
    "h264 in avi": lambda: movie("avi", **B_FRAMES),
    "no keyframe at first": lambda: joined("matroska", movie(**B_FRAMES), skip=3),
    "an open group at first": lambda: joined("matroska", movie(**OPEN), skip=11),
    "rolling refresh": lambda: movie(**{"x264-params": "intra-refresh=1:bframes=0:ref=1"}),
    "ffv1": lambda: movie("matroska", "ffv1"),
}


def seen(data, *arguments, **options):
    return decoded(data, Video(*arguments, **options))["frames"]


def reference(data):
    with av.open(io.BytesIO(data)) as container:
        frames = list(container.decode(video=0))
    size = {"width": frames[0].width, "height": frames[0].height}
    return np.stack([frame.to_ndarray(format="rgb24", **size) for frame in frames])


def spaced(frames, count):
    return frames[np.linspace(0, len(frames) - 1, count).round().astype(int)]


@pytest.mark.parametrize("name", SEEKABLE | OTHERS)
def test_the_frames_are_those_of_decoding_whole(name, monkeypatch):
    data = (SEEKABLE | OTHERS)[name]()
    if name in SEEKABLE:
        monkeypatch.delattr(seeking, "by_counting")
    whole = reference(data)
    assert np.array_equal(seen(data), whole)
    for count in (1, 2, 3, 5, 8, 13, 18, len(whole), 120):
        assert np.array_equal(seen(data, count), spaced(whole, count)), count


def test_a_video_too_long_to_hold_is_decoded_again_once_it_is_counted(monkeypatch):
    monkeypatch.setattr(seeking, "_HELD_PIXELS", 9999)
    data = OTHERS["no keyframe at first"]()
    assert np.array_equal(seen(data, 8), spaced(reference(data), 8))


def test_only_a_few_packets_are_decoded(monkeypatch):
    counts, decode = [], seeking._decoded
    monkeypatch.setattr(seeking, "_decoded", lambda *a: counts.append(len(a[1])) or decode(*a))
    found = decoded(movie(times=range(300)), Video(4))
    assert len(counts) == 4 and max(counts) <= 12 and found["frame_rate"] == 25


@pytest.mark.parametrize(("size", "shape"), [(24, (24, 24)), ((17, 31), (17, 31)), (99, (99, 99))])
def test_size_stretches_as_pillow_does(size, shape):
    data = movie(times=range(5), shape=(64, 96))
    resized = [Image.fromarray(f).resize(shape[::-1], Image.BILINEAR) for f in reference(data)]
    found = seen(data, size=size)
    assert found.shape == (5, *shape, 3) and np.abs(found - np.array(resized, int)).mean() < 4
    assert np.array_equal(seen(data, 3, size=size), found[::2])


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_turned_upright(degrees, mirrored):
    data = movie(times=range(5), turn=(degrees, mirrored))
    upright = np.rot90(reference(data), degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]
    assert np.array_equal(seen(data), upright) and np.array_equal(seen(data, 3), upright[::2])
    assert seen(data, 2, size=(10, 20)).shape == (2, 10, 20, 3)


@pytest.mark.parametrize("format", ["mp4", "mov", "matroska", "avi"])
def test_a_tag_in_any_encoding(format):
    data = movie(format, "mpeg4", range(3), title="12345678")
    assert b"12345678" in data
    assert np.array_equal(seen(data.replace(b"12345678", b"caf\xe9 \xff\xfe\x80"), 3), seen(data))


@pytest.mark.parametrize("name", ["mp4", "matroska", "fragments", "vp8 with no index", "mjpeg"])
def test_a_cut_file_is_refused(name):
    data = SEEKABLE[name]()
    for count in (None, 4):
        with pytest.raises(loader.FormatError, match="cut short"):
            seen(data[: len(data) * 3 // 4], count)


def test_a_sound_is_no_video():
    with pytest.raises(loader.FormatError, match="has no video"):
        seen(by_ffmpeg(noise(999), "ipod", "aac"), 4)


@pytest.mark.parametrize("format", ["mp4", "matroska", "avi"])
@pytest.mark.parametrize("count", [None, 2])
def test_frames_with_too_many_pixels(format, count):
    data = movie(format, times=range(2), shape=(400, 400))
    assert len(decoded(data, Video(count), max_pixels=160_000)["frames"]) == 2
    for max_pixels in (159_999, 100):
        with pytest.raises(loader.FormatError, match="max_pixels"):
            decoded(data, Video(count, size=8), max_pixels=max_pixels)


@pytest.mark.parametrize(("name", "box", "at"), [("mp4", b"stsz", 12), ("fragments", b"trun", 8)])
def test_a_false_count_of_frames(name, box, at):
    data = bytearray(SEEKABLE[name]())
    at += data.index(box)
    data[at : at + 4] = (10**8).to_bytes(4, "big")
    with pytest.raises(loader.FormatError, match="too short for its 100,000,000 frames"):
        seen(bytes(data), 4)


def test_the_limit_on_bytes_is_for_the_frames_that_are_taken():
    data, limit = movie(), {"max_decoded_bytes": 4 * 32 * 48 * 3}
    assert len(decoded(data, Video(4), **limit)["frames"]) == 4
    for video in (Video(), Video(5), Video(10**12), Video(4, size=999)):
        with pytest.raises(loader.FormatError, match="max_decoded_bytes"):
            decoded(data, video, **limit)


def test_arguments():
    video = Video(8, size=[24, 32])
    assert repr(video) == "Video(num_frames=8, size=(24, 32))"
    assert pickle.loads(pickle.dumps(video)) == video
    for wrong in ({"num_frames": 0}, {"num_frames": 2.0}, {"size": (1, 2, 3)}, {"size": "big"}):
        with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
            Video(**wrong)


def test_a_size_that_no_frame_may_have_is_refused_at_the_call():
    """With on_error="skip", it would otherwise cost every record."""
    with pytest.raises(ValueError, match="max_pixels"):
        loader.from_items([]).decode(video=Video(size=100), max_pixels=9999)

"""Sounds beside soundfile, and a few frames of a video beside all of them."""

import io
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
import soundfile
from sklearn.datasets import load_sample_image

import loader
from benchmark.harness import Bench, rounded, verdict

_RATE, _CLIPS, _DISTINCT = 16_000, {"flac": 150, "wav": 500}, 50
_SECONDS, _FPS, _HEIGHT, _WIDTH, _FRAMES = 60, 30, 360, 640, 8
# Streaming sites put a keyframe every two seconds, and encoders by default about every ten.
_KEYFRAME_INTERVALS = (2 * _FPS, 10 * _FPS)


def _timed(runs: Iterable[Callable[[], Iterable[Any]]], rounds: int) -> list[tuple[float, float]]:
    """Take turns, and give each run's median seconds on the clock and on the CPU."""
    times: dict[Callable[[], Iterable[Any]], list[tuple[float, float]]] = {run: [] for run in runs}
    for number in range(rounds):
        for run in reversed(times) if number % 2 else times:
            wall, cpu = time.perf_counter(), time.process_time()
            deque(run(), maxlen=0)
            times[run].append((time.perf_counter() - wall, time.process_time() - cpu))
    return [
        (statistics.median(wall for wall, _ in each), statistics.median(cpu for _, cpu in each))
        for each in times.values()
    ]


def _clip(format: str, seed: int) -> bytes:
    """Make 2 to 15 seconds of syllables over noise, which FLAC halves as it does speech."""
    rng = np.random.default_rng(seed)
    times = np.arange(int(rng.uniform(2, 15) * _RATE)) / _RATE
    voice = sum(np.sin(2 * np.pi * n * (110 + seed) * times) / n for n in range(1, 6))
    sound = 0.2 * voice * np.sin(2 * np.pi * 2 * times) ** 2 + rng.normal(0, 0.002, len(times))
    soundfile.write(file := io.BytesIO(), sound, _RATE, "PCM_16", format=format)
    return file.getvalue()


def _by_soundfile(clips: list[bytes], threads: int) -> Iterator[Any]:
    def read(data: bytes) -> Any:
        return soundfile.read(io.BytesIO(data), dtype="float32")[0]

    if threads == 1:
        yield from map(read, clips)
    else:
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(read, clips)


def audio(bench: Bench) -> bool:
    print("Clips of 2 to 15 s at 16 kHz, with soundfile's bytes already in memory (clips a second)")
    is_right = True
    for format, count in _CLIPS.items():
        clips = [_clip(format, seed) for seed in range(_DISTINCT)] * (count // _DISTINCT)
        records = [{format: clip} for clip in clips]
        with TemporaryDirectory(dir=bench.folder) as folder:
            shards = loader.write(records, Path(folder, "clips.tar"))
            for threads in (1, 2):
                memory, tar = (
                    source.decode(num_parallel_calls=threads if threads > 1 else None)
                    for source in (loader.from_items(records), loader.read(shards))
                )
                theirs = partial(_by_soundfile, clips, threads)
                pairs = zip(tar, theirs(), strict=True)
                is_right &= all(np.array_equal(row[format]["array"], b) for row, b in pairs)
                runs = (theirs, memory.__iter__, tar.__iter__)
                (peer, peer_cpu), *ours = _timed(runs, bench.rounds)
                print(f"  {format} on {threads} of 2 cores: soundfile {rounded(count / peer)}")
                for name, (wall, cpu) in zip(("from_items", "a tar on disk"), ours, strict=True):
                    print(
                        f"    {name}: {rounded(count / wall)}, which is {peer / wall:.2f}x"
                        f" ({peer_cpu / cpu:.2f}x by CPU time)"
                    )
    return verdict("the same samples", is_right)


def _movie(keyframe_interval: int) -> bytes:
    """Pan over a photograph, in H.264 with B-frames."""
    photo = np.tile(load_sample_image("china.jpg")[:424], (1, 2, 1))
    planes = av.VideoFrame.from_ndarray(photo, format="rgb24").reformat(format="yuv444p")
    y, u, v = planes.to_ndarray()
    options = {"preset": "superfast", "g": str(keyframe_interval)}
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream: Any = container.add_stream("libx264", _FPS, options, width=_WIDTH, height=_HEIGHT)
        stream.codec_context.thread_type = "FRAME"
        for number in range(_SECONDS * _FPS):
            top, left = round(32 + 32 * np.sin(number / 40)), number % _WIDTH
            box = slice(top, top + _HEIGHT), slice(left, left + _WIDTH)
            packed = np.concatenate([y[box], u[box][::2, ::2], v[box][::2, ::2]], axis=None)
            frame = av.VideoFrame.from_ndarray(packed.reshape(-1, _WIDTH), format="yuv420p")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def _by_pyav(data: bytes, indices: list[int]) -> list[Any]:
    """This is the least that decoding whole can cost, as it converts only what is wanted."""
    with av.open(io.BytesIO(data), "r") as container:
        frames = enumerate(container.decode(video=0))
        return [frame.to_ndarray(format="rgb24") for at, frame in frames if at in indices]


def video(bench: Bench) -> bool:
    print(f"{_FRAMES} frames of {_SECONDS} s of H.264, {_WIDTH} x {_HEIGHT} at {_FPS} a second")
    indices = np.linspace(0, _SECONDS * _FPS - 1, _FRAMES).round().astype(int).tolist()
    is_right = True
    for interval in _KEYFRAME_INTERVALS:
        source = loader.from_items([{"mp4": (data := _movie(interval))}])
        sampled, bare = source.decode(video=loader.Video(_FRAMES)), partial(_by_pyav, data, indices)
        [row] = sampled
        is_right &= np.array_equal(row["mp4"]["frames"], bare())
        [(ours, our_cpu)] = _timed([sampled.__iter__], bench.rounds)
        others = _timed([source.decode().__iter__, bare], bench.few_rounds)
        print(f"  A keyframe every {interval} frames: Video({_FRAMES}) takes {ours * 1000:.0f} ms")
        names = ("decoding it whole", f"PyAV, decoding all but converting only {_FRAMES}")
        for name, (wall, cpu) in zip(names, others, strict=True):
            print(
                f"    {name}: {rounded(wall * 1000)} ms, so we reach {wall / ours:.1f}x"
                f" ({cpu / our_cpu:.1f}x by CPU time)"
            )
    return verdict("the same frames", is_right)

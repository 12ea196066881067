"""Sounds and videos from real encoders."""

import io
from fractions import Fraction

import av
import numpy as np
import soundfile

import loader

RATE = 16_000


def decoded(data, decoder, **limits):
    [record] = loader.from_items([{"clip": data}]).decode(decoders={"clip": decoder}, **limits)
    return record["clip"]


def noise(count, channels=1):
    """It fades, so that a variable bit rate varies."""
    fading = np.linspace(0.2, 0, count)[:, None] ** 2 * 4
    return (np.random.default_rng(0).normal(size=(count, channels)) * fading).astype(np.float32)


def by_soundfile(samples, format="WAV", subtype=None, rate=RATE, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **options)
    return file.getvalue()


class Pipe:
    """A writer cannot go back in this to fill in a length."""

    def __init__(self, file):
        self.write = file.write


def by_ffmpeg(samples, format, codec, rate=RATE, *, piped=False, title="", muxer=None, **options):
    file = io.BytesIO()
    with av.open(Pipe(file) if piped else file, "w", format, options=muxer) as container:
        stream = container.add_stream(codec, rate, options, layout="mono", bit_rate=64_000)
        if title:
            container.metadata["title"] = stream.metadata["title"] = title
        frame = av.AudioFrame.from_ndarray(samples.T.copy(), format="fltp", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def picture(number, height=32, width=48):
    """No two frames are alike, and none is the same when turned or mirrored."""
    rows, columns = np.mgrid[:height, :width]
    waves = 127 + 100 * np.sin((columns + 2 * number) / 6) * np.cos(rows / 9)
    return np.dstack([waves, rows * 200 // height, columns + number * 3]).astype(np.uint8)


def movie(format="mp4", codec="libx264", times=range(50), shape=(32, 48), **settings):
    """`times` are in 25ths of a second. What is not named below goes to the encoder."""
    file, title, turn = io.BytesIO(), settings.pop("title", ""), settings.pop("turn", None)
    target = Pipe(file) if settings.pop("piped", False) else file
    with av.open(target, "w", format, options=settings.pop("muxer", None)) as container:
        stream = container.add_stream(codec, 25, {"g": "12", **settings})
        codec_context = stream.codec_context
        codec_context.height, codec_context.width = shape
        formats = {"mjpeg": "yuvj420p", "prores": "yuv422p10le"}
        codec_context.pix_fmt = formats.get(codec, "yuv420p")
        if title:
            container.metadata["title"] = stream.metadata["title"] = title
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(picture(number, *shape), format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def joined(format, *movies, skip=0):
    """Copy the packets of several videos into one, without the first `skip`."""
    file, offset, stream = io.BytesIO(), 0, None
    with av.open(file, "w", format) as container:
        for data in movies:
            with av.open(io.BytesIO(data)) as source:
                stream = stream or container.add_stream_from_template(source.streams.video[0])
                packets = [packet for packet in source.demux() if packet.size][skip:]
                for packet in packets:
                    packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                    packet.stream = stream
                offset = packets[-1].pts + 10 * packets[-1].duration
                container.mux(packets)
    return file.getvalue()

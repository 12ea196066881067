"""`Audio`, against soundfile and SciPy."""

import io
import pickle
import struct
import sys

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import loader
from clips import RATE, by_ffmpeg, by_soundfile, decoded, noise
from loader import Audio
from loader.decoders import samples

SOUND = noise(40_000)
WAV = by_soundfile(SOUND)
PLAIN = ["PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
SUBTYPES = {
    "WAV": [*PLAIN, "PCM_U8", "IMA_ADPCM", "MS_ADPCM", "GSM610", "G721_32"],
    **dict.fromkeys(["WAVEX", "RF64", "W64", "AIFF", "AU"], PLAIN),
    "CAF": ["PCM_16", "FLOAT", "ALAC_16"],
    "NIST": ["PCM_16", "PCM_24", "ULAW"],
    "FLAC": ["PCM_S8", "PCM_16", "PCM_24"],
    "OGG": ["VORBIS", "OPUS"],
    "MP3": ["MPEG_LAYER_III"],
    **{format: ["PCM_16"] for format in ("VOC", "IRCAM", "PAF", "HTK", "MAT5")},
}
WITH_A_LENGTH = ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC", "OGG", "MP3"]


def heard(data, *arguments, **options):
    return decoded(data, Audio(*arguments, **options))["array"]


def reference(data):
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        return file.read(file.frames, "float32").T


def patched(data, at, format, *values):
    return data[:at] + struct.pack(format, *values) + data[at + struct.calcsize(format) :]


@pytest.fixture
def only_av(monkeypatch):
    monkeypatch.setattr(samples, "_soundfile", samples._soundfile.__wrapped__)
    for module in ("soundfile", "soxr"):
        monkeypatch.setitem(sys.modules, module, None)


@pytest.mark.parametrize("format", SUBTYPES)
def test_every_subtype_agrees_with_soundfile_however_short(format):
    for subtype in SUBTYPES[format]:
        # libsndfile writes no file that can be read for an empty sound of these.
        shortest = 1 if format in ("FLAC", "MP3") or subtype == "OPUS" else 0
        stereo = 1 if subtype in ("GSM610", "G721_32") or format == "HTK" else 2
        for shape in [(shortest, 1), (1, 1), (101, stereo), (5001, stereo)]:
            data = by_soundfile(noise(*shape), format, subtype)
            found = decoded(data, Audio())
            assert found["sampling_rate"] == RATE and found["array"].flags.c_contiguous
            np.testing.assert_array_equal(found["array"], reference(data), subtype, strict=True)


@pytest.mark.parametrize("format", ["WAV", "AIFF", "AU"])
@pytest.mark.parametrize("endian", ["BIG", "LITTLE"])
def test_either_byte_order(format, endian):
    data = by_soundfile(SOUND, format, endian=endian)
    assert np.array_equal(heard(data), reference(data))
    with pytest.raises(loader.FormatError, match="cut short"):
        heard(data[:-100])


@pytest.mark.parametrize("sizes", [(0, 0), (36, 0), (2**32 - 1,) * 2, (0x7FFFF024, 0x7FFFF000)])
def test_a_streamed_wav_is_read_to_its_end(sizes):
    data = patched(patched(WAV, 4, "<I", sizes[0]), 40, "<I", sizes[1])
    assert np.array_equal(heard(data), reference(WAV))


def test_a_whole_wav_whose_samples_claim_the_size_of_the_file():
    assert np.array_equal(heard(patched(WAV, 40, "<I", len(WAV))), reference(WAV))


def test_a_tag_after_no_samples_is_not_taken_for_them():
    data = by_soundfile(noise(0)) + b"LIST\x04\0\0\0INFO"
    assert heard(patched(data, 4, "<I", len(data) - 8)).shape == (0,)


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        *[(format, "pcm_s16le") for format in ("wav", "caf", "matroska")],
        *[(format, "pcm_s16be") for format in ("au", "aiff")],
        *[(format, "flac") for format in ("flac", "ogg")],
    ],
)
def test_what_was_written_to_a_pipe(format, codec):
    found = heard(by_ffmpeg(SOUND, format, codec, piped=True))
    np.testing.assert_allclose(found, SOUND[:, 0], atol=1e-4)


def test_an_rf64_file_that_was_written_to_a_pipe():
    data = by_ffmpeg(SOUND, "wav", "pcm_f32le", piped=True, muxer={"rf64": "always"})
    assert np.array_equal(heard(data), SOUND[:, 0])


@pytest.mark.parametrize("count", [1, 500, 40_000])
@pytest.mark.parametrize("tail", [b"", b"TAG" + bytes(125), b"LYRICSBEGIN" + b"la" * 99])
def test_an_mp3_that_does_not_give_its_length(count, tail):
    data = by_ffmpeg(noise(count), "mp3", "libmp3lame", piped=True)
    np.testing.assert_allclose(heard(data + tail), reference(data), atol=1e-5)


def test_sounds_that_soundfile_ends_early_are_whole():
    varying = by_ffmpeg(SOUND, "mp3", "libmp3lame", 44_100, piped=True, abr="1")
    assert len(reference(varying)) < len(SOUND) <= len(heard(varying))
    for format in ("OGG", "MP3"):
        two = by_soundfile(SOUND, format) + by_soundfile(SOUND, format)
        assert len(heard(two)) >= 2 * len(SOUND)


def test_mp3_inside_a_wav():
    found = heard(by_ffmpeg(SOUND, "wav", "libmp3lame"))
    assert np.array_equal(found, heard(by_ffmpeg(SOUND, "mp3", "libmp3lame", piped=True)))


@pytest.mark.parametrize(
    ("format", "codec"), [("ipod", "aac"), ("adts", "aac"), ("webm", "libopus"), ("ipod", "alac")]
)
def test_what_only_ffmpeg_reads(format, codec):
    tone = np.sin(np.arange(48_000, dtype=np.float32)[:, None] * 2 * np.pi * 440 / 48_000) / 2
    found = heard(by_ffmpeg(tone, format, codec, 48_000), RATE)
    assert RATE <= len(found) < RATE + 1024
    assert np.abs(np.fft.rfft(found[:RATE])).argmax() == 440


@pytest.mark.parametrize(
    "tag", [b"caf\xe9 \xe9\xe9\xe9", "\u97f3\u58f0\u3067\u3059".encode("sjis")]
)
@pytest.mark.parametrize(
    ("format", "codec"),
    [
        *[(format, "pcm_s16be") for format in ("aiff", "au", "caf", "matroska", "mov")],
        *[("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame"), ("ipod", "aac")],
    ],
)
@pytest.mark.parametrize("alone", [False, True], ids=["with soundfile", "with av alone"])
def test_a_tag_in_any_encoding(format, codec, tag, alone, request):
    if alone:
        request.getfixturevalue("only_av")
    data = by_ffmpeg(SOUND[:3000], format, codec, title="12345678")
    assert b"12345678" in data
    assert np.array_equal(heard(data.replace(b"12345678", tag)), heard(data))


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG"])
def test_an_id3_tag_before_another_format(format):
    data = by_soundfile(SOUND, format)
    assert np.array_equal(heard(b"ID3\3\0\0\0\0\1\0" + bytes(128) + data), reference(data))


def check_cuts(data):
    for end in (len(data) // 3, len(data) * 2 // 3, len(data) - 7):
        with pytest.raises(loader.FormatError) as raised:
            heard(data[:end])
        assert raised.value.skippable


@pytest.mark.parametrize("format", WITH_A_LENGTH)
def test_a_cut_file_is_refused(format):
    check_cuts(by_soundfile(SOUND, format))


def test_a_cut_file_that_ffmpeg_reads_is_refused():
    check_cuts(by_ffmpeg(SOUND, "ipod", "aac"))
    check_cuts(by_ffmpeg(SOUND, "flac", "flac", piped=True))
    for piped in (False, True):
        check_cuts(by_ffmpeg(SOUND, "webm", "libopus", piped=piped))


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
def test_an_ogg_page_that_is_changed_or_missing(subtype):
    data = by_soundfile(noise(80_000), "OGG", subtype)
    pages = [b"OggS" + page for page in data.split(b"OggS")[1:]]
    assert np.array_equal(heard(data + b"TAG" + bytes(125)), reference(data))
    for number, page in enumerate(pages[:-1]):
        for other in (b"", page[:-1] + bytes([page[-1] ^ 1])):
            with pytest.raises(loader.FormatError, match="damaged"):
                heard(b"".join([*pages[:number], other, *pages[number + 1 :]]))


@pytest.mark.parametrize("format", ["FLAC", "MP3"])
def test_a_hole_is_refused(format):
    data = by_soundfile(SOUND, format)
    with pytest.raises(loader.FormatError, match="damaged"):
        heard(data[:3000] + bytes(600) + data[3600:])


@pytest.mark.parametrize(("rate", "wanted"), [(44_100, RATE), (48_000, RATE), (8000, 22_050)])
def test_resampling_agrees_with_scipy(rate, wanted):
    times = np.arange(rate // 2 + 1) / rate
    tones = np.sin(2 * np.pi * np.outer(times, [440, 2000])) * np.hanning(len(times))[:, None] / 2
    found = decoded(by_soundfile(tones, "WAV", "FLOAT", rate), Audio(wanted))
    expected = resample_poly(tones, wanted, rate, window=("kaiser", 14)).T
    assert found["sampling_rate"] == wanted and found["array"].dtype == np.float32
    np.testing.assert_allclose(found["array"], expected, atol=1e-3)


def test_a_tone_too_high_for_the_new_rate_leaves_no_alias():
    tone = np.sin(2 * np.pi * 8500 * np.arange(44_100) / 44_100) * np.hanning(44_100)
    assert np.abs(heard(by_soundfile(tone, "WAV", "FLOAT", 44_100), RATE)).max() < 1e-4


@pytest.mark.parametrize(("count", "expected"), [(0, 0), (1, 1), (3, 1), (4, 2)])
def test_a_resampled_length_is_rounded_up(count, expected):
    data = by_soundfile(noise(count, 2), rate=48_000)
    assert heard(data, RATE).shape == (2, expected)
    assert heard(data, RATE, mono=True).shape == (expected,)


@pytest.mark.parametrize("channels", [1, 2, 6])
def test_mono_is_the_mean(channels):
    sound = noise(999, channels)
    found = heard(by_soundfile(sound, "WAV", "FLOAT"), mono=True)
    mean = sound.mean(axis=1)
    assert (found.shape, found.dtype) == (mean.shape, mean.dtype)
    np.testing.assert_allclose(found, mean, atol=1e-7)


def test_bombs():
    endless = patched(by_soundfile(SOUND, "FLAC"), 21, ">BI", 0xFF, 2**32 - 1)
    slow = patched(WAV, 24, "<I", 1)
    for data in (endless, slow):
        with pytest.raises(loader.FormatError, match="max_decoded_bytes"):
            heard(data, RATE)
    for rate in (1, 2**31 - 1):
        with pytest.raises(loader.FormatError, match="too far"):
            heard(by_soundfile(SOUND[:9], rate=rate), RATE)
    for data in (WAV, by_ffmpeg(SOUND * 0, "ipod", "alac")):
        with pytest.raises(loader.FormatError, match="max_decoded_bytes"):
            decoded(data, Audio(), max_decoded_bytes=SOUND.nbytes - 1)


def test_a_payload_cannot_name_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_bytes(WAV)
    with pytest.raises(loader.FormatError, match="cannot be read"):
        heard(b"ffconcat version 1.0\nfile a.wav\n")


def test_av_alone_reads_but_does_not_resample(only_av):
    for format in ("WAV", "FLAC", "MP3"):
        data = by_soundfile(SOUND, format)
        np.testing.assert_allclose(heard(data, RATE), reference(data), atol=1e-5)
    check_cuts(WAV)
    with pytest.raises(ModuleNotFoundError, match="`media` extra"):
        heard(WAV, 8000)


def test_arguments():
    audio = Audio(np.int64(RATE), mono=True)
    assert repr(audio) == "Audio(sampling_rate=16000, mono=True)"
    assert pickle.loads(pickle.dumps(audio)) == audio
    for wrong in ({"sampling_rate": 0}, {"sampling_rate": True}, {"mono": "no"}):
        with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
            Audio(**wrong)
    with pytest.raises(TypeError, match=r"Audio\(sampling_rate="):
        loader.from_items([]).decode(audio=RATE)

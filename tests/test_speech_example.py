"""examples/speech.py, on clips of several formats, rates and counts of channels."""

import json

import numpy as np
import pytest
import soundfile

import speech
from speech import RATE

TENTHS = range(2, 14)


@pytest.fixture
def manifest(tmp_path):
    rows = [{"audio_filepath": "too-long.wav", "duration": 99.0, "text": "never fetched"}]
    for tenths in TENTHS:
        name, rate = f"{tenths}.{('wav', 'flac')[tenths % 2]}", (8000, RATE, 44_100)[tenths % 3]
        level = np.full((rate * tenths // 10, 1 + tenths % 4), tenths / 20)
        soundfile.write(tmp_path / name, level, rate)
        rows.append({"audio_filepath": name, "duration": tenths / 10, "text": str(tenths)})
    path = tmp_path / "manifest.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_each_clip_comes_once_with_its_text_at_one_rate(manifest):
    seen = []
    for batch in speech.batches(manifest, seconds=3):
        assert batch["samples"].dtype == np.float32 and batch["samples"].size <= 3 * RATE
        for samples, length, text in zip(
            *map(batch.get, ("samples", "length", "text")), strict=True
        ):
            seen.append(tenths := int(text))
            assert length == tenths * RATE // 10 and not samples[length:].any()
            assert samples[length // 2] == pytest.approx(tenths / 20, abs=1e-3)
    assert sorted(seen) == list(TENTHS)


def test_the_program_prints_each_batch(manifest, capsys):
    speech.main([str(manifest)])
    assert capsys.readouterr().out == "12 clips of up to 1.3 s, with 42% padding\n"

"""Turn a speech manifest into padded batches of clips of like length, at 16 kHz.

    python examples/speech.py corpus/manifest.jsonl

Each line of the manifest names a file under its folder, as in NeMo:

    {"audio_filepath": "clips/0001.flac", "duration": 3.2, "text": "good morning"}

The files may differ in format, rate and channels.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import loader

RATE = 16_000
SHORTEST, LONGEST = 0.1, 30.0


def utterance(row: dict[str, Any]) -> dict[str, Any]:
    samples = row["audio"]["array"]
    return {"samples": samples, "length": len(samples), "text": row["text"]}


def batches(manifest: Path, seconds: float) -> loader.Stream:
    return (
        loader.read(manifest)
        # Rows are tiny, so filter and shuffle them before any sound is fetched.
        .filter(lambda row: SHORTEST <= row["duration"] <= LONGEST)
        .shuffle(buffer_size=100_000, seed=0)
        .fetch("audio_filepath", "audio", base=manifest.parent)
        .decode(
            decoders={"audio": loader.Audio(RATE, mono=True)}, num_parallel_calls=loader.AUTOTUNE
        )
        .map(utterance)
        # Short clips come in large batches, so that each batch costs the model about the same.
        .batch_by_length("length", round(seconds * RATE), buffer_size=500, pad={"samples": 0})
    )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--seconds", type=float, default=120, help="of sound in a padded batch")
    args = parser.parse_args(arguments)
    for batch in batches(args.manifest, args.seconds):
        # A training step goes here. `length` tells the model where each clip's padding begins.
        clips, longest = batch["samples"].shape
        padding = 1 - batch["length"].sum() / batch["samples"].size
        print(f"{clips} clips of up to {longest / RATE:.1f} s, with {padding:.0%} padding")


if __name__ == "__main__":
    main(sys.argv[1:])

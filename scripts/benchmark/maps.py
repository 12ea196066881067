"""The user's functions in the workloads that map."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.request import urlopen

TOKENIZER, PAD = "tokenizer.json", -1


def word_statistics(row: dict[str, Any]) -> dict[str, Any]:
    """Count words and vowels in plain Python, which holds the GIL throughout."""
    counts: dict[str, int] = {}
    vowels = 0
    for word in row["text"].split():
        counts[word] = counts.get(word, 0) + 1
        for letter in word:
            vowels += letter in "aeiou"
    return {**row, "words": len(counts), "vowels": vowels}


def fetch(url: str) -> bytes:
    with urlopen(url if "://" in url else Path(url).resolve().as_uri()) as response:
        return bytes(response.read())


def tokenizer(shard: str) -> Callable[[Any], dict[str, Any]]:
    """Return a batched map that applies the tokenizer which lies beside `shard`."""
    from tokenizers import Tokenizer

    model = Tokenizer.from_buffer(fetch(f"{shard.rpartition('/')[0]}/{TOKENIZER}"))
    return lambda batch: {"input_ids": [e.ids for e in model.encode_batch_fast(batch["text"])]}

"""How much of a row or a batch is tokens and not padding, with log-normal lengths around 70."""

import numpy as np

import loader
from benchmark.harness import Bench

_DOCUMENTS, _MEDIAN, _ROW, _MAX_TOKENS = 50_000, 70, 512, 2048


def fill(bench: Bench) -> None:
    print(
        f"Tokens among tokens and padding, in {_DOCUMENTS:,} documents of median length {_MEDIAN}"
    )
    for sigma in (0.5, 0.75, 1.0):
        lengths = np.random.default_rng(0).lognormal(np.log(_MEDIAN), sigma, _DOCUMENTS)
        documents = [{"t": np.ones(max(1, round(length)), np.int8)} for length in lengths]
        stream, tokens = loader.from_items(documents), sum(len(each["t"]) for each in documents)
        rows = [row["t"].size for row in stream.pack(_ROW, "t", pad=0, split=False)]
        by_length = stream.batch_by_length("t", _MAX_TOKENS, buffer_size=2000, pad=0)
        batches = [batch["t"].size for batch in by_length]
        print(
            f"  sigma {sigma}: pack({_ROW}, split=False) {tokens / sum(rows):.1%}; "
            f"batch_by_length {tokens / sum(batches):.1%}, "
            f"in batches of {np.mean(batches) / _MAX_TOKENS:.1%} of max_tokens={_MAX_TOKENS}"
        )

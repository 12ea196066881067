"""Turn a table of image URLs and captions, such as LAION's or COYO's, into tar shards.

    python examples/captions.py "table/*.parquet" shards --url URL --caption TEXT

Dead links and broken images are left out, and counted by cause.
"""

import argparse
import hashlib
from pathlib import Path
from typing import Any

import loader


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="its files, as loader.read takes them")
    parser.add_argument("out", type=Path)
    parser.add_argument("--url", default="url", help="the column of URLs")
    parser.add_argument("--caption", default="caption", help="the column of captions")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--allow", action="append", default=[], help="a server that is not public")
    options = parser.parse_args(arguments)

    def sample(row: dict[str, Any]) -> dict[str, Any]:
        key = hashlib.sha256(f"{row[options.url]} {row[options.caption]}".encode()).hexdigest()
        return {"__key__": key[:24], "jpg": row["jpg"], "txt": row[options.caption] or ""}

    samples = (
        loader.read(options.table, columns=[options.url, options.caption])
        .fetch(options.url, "jpg", allow=options.allow, on_error="skip", max_bytes=20 << 20)
        .decode(
            loader.Image(size=options.size, crop="center", upright=True),
            on_error="skip",
            num_parallel_calls=loader.AUTOTUNE,
        )
        .map(sample)
    )
    loader.write(samples, options.out / "%05d.tar", max_count=10_000)
    print(samples.stats())


if __name__ == "__main__":
    main()

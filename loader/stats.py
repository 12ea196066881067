"""What `stats()` returns."""

from typing import Any


class Stats(dict[str, Any]):
    """`records` handed out and, for a mix, the count drawn from each of its `sources`."""

    def __str__(self) -> str:
        sources = [
            (f"source {index}", count) for index, count in enumerate(self.get("sources", ()))
        ]
        rows = [("records", self["records"]), *sources]
        return "\n".join(f"{name:12}{count:14,}" for name, count in rows)

"""What a command reads: shards with the flags for them, or a config."""

import os
import sys
from dataclasses import dataclass, replace
from typing import Any

from loader.api.config import from_config
from loader.api.sources import read
from loader.api.stream import Stream
from loader.cli import common, flags
from loader.cli.wording import Wording
from loader.runtime.loop_thread import wait_for
from loader.shards.filtering import is_ruled_out
from loader.shards.source import Files
from loader.stores import scheme_of


@dataclass(frozen=True)
class SourceArguments:
    urls: list[str]
    given: dict[str, Any]  # These are the flags that were typed, by the names of their arguments.
    wording: Wording

    @classmethod
    def of(cls, urls: list[str], given: dict[str, Any], own_flags: list[str]) -> "SourceArguments":
        if _is_config(urls):
            return cls(urls, given, Wording(own_flags, flags.FLAGS, urls))
        return cls(urls, given, Wording([*own_flags, *flags.FLAGS], (), urls))

    @property
    def is_config(self) -> bool:
        return _is_config(self.urls)

    def without(self, flag: str) -> "SourceArguments":
        return replace(self, given={k: v for k, v in self.given.items() if k != flag})

    def stream(self) -> Stream:
        if self.is_config or ":" in self.given.get("format", ""):
            # Python does not look for an installed command's modules in the working directory.
            sys.path += [] if os.getcwd() in sys.path else [os.getcwd()]
        if not self.is_config:
            return read(self.urls, **flags.as_arguments(self.given))
        if self.given:
            name = min(self.given)
            raise ValueError(
                f"{flags.spelled(name)} does not go with a config; set {name} in {self.urls[0]}"
            )
        return from_config(self.urls[0])

    def whole_shards(self) -> Files:
        """List the shards. A typed filter holds, but a config's is a part of its pipeline."""
        files = common.files_of(self.stream())
        options = files.format_options
        unfiltered = replace(options, filters=None)
        files = wait_for(replace(files, is_resharded=False, format_options=unfiltered).listed)
        if self.is_config or not options.filters:
            return files
        kept = tuple(shard for shard in files.shards if not is_ruled_out(shard, options.filters))
        return replace(files, shards=kept, format_options=options)


def _is_config(urls: list[str]) -> bool:
    return len(urls) == 1 and urls[0].lower().endswith(".toml") and scheme_of(urls[0]) == "file"

"""How much each open shard reads at once, and how far ahead.

One connection is cheapest, and enough on a fast link. More are added while a reader sits idle
waiting for the network, and dropped when none has for a while. How far they reach ahead follows
what the consumer has really taken, so that a `take(5)` or a resume fetches little.
"""

import asyncio
import time

from loader.stats.tally import Meter

MIB = 1 << 20
_SMALLEST_FRAGMENT, LARGEST_FRAGMENT = 16 << 10, MIB // 2
_SHORTEST_READ = 64 << 10
_ALL_FRAGMENTS = 4 * MIB  # more is no faster: it only falls out of the processor's cache
# An open shard holds about this many fragments: in the socket's buffer, the decompressor, the
# parser and the queue.
_FRAGMENTS_PER_SHARD = 8
_MOST_CONNECTIONS = 32
_STARVED_SECONDS, _CALM_SECONDS = 0.03, 5.0


class Window:
    def __init__(
        self,
        budget: int = 256 * MIB,
        cycle_length: int = 1,
        open_shards: int = 1,
        connections: int | None = None,
        fetching: Meter | None = None,
    ) -> None:
        self.budget, self.share = budget, budget // open_shards
        fragment = min(
            self.share // _FRAGMENTS_PER_SHARD, _ALL_FRAGMENTS // open_shards, LARGEST_FRAGMENT
        )
        self.fragment_bytes = max(fragment, _SMALLEST_FRAGMENT)
        # Large blocks keep the threads decoding while the loop is busy with the stages below.
        self.block_bytes = max(self.fragment_bytes, min(4 * self.fragment_bytes, self.share // 16))
        self.connections, self._is_tuned = connections or 1, not connections  # for each shard
        # Among very many shards, each takes one of these for a short read, and then lets go.
        self.short_reads: asyncio.Semaphore | None = None
        self.short_read_bytes = min(max(self.share // 4, _SHORTEST_READ), MIB)
        self._cycle_length = cycle_length
        self._consumed = 0
        self._fetching = fetching or Meter("fetch", "network")
        self._needed_at = time.monotonic()
        self._last_review = self._needed_at, self._fetching.away, time.thread_time()

    def consumed(self, nbytes: int) -> None:
        self._consumed += nbytes

    def ahead(self, *, needed: int = 0, delivered: int = 0) -> int:
        """The bytes that one read may hold in ranges that it has not reached yet.

        It has given `delivered` bytes, and is sure to be asked for `needed` more.
        """
        if self.connections == 1:
            return 0
        # A reader takes a few fragments unasked. More means a long record, or a skip on resume.
        taken = max(self._consumed, delivered - _FRAGMENTS_PER_SHARD // 2 * self.fragment_bytes)
        cycle = self._cycle_length
        earned = min(16 * taken, 20 * MIB + taken // (4 * cycle)) // cycle
        room = self.share // 2 - _FRAGMENTS_PER_SHARD // 2 * self.fragment_bytes
        return max(0, min(max(earned, needed), room))

    def review(self) -> None:
        """After each fragment. Time that the loop spends on other work is not time waiting."""
        now, (since, waited, busy) = time.monotonic(), self._last_review
        if not self._is_tuned or (elapsed := now - since) < _STARVED_SECONDS:
            return
        self._last_review = now, self._fetching.away, time.thread_time()
        idle = min(self._last_review[1] - waited, elapsed - (self._last_review[2] - busy))
        if idle > max(_STARVED_SECONDS, elapsed / 2):
            most = max(2, _MOST_CONNECTIONS * min(2, self._cycle_length) // self._cycle_length)
            self.connections = min(8 * self.connections, most)
        if idle > elapsed / 4:
            self._needed_at = now
        elif now - self._needed_at > _CALM_SECONDS:
            self.connections, self._needed_at = max(1, self.connections // 2), now

"""How much each open shard reads at once, and how far ahead.

One connection is cheapest, and enough on a fast link. More are added while a reader sits idle
waiting for the network, and dropped when none has for a while. How far they reach ahead follows
what the caller has really taken, so that a `take(5)` or a resume fetches little.
"""

import asyncio
import math
import time
from dataclasses import dataclass, field

from loader.stats.tally import Meter

MIB = 1 << 20
_SMALLEST_FRAGMENT, LARGEST_FRAGMENT = 16 << 10, MIB
_SHORTEST_READ, LONGEST_RANGE = 64 << 10, 16 * MIB
# More is hardly faster, and larger buffers that come and go leave larger holes in the heap.
_ALL_FRAGMENTS, _ALL_RECEIVED = 12 * MIB, 6 * MIB
# An open shard holds about this many fragments: in the socket's buffer, the decompressor, the
# parser and the queue.
_FRAGMENTS_PER_SHARD = 8
_MOST_CONNECTIONS = 32
_STARVED_SECONDS, _CALM_SECONDS = 0.03, 5.0
_STALLS_APART = 20  # times the length of one


@dataclass
class Window:
    budget: int = 256 * MIB
    cycle_length: int = 1
    open_shards: int = 1
    connections: int = 0  # for each shard; 0 has them tuned
    fetching: Meter = field(default_factory=lambda: Meter("fetch", "network"))
    limit: int = 256 * MIB  # on what can be read at all, which sharing the budget must not lower
    # Among very many shards, each takes one of these for a short read, and then lets go.
    short_reads: asyncio.Semaphore | None = None
    may_keep_requests: bool = False  # open between the fetches of a Parquet shard

    def __post_init__(self) -> None:
        self.share = self.budget // self.open_shards
        self.whole_file_bytes = self.limit // self.cycle_length
        # Fragments that no shard keeps do not add up, however many shards are open.
        self.passing_bytes = min(self.share // _FRAGMENTS_PER_SHARD, LARGEST_FRAGMENT)
        fragment = min(self.passing_bytes, _ALL_FRAGMENTS // self.open_shards)
        self.fragment_bytes = max(fragment, _SMALLEST_FRAGMENT)
        self.received_bytes = min(self.fragment_bytes, _ALL_RECEIVED // self.open_shards)
        # Large blocks keep the threads decoding while the loop is busy with the stages below.
        # Among very many shards none decodes ahead, so one block may take more of the share.
        block = min(4 * self.fragment_bytes, self.share // (4 if self.short_reads else 16))
        self.block_bytes = max(block, _SMALLEST_FRAGMENT)
        # Each chunk costs the loop the same, and a shard that is read alone has room for long ones.
        is_alone = self.cycle_length == 1 and not self.short_reads
        self.chunk_bytes = self.block_bytes * (2 if is_alone else 1)
        # Small row groups of Parquet are fetched together, up to this size.
        self.fetch_bytes = max(2 * self.fragment_bytes, self.block_bytes)
        self.connections, self._is_tuned = self.connections or 1, not self.connections
        self.short_read_bytes = min(max(self.share // 4, _SHORTEST_READ), MIB)
        self._consumed = 0
        self._needed_at, self._starved_at = time.monotonic(), -math.inf
        self._last_review = self._needed_at, self.fetching.away, time.thread_time()

    def consumed(self, nbytes: int) -> None:
        self._consumed += nbytes

    @property
    def is_in_demand(self) -> bool:
        """Tell whether the caller has taken more than a look."""
        return self._consumed > self.fragment_bytes

    @property
    def request_bytes(self) -> int:
        """One connection may be asked for this much, which waits in its socket until it is read."""
        is_fast = self.connections == 1 and self.may_keep_requests
        # The first fragments of each shard may only have filled a buffer, or replayed a state.
        earned = self._consumed // self.cycle_length - 2 * self.fragment_bytes
        return max(0, min(earned, LONGEST_RANGE)) if is_fast else 0

    def ahead(self, *, needed: int = 0, delivered: int = 0) -> int:
        """Return the bytes that one read may hold in ranges that it has not reached yet.

        It has given `delivered` bytes, and is sure to be asked for `needed` more.
        """
        if self.connections == 1:
            return 0
        # A reader takes a few fragments unasked. More means a long record, or a skip on resume.
        taken = max(self._consumed, delivered - _FRAGMENTS_PER_SHARD // 2 * self.fragment_bytes)
        cycle = self.cycle_length
        earned = min(16 * taken, 20 * MIB + taken // (4 * cycle)) // cycle
        room = self.share // 2 - _FRAGMENTS_PER_SHARD // 2 * self.fragment_bytes
        return max(0, min(max(earned, needed), room))

    def review(self) -> None:
        """Call this after each fragment. The loop's other work does not count as waiting."""
        now, (since, waited, busy) = time.monotonic(), self._last_review
        if not self._is_tuned or (elapsed := now - since) < _STARVED_SECONDS:
            return
        self._last_review = now, self.fetching.away, time.thread_time()
        idle = min(self._last_review[1] - waited, elapsed - (self._last_review[2] - busy))
        if idle > max(_STARVED_SECONDS, elapsed / 2):
            # A fast link has the odd stall too, so later on it takes two that are close together.
            if not self.is_in_demand or since - self._starved_at < _STALLS_APART * idle:
                most = max(2, _MOST_CONNECTIONS * min(2, self.cycle_length) // self.cycle_length)
                self.connections = min(8 * self.connections, most)
            self._starved_at = now
        if idle > elapsed / 4:
            self._needed_at = now
        elif now - self._needed_at > _CALM_SECONDS:
            self.connections, self._needed_at = max(1, self.connections // 2), now

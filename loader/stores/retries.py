"""Whether to try again after a failure, how long to pause, and what to log meanwhile."""

import logging
import math
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from loader.errors import FetchError
from loader.stores import clock
from loader.stores.base import OUTAGE_SECONDS, USUAL_RETRIES, StoreOptions
from loader.stores.failures import FAILURES, Doubted, Interrupted, Throttled, described

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_MOST_THROTTLED_SECONDS = 1800
_QUIET_FAILURES, _SECONDS_BETWEEN_LOGS = 3, 60

log = logging.getLogger("loader")
jitter = random.SystemRandom().uniform  # The program's own random numbers must not move.


class Retries:
    """What the requests of one store share, so that an outage is not logged by each of them."""

    def __init__(self, options: StoreOptions) -> None:
        self.options = options
        self._logged_at: dict[str, float] = {}  # by server

    def say_waiting(self, server: str, message: str) -> None:
        if clock.now() - self._logged_at.get(server, -math.inf) >= _SECONDS_BETWEEN_LOGS:
            self._logged_at[server] = clock.now()
            log.warning("%s", message)

    def say_over(self, server: str) -> None:
        if self._logged_at.pop(server, None) is not None:
            log.warning("%s answers again", server)

    async def call(self, request: Callable[[], Awaitable[T]], name: str, server: str | None) -> T:
        """Get a small answer, such as a page of a listing."""
        attempts = Attempts(self, name, server)
        while True:
            try:
                answer = await request()
                attempts.succeeded()
                return answer
            except FAILURES as error:
                attempts.note(error)
            await attempts.pause_or_raise(None)


class Attempts:
    """The retry budget of one download. A `server` of None is a stranger, whom nobody waits for.

    `note` is called in an `except` block and `pause_or_raise` after it, so that our error does
    not carry the library's, which may quote a URL with its secrets.
    """

    def __init__(self, shared: Retries, name: str, server: str | None) -> None:
        self._shared, self._options, self._name, self._server = shared, shared.options, name, server
        self._start_again()
        self._is_going = False

    def _start_again(self) -> None:
        self._failures = self._doubts = 0
        # Pauses are added up, as the time of day would count a loop that was blocked.
        self._paused = self._throttled = 0.0
        self._has_waited = False

    def succeeded(self) -> None:
        if self._is_going:
            return
        if self._server:
            self._options.contacts.note(self._server)
            if self._has_waited:
                self._shared.say_over(self._server)
        self._start_again()
        self._is_going = True

    def note(self, error: Exception) -> None:
        self._failure, self._is_going = described(error, self._options.read_timeout), False

    async def pause_or_raise(self, position: str | None) -> None:
        failure = self._failure
        if not isinstance(failure, Interrupted):
            raise FetchError(str(failure), self._name, position)
        if isinstance(failure, Throttled):
            self._throttled += max(1, failure.seconds)
            if self._throttled > _MOST_THROTTLED_SECONDS:
                cause = f"{failure} (still, after {_MOST_THROTTLED_SECONDS // 60} minutes)"
                raise FetchError(cause, self._name, position)
            self._say(position, f"waiting {failure.seconds:.0f} s, as the server asks")
            return  # The client pauses every request to that server.
        in_outage = self._is_in_an_outage()
        if self._is_spent(in_outage):
            tries = "once" if not self._failures else f"{self._failures + 1} times"
            waited = f" in over {OUTAGE_SECONDS // 60} minutes" * (self._paused >= OUTAGE_SECONDS)
            raise FetchError(f"{failure} (tried {tries}{waited})", self._name, position)
        if self._failures >= _QUIET_FAILURES:
            left = f", for up to {OUTAGE_SECONDS - self._paused:.0f} s more" * in_outage
            self._say(position, f"waiting and trying again{left}")
        count = self._doubts if isinstance(failure, Doubted) else self._failures
        if count:  # The first is at once, as an idle connection was most likely dropped.
            pause = min(_FIRST_PAUSE * 2 ** min(count - 1, 20), _LONGEST_PAUSE) * jitter(0.5, 1)
            await clock.sleep(pause)
            self._paused += pause
        self._paused += failure.seconds
        self._failures += 1
        self._doubts += isinstance(failure, Doubted)

    def _is_in_an_outage(self) -> bool:
        if self._options.retries is not None or isinstance(self._failure, Doubted):
            return False
        return self._server is not None and self._options.contacts.has_answered(self._server)

    def _is_spent(self, in_outage: bool) -> bool:
        retries = self._options.retries
        if retries is not None and self._failures >= retries:
            return True
        if isinstance(self._failure, Doubted):
            return self._doubts >= self._failure.retries
        if retries is not None or self._failures < USUAL_RETRIES:
            return False
        return not in_outage or self._paused >= OUTAGE_SECONDS

    def _say(self, position: str | None, plan: str) -> None:
        if self._server:
            self._has_waited = True
            failure = FetchError(str(self._failure), self._name, position)
            self._shared.say_waiting(self._server, f"{failure}; {plan}")

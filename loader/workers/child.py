"""The main program of a worker process. It serves one epoch after another.

Each epoch has a socket of its own, which arrives over the control socket. So an epoch that is
left in the middle of a parcel leaves nothing for the next to trip over.
"""

import asyncio
import math
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from contextlib import aclosing, suppress

from loader.util import tasks
from loader.util.read_ahead import ReadAhead
from loader.workers.channel import Channel, libc
from loader.workers.modules import Modules
from loader.workers.parcels import PARCELS_AHEAD, Order, Parcel, parcels

SIGNAL = b"."  # The turn tells what it means. A worker that has to say no ends instead.
# Workers take strict turns, so without a queue a pause in one would stop them all.
_QUEUE_BYTES, _MOST_QUEUED = 4 << 20, 8
_PR_SET_PDEATHSIG = 1
_SECONDS_BEFORE_TRIMMING = 0.2  # An epoch that follows at once would need the memory again.


def main() -> None:
    descriptor, parent = map(int, sys.argv[1:3])
    os.set_inheritable(descriptor, False)
    _die_with(parent)
    with socket.socket(fileno=descriptor) as control, suppress(ConnectionError):
        _work(control)


def _work(control: socket.socket) -> None:
    modules, home = Modules(), os.stat(".")
    warned: list[warnings.WarningMessage] = []
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        os.set_inheritable(descriptors[0], False)
        with socket.socket(fileno=descriptors[0]) as connection:
            with (
                asyncio.Runner(loop_factory=tasks.new_loop) as runner,
                suppress(EOFError, ConnectionError),
            ):
                runner.run(_serve(Channel(connection), warned))
            is_clean = modules.drop() and os.path.samestat(home, os.stat("."))
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            connection.setblocking(True)
            with suppress(ConnectionError):
                while connection.recv(4096):  # The parent has parcels left to read.
                    pass
        if not is_clean:
            return
        control.sendall(SIGNAL)
        if not _is_wanted_again(control):
            return
        with warnings.catch_warnings(record=True) as warned:
            if not modules.renew():
                return
        control.sendall(SIGNAL)


def _is_wanted_again(control: socket.socket) -> bool:
    control.settimeout(_SECONDS_BEFORE_TRIMMING)
    try:
        control.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        _trim()
    control.settimeout(None)
    return bool(control.recv(1))


def _trim() -> None:
    """Have the allocators give the last epoch's memory back to the system."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if hasattr(libc(), "malloc_trim"):
        libc().malloc_trim(0)


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":  # This works even while native code holds the GIL.
        libc().prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=watch, daemon=True).start()


def _weight(parcel: Parcel) -> int:
    """Large arrays have not been copied yet, so nothing may be made until they are sent."""
    return _QUEUE_BYTES if parcel.arrays else max(len(parcel.pickled), _QUEUE_BYTES // _MOST_QUEUED)


async def _serve(channel: Channel, warned: Sequence[warnings.WarningMessage]) -> None:
    order = Order(*[bytes((await channel.receive()).pickled) for _ in Order._fields])
    room = asyncio.Semaphore(PARCELS_AHEAD)

    async def produce() -> None:
        queue = ReadAhead(parcels(order, warned), math.inf, _QUEUE_BYTES, _weight)
        async with aclosing(queue):
            while parcel := await queue.get():
                await room.acquire()
                await channel.send(parcel)

    async def listen() -> None:
        while True:
            await channel.receive()
            room.release()

    both = [asyncio.create_task(produce()), asyncio.create_task(listen())]
    try:
        done, _ = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        await tasks.cancel(both)

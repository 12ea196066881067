"""The `process` engine: each worker is a fresh interpreter.

A fork would copy a parent's threads and locks in whatever state they are in, and
`multiprocessing`'s spawn would run the user's script again.
"""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from loader.util import tasks
from loader.util.tasks import new_loop
from loader.workers.channel import Channel, libc
from loader.workers.parcels import PARCELS_AHEAD, Order, Parcel, WorkerLost, parcels

_BOOT = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import main; main()"
_ONE_MORE = Parcel(b"", [])
_SECONDS_TO_EXIT = 1.0
_PR_SET_PDEATHSIG = 1


async def run(order: Order) -> AsyncGenerator[Parcel, None]:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = _start(theirs.fileno())
        channel = Channel(ours)
        try:
            for part in order:
                await channel.send(Parcel(part, []))
            while True:
                yield await channel.receive()
                with suppress(ConnectionError):  # what it sent before is still to be had
                    await channel.send(_ONE_MORE)
        except (EOFError, ConnectionError):
            pass
        finally:
            with suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)  # a forked child may hold this socket too
            await _reap(process)
    status = process.returncode
    cause = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
    raise WorkerLost(f"its process ended with {cause}")


def _start(descriptor: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-c", _BOOT, str(descriptor), str(os.getpid()), *map(str, sys.path)],
        stdin=subprocess.DEVNULL,
        pass_fds=[descriptor],
        env={"OMP_NUM_THREADS": "1", **os.environ},
        process_group=0,  # Ctrl-C is for the parent to handle
    )


async def _reap(process: subprocess.Popen[bytes]) -> None:
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_EXIT):
                while process.poll() is None:  # noqa: ASYNC110 (asyncio's own needs a thread)
                    await asyncio.sleep(0.002)
    finally:
        process.kill()
        process.wait()


def main() -> None:
    descriptor, parent = map(int, sys.argv[1:3])
    os.set_inheritable(descriptor, False)
    _die_with(parent)
    with (
        socket.socket(fileno=descriptor) as connection,
        asyncio.Runner(loop_factory=new_loop) as runner,
        suppress(EOFError, ConnectionError),
    ):
        runner.run(_serve(Channel(connection)))


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":  # this works even while native code holds the GIL
        libc().prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=watch, daemon=True).start()


async def _serve(channel: Channel) -> None:
    order = Order(*[bytes((await channel.receive()).pickled) for _ in Order._fields])
    room = asyncio.Semaphore(PARCELS_AHEAD)

    async def produce() -> None:
        async with aclosing(parcels(order)) as source:
            async for parcel in source:
                await room.acquire()
                await channel.send(parcel)

    async def listen() -> None:
        while True:
            await channel.receive()
            room.release()

    both = [asyncio.create_task(produce()), asyncio.create_task(listen())]
    try:
        await asyncio.gather(*both)
    finally:
        await tasks.cancel(both)

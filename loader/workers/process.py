"""The `process` engine: each worker starts as a fresh interpreter, and serves many epochs.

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
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from loader.workers import child
from loader.workers.channel import Channel
from loader.workers.parcels import Order, Parcel, WorkerLost
from loader.workers.pool import WorkerPool

_BOOT = f"import sys; sys.path[:] = sys.argv[3:]; from {child.__name__} import main; main()"
_ONE_MORE = Parcel(b"", [])
_SECONDS_TO_FINISH = 2.0  # A worker has so long to leave an epoch, or to exit.


def _inheritance() -> object:
    """Return what a worker that started now would get from this process."""
    folder = os.stat(".")
    return sys.executable, list(sys.path), dict(os.environ), folder.st_dev, folder.st_ino


class Worker:
    def __init__(self) -> None:
        self._parent, self._inherited = os.getpid(), _inheritance()
        self._deadline = 0.0
        self._has_ended = threading.Event()
        self._control, theirs = socket.socketpair()
        started: Future[subprocess.Popen[bytes]] = Future()
        self._keeper = threading.Thread(
            target=self._keep, args=(theirs, started), name="loader worker", daemon=True
        )
        try:
            with theirs:
                self._keeper.start()
                self.process = started.result()
        except BaseException:
            self._control.close()
            self._has_ended.set()
            raise
        self._control.setblocking(False)

    def _keep(self, control: socket.socket, started: Future[subprocess.Popen[bytes]]) -> None:
        """Linux kills the worker when the thread that started it ends, so this one stays."""
        try:
            started.set_result(_start(control.fileno()))
        except Exception as error:
            started.set_exception(error)
        self._has_ended.wait()

    async def _agrees(self) -> bool:
        try:
            return bool(await asyncio.get_running_loop().sock_recv(self._control, 1))
        except ConnectionError:
            return False

    async def wake(self) -> bool:
        """Tell whether this idle worker is alive, and will do what a fresh one would."""
        if (self._parent, self._inherited) != (os.getpid(), _inheritance()):
            return False
        with suppress(ConnectionError):
            self._control.send(child.SIGNAL)
        return await self._agrees()

    @contextmanager
    def epoch(self) -> Iterator[Channel]:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(self._control, [child.SIGNAL], [theirs.fileno()])
            try:
                yield Channel(ours)
            finally:
                with suppress(OSError):
                    ours.shutdown(socket.SHUT_RDWR)  # A forked child may hold this socket too.

    async def finish(self) -> bool:
        """Wait until it has left its epoch, and tell whether it can serve another."""
        self._deadline = time.monotonic() + _SECONDS_TO_FINISH
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_FINISH):
                if await self._agrees():
                    self._deadline = 0.0
                    return True
        return False

    def dismiss(self) -> None:
        self._deadline = self._deadline or time.monotonic() + _SECONDS_TO_FINISH
        if os.getpid() == self._parent:
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_RDWR)  # A forked child may hold it too.
        else:
            self.process.returncode = 0  # A forked child must not wait for it, or kill it.

    def _is_exiting(self) -> bool:
        return self.process.poll() is None and time.monotonic() < self._deadline

    def close(self) -> None:
        """A stream may be dropped on an event loop, which must not wait for its workers."""
        if asyncio._get_running_loop():
            threading.Thread(target=self.close, name="loader worker", daemon=False).start()
            return
        try:
            while self._is_exiting():
                time.sleep(0.002)
        finally:
            self._kill()

    async def aclose(self) -> None:
        self.dismiss()
        try:
            while self._is_exiting():  # noqa: ASYNC110 (asyncio's own needs a thread)
                await asyncio.sleep(0.002)
        finally:
            self._kill()

    def _kill(self) -> None:
        self._control.close()
        if os.getpid() == self._parent:
            self.process.kill()
            self.process.wait()
            self._has_ended.set()
            self._keeper.join()


def _start(descriptor: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-c", _BOOT, str(descriptor), str(os.getpid()), *map(str, sys.path)],
        stdin=subprocess.DEVNULL,
        pass_fds=[descriptor],
        env={"OMP_NUM_THREADS": "1", **os.environ},
        process_group=0,  # Ctrl-C is for the parent to handle.
    )


async def _hire(pool: WorkerPool[Worker]) -> Worker:
    while worker := pool.take():
        is_awake = False
        try:
            if is_awake := await worker.wake():
                return worker
        finally:
            if not is_awake:
                await worker.aclose()
    return Worker()


async def _release(worker: Worker, pool: WorkerPool[Worker]) -> None:
    is_idle = False
    try:
        is_idle = await worker.finish()
    finally:
        if not (is_idle and pool.put(worker)):
            await worker.aclose()


async def run(order: Order, pool: WorkerPool[Worker]) -> AsyncGenerator[Parcel, None]:
    worker, is_lost = await _hire(pool), False
    try:
        with worker.epoch() as channel:
            for part in order:
                await channel.send(Parcel(part, []))
            while True:
                yield await channel.receive()
                with suppress(ConnectionError):  # What it sent before is still to be had.
                    await channel.send(_ONE_MORE)
    except (EOFError, ConnectionError):
        is_lost = True
    finally:
        await (worker.aclose() if is_lost else _release(worker, pool))
    status = worker.process.returncode
    cause = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
    raise WorkerLost(f"its process ended with {cause}")

"""`pipe:command`: a shard is what a shell command prints. Its text may hold secrets."""

import asyncio
import hashlib
import os
import re
import signal
import subprocess
from contextlib import suppress

from loader.errors import FetchError
from loader.stores.base import Address, Bytes, ShardFile, Store
from loader.stores.timeouts import Timeout
from loader.util import seeds

_VERSION_BYTES = 4096
# Headers and queries carry tokens, which may be renewed between saving and resuming.
_CREDENTIALS = re.compile(
    r"""(-H|--header)[ =]*('[^']*'|"[^"]*"|\S+)|\?[^\s'"]*(?i:sig|token)[^\s'"]*"""
)


class PipeStore(Store):
    @classmethod
    def address(cls, url: str) -> Address:
        command = url.removeprefix("pipe:")
        identity = seeds.digest(_CREDENTIALS.sub("", command))
        return Address("pipe", command, "a pipe: command", identity)

    def file(self, address: Address, version: str | None) -> ShardFile:
        return _CommandFile(address, version, self)


class _CommandFile(ShardFile):
    """Every read runs the command again. Its first bytes stand in for a version."""

    def __init__(self, address: Address, version: str | None, store: Store) -> None:
        super().__init__(address, version)
        self._store, self.seekable = store, False

    async def read(self, start: int, stop: int | None = None) -> Bytes:
        process = subprocess.Popen(  # noqa: ASYNC220 (asyncio's own leaves a watcher thread)
            self.address.url,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        assert process.stdout
        reader, transport = asyncio.StreamReader(self.window.fragment_bytes // 2), None
        try:
            transport, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), process.stdout
            )
            offset, fragment = 0, await self._head(reader, process)
            while fragment:
                wanted = fragment[max(0, start - offset) : None if stop is None else stop - offset]
                if wanted:
                    yield wanted
                offset += len(fragment)
                if stop is not None and offset >= stop:
                    return
                fragment = await self._next(reader, offset)
            await self._check_exit(process, offset)
            if offset < start:
                raise FetchError("the output ends before the saved position", self.address.name)
        finally:
            if process.returncode is None:  # once reaped, its number may be someone else's
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            (transport or process.stdout).close()

    async def _head(self, reader: asyncio.StreamReader, process: subprocess.Popen[bytes]) -> bytes:
        head = b""
        while len(head) < _VERSION_BYTES and (fragment := await self._next(reader, len(head))):
            head += fragment
        if len(head) < _VERSION_BYTES and self.version:
            await self._check_exit(process, len(head))  # a failure is not a changed file
        self.pin(hashlib.sha256(head[:_VERSION_BYTES]).hexdigest(), None)
        return head

    async def _next(self, reader: asyncio.StreamReader, offset: int) -> bytes:
        seconds = self._store.options.read_timeout
        try:
            async with Timeout(seconds):
                return await reader.read(self.window.fragment_bytes)
        except TimeoutError:
            cause = f"the command printed nothing for {seconds:g} s (read_timeout)"
            raise FetchError(cause, self.address.name, f"byte {offset}") from None

    async def _check_exit(self, process: subprocess.Popen[bytes], offset: int) -> None:
        cause = None
        try:
            async with Timeout(self._store.options.read_timeout):
                while process.poll() is None:  # noqa: ASYNC110
                    await asyncio.sleep(0.002)
        except TimeoutError:
            cause = "the command closed its output but did not exit (read_timeout)"
        if cause or process.returncode:
            cause = cause or f"the command failed with exit status {process.returncode}"
            raise FetchError(cause, self.address.name, f"byte {offset}")

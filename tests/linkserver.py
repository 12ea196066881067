"""A web server whose paths say how it answers, such as /slow/0.2/size/100 or /status/404."""

import asyncio
import gzip
import threading
from collections import Counter
from contextlib import contextmanager, suppress

from aiohttp import web


class LinkServer:
    def __init__(self):
        self.requests, self.at_once, self.most_at_once = [], Counter(), Counter()
        self.dead = set()

    async def handle(self, request):
        self.requests.append(request)
        host = request.host.partition(":")[0]
        self.at_once.update([host, "all"])
        self.most_at_once |= self.at_once
        try:
            return await self._answer(request, request.path.split("/")[1:])
        finally:
            self.at_once.subtract([host, "all"])

    async def _answer(self, request, words):
        if request.path in self.dead:
            return web.Response(status=404)
        match words:
            case ["slow", seconds, *rest]:
                await asyncio.sleep(float(seconds))
                return await self._answer(request, rest)
            case ["after", count, *rest]:
                while len(self.requests) < int(count):  # noqa: ASYNC110
                    await asyncio.sleep(0.005)
                return await self._answer(request, rest)
            case ["status", status, *_]:
                return web.Response(status=int(status), headers=dict(request.query))
            case ["size", size, *_]:
                return web.Response(body=bytes(int(size)))
            case ["gzip", size, *_]:
                body = gzip.compress(bytes(int(size)))
                return web.Response(body=body, headers={"Content-Encoding": "gzip"})
            case ["encoded", encoding, body]:
                headers = {"Content-Encoding": encoding}
                return web.Response(body=bytes.fromhex(body), headers=headers)
            case ["page", *_]:
                return web.Response(text="<html>gone</html>", content_type="text/html")
            case ["endless", size, pause]:
                await (response := web.StreamResponse()).prepare(request)
                with suppress(ConnectionError):
                    while True:
                        await response.write(bytes(int(size)))
                        await asyncio.sleep(float(pause))
                return response
            case [*_, "to"]:
                return web.Response(status=302, headers={"Location": request.query["url"]})
        return web.Response(body=request.path.encode())


@contextmanager
def serve(host="127.0.0.1"):
    server, loop = LinkServer(), asyncio.new_event_loop()

    async def start():
        inner = web.Server(server.handle, handler_cancellation=True, access_log=None)
        await (runner := web.ServerRunner(inner, shutdown_timeout=0.01)).setup()
        await web.TCPSite(runner, host, 0, backlog=1024).start()
        return runner

    runner = loop.run_until_complete(start())
    server.port = runner.addresses[0][1]
    server.url = f"http://{host}:{server.port}"
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield server
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


if __name__ == "__main__":
    with serve() as running:
        print(running.url, flush=True)
        threading.Event().wait()

"""Small loopback servers for single tests."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        """A client that hangs up is no failure."""


@contextmanager
def answering(respond, tls=None):
    """A server whose every request is `respond(handler)`."""
    methods = dict.fromkeys(["do_GET", "do_HEAD", "do_POST"], lambda handler: respond(handler))
    handler = type(
        "Handler", (BaseHTTPRequestHandler,), {**methods, "log_message": lambda *_: None}
    )
    with _Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def send(handler, body=b"", status=200, headers=()):
    handler.send_response(status)
    for name, value in {"Content-Length": len(body), **dict(headers)}.items():
        handler.send_header(name, str(value))
    handler.end_headers()
    if handler.command != "HEAD":
        handler.wfile.write(body)


def send_file(handler, data, headers=(), size=None, most=None):
    """Honour a Range header. `size` is what to say of the whole; `most` caps a range."""
    headers = {"ETag": '"1"', "Accept-Ranges": "bytes", **dict(headers)}
    if not (match := re.fullmatch(r"bytes=(\d*)-(\d*)", handler.headers.get("Range", ""))):
        return send(handler, data, 200, headers)
    first, last = match.groups()
    start = int(first) if first else max(0, len(data) - int(last))
    if not (part := data[start : int(last) + 1 if first and last else None][:most]):
        return send(handler, b"", 416, {"Content-Range": f"bytes */{len(data)}"})
    span = f"bytes {start}-{start + len(part) - 1}/{size or len(data)}"
    return send(handler, part, 206, {**headers, "Content-Range": span})

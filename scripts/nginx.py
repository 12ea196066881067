"""A real web server for the tests and the benchmark."""

import shutil
import socket
import string
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PROGRAM = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
_TEMPLATE = Path(__file__).resolve().parent.parent / "configs/nginx.conf"


@contextmanager
def serve(root: Path, pem: Path | None = None) -> Iterator[str]:
    """Serve `root` on loopback and yield the base URL. A key and certificate in `pem` add TLS."""
    if not PROGRAM:
        raise RuntimeError("nginx is not installed")
    if set(str(root)) & set('"$\\'):
        raise ValueError(f"nginx would misread the path {root}")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as prefix:
        config = Path(prefix, "nginx.conf")
        certificate = f'ssl_certificate "{pem}"; ssl_certificate_key "{pem}";' if pem else ""
        values = {"ssl": " ssl" if pem else "", "certificate": certificate}
        template = string.Template(_TEMPLATE.read_text())
        config.write_text(template.substitute(values, port=port, root=root))
        with subprocess.Popen([PROGRAM, "-p", prefix, "-c", config, "-e", "stderr"]) as process:
            try:
                _wait_until_listening(process, port)
                yield f"{'https' if pem else 'http'}://127.0.0.1:{port}"
            finally:
                process.terminate()


def _wait_until_listening(process: subprocess.Popen[bytes], port: int) -> None:
    for _ in range(500):
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        if process.poll() is not None:
            break
        time.sleep(0.02)
    raise RuntimeError("nginx did not start")

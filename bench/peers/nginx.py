"""nginx with TLS 1.3, serving files that have the loopback origin's bytes."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

_START_S = 20
_CONFIGURATION = """
daemon off; pid nginx.pid; error_log stderr; worker_processes auto; {user}
events {{ worker_connections 1024; }}
http {{
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  log_format sizes $body_bytes_sent; access_log sizes.log sizes;
  default_type application/octet-stream; output_buffers 2 256k;
  server {{
    listen 127.0.0.1:{port} ssl reuseport;
    ssl_protocols TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key {certificate};
    root files;
    add_header X-Repo-Commit {commit};
    rewrite ^(/synthetic/[0-9]+/[0-9]+)/.+ $1/file break;
    autoindex on;
  }}
}}
"""


def program() -> str | None:
    return shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")


def _await_port(port: int, server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _START_S
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.01)
    raise RuntimeError("nginx does not start")


@contextlib.contextmanager
def serving(nginx: str, folder: Path, certificate: Path, commit: str) -> Iterator[str]:
    """Yields the URL of `folder`/files. Each reply's size goes to `folder`/sizes.log."""
    with socket.socket() as finder:
        finder.bind(("127.0.0.1", 0))
        port = finder.getsockname()[1]
    user = "user root;" if os.geteuid() == 0 else ""
    text = _CONFIGURATION.format(user=user, port=port, certificate=certificate, commit=commit)
    (folder / "nginx.conf").write_text(text)
    with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf"]) as server:
        try:
            _await_port(port, server)
            yield f"https://127.0.0.1:{port}"
        finally:
            server.terminate()

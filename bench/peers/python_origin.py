"""An origin such as people write for themselves: http.server, with a thread for each connection.

    python_origin.py SUPPORT_LIBRARY DELAY_MS LOG

It serves ranges of /synthetic/SIZE/SEED/NAME as the loopback origin does, prints its URL, and adds
the length of each reply to LOG. Its own time for a request and for a connection is what tells."""

import ctypes
import re
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

library, delay_ms, log_path = sys.argv[1:]
log = Path(log_path).open("ab", buffering=0)  # noqa: SIM115
fill = ctypes.PyDLL(library).nt_pattern_fill
fill.argtypes = [ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_size_t]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object, **__: object) -> None:
        pass

    def do_GET(self) -> None:
        file = re.fullmatch(r"/synthetic/(\d+)/(\d+)/\w+", self.path)
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not file or not asked:
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        size, seed = map(int, file.groups())
        first, last = int(asked[1]), min(int(asked[2]), size - 1)
        body = ctypes.create_string_buffer(last + 1 - first)
        fill(body, seed, first, len(body))
        log.write(b"%d\n" % len(body))
        time.sleep(int(delay_ms) / 1000)
        self.send_response(HTTPStatus.PARTIAL_CONTENT)
        self.send_header("ETag", f'"{size}-{seed}"')
        self.send_header("Content-Range", f"bytes {first}-{last}/{size}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 256  # with the usual 5, a burst of connections waits for TCP to retry


with Server(("127.0.0.1", 0), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()

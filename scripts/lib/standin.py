"""Makes a small model and serves it on loopback, for the demo with no network.

Prints its URL, and serves until its standard input ends. It needs only the standard library.
"""

import json
import random
import re
import struct
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROWS, WIDTH = 8192, 128
TOPICS = [
    "king queen prince princess monarch emperor throne",
    "banana apple mango cherry peach lemon grape",
    "river lake ocean stream pond sea harbour",
]


def make_files() -> dict[str, bytes]:
    """Words of one topic lie around one point, and all the others anywhere."""
    generator = random.Random(1)

    def noise() -> list[float]:
        return [generator.random() - 0.5 for _ in range(WIDTH)]

    rows = {}
    for topic in TOPICS:
        centre = noise()
        for word in topic.split():
            rows[word] = [1.5 * c + n for c, n in zip(centre, noise(), strict=True)]
    rows |= {f"word{i}": noise() for i in range(len(rows), ROWS)}
    words = generator.sample(list(rows), ROWS)

    table = b"".join(struct.pack(f"<{WIDTH}f", *rows[word]) for word in words)
    names = ["embeddings.word_embeddings.weight", "encoder.weight"]
    spans = {name: [i * len(table), (i + 1) * len(table)] for i, name in enumerate(names)}
    header = {n: {"dtype": "F32", "shape": [ROWS, WIDTH], "data_offsets": spans[n]} for n in names}
    text = json.dumps(header).encode().ljust(504)
    return {
        "/model.safetensors": struct.pack("<Q", len(text)) + text + table * len(names),
        "/vocab.txt": "".join(f"{word}\n" for word in words).encode(),
    }


FILES = make_files()
ETAGS = {path: f'"{zlib.crc32(content):08x}"' for path, content in FILES.items()}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        content = FILES.get(self.path)
        if content is None:
            self.send_error(404)
            return
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, end = (int(asked[1]), int(asked[2]) + 1) if asked else (0, len(content))
        body = content[start:end]
        self.send_response(206 if asked else 200)
        if asked:
            last = start + len(body) - 1
            self.send_header("Content-Range", f"bytes {start}-{last}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", ETAGS[self.path])
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a client may hang up at any time
            raise


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    sys.stdin.read()

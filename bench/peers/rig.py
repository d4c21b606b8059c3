"""The origin, the ballast and the processes of one run, and what each run costs."""

import contextlib
import ctypes
import enum
import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import nginx

MIB = 1 << 20
GIB = 1 << 30
ROW_BYTES = 4096
SEED = 1
SOURCE = Path(__file__).resolve().parents[2]

_SAMPLE_S = 0.01
_DEADLINE_S = 600
_COMMIT = "c" * 40
_LONG_AGO = 1577836800
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Command = Sequence[str | Path]


class CannotRun(Exception):
    """A contestant is missing, refused, or failed. The text is for the table."""


@dataclass(frozen=True)
class Link:
    """The origin's settings of these names. A rate of 0 is no limit."""

    delay_ms: int = 0
    connection_rate: int = 0
    total_rate: int = 0


def _shaped() -> Link:
    header = (SOURCE / "bench/origin/shape.h").read_text()
    return Link(**{name.lower(): int(n) for name, n in re.findall(r"SHAPED_(\w+) = (\d+)", header)})


UNSHAPED = Link()
SHAPED = _shaped()
FAR = Link(100, 10_000_000, SHAPED.total_rate)


class Server(enum.Enum):
    PLAIN = "the loopback origin"
    TLS = "the same with TLS, which charges the handshake's round trips"
    NGINX = "nginx with TLS, on no simulated link"
    PYTHON = "a threaded Python server, with only the delay of the shaped link"


@dataclass(frozen=True)
class Task:
    """Read and check these rows of a file, or with none, all of it."""

    size: int
    link: Link
    rows: tuple[int, ...] = ()
    server: Server = Server.PLAIN


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0
    memory_bytes: int = 0  # anonymous and shared, at its peak: the page cache is not in it
    requests: int = 0
    fetched_bytes: int = 0

    # CPU seconds by thread, where the program is bench_reader.
    program_seconds: float = 0  # its own, which checks the bytes
    network_seconds: float = 0  # all network threads
    serial_seconds: float = 0  # all our other threads: there is one of each
    busiest_seconds: float = 0  # any one of ours


def _add_threads(cost: Cost, listing: str) -> None:
    for name, nanoseconds in map(str.split, listing.splitlines()):
        seconds = int(nanoseconds) / 1e9
        if not name.startswith("nt-"):
            cost.program_seconds += seconds
            continue
        cost.busiest_seconds = max(cost.busiest_seconds, seconds)
        if name == "nt-net":
            cost.network_seconds += seconds
        else:
            cost.serial_seconds += seconds


def _memory_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text()
        return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)))
    return 0


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass
class _Gauge:
    """Samples the memory of some processes from outside."""

    pids: list[int]
    peak_bytes: int = 0
    done: threading.Event = field(default_factory=threading.Event)

    def watch(self) -> None:
        deadline = time.monotonic() + _DEADLINE_S
        while not self.done.wait(_SAMPLE_S):
            self.peak_bytes = max(self.peak_bytes, sum(map(_memory_bytes, self.pids)))
            if time.monotonic() > deadline:
                os.kill(self.pids[0], signal.SIGKILL)
                return


class Rig:
    """`home` is the one folder that a contestant may write to."""

    def __init__(self, build: Path, scratch: Path, origin_line: str) -> None:
        self.programs = build / "testbin"
        self.scratch = scratch
        self.home = scratch
        self.base, self._control = origin_line.split()
        self._support = ctypes.CDLL(str(self.programs / "libbench_support.so"))
        self.servers = contextlib.ExitStack()
        self._nginx_base = self._python_base = ""

        # As on a real site, a client must read all of the system's certificates.
        self.bundle = scratch / "bundle.pem"
        system = ssl.get_default_verify_paths().cafile
        ours = (scratch / "certificate.pem").read_bytes().partition(b"-----BEGIN PRIVATE")[0]
        self.bundle.write_bytes((Path(system).read_bytes() if system else b"") + ours)

    def _command(self, path: str) -> bytes:
        with _DIRECT.open(f"{self._control}/{path}", timeout=_DEADLINE_S) as reply:
            return bytes(reply.read())

    def shape(self, link: Link) -> None:
        self._command("set?" + "&".join(f"{name}={n}" for name, n in vars(link).items()))

    def _serve_by_nginx(self, task: Task) -> str:
        program = nginx.program()
        if not program:
            raise CannotRun("nginx is not installed")
        name, folder = f"synthetic/{task.size}/{SEED}/file", self.scratch / "nginx"
        path = folder / "files" / name
        if not path.exists():
            path.parent.mkdir(parents=True)
            with _DIRECT.open(f"{self.base}/{name}") as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy, MIB)
                os.fsync(copy.fileno())
            os.utime(path, (_LONG_AGO, _LONG_AGO))
        if not self._nginx_base:
            serving = nginx.serving(program, folder, self.scratch / "certificate.pem", _COMMIT)
            self._nginx_base = self.servers.enter_context(serving)
        return self._nginx_base

    def _serve_by_python(self) -> str:
        if not self._python_base:
            log = self.scratch / "python/sizes.log"
            log.parent.mkdir()
            command: Command = [sys.executable, Path(__file__).with_name("python_origin.py")]
            command = [*command, self.programs / "libbench_support.so", str(SHAPED.delay_ms), log]
            server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            self.servers.enter_context(server)
            self.servers.callback(server.kill)
            self._python_base = server.stdout.readline().strip() if server.stdout else ""
        return self._python_base

    def site(self, task: Task) -> str:
        if task.server is Server.PYTHON:
            return self._serve_by_python()
        if task.server is Server.NGINX:
            return self._serve_by_nginx(task)
        return self.base.replace("http:", "https:") if task.server is Server.TLS else self.base

    def folder_url(self, task: Task) -> str:
        return f"{self.site(task)}/synthetic/{task.size}/{SEED}"

    def url(self, task: Task) -> str:
        return f"{self.folder_url(task)}/file"

    def environment(self) -> dict[str, str]:
        """Nothing of the user's: no proxy, no credentials, no settings."""
        trust = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
        places = {"PATH": os.environ["PATH"], "HOME": str(self.home), "TMPDIR": str(self.home)}
        return places | dict.fromkeys(trust, str(self.bundle))

    @contextlib.contextmanager
    def ballast(self, size: int) -> Iterator[None]:
        ballast = self._support.nt_ballast_start(ctypes.c_uint64(size))
        try:
            yield
        finally:
            self._support.nt_ballast_stop(ballast)

    @contextlib.contextmanager
    def counting(self, cost: Cost) -> Iterator[None]:
        logs = list(self.scratch.glob("*/sizes.log"))  # of the servers that have no counters
        for log in logs:
            os.truncate(log, 0)
        self._command("reset")
        yield
        counters = json.loads(self._command("counters"))
        cost.requests, cost.fetched_bytes = counters["requests"], counters["bytes"]
        if sizes := [size for log in logs for size in log.read_text().split()]:
            cost.requests, cost.fetched_bytes = len(sizes), sum(map(int, sizes))

    def run(
        self, cost: Cost, command: Command, daemon: int | None = None, **variables: str
    ) -> None:
        """Adds a program's cost, and that of a daemon which works for it.

        A program that times itself ends with a line of its seconds, and perhaps of the CPU seconds
        and the memory that it had used before it began."""
        daemons = [] if daemon is None else [daemon]
        cost.cpu_seconds -= sum(map(_cpu_seconds, daemons))
        log, threads = self.scratch / "errors", self.scratch / "threads"
        threads.write_text("")
        began = time.perf_counter()
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command,
                env=self.environment() | variables | {"BENCH_THREADS": str(threads)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            ) as process,
        ):
            gauge = _Gauge([process.pid, *daemons])
            watcher = threading.Thread(target=gauge.watch, daemon=True)
            watcher.start()
            output = process.stdout.read() if process.stdout else ""
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            gauge.done.set()
            watcher.join()
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            raise CannotRun(last_line(log) or f"it ended with status {process.returncode}")
        told = [float(number) for number in output.split()] or [seconds]
        seconds, cpu_before, memory_before = [*told, 0, 0][:3]
        cost.seconds += seconds
        cost.cpu_seconds += usage.ru_utime + usage.ru_stime - cpu_before
        cost.cpu_seconds += sum(map(_cpu_seconds, daemons))
        cost.memory_bytes = max(cost.memory_bytes, gauge.peak_bytes - int(memory_before))
        _add_threads(cost, threads.read_text())


def last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]


@contextlib.contextmanager
def start_rig(build: Path, scratch: Path) -> Iterator[Rig]:
    command: Command = [
        build / "testbin/loopback_origin",
        f"header=X-Repo-Commit: {_COMMIT}",
        f"certificate={scratch}/certificate.pem",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as origin:
        try:
            rig = Rig(build, scratch, origin.stdout.readline() if origin.stdout else "")
            with rig.servers:
                yield rig
        finally:
            origin.kill()

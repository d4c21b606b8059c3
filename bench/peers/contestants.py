"""nettensors and its peers: how each is asked for a file, tuned as its own docs advise."""

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rig import SEED, CannotRun, Command, Cost, Rig, Task, last_line

_MOUNT_S = 20


@dataclass(frozen=True)
class Contestant:
    name: str
    run: Callable[[Rig, Task, Cost], None]
    connections: int = 0  # the most that it can use for one file; 0 for any number


def _program(name: str) -> str:
    path = shutil.which(name)
    if not path:
        raise CannotRun(f"{name} is not installed")
    return path


def _streams(task: Task) -> int:
    """Twice the connections that fill the link. nettensors is not told; its peers are."""
    link = task.link
    return 2 * link.total_rate // link.connection_rate if link.connection_rate else 8


def _reader(rig: Rig, task: Task, how: str, source: str | Path) -> Command:
    return [rig.programs / "bench_reader", how, source, *map(str, (task.size, SEED, *task.rows))]


def _ours(how: str, **variables: str) -> Callable[[Rig, Task, Cost], None]:
    def run(rig: Rig, task: Task, cost: Cost) -> None:
        command = _reader(rig, task, how, rig.url(task))
        with rig.counting(cost):
            rig.run(cost, command, None, **variables)

    return run


def _download(rig: Rig, task: Task, cost: Cost, command: Command) -> None:
    """To the file "file", unless an earlier run has left it there."""
    with rig.counting(cost):
        if not (rig.home / "file").exists():
            rig.run(cost, command)
        rig.run(cost, _reader(rig, task, "mmap", rig.home / "file"))


def _curl(rig: Rig, task: Task, cost: Cost) -> None:
    _download(rig, task, cost, [_program("curl"), "-fsSo", rig.home / "file", rig.url(task)])


def _aria2(rig: Rig, task: Task, cost: Cost) -> None:
    command = [_program("aria2c"), "--quiet", "--no-conf", "--file-allocation=falloc"]
    command += ["--max-connection-per-server=16", "--split=16", "--min-split-size=1M"]
    command += [f"--ca-certificate={rig.bundle}"]
    _download(rig, task, cost, [*command, f"--dir={rig.home}", "--out=file", rig.url(task)])


def _local(rig: Rig, task: Task, cost: Cost) -> None:
    """A file written in pieces as large as ours: it maps faster than curl's, whose are small."""
    path = rig.home / "file"
    if not path.exists():
        _curl(rig, task, Cost())
        path.rename(rig.home / "download")
        with (rig.home / "download").open("rb") as source, path.open("wb") as copy:
            shutil.copyfileobj(source, copy, 512 << 10)
        (rig.home / "download").unlink()
    rig.run(cost, _reader(rig, task, "mmap", path))


@contextlib.contextmanager
def mounted(rig: Rig, task: Task, options: list[str]) -> Iterator[int]:
    """Yields the daemon's process id, once the folder is mounted."""
    folder, log = rig.home / "mount", rig.home / "rclone.log"
    folder.mkdir(exist_ok=True)
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise CannotRun("FUSE is not allowed here")
    command = [_program("rclone"), "mount", ":http:", str(folder), "--read-only", *options]
    command += ["--http-url", f"{rig.folder_url(task)}/"]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, env=rig.environment(), stderr=errors) as daemon,
    ):
        try:
            deadline = time.monotonic() + _MOUNT_S
            while not folder.is_mount():
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise CannotRun(f"it cannot mount: {last_line(log)}")
                time.sleep(0.01)
            yield daemon.pid
        finally:
            daemon.terminate()  # it unmounts


def _read_mount(rig: Rig, task: Task, cost: Cost, options: list[str]) -> None:
    with mounted(rig, task, options) as daemon, rig.counting(cost):
        rig.run(cost, _reader(rig, task, "read", rig.home / "mount/file"), daemon)


def _scanning(task: Task) -> list[str]:
    return ["--vfs-read-chunk-size=4M", f"--vfs-read-chunk-streams={_streams(task)}"]


def _rclone(rig: Rig, task: Task, cost: Cost) -> None:
    seeking = ["--vfs-read-chunk-size=64K", "--buffer-size=0"]
    _read_mount(rig, task, cost, seeking if task.rows else _scanning(task))


def _rclone_cached(rig: Rig, task: Task, cost: Cost) -> None:
    _read_mount(rig, task, cost, ["--vfs-cache-mode=full"])


def _rclone_keeping(rig: Rig, task: Task, cost: Cost) -> None:
    _read_mount(rig, task, cost, ["--vfs-cache-mode=full", *_scanning(task)])


def _client(rig: Rig, task: Task, cost: Cost, peer: str, url: str, **variables: str) -> None:
    script, library = Path(__file__).with_name("clients.py"), rig.programs / "libbench_support.so"
    numbers = map(str, (task.size, SEED, _streams(task), *task.rows))
    with rig.counting(cost):
        rig.run(cost, [sys.executable, script, peer, library, url, *numbers], None, **variables)


def _require_module(name: str) -> None:
    if not importlib.util.find_spec(name):
        raise CannotRun(f"{name} is not installed")


def _fsspec(rig: Rig, task: Task, cost: Cost) -> None:
    _require_module("fsspec")
    _client(rig, task, cost, "fsspec", rig.url(task))


def _hub(rig: Rig, task: Task, cost: Cost) -> None:
    _require_module("huggingface_hub")
    off = ("TELEMETRY", "UPDATE_CHECK", "IMPLICIT_TOKEN", "PROGRESS_BARS", "XET")
    variables = {f"HF_HUB_DISABLE_{name}": "1" for name in off}
    _client(rig, task, cost, "hub", "", HF_ENDPOINT=rig.folder_url(task), **variables)


def _streamer(rig: Rig, task: Task, cost: Cost) -> None:
    """The origin is its S3 server, so that it has the same link as the others."""
    _require_module("runai_model_streamer")
    variables = {
        "AWS_ENDPOINT_URL": rig.site(task),
        "AWS_ACCESS_KEY_ID": "bench",
        "AWS_SECRET_ACCESS_KEY": "bench",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
    }
    _client(
        rig,
        task,
        cost,
        "streamer",
        "s3:/" + rig.url(task).removeprefix(rig.site(task)),
        **variables,
    )


OURS = Contestant("nettensors", _ours("pointer"))
OURS_THREADS = Contestant("nettensors, 8 threads", _ours("pointer", NT_NET_THREADS="8"))
OURS_PREFETCH = Contestant("nettensors, `nt_prefetch`", _ours("prefetch"))
OURS_BATCH = Contestant("nettensors, `nt_read_ranges`", _ours("batch"))
LOCAL = Contestant("a local `mmap`", _local)
CURL = Contestant("curl", _curl, connections=1)
ARIA2 = Contestant("aria2c", _aria2, connections=16)
RCLONE = Contestant("rclone mount", _rclone)
RCLONE_CACHED = Contestant("rclone mount", _rclone_cached)
RCLONE_KEEPING = Contestant("rclone mount, cached", _rclone_keeping)
FSSPEC = Contestant("fsspec", _fsspec)
HUB = Contestant("huggingface_hub", _hub, connections=1)
STREAMER = Contestant("Run:ai Model Streamer", _streamer)

"""The preload's speed goals, each against its peers in the same run. docs/benchmarks.md has the
method. The exit status is 1 if a goal is missed."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "peers"))

from rig import MIB, SHAPED, SOURCE, CannotRun, Command, Cost, Rig, last_line

UNMODIFIED: Command = [sys.executable, Path(__file__).with_name("unmodified.py")]
PEERS = SOURCE / "bench/allocator/peers.txt"


@dataclass(frozen=True)
class Row:
    job: str
    ours: str
    peers: str
    goal: str = ""
    is_met: bool = True


@dataclass(frozen=True)
class Bench:
    rig: Rig
    options: argparse.Namespace

    @property
    def preload(self) -> str:
        return str(self.options.build / "lib/libnettensors_preload.so")

    @property
    def nt_run(self) -> Command:
        return [self.options.build / "bin/nt", "run", "--"]

    def run(self, command: Command, **variables: str) -> tuple[float, bytes]:
        """The seconds until its first output, or else its end; and all of its output."""
        log = self.rig.scratch / "errors"
        environment = self.rig.environment() | {"HF_HUB_OFFLINE": "1"} | variables
        with log.open("w") as errors:
            began = time.perf_counter()
            with subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
            ) as process:
                assert process.stdout
                output = process.stdout.read(1)
                seconds = time.perf_counter() - began
                output += process.stdout.read()
        if process.returncode != 0 or "cannot be preloaded" in log.read_text(errors="replace"):
            raise CannotRun(last_line(log) or f"it ended with status {process.returncode}")
        return seconds, output

    def seconds(self, command: Command, **variables: str) -> float:
        return self.run(command, **variables)[0]

    def told(self, command: Command, heap: dict[str, str]) -> float:
        """The figure that a program which times itself prints."""
        return float(self.run(command, **heap)[1])


def in_turns(runs: int, *contestants: Callable[[], float]) -> list[float]:
    """The median of each. They take turns, so that a change in the machine falls on all."""
    rounds = [[contestant() for contestant in contestants] for _ in range(runs)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def find_program(name: str) -> str:
    path = shutil.which(name, path=f"{SOURCE / '.tools/bin'}:{os.environ['PATH']}")
    if not path:
        raise CannotRun(f"{name} is not installed: scripts/setup bench llama")
    return path


# ---- A program that touches no URL


def heaps(bench: Bench) -> dict[str, dict[str, str]]:
    """The environment of each: ours, and then every peer as it comes and tuned."""
    found = {"nettensors": {"LD_PRELOAD": bench.preload}}
    for line in PEERS.read_text().splitlines():
        if line and not line.startswith("#"):
            name, library, *settings = line.split()
            path = SOURCE / ".tools/allocators/lib" / library
            if library != "-" and not path.exists():
                raise CannotRun(f"{name} is not installed: scripts/setup allocators")
            override = bench.rig.programs / "libmimalloc_override.so" if name == "mimalloc" else ""
            found[name] = {} if library == "-" else {"LD_PRELOAD": f"{path} {override}"}
            found[f"{name} tuned"] = found[name] | dict(each.split("=", 1) for each in settings)
    return found


def start(bench: Bench) -> Iterator[Row]:
    true = [find_program("true")]
    usual, preloaded, run = in_turns(
        201,
        partial(bench.seconds, true),
        partial(bench.seconds, true, LD_PRELOAD=bench.preload),
        partial(bench.seconds, [*bench.nt_run, *true]),
    )
    for how, seconds in (("`LD_PRELOAD`", preloaded), ("`nt run`", run)):
        times = f"{seconds * 1000:.2f} ms", f"alone {usual * 1000:.2f} ms"
        yield Row(f"`true` under {how}", *times, "within 3 ms", seconds <= usual + 0.003)


def small_malloc(bench: Bench) -> Iterator[Row]:
    for live in (1, 4096):
        command: Command = [bench.rig.programs / "bench_small_malloc", str(live)]
        chosen = (heaps(bench)[name] for name in ("nettensors", "jemalloc", "glibc"))
        ours, jemalloc, glibc = in_turns(9, *(partial(bench.told, command, h) for h in chosen))
        times = f"{ours:.2f} ns", f"jemalloc {jemalloc:.2f} ns, glibc {glibc:.2f} ns"
        job = f"small `malloc` and `free`, {live} live"
        yield Row(job, *times, "within 10% of jemalloc", ours <= 1.1 * jemalloc)


def loop(library: str, title: str, bench: Bench) -> Iterator[Row]:
    command = [*UNMODIFIED, library]
    every = heaps(bench)
    runs = (partial(bench.told, command, heap) for heap in every.values())
    peers = dict(zip(every, in_turns(bench.options.runs, *runs), strict=True))
    ours = peers.pop("nettensors")
    for kind, goal, margin in (("default", "faster", 1.0), ("tuned", "within 10%", 1.1)):
        some = {name: ms for name, ms in peers.items() if ("tuned" in name) == (kind == "tuned")}
        times = f"{ours:.1f} ms", ", ".join(f"{name} {ms:.1f} ms" for name, ms in some.items())
        job = f"a step of the {title} loop, {kind} peers"
        yield Row(job, *times, goal, ours < margin * min(some.values()))


# ---- Models


@dataclass
class ModelRace:
    """One program on the files of `served`: local, downloaded, or behind links."""

    bench: Bench
    served: Path
    command_for: Callable[[Path], Command]

    def __post_init__(self) -> None:
        rig = self.bench.rig
        self.files = sorted(filter(Path.is_file, self.served.iterdir()))
        self.size = sum(file.stat().st_size for file in self.files)
        self.urls = [f"{rig.base}/{file.relative_to(rig.scratch)}" for file in self.files]
        self.links, self.cache, self.downloads = (
            self.served.with_suffix(f".{name}") for name in ("links", "cache", "downloads")
        )
        self.links.mkdir()
        for file, url in zip(self.files, self.urls, strict=True):
            (self.links / file.name).symlink_to(url)
        self.outputs: set[bytes] = set()

    @property
    def is_same(self) -> bool:
        return len(self.outputs) == 1 and all(self.outputs)

    def run(self, command: Command, **variables: str) -> float:
        seconds, output = self.bench.run(command, **variables)
        self.outputs.add(output)
        return seconds

    def local(self) -> float:
        return self.run(self.command_for(self.downloads))

    def download(self) -> float:
        shutil.rmtree(self.downloads, ignore_errors=True)
        command = [find_program("aria2c"), "--quiet", "--no-conf", "--file-allocation=falloc"]
        command += ["-x16", "-s16", "-j16", "-k1M", "-Z", f"--dir={self.downloads}", *self.urls]
        with self.bench.rig.ballast(self.size):
            return self.bench.seconds(command)

    def warm(self, **variables: str) -> float:
        command = [*self.bench.nt_run, *self.command_for(self.links)]
        return self.run(command, NT_CACHE_DIR=str(self.cache), **variables)

    def cold(self, **variables: str) -> float:
        shutil.rmtree(self.cache, ignore_errors=True)
        with self.bench.rig.ballast(self.size):
            return self.warm(**variables)

    def rows(self, title: str) -> Iterator[Row]:
        title, runs = f"{title}, {self.size // MIB} MiB", self.bench.options.runs
        cold, warm, download, local = in_turns(
            runs, self.cold, self.warm, self.download, self.local
        )
        least = warm + self.size / SHAPED.total_rate
        peers = f"warm plus the network {least:.2f} s, `aria2c` and a run {download + local:.2f} s"
        is_met = cold <= 1.15 * least and cold < download + local and self.is_same
        yield Row(f"{title}, cold", f"{cold:.2f} s", peers, "within 15%; sooner", is_met)

        is_met = warm <= 1.1 * local + SHAPED.delay_ms / 1000 and self.is_same
        times = f"{warm:.2f} s", f"a local file {local:.2f} s"
        yield Row(f"{title}, warm", *times, "within 10% and a round trip", is_met)

        with self.bench.rig.counting(cost := Cost()):
            seconds = self.cold(NT_CACHE_LIMIT=str(self.size // 2))
        ours = f"{seconds:.2f} s; {cost.fetched_bytes // MIB} MiB in all"
        yield Row(f"{title}, cache of half", ours, "", "the same output", self.is_same)
        for folder in (self.served, self.links, self.cache, self.downloads):
            shutil.rmtree(folder)


def write_model(call: str, path: Path) -> None:
    """With the tests' writers, in a process that takes its memory away with it."""
    code = f"import models, pathlib, sys; path = pathlib.Path(sys.argv[1]); models.{call}"
    environment = os.environ | {"PYTHONPATH": str(SOURCE / "tests/support")}
    subprocess.run([sys.executable, "-c", code, path], env=environment, check=True)
    os.sync()


def llama(bench: Bench) -> Iterator[Row]:
    program = find_program("llama-completion")
    options = ["-p", "the cat", "-n", "3", "--temp", "0", "--ignore-eos", "-no-cnv"]
    options += ["--no-display-prompt", "-t", str(len(os.sched_getaffinity(0)))]
    served = bench.rig.scratch / "llama"
    for layers in (0,) if bench.options.gguf else (12, 25):
        served.mkdir()
        if bench.options.gguf:
            shutil.copy(bench.options.gguf, served / "model.gguf")
        else:
            write_model(f"write_llama_gguf(path, 1280, {layers})", served / "model.gguf")
        race = ModelRace(bench, served, lambda at: [program, "-m", at / "model.gguf", *options])
        yield from race.rows("llama.cpp")


def transformers(bench: Bench) -> Iterator[Row]:
    served = bench.rig.scratch / "transformers"
    for layers in (0,) if bench.options.folder else (10, 21):
        if bench.options.folder:
            shutil.copytree(bench.options.folder, served)
        else:
            write_model(f"write_gpt2(path, 1024, {layers})", served)
        race = ModelRace(bench, served, lambda at: [*UNMODIFIED, "transformers", at])
        yield from race.rows("`transformers`")


# ---- Reads


def reads(bench: Bench) -> Iterator[Row]:
    size, runs = 1024 * MIB, bench.options.runs
    link, local, cache = (bench.rig.scratch / name for name in ("link", "local", "reads.cache"))
    link.symlink_to(f"{bench.rig.base}/synthetic/{size}/1")

    def dd(path: Path, block: str, out: Path = Path(os.devnull)) -> float:
        # dd closes its standard output at once, so the shell marks its end.
        command = ["sh", "-c", 'dd "$@" && echo', "-", f"if={path}", f"of={out}", f"bs={block}"]
        preload = bench.preload if path == link else ""
        return bench.seconds(command, LD_PRELOAD=preload, NT_CACHE_DIR=str(cache))

    def cold() -> float:
        shutil.rmtree(cache, ignore_errors=True)
        with bench.rig.ballast(size):
            return dd(link, "128K")

    (ours,), least = in_turns(runs, cold), size / SHAPED.total_rate
    times = f"{ours:.2f} s", f"the link's limit {least:.2f} s"
    yield Row("`dd bs=128K`, 1 GiB, cold", *times, "within 15%", ours <= 1.15 * least)
    dd(link, "1M", local)
    for block in ("128K", "4K"):
        ours, peer = in_turns(runs, partial(dd, link, block), partial(dd, local, block))
        times = f"{ours:.2f} s", f"a local file {peer:.2f} s"
        yield Row(f"`dd bs={block}`, 1 GiB, warm", *times, "within 3 times", ours <= 3 * peer)
    local.unlink()
    shutil.rmtree(cache)


JOBS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "llama": llama,
    "transformers": transformers,
    "reads": reads,
    "start": start,
    "malloc": small_malloc,
    "numpy": partial(loop, "numpy", "NumPy"),
    "torch": partial(loop, "torch", "PyTorch"),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"{' '.join(JOBS)}; default: all")
    parser.add_argument("--build", type=Path, default=SOURCE / "build", metavar="FOLDER")
    parser.add_argument("--runs", type=int, default=3, help="of each long job; default: 3")
    parser.add_argument("--gguf", type=Path, metavar="FILE", help="a model for llama.cpp")
    parser.add_argument("--folder", type=Path, help="a model for transformers")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"there is no job '{min(unknown)}'; there are: {' '.join(JOBS)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    options.build = options.build.resolve()
    return options


def rows_of(job: str, bench: Bench) -> Iterator[Row]:
    try:
        yield from JOBS[job](bench)
    except CannotRun as reason:
        yield Row(job, str(reason), "", "to run", is_met=False)


def print_table(bench: Bench) -> bool:
    """Whether every goal is met."""
    print("| Job | nettensors | Peers | Goal | Met |\n|---|---|---|---|---|", flush=True)
    all_met = True
    for job in bench.options.jobs or JOBS:
        for row in rows_of(job, bench):
            verdict = "" if not row.goal else "yes" if row.is_met else "**no**"
            print(f"| {row.job} | {row.ours} | {row.peers} | {row.goal} | {verdict} |", flush=True)
            all_met &= row.is_met
    return all_met


def main() -> int:
    options = parse()
    with tempfile.TemporaryDirectory() as scratch:
        command: Command = [
            options.build / "testbin/loopback_origin",
            f"root={scratch}",
            f"certificate={scratch}/certificate.pem",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as origin:
            try:
                assert origin.stdout
                rig = Rig(options.build, Path(scratch), origin.stdout.readline())
                rig.shape(SHAPED)
                return 0 if print_table(Bench(rig, options)) else 1
            finally:
                origin.kill()


if __name__ == "__main__":
    sys.exit(main())

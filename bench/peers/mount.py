"""512 MiB on `rclone mount`, with its default options, over the shaped link: in place and through
cached://. The exit status is 1 if a goal is missed.

A parallel pread is told that all of the file is wanted, so it is held against nt_prefetch. A scan
of a pointer is not told, and is held against mmap."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from contestants import Contestant, mounted
from goals import Verdict
from race import Race, Result, run_race
from rig import MIB, SEED, SHAPED, SOURCE, Command, Cost, Rig, Task, start_rig
from table import goals_table, race_tables

_TITLE = "512 MiB on `rclone mount`, shaped network"


def _on_mount(name: str, command: Callable[[Rig, Path], Command], runs: int = 1) -> Contestant:
    """Only the last run counts. Each has a new mount, so the kernel holds nothing of the file."""

    def run(rig: Rig, task: Task, cost: Cost) -> None:
        for each in [*(Cost() for _ in range(runs - 1)), cost]:
            with mounted(rig, task, []) as daemon:
                file = rig.home / "mount/file"
                file.stat()  # the daemon's first listing
                with rig.counting(each):
                    rig.run(each, command(rig, file), daemon)

    return Contestant(name, run)


def _reader(name: str, how: str, size: int, runs: int = 1) -> Contestant:
    def command(rig: Rig, file: Path) -> Command:
        source = str(file) if how == "mmap" else f"cached://{file}"
        return [rig.programs / "bench_reader", how, source, str(size), str(SEED)]

    return _on_mount(name, command, runs)


def _pread(size: int, threads: int, read_bytes: int, mode: str) -> Contestant:
    def command(rig: Rig, file: Path) -> Command:
        numbers = map(str, (size, SEED, threads, read_bytes))
        return [rig.programs / "bench_parallel_pread", file, *numbers, mode]

    return _on_mount(f"`pread`, {threads} threads, {read_bytes >> 10} KiB, {mode}", command)


def _judge(results: list[Result]) -> list[Verdict]:
    if failed := [result for result in results if not result.runs]:
        return [Verdict(_TITLE, "all run", f"{failed[0].name}: {failed[0].excuse}", False)]
    pointer, prefetch, _, mapped, *preads = (result.median for result in results)
    gain = mapped.seconds / pointer.seconds
    share = min(pread.seconds for pread in preads) / prefetch.seconds
    read_bytes = max(run.fetched_bytes for run in results[2].runs)
    return [
        Verdict(_TITLE, "a pointer: 3 times `mmap`'s speed", f"{gain:.1f} times", gain >= 3),
        Verdict(_TITLE, "`nt_prefetch`: 90% of the best `pread`", f"{share:.1%}", share >= 0.9),
        Verdict(_TITLE, "a second run reads no data", f"{read_bytes} bytes", read_bytes == 0),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, nargs="?", default=SOURCE / "build")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    size = 512 * MIB
    contestants = (
        _reader("nettensors", "pointer", size),
        _reader("nettensors, `nt_prefetch`", "prefetch", size),
        _reader("nettensors, second run", "prefetch", size, runs=2),
        _reader("`mmap`", "mmap", size),
        _pread(size, 8, 128 << 10, "direct"),
        _pread(size, 16, 128 << 10, "direct"),
        _pread(size, 8, MIB, "direct"),
        _pread(size, 16, MIB, "buffered"),
    )
    race = Race(_TITLE, Task(size, SHAPED), contestants, options.runs, allowance_s=8)
    with (
        tempfile.TemporaryDirectory() as scratch,
        start_rig(options.build.resolve(), Path(scratch)) as rig,
    ):
        results = run_race(rig, race)
    verdicts = _judge(results)
    print(race_tables({"mount": race}, {"mount": results}), goals_table(verdicts), sep="\n")
    return 0 if all(verdict.is_met for verdict in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

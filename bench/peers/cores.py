"""How the speed of HTTPS grows with the network threads, on a machine that has the cores.

It needs only Python and the build. The loopback origin encrypts on the same machine, and takes
about as many cores as we do."""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from rig import GIB, MIB, SEED, SOURCE, UNSHAPED, CannotRun, Cost, Rig, Server, Task, start_rig

_RUNS = 3
_ALLOWANCE_S = 5  # for each row: once it is used, there is no further run


def _run(rig: Rig, task: Task, threads: int, cache_limit: str) -> Cost:
    cost = Cost()
    rig.home = Path(tempfile.mkdtemp(dir=rig.scratch))
    numbers = map(str, (task.size, SEED))
    variables = {"NT_NET_THREADS": str(threads), "NT_CACHE_LIMIT": cache_limit}
    if libraries := os.environ.get("LD_LIBRARY_PATH"):  # the build may be from another machine
        variables["LD_LIBRARY_PATH"] = libraries
    with rig.ballast(task.size):
        command = [str(rig.programs / "bench_reader"), "pointer", rig.url(task), *numbers]
        rig.run(cost, command, None, **variables)
    shutil.rmtree(rig.home)
    return cost


def _row(rig: Rig, task: Task, threads: int, cache_limit: str) -> str:
    runs: list[Cost] = []
    began = time.monotonic()
    while len(runs) < _RUNS and time.monotonic() < began + _ALLOWANCE_S:
        runs.append(_run(rig, task, threads, cache_limit))
    run = sorted(runs, key=lambda each: each.seconds)[(len(runs) - 1) // 2]
    per_gib = GIB / task.size
    cells = [
        f"{threads or 'default'}{', no cache' if cache_limit == '0' else ''}",
        f"{task.size / statistics.median(each.seconds for each in runs) / 1e9:.2f}",
        f"{run.cpu_seconds * per_gib:.2f}",
        f"{run.busiest_seconds / run.cpu_seconds:.0%}",
        f"{run.serial_seconds * per_gib:.3f}",
        f"{run.program_seconds * per_gib:.3f}",
        f"{run.memory_bytes / MIB:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=SOURCE / "build", metavar="FOLDER")
    parser.add_argument("--mib", type=int, default=4096, help="the file's size")
    options = parser.parse_args()
    task = Task(options.mib * MIB, UNSHAPED, server=Server.TLS)
    cores = len(os.sched_getaffinity(0))
    rows = [(threads, "90%") for threads in (1, 2, 4, 8, 16, 32) if threads <= cores]
    print(
        f"A cold scan of {options.mib} MiB over HTTPS, on {cores} cores. Seconds are for a GiB.\n"
    )
    print("| Threads | GB/s | CPU seconds | Busiest thread | Serial | Reader | Memory, MiB |")
    print("|---" * 7 + "|")
    with (
        tempfile.TemporaryDirectory() as scratch,
        start_rig(options.build.resolve(), Path(scratch)) as rig,
    ):
        try:
            for threads, cache_limit in [*rows, (0, "90%"), (0, "0")]:
                print(_row(rig, task, threads, cache_limit), flush=True)
        except CannotRun as reason:
            sys.exit(f"the scan failed: {reason}")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""A race: several contestants on one task, in turns, until each has had its runs or its time."""

import dataclasses
import os
import shutil
import statistics
import sys
import time
from dataclasses import dataclass, field

from contestants import Contestant
from rig import MIB, UNSHAPED, CannotRun, Cost, Rig, Task

_IMPORTS_BYTES = 512 * MIB
_HOPELESS_S = 6  # of a peer that cannot fill the link


@dataclass(frozen=True)
class Race:
    title: str
    task: Task
    contestants: tuple[Contestant, ...]
    runs: int
    allowance_s: float  # a peer that has used this, with its starts, gets no further run
    is_warm: bool = False


@dataclass
class Result:
    name: str
    runs: list[Cost] = field(default_factory=list)
    excuse: str = ""  # why it has no runs
    scaled_from: int = 0  # the size that it really read, if that was less

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("nettensors")

    @property
    def times(self) -> list[float]:
        return sorted(run.seconds for run in self.runs)

    @property
    def median(self) -> Cost:
        columns = zip(*map(dataclasses.astuple, self.runs), strict=True)
        return Cost(*map(statistics.median, columns))


def _shrink(task: Task, contestant: Contestant) -> Task:
    """Where a peer's few connections set its speed, a smaller file shows that as well."""
    rate = contestant.connections * task.link.connection_rate
    size = rate * _HOPELESS_S // MIB * MIB
    if task.rows or not 0 < rate < task.link.total_rate or size >= task.size:
        return task
    return dataclasses.replace(task, size=size)


def _warm_up(rig: Rig, race: Race, contestant: Contestant) -> None:
    rig.shape(UNSHAPED)
    contestant.run(rig, race.task, Cost())
    os.sync()  # or the writing back would run beside whoever came next


def _run_once(rig: Rig, race: Race, contestant: Contestant, result: Result) -> Cost:
    cost = Cost()
    rig.shape(race.task.link)
    if race.is_warm:
        contestant.run(rig, race.task, cost)
        return cost

    task = _shrink(race.task, contestant)
    rig.site(task)  # so that a server is ready before the ballast is
    with rig.ballast((0 if task.rows else task.size) + _IMPORTS_BYTES):
        contestant.run(rig, task, cost)
    shutil.rmtree(rig.home)
    if task.size == race.task.size:
        return cost
    result.scaled_from = task.size
    scale = race.task.size / task.size
    fetched_bytes = round(cost.fetched_bytes * scale)
    seconds, cpu_seconds = cost.seconds * scale, cost.cpu_seconds * scale
    return Cost(seconds, cpu_seconds, cost.memory_bytes, cost.requests, fetched_bytes)


def run_race(rig: Rig, race: Race) -> list[Result]:
    results = [Result(contestant.name) for contestant in race.contestants]
    spent_s = [0.0] * len(results)
    for _ in range(race.runs):
        for index, (contestant, result) in enumerate(zip(race.contestants, results, strict=True)):
            if result.excuse or (spent_s[index] > race.allowance_s and not result.is_ours):
                continue
            rig.home = rig.scratch / "homes" / str(index)
            rig.home.mkdir(parents=True, exist_ok=True)
            try:
                if race.is_warm and not result.runs:
                    _warm_up(rig, race, contestant)
                began = time.monotonic()
                result.runs.append(_run_once(rig, race, contestant, result))
                spent_s[index] += time.monotonic() - began
                print(f"  {result.name}: {result.runs[-1].seconds:.3f} s", file=sys.stderr)
            except CannotRun as reason:
                result.runs, result.excuse = [], str(reason)
                print(f"  {result.name}: {reason}", file=sys.stderr)
    shutil.rmtree(rig.scratch / "homes")
    return results

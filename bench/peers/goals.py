"""The races, and what nettensors must reach in them."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import contestants as who
from race import Race, Result
from rig import FAR, MIB, ROW_BYTES, SHAPED, UNSHAPED, Link, Server, Task

Results = Mapping[str, list[Result]]

_ROUND_TRIP_S = SHAPED.delay_ms / 1000
_FLAT_BYTES = 8 * MIB  # the parts in flight vary by this much from run to run
_LARGE = 10
_KEEPERS = (who.CURL, who.ARIA2, who.RCLONE_KEEPING, who.HUB)
_MANY_CORES = 16


def size_text(size: int) -> str:
    return f"{size >> 30} GiB" if size % (1 << 30) == 0 else f"{size >> 20} MiB"


def make_races(size: int) -> dict[str, Race]:
    """`size` is 1 GiB, but in a smoke test."""
    peers = (who.CURL, who.ARIA2, who.RCLONE, who.FSSPEC, who.HUB, who.STREAMER)
    scanners = (who.OURS, *peers)
    keepers = (who.OURS, who.LOCAL, who.CURL, who.RCLONE_CACHED, who.HUB)
    pickers = (who.OURS_PREFETCH, who.OURS_BATCH, who.FSSPEC, who.STREAMER, who.RCLONE)
    ours, large = (who.OURS,), _LARGE * size

    def cold(size: int, link: Link, named: str) -> tuple[str, Task]:
        return f"cold scan of {size_text(size)}, {named}", Task(size, link)

    def warm(size: int) -> tuple[str, Task]:
        return f"warm scan of {size_text(size)}", Task(size, SHAPED)

    def rows(size: int) -> tuple[str, Task]:
        offsets = random.Random(1).sample(range(0, size - ROW_BYTES, 4), 200)
        title = f"200 scattered rows of {size_text(size)}, known in advance"
        return title, Task(size, SHAPED, tuple(offsets))

    def secure(title: str, task: Task, server: Server = Server.TLS) -> tuple[str, Task]:
        return f"{title}, over HTTPS", replace(task, server=server)

    def from_python(title: str, task: Task) -> tuple[str, Task]:
        return f"{title}, from a Python server", replace(task, server=Server.PYTHON)

    from_nginx = secure(*cold(size, UNSHAPED, "from nginx"), Server.NGINX)
    parallel = (who.OURS, who.RCLONE, who.STREAMER)
    return {
        "shaped": Race(
            *cold(size, SHAPED, "shaped network"), (*scanners, who.OURS_PREFETCH), 5, 12
        ),
        "far": Race(*cold(4 * size, FAR, "far network"), scanners, 3, 5),
        "unshaped": Race(*cold(size, UNSHAPED, "unshaped network"), scanners, 9, 10),
        "warm": Race(*warm(size), keepers, 15, 6, is_warm=True),
        "rows": Race(*rows(size), pickers, 11, 7),
        "rows-python": Race(*from_python(*rows(size)), pickers[:3], 11, 7),
        "https": Race(*from_nginx, (who.OURS, *_KEEPERS, who.FSSPEC), 5, 8),
        "https-threads": Race(
            f"{from_nginx[0]}, 8 threads", from_nginx[1], (who.OURS_THREADS,), 5, 0
        ),
        "https-shaped": Race(*secure(*cold(size, SHAPED, "shaped network")), parallel, 3, 5),
        "https-far": Race(*secure(*cold(4 * size, FAR, "far network")), parallel, 1, 0),
        "large-shaped": Race(*cold(large, SHAPED, "shaped network"), ours, 1, 0),
        "large-unshaped": Race(*cold(large, UNSHAPED, "unshaped network"), ours, 3, 0),
        "large-warm": Race(*warm(large), ours, 5, 0, is_warm=True),
        "large-rows": Race(*rows(large), (who.OURS_PREFETCH,), 11, 0),
    }


@dataclass(frozen=True)
class Verdict:
    job: str
    goal: str
    seen: str
    is_met: bool | None  # None if it could not be judged


class _NotMeasuredError(Exception):
    pass


def _find(results: list[Result], contestant: who.Contestant) -> Result:
    found = next(result for result in results if result.name == contestant.name)
    if not found.runs:
        raise _NotMeasuredError(f"{found.name} could not run")
    return found


def _share_of_link(race: Race, results: list[Result]) -> float:
    return race.task.size / race.task.link.total_rate / _find(results, who.OURS).median.seconds


def _unbeaten(race: Race, results: list[Result]) -> tuple[str, bool]:
    """A peer is faster beyond the noise if its slowest run beats our fastest."""
    share, ours = _share_of_link(race, results), _find(results, who.OURS)
    peers = [peer for peer in results if peer.runs and not peer.is_ours]
    faster = [peer.name for peer in peers if peer.times[-1] < ours.times[0]]
    return f"{share:.1%}; faster: {', '.join(faster) or 'none'}", not faster


def _shaped(race: Race, results: list[Result]) -> tuple[str, bool]:
    seen, is_unbeaten = _unbeaten(race, results)
    return seen, is_unbeaten and _share_of_link(race, results) >= 0.93


def _far(race: Race, results: list[Result]) -> tuple[str, bool]:
    share = _share_of_link(race, results)
    return f"{share:.1%}", share >= 0.9


def _within(ours: Result, allowed_s: float) -> tuple[str, bool]:
    seconds = ours.median.seconds
    return f"{seconds:.3f} s, of {allowed_s:.3f} s allowed", seconds <= allowed_s


def _unshaped(_: Race, results: list[Result]) -> tuple[str, bool]:
    return _within(_find(results, who.OURS), _find(results, who.CURL).median.seconds)


def _warm(_: Race, results: list[Result]) -> tuple[str, bool]:
    local_s = _find(results, who.LOCAL).median.seconds
    return _within(_find(results, who.OURS), 1.1 * local_s + _ROUND_TRIP_S)


def _rows(_: Race, results: list[Result]) -> tuple[str, bool]:
    fsspec_s = _find(results, who.FSSPEC).median.seconds
    ways = (_find(results, who.OURS_PREFETCH), _find(results, who.OURS_BATCH))
    return _within(max(ways, key=lambda way: way.median.seconds), fsspec_s + _ROUND_TRIP_S)


def _https(_: Race, results: list[Result]) -> tuple[str, bool]:
    ours = _find(results, who.OURS).median
    ratio = ours.cpu_seconds / _find(results, who.CURL).median.cpu_seconds
    next_s = min(_find(results, peer).median.seconds for peer in _KEEPERS)
    seen = f"{ratio:.2f} times; {ours.seconds:.2f} s, beside {next_s:.2f} s"
    return seen, ratio <= 1.2 and ours.seconds < next_s


def _threads(race: Race, results: list[Result]) -> tuple[str, bool]:
    """With many cores, a scan takes as long as the busiest of its three stages."""
    cost = _find(results, who.OURS_THREADS).median
    share = cost.busiest_seconds / (cost.network_seconds + cost.serial_seconds)
    network_s = cost.network_seconds / (_MANY_CORES - 2)
    rate = race.task.size / max(network_s, cost.serial_seconds, cost.program_seconds)
    seen = f"{share:.0%}; {cost.serial_seconds:.3f} s; "
    seen += f"an estimated {rate / 1e9:.0f} GB/s on {_MANY_CORES} cores"
    return seen, share <= 0.2 and cost.serial_seconds < 0.1


_GOALS: dict[str, tuple[str, Callable[[Race, list[Result]], tuple[str, bool]]]] = {
    "shaped": ("93% of the network, and no peer faster beyond the noise", _shaped),
    "far": ("90% of the network", _far),
    "unshaped": ("sooner than curl to a file, and then a scan of it", _unshaped),
    "https": ("1.2 times curl's CPU time; sooner than any peer that keeps the bytes", _https),
    "https-threads": ("no thread over a fifth of our CPU time; under 0.1 s serial", _threads),
    "https-shaped": ("no peer faster beyond the noise", _unbeaten),
    "https-far": ("no peer faster beyond the noise", _unbeaten),
    "warm": ("1.1 times a local `mmap`, plus one round trip", _warm),
    "rows": ("fsspec's `cat_ranges`, plus the opening round trip", _rows),
    "rows-python": ("fsspec's `cat_ranges`, plus the opening round trip", _rows),
}


def _in_proportion(small: Result, large: Result) -> tuple[str, bool]:
    if not small.runs or not large.runs:
        raise _NotMeasuredError("nettensors could not run")
    ratio = large.median.seconds / small.median.seconds
    memory = max(run.memory_bytes for run in small.runs), large.median.memory_bytes
    seen = f"{ratio:.1f} times; {memory[1] / MIB:.0f} MiB, beside {memory[0] / MIB:.0f} MiB"
    return seen, ratio <= _LARGE and memory[1] <= memory[0] + _FLAT_BYTES


def judge(races: Mapping[str, Race], results: Results) -> list[Verdict]:
    verdicts = []
    for name, race in races.items():
        small = name.removeprefix("large-")
        if name not in results or small not in results:
            continue
        goal = _GOALS[name][0] if name == small else "at most 10 times as long; memory flat"
        try:
            if name == small:
                seen, is_met = _GOALS[name][1](race, results[name])
            else:
                seen, is_met = _in_proportion(results[small][0], results[name][0])
            verdicts.append(Verdict(race.title, goal, seen, is_met))
        except _NotMeasuredError as reason:
            verdicts.append(Verdict(race.title, goal, str(reason), None))
    return verdicts

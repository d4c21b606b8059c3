"""The results as Markdown."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from goals import Results, Verdict, size_text
from race import Race, Result
from rig import MIB

_OUTCOMES = {True: "met", False: "**missed**", None: "not judged"}


def seconds_text(seconds: float) -> str:
    return f"{seconds:.{3 if seconds < 1 else 2 if seconds < 100 else 0}f}"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"

    return line(head) + "|---" * len(head) + "|\n" + "".join(map(line, rows))


def _row(result: Result) -> list[str]:
    name = f"**{result.name}**" if result.is_ours else result.name
    if not result.runs:
        return [name, f"cannot run: {result.excuse}", *[""] * 6]
    if result.scaled_from:
        name += f", scaled up from {size_text(result.scaled_from)}"
    median, times = result.median, result.times
    return [
        name,
        seconds_text(median.seconds),
        f"{seconds_text(times[0])} to {seconds_text(times[-1])}" if len(times) > 1 else "",
        str(len(times)),
        f"{median.cpu_seconds:.2f}",
        f"{median.memory_bytes / MIB:,.0f}",
        f"{median.requests:,.0f}",
        f"{median.fetched_bytes / MIB:,.1f}",
    ]


def ranked(results: list[Result]) -> list[Result]:
    return sorted(results, key=lambda result: result.median.seconds if result.runs else 1e99)


def goals_table(verdicts: list[Verdict]) -> str:
    rows = ([each.job, each.goal, each.seen, _OUTCOMES[each.is_met]] for each in verdicts)
    return _table(["Job", "Goal", "Seen", "Outcome"], rows)


def race_tables(races: Mapping[str, Race], results: Results) -> str:
    """A table for each race with peers, and one for those that nettensors runs alone."""
    head = ["Seconds", "Spread", "Runs", "CPU seconds", "Memory, MiB", "Requests", "Fetched, MiB"]
    sections, alone = [], []
    for name, race in races.items():
        if len(results.get(name, ())) == 1:
            alone.append([race.title, *_row(results[name][0])[1:]])
        elif name in results:
            table = _table(["Contestant", *head], map(_row, ranked(results[name])))
            sections.append(f"### {race.title[0].upper()}{race.title[1:]}\n\n{table}")
    if alone:
        sections.append("### Without peers\n\n" + _table(["nettensors", *head], alone))
    return "\n".join(sections)


def side_by_side(report: str) -> str:
    """bench_cache's rows, with a column for each fault back end. It prints one after the other."""
    label_end, value_end, goal_end = 60, 70, 94
    first, second = (part.splitlines()[1:] for part in report.split("NT_FAULTS=")[1:])
    lines = [f"{'NT_FAULTS':<{label_end - 2}}{'uffd':>10}{'signal':>10}"]
    for one, other in itertools.zip_longest(first, second, fillvalue=""):
        outcome = "MISSED" if "MISSED" in one + other else ""
        values = f"{one[2:value_end]}{other[label_end:value_end]:10}"
        lines.append(f"{values}{one[value_end:goal_end]} {outcome}".rstrip())
    return "\n".join(lines) + "\n"

"""Runs the benchmarks, and writes their tables and chart. scripts/bench builds, and then runs this.

Each result is kept in the output folder until its job runs again, so the tables can be filled a job
at a time. The exit status is 1 if a job that ran has missed a goal."""

import argparse
import dataclasses
import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from chart import chart
from goals import Results, judge, make_races
from race import Race, Result, run_race
from rig import GIB, MIB, SOURCE, Command, Cost, start_rig
from table import goals_table, race_tables, side_by_side

_PAGE = SOURCE / "docs/benchmarks.md"


def _other_benchmarks(build: Path) -> dict[str, Command]:
    """Those that judge themselves, and print their own tables."""
    programs = build / "testbin"
    python = ["env", f"PYTHONPATH={build}/python", sys.executable]
    return {
        "cache": [programs / "bench_cache"],
        "cores": [sys.executable, SOURCE / "bench/peers/cores.py", f"--build={build}"],
        "bad-link": [programs / "bench_bad_link"],
        "mount": [*python, SOURCE / "bench/peers/mount.py", build],
        "allocator": [programs / "bench_allocator"],
        "stats": ["cmake", "--build", build, "--target", "bench_stats"],
        "preload": [*python, SOURCE / "bench/preload/bench_preload.py", f"--build={build}"],
        "python": [*python, SOURCE / "bench/python/load_file.py", build],
        "streaming": [*python, SOURCE / "bench/streaming/overlap.py", build],
        "tokens": [*python, SOURCE / "bench/streaming/tokens.py", build],
        "dataset": [*python, SOURCE / "bench/streaming/rows.py", build],
        "deepseek": [*python, SOURCE / "bench/streaming/deepseek.py", build],
    }


def _run_other(command: Command, log: Path) -> bool:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run, log.open("w") as kept:
        for line in run.stdout or ():
            print(line, end="", flush=True)
            kept.write(line)
    return run.returncode == 0


def _run_races(races: dict[str, Race], build: Path, out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, start_rig(build, Path(scratch)) as rig:
        for name, race in races.items():
            print(race.title, file=sys.stderr)
            results = [dataclasses.asdict(result) for result in run_race(rig, race)]
            (out / f"{name}.json").write_text(json.dumps(results))


def _load(races: dict[str, Race], out: Path) -> Results:
    return {
        name: [
            Result(**kept | {"runs": [Cost(**run) for run in kept["runs"]]})
            for kept in json.loads((out / f"{name}.json").read_text())
        ]
        for name in races
        if (out / f"{name}.json").exists()
    }


def _write_docs(out: Path) -> None:
    """Fills each place between `<!-- FILE -->` and `<!-- end -->` from FILE, if that exists."""

    def fill(place: re.Match[str]) -> str:
        source = out / place[1]
        if not source.exists():
            return place[0]
        text = source.read_text()
        text = side_by_side(text) if source.name == "cache.txt" else text
        text = f"```text\n{text}```\n" if source.suffix == ".txt" else text
        return f"<!-- {place[1]} -->\n{text}<!-- end -->"

    places = re.compile(r"<!-- ([\w-]+\.(?:md|txt)) -->\n.*?<!-- end -->", re.DOTALL)
    _PAGE.write_text(places.sub(fill, _PAGE.read_text()))
    shutil.copy(out / "peers.svg", _PAGE.with_suffix(".svg"))


def _parse() -> argparse.Namespace:
    jobs = " ".join([*make_races(GIB), *_other_benchmarks(Path())])
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "jobs",
        nargs="*",
        metavar="JOB",
        help=f"{jobs}; or peers (the default: those up to large-rows), all, or none",
    )
    parser.add_argument("--build", type=Path, default=SOURCE / "build", metavar="FOLDER")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="default: BUILD/results")
    once = parser.add_mutually_exclusive_group()
    once.add_argument("--docs", action="store_true", help="put the results in docs/benchmarks.md")
    once.add_argument("--smoke", action="store_true", help="tiny files, one run, and no goals")
    options = parser.parse_args()
    groups = {"peers": list(make_races(GIB)), "all": jobs.split(), "none": []}
    options.jobs = [job for name in options.jobs or ["peers"] for job in groups.get(name, [name])]
    if unknown := set(options.jobs) - set(jobs.split()):
        parser.error(f"there is no job '{min(unknown)}'; there are: {jobs}")
    options.build = options.build.resolve()
    options.out = options.out or options.build / ("smoke" if options.smoke else "results")
    return options


def main() -> int:
    options = _parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the scratch files go
    out = options.out
    out.mkdir(parents=True, exist_ok=True)
    races = make_races(4 * MIB if options.smoke else GIB)
    if options.smoke:
        races = {name: dataclasses.replace(race, runs=1) for name, race in races.items()}
    chosen = {name: race for name, race in races.items() if name in options.jobs}
    _run_races(chosen, options.build, out)
    others = _other_benchmarks(options.build)
    missed = [
        name
        for name in others
        if name in options.jobs and not _run_other(others[name], out / f"{name}.txt")
    ]

    results = _load(races, out)
    if options.docs and results.keys() != races.keys():
        sys.exit(f"--docs needs results for: {' '.join(sorted(races.keys() - results.keys()))}")
    verdicts = judge(races, results)
    (out / "goals.md").write_text(goals_table(verdicts))
    (out / "peers.md").write_text(race_tables(races, results))
    (out / "peers.svg").write_text(chart(races, results))
    if options.docs:
        _write_docs(out)
    verdicts = [each for each in verdicts if each.job in {race.title for race in chosen.values()}]
    if chosen:
        print(race_tables(chosen, results), goals_table(verdicts), sep="\n")

    for name, race in chosen.items():
        failed = any(result.is_ours and result.excuse for result in results[name])
        missed += [race.title] * failed
    missed += [each.job for each in verdicts if each.is_met is False and not options.smoke]
    print(f"missed: {'; '.join(missed)}" if missed else f"The results are in {out}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

"""The progress bar of a fetch."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

Report = Callable[[int, int], object]
Progress = bool | Report | None
"""A bar, none, or a function of (bytes done, bytes in all). None is a bar on a terminal."""

QUIET_S = 0.5
_CELLS = 24


def format_bytes(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if nbytes < 1000:
            return f"{nbytes:.0f} B" if unit == "B" else f"{nbytes:.1f} {unit}"
        nbytes /= 1024
    return f"{nbytes:.1f} TiB"


def as_part(report: Report | None, before: int, total: int) -> Report | None:
    """For one step of a larger job, which has `before` of its `total` bytes behind it."""
    return report and (lambda done, _: report(before + done, total))


class _Bar:
    def __init__(self, quiet_s: float) -> None:
        self.began = time.monotonic()
        self.quiet_s = quiet_s
        self.width = 0

    def __call__(self, done: int, total: int) -> None:
        elapsed = time.monotonic() - self.began
        if elapsed < self.quiet_s:
            return
        share = done / total if total else 1
        cells = "#" * int(share * _CELLS)
        rate = format_bytes(done / max(elapsed, 1e-3))
        amount = f"{format_bytes(done)} of {format_bytes(total)}"
        line = f"[{cells:{_CELLS}}] {int(share * 100):3}%  {amount}  {rate}/s"
        print(f"\r{line:{self.width}}", end="", file=sys.stderr, flush=True)
        self.width = len(line)


@contextlib.contextmanager
def reporting(progress: Progress) -> Iterator[Report | None]:
    if callable(progress):
        yield progress
    elif progress or (progress is None and sys.stderr is not None and sys.stderr.isatty()):
        bar = _Bar(0 if progress else QUIET_S)
        try:
            yield bar
        finally:
            if bar.width:
                print(file=sys.stderr)
    else:
        yield None

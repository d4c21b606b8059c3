"""Exports all the tensors of a model, with one mapping for each file."""

import itertools
from collections.abc import Iterator

from nettensors import _export
from nettensors._export import Export
from nettensors._layout import Layout, is_indirect
from nettensors._opened import Opened
from nettensors._progress import Progress, Report, as_part, reporting
from nettensors._stored import Stored, layout_of


def _span(tensors: list[Stored]) -> tuple[int, int]:
    start = tensors[0].address
    return start, max(sum(layout_of(each, each.address).hull()) for each in tensors) - start


def _home(stored: Stored) -> tuple[str, str | None]:
    """Tensors with the same one share a mapping."""
    return stored.file, stored.name if is_indirect(stored.address) else None


def _fetch(
    opened: Opened, counts: list[int], spans: list[tuple[int, int]], report: Report | None
) -> Iterator[Export]:
    """One after the other, each of so many tensors. The hint keeps the network busy in between."""
    before = [0, *itertools.accumulate(length for _, length in spans)]
    for i, following in enumerate(itertools.accumulate(counts)):
        start, length = spans[i]
        opened.source.hint_from(following)
        yield _export.export(
            Layout(start, (length,), (1,), 1), False, as_part(report, before[i], before[-1])
        )


def export_all(opened: Opened, lazy: bool, progress: Progress) -> list[tuple[Stored, Export]]:
    files = [list(run) for _, run in itertools.groupby(opened.tensors.values(), _home)]
    spans = [_span(tensors) for tensors in files]
    if lazy:
        wholes = [_export.export(Layout(at, (n,), (1,), 1), True, None) for at, n in spans]
    else:
        with reporting(progress) as report:
            wholes = list(_fetch(opened, [*map(len, files)], spans, report))
    return [
        (stored, Export(whole.memory, layout_of(stored, stored.address - start)))
        for tensors, (start, _), whole in zip(files, spans, wholes, strict=True)
        for stored in tensors
    ]

"""From elements of a model to memory that is the caller's own, and from that to a framework."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nettensors import _dtypes, _native
from nettensors._layout import Layout, dense_strides, is_indirect
from nettensors._progress import Report

if TYPE_CHECKING:
    import torch

# Reading across a gap this wide costs less than keeping track of one more run.
RUN_GAP_BYTES = 64

# The cache fetches whole blocks. To copy less than one costs less than to map it.
BLOCK_BYTES = 1 << 16

# A view keeps all that it spans in the cache, so one that would be mostly gaps is a copy instead.
_MOST_SPAN_RATIO = 4


def usable_cache_bytes(cache_bytes: int) -> int:
    """What tensors may take. The rest is for block maps, small files and what processes reserve."""
    return cache_bytes - cache_bytes // 8


def is_misaligned(address: int, itemsize: int) -> bool:
    """Whether PyTorch would crash on elements there, which it does only for complex128."""
    return itemsize == 16 and address % 16 != 0


class Export(NamedTuple):
    """Elements in a Memory. The layout counts from its start, and has no picks."""

    memory: _native.Memory
    layout: Layout

    def numpy(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        start, shape, strides, _, _ = self.layout
        return np.ndarray(shape, dtype, self.memory, start, strides)  # type: ignore[arg-type]

    def dlpack(self, code: int, versioned: bool) -> object:
        must_move = is_misaligned(self.memory.address + self.layout.start, self.layout.itemsize)
        memory, (start, shape, strides, itemsize, _) = self.compacted() if must_move else self
        steps = tuple([stride // itemsize for stride in strides])
        return _native.to_dlpack(memory, start, shape, steps, code, 8 * itemsize, versioned)

    def torch(self, kind: str) -> "torch.Tensor":
        import torch
        from torch.utils.dlpack import from_dlpack

        name, code = _dtypes.name_and_dlpack_code(kind)
        if code < _dtypes.DLPACK_FIRST_FLOAT8:
            return from_dlpack(self.dlpack(code, False))
        # PyTorch had these types long before it took them by DLPack.
        return from_dlpack(self.dlpack(_dtypes.DLPACK_UINT, False)).view(getattr(torch, name))

    def compacted(self) -> "Export":
        """A row-major copy."""
        _, shape, _, itemsize, _ = self.layout
        layout = Layout(0, shape, dense_strides(shape, itemsize), itemsize)
        copy = Export(_native.allocate(layout.nbytes), layout)
        opaque = np.dtype(f"u{itemsize}" if itemsize in (1, 2, 4, 8) else f"V{itemsize}")
        copy.numpy(opaque)[...] = self.numpy(opaque)
        return copy


def gather(
    layouts: Sequence[Layout], report: Report | None, *, scattered: bool = False
) -> list[Export]:
    """Copies the elements, in one batch of requests. Each result has no gaps, and runs forwards.

    If they are `scattered`, what is not cached is fetched exactly, and is not kept or reported.
    """
    if not layouts:
        return []
    plans = [layout.runs(RUN_GAP_BYTES) for layout in layouts]
    sizes = [int(runs[:, 1].sum()) for runs, _ in plans]

    # They are copied end to end, so each is aligned if those that need most come first.
    order = sorted(range(len(plans)), key=lambda i: -(layouts[i].itemsize & -layouts[i].itemsize))
    memory = _native.allocate(sum(sizes))
    _native.read_runs(
        np.concatenate([plans[i][0] for i in order]), memory.address, report, scattered
    )

    exports, start = {}, 0
    for i in order:
        layout = plans[i][1]
        export = Export(memory, layout._replace(start=start + layout.start))
        is_compact = sizes[i] == layout.nbytes and min(layout.strides, default=0) >= 0
        exports[i] = export if is_compact else export.compacted()
        start += sizes[i]
    return [exports[i] for i in range(len(plans))]


def _is_worth_a_view(layout: Layout, span: int) -> bool:
    """Whether it is large, and a view of it would fetch no block in vain."""
    if layout.nbytes < BLOCK_BYTES or span > _MOST_SPAN_RATIO * layout.nbytes:
        return False
    return len(layout.inner_axes(BLOCK_BYTES)[0]) == len(layout.shape)


def export(layout: Layout, lazy: bool, report: Report | None) -> Export:
    """A view where there can be one, and else a copy."""
    start, span = layout.hull()
    memory = None
    if span and layout.picks is None and start == layout.start and not is_indirect(start):
        if lazy:
            memory = _native.lazy_view(start, span)
        elif _is_worth_a_view(layout, span):
            memory = _native.fetched_view(start, span, report)
    return Export(memory, layout._replace(start=0)) if memory else gather([layout], report)[0]

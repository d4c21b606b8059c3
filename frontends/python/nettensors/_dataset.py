"""Rows of remote tensors, for PyTorch's DataLoader."""

import operator
from collections.abc import Iterable, Iterator, Sequence, Sized

import numpy as np
import torch
import torch.utils.data

from nettensors import _dtypes, _export, _native, _stored
from nettensors._tensor import Tensor

Sample = tuple[torch.Tensor, ...]


def _extent(tensor: Tensor) -> range:
    """The addresses that reading all of it may put in the cache."""
    layout, stored = tensor._layout, tensor.stored
    if not _native.is_remote(stored.address):
        return range(0)
    start, length = layout.hull() if layout.picks is None else (stored.address, stored.nbytes)
    return range(start, start + length)


def _union_bytes(extents: Iterable[range]) -> int:
    """Inputs and targets are often slices of one table."""
    total = end = 0
    for extent in sorted(extents, key=lambda extent: extent.start):
        total += len(range(max(extent.start, end), extent.stop))
        end = max(end, extent.stop)
    return total


def _split_by_fit(tensors: Sequence[Tensor]) -> tuple[list[int], list[int]]:
    """The numbers of the tensors that the cache can keep together, and of the larger ones."""
    extents = [_extent(tensor) for tensor in tensors]
    room_bytes = _export.usable_cache_bytes(_native.cache_capacity_bytes())
    kept: list[int] = []
    scattered: list[int] = []
    for i in sorted(range(len(tensors)), key=lambda i: len(extents[i])):
        fits = _union_bytes(extents[j] for j in (*kept, i)) <= room_bytes
        (kept if fits else scattered).append(i)
    return kept, scattered


def _read(tensors: Sequence[Tensor], scattered: bool) -> list[torch.Tensor]:
    exports = _export.gather([tensor._layout for tensor in tensors], None, scattered=scattered)
    return [_stored.to_torch(t.stored, e) for t, e in zip(tensors, exports, strict=True)]


class Dataset(torch.utils.data.Dataset[Sample]):
    """As `TensorDataset`: sample `i` is a tuple, with row `i` of each tensor.

    A DataLoader's batch is fetched as one batch of requests. Tensors that fit in the cache are kept
    there. Of the others, only the rows' own bytes are fetched, and they are not kept.
    """

    __module__ = "nettensors.torch"

    def __init__(self, tensor: Tensor, *more: Tensor) -> None:
        self.tensors = (tensor, *more)
        for each in self.tensors:
            if not isinstance(each, Tensor):
                raise TypeError(
                    f"expected a tensor of nettensors.open(), not {type(each).__name__}: "
                    "torch.utils.data.StackDataset joins this to data of other kinds"
                )
            if len(each) != len(tensor):
                raise ValueError(
                    f"{tensor.name!r} has {len(tensor)} rows, but {each.name!r} has {len(each)}"
                )
            _dtypes.name_and_dlpack_code(_stored.kind_of(each.stored))  # fails before any worker
        self._kept, self._scattered = _split_by_fit(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        rows = np.fromiter(map(operator.index, indices), np.int64)
        picked = [tensor[rows] for tensor in self.tensors]
        kept, scattered = self._kept, self._scattered
        if scattered:
            for i in kept:  # so that their requests go out with the others
                picked[i].prefetch()
        batches = dict(zip(scattered, _read([picked[i] for i in scattered], True), strict=True))
        batches |= zip(kept, _read([picked[i] for i in kept], False), strict=True)
        return list(zip(*(batches[i].unbind() for i in range(len(picked))), strict=True))


class RunSampler(torch.utils.data.Sampler[int]):
    """Shuffles runs of `run_rows` neighbouring rows, and not single rows, so a run is one request.

    Each epoch gives every row once, in a new order. The rows of a run always come together.
    """

    __module__ = "nettensors.torch"

    def __init__(
        self, data_source: Sized, run_rows: int, *, generator: torch.Generator | None = None
    ) -> None:
        if operator.index(run_rows) < 1:
            raise ValueError(f"run_rows must be at least 1, not {run_rows}")
        self.data_source = data_source
        self.run_rows = run_rows
        self.generator = generator

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        rows = len(self)
        order = torch.randperm(-(-rows // self.run_rows), generator=self.generator, device="cpu")
        for run in order.numpy():
            first = int(run) * self.run_rows
            yield from range(first, min(first + self.run_rows, rows))

"""From a model's tensors to PyTorch's own on a CUDA device.

`Tensor.to` would fetch all of a tensor first, and then copy it from pageable memory. The library
copies through pinned memory, on several threads, while it fetches what follows.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nettensors import _dtypes, _export, _native, _stored
from nettensors._layout import Layout, is_indirect
from nettensors._progress import Report, as_part
from nettensors._stored import Stored

if TYPE_CHECKING:
    import torch


class Part(NamedTuple):
    """Some or all of a tensor."""

    stored: Stored
    layout: Layout

    @property
    def is_one_run(self) -> bool:
        """Whether the file has its elements with no gap, and as a device takes them."""
        start, _, strides, _, picks = layout = self.layout
        if picks is not None or is_indirect(start) or _stored.is_swapped(self.stored):
            return False
        return min(strides, default=0) >= 0 and layout.inner_axes(0)[1] == layout.nbytes


def cuda_number(device: str | int) -> int | None:
    """None unless the device is a CUDA device to both PyTorch and the library."""
    import torch

    if torch.version.cuda is None or not (isinstance(device, int) or device.startswith("cuda")):
        return None
    try:
        if _native.device_runtime() != "cuda":
            return None
    except OSError:  # as with NT_DEVICE=none. If PyTorch has no device either, it says so
        return None
    index = (
        torch.device("cuda", device).index
        if isinstance(device, int)
        else torch.device(device).index
    )
    return torch.cuda.current_device() if index is None else index


def _allocate(stored: Stored, layout: Layout, number: int) -> "torch.Tensor":
    import torch

    name, _ = _dtypes.name_and_dlpack_code(_stored.kind_of(stored))
    steps = [stride // layout.itemsize for stride in layout.strides]
    device = torch.device("cuda", number)
    return torch.empty_strided(layout.shape, steps, dtype=getattr(torch, name), device=device)


def _copy(parts: Sequence[Part], number: int, report: Report | None) -> list["torch.Tensor"]:
    """Each is one run."""
    import torch

    tensors = [_allocate(stored, layout, number) for stored, layout in parts]
    ranges = [
        (layout.start, layout.nbytes, tensor.data_ptr())
        for (_, layout), tensor in zip(parts, tensors, strict=True)
    ]
    stream = torch.cuda.current_stream(number)
    stream.synchronize()  # as `to` does. The library would too, but only until NT_TIMEOUT
    _native.upload(np.array(ranges, np.int64), number, stream.cuda_stream, report)
    return tensors


def _gather_and_copy(part: Part, number: int, report: Report | None) -> "torch.Tensor":
    memory, layout = _stored.in_native_order(part.stored, _export.gather([part.layout], report)[0])
    in_memory = Part(part.stored, layout._replace(start=memory.address + layout.start))
    return _copy([in_memory], number, None)[0]


def upload(parts: Sequence[Part], number: int, report: Report | None) -> list["torch.Tensor"]:
    """To the CUDA device of that number. The tensors are ready for any stream."""
    total = sum(part.layout.nbytes for part in parts)
    runs = {i: part for i, part in enumerate(parts) if part.is_one_run}
    done = sum(part.layout.nbytes for part in runs.values())
    copies = _copy(list(runs.values()), number, as_part(report, 0, total)) if runs else []
    tensors = dict(zip(runs, copies, strict=True))
    for i, part in enumerate(parts):
        if i not in runs:
            tensors[i] = _gather_and_copy(part, number, as_part(report, done, total))
            done += part.layout.nbytes
    return [tensors[i] for i in range(len(parts))]

"""Each framework that `safe_open` takes: how it makes a tensor, and how it indexes one."""

import abc
import importlib
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from nettensors import _export, _indexing, _stored, _upload, _whole
from nettensors._export import Export
from nettensors._layout import Layout
from nettensors._opened import Opened
from nettensors._progress import Progress, reporting
from nettensors._stored import Stored, layout_of

try:
    # Code that changes over to us goes on catching the error that it caught.
    from safetensors import SafetensorError as SafetensorError
except ImportError:

    class SafetensorError(Exception):  # type: ignore[no-redef]
        """What `safe_open` raises where the safetensors package would."""


_DEVICE = re.compile(r"cpu|mps|(cuda|musa|npu|xpu|xla|mlu|hpu)(:\d+)?")


def _refuse_packed(stored: Stored) -> None:
    if stored.block_elements > 1:
        raise SafetensorError(
            f"Dtype not understood: {stored.dtype} (nettensors.open gives its bytes)"
        )


class Framework(abc.ABC):
    """Unless it knows better, its tensors are made from exports."""

    @abc.abstractmethod
    def convert(self, stored: Stored, export: Export) -> Any: ...  # noqa: ANN401

    @abc.abstractmethod
    def select(self, layout: Layout, key: object) -> Layout: ...

    def read(self, stored: Stored, layout: Layout) -> Any:  # noqa: ANN401
        return self.convert(stored, _export.export(layout, False, None))

    def read_all(self, opened: Opened, progress: Progress) -> dict[str, Any]:
        exports = _whole.export_all(opened, False, progress)
        return {stored.name: self.convert(stored, export) for stored, export in exports}


class Torch(Framework):
    def __init__(self, device: str | int) -> None:
        self.torch = importlib.import_module("torch")
        self.device = device

    def _typed(self, stored: Stored, tensor: Any) -> Any:  # noqa: ANN401
        if stored.dtype == "F4" and tensor.ndim == len(stored.shape):
            return tensor.view(self.torch.float4_e2m1fn_x2)
        _refuse_packed(stored)
        return tensor

    def convert(self, stored: Stored, export: Export) -> Any:  # noqa: ANN401
        tensor = self._typed(stored, _stored.to_torch(stored, export))
        return tensor if self.device == "cpu" else tensor.to(self.device)

    def read(self, stored: Stored, layout: Layout) -> Any:  # noqa: ANN401
        if (number := _upload.cuda_number(self.device)) is None:
            return super().read(stored, layout)
        return self._typed(stored, *_upload.upload([_upload.Part(stored, layout)], number, None))

    def read_all(self, opened: Opened, progress: Progress) -> dict[str, Any]:
        if (number := _upload.cuda_number(self.device)) is None:
            return super().read_all(opened, progress)
        parts = [_upload.Part(s, layout_of(s, s.address)) for s in opened.tensors.values()]
        with reporting(progress) as report:
            tensors = _upload.upload(parts, number, report)
        return {s.name: self._typed(s, t) for (s, _), t in zip(parts, tensors, strict=True)}

    def select(self, layout: Layout, key: object) -> Layout:
        # PyTorch itself says what is wrong with a key. This tensor has one element in all.
        stand_in = self.torch.empty((), dtype=self.torch.uint8, device="cpu").expand(layout.shape)
        shape = tuple(stand_in[key].shape)
        if 0 in shape:
            return Layout(layout.start, shape, (0,) * len(shape), layout.itemsize)
        return _indexing.select_as_torch(layout, key)


class ByWayOfNumpy(Framework):
    def __init__(self, adopt: Callable[[Any], object]) -> None:
        self.adopt = adopt

    def convert(self, stored: Stored, export: Export) -> Any:  # noqa: ANN401
        _refuse_packed(stored)
        return self.adopt(np.asarray(_stored.to_numpy(stored, export), order="C"))

    def select(self, layout: Layout, key: object) -> Layout:
        """The safetensors package takes fewer keys here than NumPy does, and clips no slice."""
        if isinstance(key, list) and not key:
            key = slice(0, 0)
        terms = [_check_term(term) for term in (key if isinstance(key, tuple) else (key,))]
        try:
            spelt_out = _indexing.fill_out(terms, len(layout.shape)) if ... in terms else terms
            for term, size in zip(spelt_out, layout.shape, strict=False):
                if isinstance(term, slice) and (
                    (term.start or 0) >= size or (term.stop or 0) > size
                ):
                    raise IndexError(f"a slice is out of bounds for an axis of size {size}")
            return _indexing.select(layout, tuple(terms))
        except IndexError as error:
            shape = list(layout.shape)
            raise SafetensorError(f"Error during slicing with shape {shape}: {error}") from None


def _check_term(term: Any) -> _indexing.Term:  # noqa: ANN401
    if term is ...:
        return ...
    if isinstance(term, slice):
        if any(end is not None and operator.index(end) < 0 for end in (term.start, term.stop)):
            raise OverflowError("the ends of a slice cannot be negative")
        if term.step is not None and term.step < 1:
            raise SafetensorError(f"Slice step must be a positive integer, got {term.step}")
        return term
    try:
        return int(operator.index(term))
    except TypeError:
        raise SafetensorError("Unsupported slice index: expected slice, int, or ellipsis") from None


_ADOPTERS = {
    "np": "numpy.asarray",
    "numpy": "numpy.asarray",
    "tf": "tensorflow.convert_to_tensor",
    "tensorflow": "tensorflow.convert_to_tensor",
    "jax": "jax.numpy.array",
    "flax": "jax.numpy.array",
    "mlx": "mlx.core.array",
    "paddle": "paddle.to_tensor",
}


def find(name: str, device: object) -> Framework:
    """A device may also be a torch.device."""
    if not isinstance(name, str):
        raise TypeError(f"the framework must be a str, not {type(name).__name__}")
    is_torch = name in ("pt", "torch", "pytorch")
    if not is_torch and name not in _ADOPTERS:
        raise SafetensorError(f"framework {name} is invalid")
    if not isinstance(device, int):
        device = "cpu" if device is None else str(device)
        if not _DEVICE.fullmatch(device):
            raise SafetensorError(f"device {device} is invalid")
    if is_torch:
        return Torch(device)
    if device != "cpu":
        raise SafetensorError(f"Device {device} is not supported for framework {name}")
    module, _, function = _ADOPTERS[name].rpartition(".")
    return ByWayOfNumpy(lambda array: getattr(importlib.import_module(module), function)(array))

"""Moving arrays and a model's tensors to a device, and back."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nettensors import _native
from nettensors._layout import Layout, is_indirect
from nettensors._tensor import Tensor

Access = Literal["read", "write", "overwrite"]
"""The last copies nothing first: every byte will be written before it is read."""

Movable = NDArray[Any] | Tensor

ACCESS_CODES = {"read": 1, "write": 2, "overwrite": 3}
_HOST = -1
_CUDA_LEGACY_STREAM = 1


class DeviceInfo(NamedTuple):
    """C's nt_device_info."""

    runtime: str
    name: str
    memory_bytes: int
    limit_bytes: int
    used_bytes: int
    context: int
    """OpenCL: the cl_context for your kernels and queues."""
    handle: int
    """OpenCL: the cl_device_id."""
    stream: int
    """What stream 0 stands for."""


def device_info(device: int = 0) -> DeviceInfo:
    """Starts a device if need be, and describes it."""
    return DeviceInfo(*_native.device_info(device))


def device_count() -> int:
    """If it is 0, `device_info` raises an error that says why."""
    return _native.device_count()


def require_cuda(framework: str) -> None:
    """It would pass the pointers of another runtime to its kernels. This starts no device."""
    if (runtime := _native.device_runtime()) != "cuda":
        raise RuntimeError(f"nettensors' devices are {runtime}'s, and {framework} needs cuda's")


def _layout_of(array: Movable) -> Layout:
    if isinstance(array, np.ndarray):
        return Layout(array.ctypes.data, array.shape, array.strides, array.itemsize)
    if not isinstance(array, Tensor):
        raise TypeError(f"a NumPy array or a nettensors.Tensor is needed, not {type(array)}")
    if array._layout.picks is not None:
        raise ValueError("a Tensor that was indexed by an array is not one range of memory")
    if is_indirect(array.stored.address):
        raise ValueError(f"{array.name!r} is chunked or deflated, and not one range of memory")
    return array._layout


@contextlib.contextmanager
def _holding(array: Movable, device: int, access: Access, stream: int) -> Iterator[int]:
    """Yields the address of the first element."""
    if access not in ACCESS_CODES:
        raise ValueError(f"the access {access!r} is none of {', '.join(ACCESS_CODES)}")
    layout = _layout_of(array)
    start, nbytes = layout.hull()
    if nbytes == 0:
        yield 0
        return
    if access == "overwrite" and not (isinstance(array, np.ndarray) and array.flags.forc):
        access = "write"  # what lies between its elements must be kept
    address = _native.acquire(start, nbytes, device, ACCESS_CODES[access], stream)
    try:
        yield address + layout.start - start
    finally:
        _native.release(start, nbytes, device, stream)


class DeviceArray:
    """An array on a device, until its `with` ends. So is whatever was made from its address."""

    __module__ = "nettensors"

    def __init__(self, array: Movable, address: int, device: int, stream: int) -> None:
        self.shape = array.shape
        self.strides = _layout_of(array).strides
        self.dtype = array.dtype
        self.device = device
        self.stream = stream
        self._address: int | None = address

    @property
    def address(self) -> int:
        if self._address is None:
            raise ValueError("the array has been released")
        return self._address

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if device_info(self.device).runtime != "cuda":
            raise AttributeError("only an array on a CUDA device has __cuda_array_interface__")
        return {
            "version": 3,
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "data": (self.address, False),  # PyTorch refuses one that is marked read-only
            "stream": self.stream or _CUDA_LEGACY_STREAM,
        }


def _check_number(device: int) -> int:
    if device < 0:
        raise ValueError(f"there is no device {device}: they are numbered from 0")
    return device


@contextlib.contextmanager
def acquire(
    array: Movable, access: Access = "read", *, device: int = 0, stream: int = 0
) -> Iterator[DeviceArray]:
    """Holds an array on a device, for work that is queued on `stream` inside the block.

    `stream` is a cudaStream_t or a cl_command_queue. The end of the block does not wait for it.
    From then on the host must use `acquire_host`, unless the array is a model's Tensor.
    """
    with _holding(array, _check_number(device), access, stream) as address:
        held = DeviceArray(array, address, device, stream)
        try:
            yield held
        finally:
            held._address = None


@contextlib.contextmanager
def acquire_host(array: NDArray[Any], access: Access = "read") -> Iterator[NDArray[Any]]:
    """Waits for the devices' work on an array, brings its newest bytes back, and holds it here."""
    with _holding(array, _HOST, access, 0):
        yield array


def promote(array: Movable, *, device: int = 0) -> None:
    """Starts fetching and uploading an array ahead of its `acquire`."""
    if (hull := _layout_of(array).hull())[1]:
        _native.promote(*hull, _check_number(device))


def demote(array: Movable) -> None:
    """Writes back and drops the copies of an array that nobody holds."""
    if (hull := _layout_of(array).hull())[1]:
        _native.demote(*hull)

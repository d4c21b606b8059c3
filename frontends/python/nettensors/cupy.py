"""CuPy's arrays in nettensors' device memory, within NT_DEVICE_LIMIT.

cupy.cuda.set_allocator(nettensors.cupy.mem_pool().malloc)
"""

import importlib
import weakref
from typing import Any

from nettensors import _native
from nettensors._devices import require_cuda

__all__ = ["mem_pool"]

cupy = importlib.import_module("cupy")  # it has no types

_CUDA_ERROR_MEMORY_ALLOCATION = 2


class _Segment:
    def __init__(self, nbytes: int, device: int) -> None:
        self.address = _native.take_segment(nbytes, device)
        weakref.finalize(self, _native.free_segment, self.address).atexit = False


def _allocate(nbytes: int) -> Any:  # noqa: ANN401
    device = cupy.cuda.runtime.getDevice()
    try:
        segment = _Segment(nbytes, device)
    except MemoryError as error:
        # On this alone does the pool free what it has cached, and try again.
        raise cupy.cuda.runtime.CUDARuntimeError(_CUDA_ERROR_MEMORY_ALLOCATION) from error
    memory = cupy.cuda.UnownedMemory(segment.address, nbytes, segment, device)
    return cupy.cuda.MemoryPointer(memory, 0)


def mem_pool() -> Any:  # noqa: ANN401
    """A `cupy.cuda.MemoryPool` for every device. Give its `malloc` to `cupy.cuda.set_allocator`.

    It cuts up what it takes, orders streams, and raises OutOfMemoryError, as CuPy's own pool does.
    """
    require_cuda("CuPy")
    return cupy.cuda.MemoryPool(_allocate)

"""PyTorch's CUDA tensors in nettensors' device memory, within NT_DEVICE_LIMIT.

with torch.cuda.use_mem_pool(pool := nettensors.cuda.mem_pool()):
    x = torch.empty(1 << 20, device="cuda")
"""

import ctypes
import functools
from typing import Any

import torch

from nettensors import _native
from nettensors._devices import require_cuda

__all__ = ["install_allocator", "mem_pool"]

_HOOKS = {
    "set_record_stream_fn": "ntx_torch_record_stream",
    "set_reset_fn": "ntx_torch_empty_cache",
    "set_begin_allocate_to_pool": "ntx_torch_capture_begin",
    "set_end_allocate_to_pool_fn": "ntx_torch_capture_end",
}


def _address(library: str, name: str) -> int:
    return ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0


# Both allocators are kept for good, as memory may outlive the MemPool that it came from.
@functools.cache
def _segment_allocator() -> Any:  # noqa: ANN401
    names = "ntx_segment_alloc", "ntx_segment_free"
    return torch.cuda.memory.CUDAPluggableAllocator(_native.library_path(), *names)


@functools.cache
def _tensor_allocator() -> Any:  # noqa: ANN401
    path = _native.library_path()
    allocator: Any = torch.cuda.memory.CUDAPluggableAllocator(
        path, "ntx_torch_alloc", "ntx_torch_free"
    )
    for setter, name in _HOOKS.items():
        getattr(allocator.allocator(), setter)(_address(path, name))
    # The extension finds the function in the libtorch that it links, wherever that lies.
    _native.set_torch_check(_address(torch._C.__file__, "aoti_torch_check"))
    return allocator


def _memory_stats(device: int) -> dict[str, Any]:
    """With all the keys that `memory_summary` reads. What is not counted is 0."""
    tensors, allocated, reserved, failures = _native.torch_usage(device, False, False)

    def stat(values: tuple[int, ...] = (0, 0, 0, 0)) -> dict[str, int]:
        return dict(zip(("current", "peak", "allocated", "freed"), values, strict=True))

    by_pool = {
        **dict.fromkeys(("allocation", "active"), tensors),
        **dict.fromkeys(("allocated_bytes", "active_bytes", "requested_bytes"), allocated),
        **dict.fromkeys(("segment", "inactive_split", "inactive_split_bytes"), (0, 0, 0, 0)),
        "reserved_bytes": reserved,
    }
    return {
        **{
            name: {"all": stat(values), "small_pool": stat(), "large_pool": stat()}
            for name, values in by_pool.items()
        },
        "oversize_allocations": stat(),
        "oversize_segments": stat(),
        "num_ooms": failures,
        "num_alloc_retries": 0,
    }


def _reset_peaks(device: int) -> None:
    _native.torch_usage(device, True, False)


def _reset_totals(device: int) -> None:
    _native.torch_usage(device, False, True)


_STATISTICS = {
    "_cuda_memoryStats": _memory_stats,
    "_cuda_resetPeakMemoryStats": _reset_peaks,
    "_cuda_resetAccumulatedMemoryStats": _reset_totals,
    "_accelerator_getDeviceStats": _memory_stats,
    "_accelerator_resetPeakStats": _reset_peaks,
    "_accelerator_resetAccumulatedStats": _reset_totals,
}
"""In torch._C, behind torch.cuda and torch.accelerator. With a plugged allocator, each raises."""


def mem_pool() -> "torch.cuda.MemPool":
    """A pool on the current device, for `torch.cuda.use_mem_pool`.

    PyTorch's own allocator cuts up what the pool takes, and raises OutOfMemoryError at the limit.
    """
    require_cuda("PyTorch")
    return torch.cuda.MemPool(_segment_allocator().allocator())


def install_allocator(device: int | None = None) -> None:
    """Replaces PyTorch's CUDA allocator for the whole process. Call it before CUDA's first use.

    It serves every device. If `device` is given, that one is started now, to check that it works.

    At the limit, and under graph capture, an allocation raises RuntimeError. Prefer `mem_pool`.
    """
    require_cuda("PyTorch")
    if device is not None:
        _native.device_info(device)
    torch.cuda.memory.change_current_allocator(_tensor_allocator())
    vars(torch._C).update(_STATISTICS)

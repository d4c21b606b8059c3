"""CuPy's own classes over PoCL's memory. Its pool needs a GPU, so on_gpu.py has that."""

import nettensors
import pytest
from nettensors import _native

from harness import MIB

pytestmark = pytest.mark.usefixtures("user")


@pytest.mark.forked(NT_DEVICE="opencl", NT_DEVICE_LIMIT="8M")
def test_segments_count_against_the_limit_and_go_back_when_freed(require_pocl):
    require_pocl()
    cupy = pytest.importorskip("cupy")
    from nettensors.cupy import mem_pool

    with pytest.raises(RuntimeError, match="opencl's, and CuPy needs cuda's"):
        mem_pool()
    _native.device_runtime = lambda: "cuda"
    cupy.cuda.runtime.getDevice = lambda: 0
    cupy.cuda.MemoryPool = lambda allocator: allocator
    allocate = mem_pool()

    pointer = allocate(6 * MIB)
    assert (pointer.mem.size, pointer.device_id) == (6 * MIB, 0)
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError) as failure:
        allocate(6 * MIB)
    assert "cudaErrorMemoryAllocation" in str(failure.value)
    assert "NT_DEVICE_LIMIT is 8 MiB" in str(failure.value.__cause__)
    assert nettensors.stats()["device.granted_bytes"] == 6 * MIB
    del pointer
    assert nettensors.stats()["device.bytes"] == 0

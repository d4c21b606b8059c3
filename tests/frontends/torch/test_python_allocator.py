"""The allocator from Python: arrays, workspaces, acquires and NumPy's handler."""

import asyncio
import ctypes
import os
import subprocess
import sys
import threading

import ml_dtypes
import nettensors
import numpy as np
import pytest

from harness import BUILD, MIB
from in_python import PACKAGE_PATH

pytestmark = [pytest.mark.forked, pytest.mark.usefixtures("user")]


def stat(name):
    return nettensors.stats()[name]


def handler_of(array):
    core = np.core if np.__version__.startswith("1.") else np._core
    return core.multiarray.get_handler_name(array)


def test_array_is_counted_until_its_last_view_goes():
    array = nettensors.zeros((512, 1024), np.float32)
    assert (array.shape, array.dtype, array.any()) == ((512, 1024), np.float32, False)
    assert array.ctypes.data % 64 == 0
    array[:] = 3
    row = array[7]
    del array
    assert (stat("alloc.bytes"), row.sum()) == (2 * MIB, 3072)
    del row
    assert stat("alloc.bytes") == 0
    assert not nettensors.zeros((512, 1024), np.float32).any()
    assert nettensors.stats(reset_peaks=True)["alloc.bytes.peak"] >= 2 * MIB
    assert stat("alloc.bytes.peak") == 0


def test_shapes_and_types_are_numpys():
    for shape in (5, np.int8(5), (), (0, 3), [2, 3], np.array([2, 3])):
        for dtype in (float, ">i2", "U3", ml_dtypes.bfloat16, [("a", "u1"), ("b", "f8")]):
            for file in (False, True):
                ours, theirs = nettensors.zeros(shape, dtype, file=file), np.zeros(shape, dtype)
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                assert ours.tobytes() == theirs.tobytes()
    for arguments, error in [
        ((3, object), TypeError),
        ((2.5,), TypeError),
        (((-1, -1),), ValueError),
        (((1 << 40, 1 << 40),), MemoryError),
    ]:
        with pytest.raises(error):
            nettensors.empty(*arguments)


@pytest.mark.forked(NT_HOST_LIMIT="16M")
def test_limit_names_the_tags_and_spares_files():
    kept = nettensors.empty(10 * MIB, np.uint8, tag="keys")
    with pytest.raises(MemoryError, match=r"NT_HOST_LIMIT is 16 MiB.*keys 10 MiB"):
        nettensors.empty(10 * MIB, np.uint8)
    large = nettensors.zeros(32 * MIB, np.uint8, file=True)
    large[-1] = kept[-1] = 1
    assert stat("alloc.file_bytes") == 32 * MIB


def test_named_file_is_an_npy_and_is_replaced_only_on_request(user):
    path = user.home / "array.npy"
    array = nettensors.zeros((3, 4), np.int16, file=path)
    array[1] = 7
    nettensors.flush(array[1:])
    with pytest.raises(FileExistsError, match="replace=True"):
        nettensors.zeros(1, file=path)
    with pytest.raises(ValueError, match=r"^0x\w+ is not in a live allocation"):
        nettensors.flush(np.zeros(1))
    with pytest.raises(ValueError, match="U3"):
        nettensors.zeros(1, "U3", file=path, replace=True)
    assert np.array_equal(np.load(path), array)
    nettensors.zeros(2, file=str(path), replace=True)
    assert np.load(path).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("dtype", "name"),
    [(ml_dtypes.bfloat16, "BF16"), (ml_dtypes.float8_e5m2, "F8_E5M2"), (">f4", "F32")],
)
def test_fill_of_a_named_file_resumes(user, dtype, name):
    path = user.home / "table.npy"
    nettensors.zeros((2, 3), dtype, file=path)[0] = [1, 2, 3]
    assert stat("alloc.file_bytes") == 0
    resumed = nettensors.open_file(path)
    resumed[1] = 2 * resumed[0]
    nettensors.flush(resumed)
    stored = nettensors.open(path)["table"]
    assert stored.stored.dtype == name
    for array in (resumed, np.load(path), stored.numpy()):
        assert (array.dtype, array.astype(int).tolist()) == (dtype, [[1, 2, 3], [2, 4, 6]])


def test_files_of_numpy_open_for_writing(user):
    path = user.home / "theirs.npy"
    for theirs in (np.arange(6.0).reshape(2, 3).T, np.zeros((0, 3)), np.array(5)):
        np.save(path, theirs)
        ours = nettensors.open_file(path)
        assert np.array_equal(ours, theirs)
        ours += 1
        assert np.array_equal(np.load(path), theirs + 1)
        del ours
    with pytest.raises(FileNotFoundError, match="absent"):
        nettensors.open_file(user.home / "absent.npy")
    path.write_text("1, 2, 3")
    with pytest.raises(nettensors.FormatError, match=r"not a \.npy file"):
        nettensors.open_file(path)


def test_workspace_stops_allocating_once_it_has_seen_the_loop():
    workspace = nettensors.Workspace()
    for step in range(10):
        if step == 5:
            calls = stat("alloc.calls")
        with workspace:
            outer = workspace.zeros((300, 300))
            with workspace:
                inner = workspace.empty(1000, np.int8)
                inner[:] = -1
            assert not outer.any()
            outer[:] = 1
    assert stat("alloc.calls") == calls
    del workspace, outer, inner
    assert stat("alloc.bytes") == 0


def test_array_that_outlives_its_scope_keeps_its_values():
    workspace = nettensors.Workspace(MIB)
    kept = []
    for step in range(4):
        with workspace:
            array = workspace.empty(100)
            array[:] = step
            kept.append(array[10:12])
    with pytest.raises(RuntimeError, match="no scope is open"):
        workspace.empty(1)
    del workspace
    assert [each.tolist() for each in kept] == [[step] * 2 for step in range(4)]


def test_numpy_allocator_serves_its_block_and_its_arrays_outlive_it():
    seen = []
    with nettensors.numpy_allocator():
        ones = np.ones(MIB, np.uint8)
        grown = np.arange(1000)
        grown.resize(1 << 20, refcheck=False)
        assert np.zeros(MIB).sum() == 0
        thread = threading.Thread(target=lambda: seen.append(handler_of(np.ones(9))))
        thread.start()
        thread.join()
    assert (handler_of(ones), handler_of(ones + 1)) == ("nettensors", "default_allocator")
    assert seen == ["default_allocator"]
    assert stat("alloc.bytes") == 9 * MIB
    grown.resize(10, refcheck=False)
    assert grown.tolist() == list(range(10))
    del ones, grown
    assert stat("alloc.bytes") == 0


def test_numpy_allocator_is_for_one_task():
    async def allocate(inside, other_is_inside):
        if not inside:
            await other_is_inside.wait()
            return handler_of(np.ones(9))
        with nettensors.numpy_allocator():
            other_is_inside.set()
            await asyncio.sleep(0)
            return handler_of(np.ones(9))

    async def both():
        event = asyncio.Event()
        return await asyncio.gather(allocate(False, event), allocate(True, event))

    assert asyncio.run(both()) == ["default_allocator", "nettensors"]


@pytest.mark.forked(NT_HOST_LIMIT="16M")
def test_numpy_at_the_limit_raises_with_the_cause():
    with pytest.raises(MemoryError) as raised, nettensors.numpy_allocator():
        np.ones(32 * MIB, np.uint8)
    assert "NT_HOST_LIMIT is 16 MiB" in raised.value.__notes__[0]
    assert np.ones(32 * MIB, np.uint8).all()


@pytest.mark.forked(NT_DEVICE="none")
def test_no_device_is_an_error_that_says_why():
    assert nettensors.device_count() == 0
    with pytest.raises(OSError, match="NT_DEVICE is none"), nettensors.acquire(nettensors.zeros(1)):
        pass


def on_cpu_device(held):
    """PoCL's device memory is the host's, so once its queue is done NumPy can be the kernel."""
    queue = ctypes.c_void_p(nettensors.device_info().stream)
    assert ctypes.CDLL("libOpenCL.so.1").clFinish(queue) == 0
    interface = {"version": 3, "shape": held.shape, "strides": held.strides}
    interface |= {"typestr": held.dtype.str, "data": (held.address, False)}
    return np.asarray(type("OnDevice", (), {"__array_interface__": interface})())


@pytest.mark.forked(NT_DEVICE="opencl")
def test_acquire_moves_an_array_to_a_device_and_back(require_pocl):
    require_pocl()
    array = nettensors.zeros((64, 64), np.int32)
    array[:] = np.arange(64)
    expected = array.copy()
    with nettensors.acquire(array[::-1, 1::2], "overwrite") as held:
        on_cpu_device(held)[:] = expected[::-1, 1::2] = np.arange(64)[:, None]
        assert not hasattr(held, "__cuda_array_interface__")
        with pytest.raises(BufferError), nettensors.acquire_host(array):
            pass
    with pytest.raises(ValueError, match="released"):
        on_cpu_device(held)
    assert not np.array_equal(array, expected)
    with nettensors.acquire_host(array) as here:
        assert np.array_equal(here, expected)

    with pytest.raises(ZeroDivisionError), nettensors.acquire(array, "write"):
        raise ZeroDivisionError
    nettensors.demote(array)
    assert stat("device.copy_bytes") == 0
    with pytest.raises(ValueError, match="none of read"), nettensors.acquire(array, "rw"):
        pass
    with pytest.raises((ValueError, OSError), match="allocation"), nettensors.acquire(expected):
        pass


@pytest.mark.forked(NT_DEVICE="opencl")
def test_models_tensor_goes_to_a_device_for_reading_only(require_pocl, site, origin):
    require_pocl()
    table = np.arange(1 << 20, dtype=np.float32).reshape(1024, -1)
    np.save(site / "table.npy", table)
    (tensor,) = nettensors.open(origin.url(site / "table.npy")).values()
    nettensors.promote(tensor[100:104])
    with nettensors.acquire(tensor[100:104]) as held:
        assert np.array_equal(on_cpu_device(held), table[100:104])
    assert stat("device.upload_bytes") == table[100:104].nbytes
    with pytest.raises(PermissionError), nettensors.acquire(tensor, "write"):
        pass


@pytest.mark.forked(NT_DEVICE="cuda", NT_DEVICE_LIMIT="64M")
def test_streaming_to_the_second_device_leaves_the_first_alone():
    code = """if True:
        import nettensors
        from nettensors import _devices, _native
        _devices.require_cuda("PyTorch")
        array = nettensors.zeros(1 << 20)
        nettensors.promote(array, device=1)
        assert _native.is_promoted(array.ctypes.data, 1)
        print(nettensors.stats()["device.limit_bytes"])"""
    runtime = BUILD / "testbin" / "standin" / "libcudart.so.13"
    variables = os.environ | {"LD_PRELOAD": str(runtime), "PYTHONPATH": str(PACKAGE_PATH)}
    limits_bytes = int(subprocess.check_output([sys.executable, "-c", code], env=variables))
    assert limits_bytes == 64 * MIB  # each device that is started adds its own

"""What can be shown of PyTorch's CUDA side with no GPU. on_gpu.py has the rest.

PoCL's device memory is the host's, so PyTorch's CPU kernels can stand for the device's.
"""

import copy
import ctypes
import inspect
import os
import subprocess
import types

import nettensors
import nettensors.cuda
import numpy as np
import pytest
import safetensors.torch
import torch
from nettensors import _native
from nettensors._streaming import pressure
from nettensors._streaming.bind import bind
from nettensors._streaming.feed import DeviceFeed
from nettensors.torch import from_pretrained, load_file
from small_models import TOKENS, save_llama
from test_torch_streaming import stack, stat, twins
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, modeling_utils

from checkpoints import random_state, raw, save
from harness import MIB, require_program, wait_until
from writers import write_gguf, write_safetensors

forked = pytest.mark.forked
pytestmark = [
    pytest.mark.usefixtures("user"),
    pytest.mark.forked(NT_DEVICE="opencl"),
    pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this PyTorch has no CUDA"),
]


@pytest.fixture
def pocl_as_cuda(require_pocl):
    """To be called in the child. What is then allocated on `cuda` is on the CPU, and is junk."""

    def pretend():
        require_pocl()
        allocate = torch.empty_strided

        def empty_strided(*args, device, **kwargs):
            tensor = allocate(*args, **kwargs, device="cpu" if device == cuda else device)
            tensor.untyped_storage().fill_(0xA5)
            return tensor

        cuda = torch.device("cuda", 0)
        torch.empty_strided = empty_strided
        torch.cuda.current_device = lambda: 0
        torch.cuda.current_stream = lambda _: types.SimpleNamespace(cuda_stream=0, synchronize=int)
        _native.device_runtime = lambda: "cuda"

    return pretend


class PoclFeed(DeviceFeed):
    def _wrap(self, held):
        queue = ctypes.c_void_p(nettensors.device_info().stream)
        assert ctypes.CDLL("libOpenCL.so.1").clFinish(queue) == 0
        held.__array_interface__ = held.__cuda_array_interface__ | {"version": 3}
        return torch.from_numpy(np.asarray(held))


def streamed(make, site, origin):
    whole, model, url = twins(make, site, origin)
    opened = nettensors.open(url)
    bind(model, opened, PoclFeed(torch.device("cpu"), 0), None, True, None)
    return whole, model, opened


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        found = ours[name]
        assert (found.dtype, found.shape, raw(found)) == (tensor.dtype, tensor.shape, raw(tensor))


# ---- Loading


def test_load_file_uploads_every_type_and_layout(pocl_as_cuda, site, origin):
    pocl_as_cuda()
    write_safetensors(site / "all.safetensors")
    expected = safetensors.torch.load_file(site / "all.safetensors")
    assert_same(load_file(origin.url(site / "all.safetensors"), "cuda"), expected)
    assert stat("device.upload_bytes") == sum(each.nbytes for each in expected.values())

    write_gguf(site / "swapped.gguf", big_endian=True, quantised=False)
    assert_same(load_file(site / "swapped.gguf", 0), load_file(site / "swapped.gguf"))
    for seed in range(8):
        save(random_state(seed), path := site / f"{seed}.pt")
        assert_same(load_file(origin.url(path), "cuda:0"), load_file(path))


def test_safe_open_uploads_tensors_and_slices(pocl_as_cuda, site, origin):
    pocl_as_cuda()
    table = torch.randn(300, 400)
    safetensors.torch.save_file({"table": table}, site / "model.safetensors")
    with nettensors.safe_open(origin.url(site / "model.safetensors"), "pt", "cuda") as file:
        assert torch.equal(file.get_tensor("table"), table)
        for key in (np.s_[10:20], np.s_[:, 100:200], np.s_[::7, 3], np.s_[5:5], np.s_[[4, 2]]):
            before = stat("device.upload_bytes")
            assert torch.equal(file.get_slice("table")[key], table[key])
            assert stat("device.upload_bytes") - before == table[key].nbytes


@forked(NT_CACHE_LIMIT="16M", NT_HOST_LIMIT="48M")
def test_file_larger_than_the_cache_and_the_host_goes_up_as_it_arrives(pocl_as_cuda, site, origin):
    pocl_as_cuda()
    tensors = {f"layer{i}": torch.randn(MIB + i) for i in range(24)}
    safetensors.torch.save_file(tensors, site / "model.safetensors")
    url, steps = origin.url(site / "model.safetensors"), []
    assert_same(load_file(url, "cuda", progress=lambda *step: steps.append(step)), tensors)
    total = sum(each.nbytes for each in tensors.values())
    assert steps[-1] == (total, total)
    assert stat("fetch.bytes") < 1.2 * total


def test_interrupt_ends_an_upload(pocl_as_cuda, site, origin):
    pocl_as_cuda()
    safetensors.torch.save_file({"table": torch.randn(4 * MIB)}, site / "model.safetensors")

    def interrupt(_done, _total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_file(origin.url(site / "model.safetensors"), "cuda", progress=interrupt)


@forked(NT_DEVICE="none")
def test_pytorch_copies_where_the_library_has_no_cuda(site):
    safetensors.torch.save_file({"one": torch.ones(1)}, site / "model.safetensors")
    torch.Tensor.to = lambda self, device: (self.item(), device)
    assert load_file(site / "model.safetensors", "cuda:1") == {"one": (1, "cuda:1")}
    with pytest.raises(OSError, match="NT_DEVICE is none"):
        nettensors.cuda.install_allocator()


# ---- Streaming


@forked(NT_DEVICE_LIMIT="6M", NT_CACHE_LIMIT="6M")
def test_weights_are_promoted_ahead_and_released(pocl_as_cuda, site, origin):
    pocl_as_cuda()
    whole, model, opened = streamed(lambda: stack(16), site, origin)
    x = torch.randn(2, 512)
    model[0](x)
    wait_until(lambda: stat("device.upload_bytes") >= 2 * MIB)
    for _ in range(2):
        assert torch.equal(model(x), whole(x))
    assert stat("device.bytes.peak") <= 6 * MIB
    for tensor in opened.values():
        nettensors.demote(tensor)
    assert stat("device.copy_bytes") == 0


@forked(NT_DEVICE_LIMIT="64K")
def test_pretrained_model_on_a_device_gives_the_ordinary_logits(pocl_as_cuda, site, origin):
    pocl_as_cuda()
    whole = save_llama(site)
    nettensors._streaming.pretrained.feed_for = lambda _: PoclFeed(torch.device("cpu"), 0)
    model = from_pretrained(AutoModelForCausalLM, origin.base)
    assert inspect.signature(model.forward) == inspect.signature(whole.forward)
    assert torch.equal(model(TOKENS).logits, whole(TOKENS).logits)
    with torch.inference_mode():
        assert torch.equal(*(each.generate(TOKENS, max_new_tokens=3) for each in (model, whole)))
    assert stat("device.upload_bytes") > 0


class Hungry(nn.Module):
    """Its operator fails as on a GPU, while the library has more of the device than `room`."""

    room, calls = 1 << 60, 0

    @staticmethod
    def run(x: torch.Tensor) -> torch.Tensor:
        Hungry.calls += 1
        if nettensors.device_info().used_bytes > Hungry.room:
            raise torch.OutOfMemoryError
        return x + 1

    def forward(self, x):
        return torch.ops.test.hungry(x)


@forked(NT_DEVICE_LIMIT="100M")
def test_weights_give_way_to_an_operator_that_runs_out_of_memory(pocl_as_cuda, site, origin):
    pocl_as_cuda()
    library = torch.library.Library("test", "DEF")
    library.define("hungry(Tensor x) -> Tensor")
    library.define("hungry_(Tensor(a!) x) -> Tensor(a!)")
    library.impl("hungry", Hungry.run, "CPU")
    library.impl("hungry_", Hungry.run, "CPU")
    whole, model, _ = streamed(lambda: nn.Sequential(stack(16, 1024), Hungry()), site, origin)
    x = torch.randn(2, 1024)
    with torch.no_grad():
        expected = whole(x)
        Hungry.room = 48 * MIB
        assert torch.equal(copy.deepcopy(model)(x), expected)
        assert stat("device.bytes.peak") >= 64 * MIB
        assert stat("device.copy_bytes") > 0

        Hungry.room, Hungry.calls = -1, 0
        with pytest.raises(torch.OutOfMemoryError):
            model(x)
        assert stat("device.bytes") == 0

        Hungry.calls, Hungry.forward = 0, lambda _, x: torch.ops.test.hungry_(x)
        with pytest.raises(torch.OutOfMemoryError):
            model(x)
        assert Hungry.calls == 1  # it may have written half of its result


def test_operator_with_effects_that_its_schema_hides_is_not_tried_again(pocl_as_cuda):
    pocl_as_cuda()
    calls = []

    class Failing(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            calls.append(op)
            op(*args, **kwargs or {})
            raise torch.OutOfMemoryError

    def tries(op, *args):
        calls.clear()
        with Failing(), pressure._Retrying(0), pytest.raises(torch.OutOfMemoryError):
            op(*args)
        return len(calls)

    x, mean, variance = torch.ones(4, 2), torch.zeros(2), torch.ones(2)
    assert tries(torch.native_batch_norm, x, None, None, mean, variance, False, 0.5, 1e-5) == 2
    assert tries(torch.native_batch_norm, x, None, None, None, None, True, 0.5, 1e-5) == 2
    assert tries(torch.native_batch_norm, x, None, None, mean, variance, True, 0.5, 1e-5) == 1
    assert mean.tolist() == [0.5, 0.5]
    assert tries(torch.batch_norm_update_stats, x, mean, variance, 0.5) == 1
    assert not pressure._is_repeatable(torch.ops.c10d.allreduce_.default, ([x],))


def test_failure_outside_a_pass_makes_room_for_the_next_try(pocl_as_cuda, site, origin):
    pocl_as_cuda()
    observers = []
    assert callable(torch._C._cuda_attach_out_of_memory_observer)
    torch._C._cuda_attach_out_of_memory_observer = observers.append
    pressure.watch(0)
    _, model, _ = streamed(lambda: stack(16, 1024), site, origin)
    model(torch.randn(2, 1024))
    (observer,) = observers
    before = stat("device.bytes")
    observer(0, 1 << 40, 1 << 40, MIB)
    observer(1, 8 * MIB, 1 << 40, MIB)
    assert stat("device.bytes") == before
    observer(0, 8 * MIB, 1 << 40, MIB)
    assert 0 < stat("device.bytes") <= before - 8 * MIB


# ---- The allocator


class Entries:
    """The library's functions, to call as PyTorch does: from C++, which catches exceptions."""

    SOURCE = """#include <exception>
        #include <string>
        extern "C" const char *call(void *(*alloc)(size_t, int, void *), size_t n, void **into) {
            static std::string what;
            try { *into = alloc(n, 0, nullptr); return nullptr; }
            catch (const std::exception &error) { return (what = error.what()).c_str(); }
        }"""

    def __init__(self):
        command = [require_program("c++"), "-shared", "-fPIC", "-xc++", "-", "-o", "caller.so"]
        subprocess.run(command, input=self.SOURCE, text=True, check=True)
        self._call = ctypes.CDLL(os.path.abspath("caller.so")).call
        self._call.restype = ctypes.c_char_p
        self._library = ctypes.CDLL(nettensors.library_path())

    def alloc(self, nbytes):
        address, size = ctypes.c_void_p(), ctypes.c_size_t(nbytes)
        if error := self._call(self._library.ntx_torch_alloc, size, ctypes.byref(address)):
            raise RuntimeError(error.decode())
        return address

    def free(self, address):
        self._library.ntx_torch_free(address, None, 0, None)


@forked(NT_DEVICE_LIMIT="64M")
def test_installed_allocator_has_statistics_a_cache_to_empty_and_an_error(pocl_as_cuda):
    pocl_as_cuda()
    assert all(hasattr(torch._C, name) for name in nettensors.cuda._STATISTICS)
    nettensors.cuda.install_allocator()
    assert torch.cuda.get_allocator_backend() == "pluggable"
    torch.cuda._initialized = True
    entries = Entries()

    kept = entries.alloc(8 * MIB)
    entries.free(entries.alloc(16 * MIB))
    assert torch.cuda.memory_allocated(0) == 8 * MIB
    assert torch.cuda.memory_reserved(0) == torch.cuda.max_memory_allocated(0) == 24 * MIB
    assert "24576 KiB" in torch.cuda.memory_summary(0)
    torch.cuda.reset_peak_memory_stats(0)
    assert torch.cuda.max_memory_allocated(0) == 8 * MIB

    with pytest.raises(RuntimeError, match=r"^CUDA out of memory\. .*NT_DEVICE_LIMIT is 64 MiB"):
        entries.alloc(60 * MIB)
    assert torch.cuda.memory_stats(0)["num_ooms"] == 1

    entries.free(kept)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved(0) == stat("device.bytes") == 0


def test_transformers_warms_the_installed_allocator_up(pocl_as_cuda):
    """That is the step of from_pretrained(device_map="cuda") that asks for statistics."""
    pocl_as_cuda()
    model, asked = save_llama("."), []
    nettensors.cuda.install_allocator()
    torch.cuda._initialized = True
    torch.cuda.mem_get_info = lambda _: (1 << 40, 1 << 40)
    torch.empty = lambda size, dtype, **_: asked.append(size * dtype.itemsize)
    places = {name: "cuda:0" for name, _ in model.named_parameters()}
    modeling_utils.caching_allocator_warmup(model, places, None)
    assert asked == [sum(each.nbytes for each in model.parameters())]

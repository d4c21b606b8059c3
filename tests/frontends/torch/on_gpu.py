"""PyTorch and CuPy on a real GPU: loading, streaming, and each way into the allocator.

    PYTHONPATH=build/python python tests/frontends/torch/on_gpu.py

It needs torch, transformers and safetensors, and no network. CuPy is checked if it is installed.
The exit status is 77 if PyTorch sees no GPU.
"""

import importlib.util
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nettensors
import nettensors.cuda
import nettensors.torch
import numpy as np
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

BUILD = Path(nettensors.__file__).parents[2]
SKIPPED = 77
CHECK_LIMIT_S = 60
MIB = 1 << 20
SLOW_CYCLES = 500_000_000


def stat(name):
    return nettensors.stats()[name]


def granted():
    return stat("device.granted_bytes")


def serve(directory):
    """Returns its URL. The server ends with this process."""
    command = [BUILD / "testbin" / "loopback_origin", f"root={directory}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True).stdout.readline().split()[0]


def save_llama():
    """Of about 170 MiB. Returns its size."""
    torch.manual_seed(1)
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 10}
    LlamaForCausalLM(LlamaConfig(vocab_size=2048, num_attention_heads=8, **sizes)).save_pretrained(
        "llama"
    )
    return Path("llama/model.safetensors").stat().st_size


def assert_raises(kind, text, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        message = str(error)
    else:
        message = "it did not fail"
    assert text in message, message


def allocate(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def model_under_a_quarter_of_its_size_gives_the_ordinary_logits():
    limit = save_llama() // 4
    os.environ["NT_DEVICE_LIMIT"] = str(limit)
    whole = AutoModelForCausalLM.from_pretrained("llama").cuda()
    model = nettensors.torch.from_pretrained(AutoModelForCausalLM, serve("llama"), device="cuda")
    tokens = torch.arange(32, device="cuda").view(2, 16)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(model(tokens).logits, whole(tokens).logits)
    options = {"max_new_tokens": 4, "do_sample": False}
    assert torch.equal(model.generate(tokens, **options), whole.generate(tokens, **options))
    assert stat("device.bytes.peak") <= limit < stat("device.upload_bytes")


def loaded_tensors_are_safetensors_own():
    save_llama()
    url = f"{serve('llama')}/model.safetensors"
    expected = safetensors.torch.load_file("llama/model.safetensors", "cuda")
    torch.testing.assert_close(nettensors.torch.load_file(url, "cuda"), expected, rtol=0, atol=0)
    assert stat("device.upload_bytes") == sum(each.nbytes for each in expected.values())
    with nettensors.safe_open(url, "pt", "cuda") as file, torch.cuda.stream(torch.cuda.Stream()):
        name = "lm_head.weight"
        assert torch.equal(file.get_tensor(name), expected[name])
        assert torch.equal(file.get_slice(name)[:, 100:200], expected[name][:, 100:200])


def weights_give_way_to_activations():
    size = save_llama()
    del os.environ["NT_DEVICE_LIMIT"]
    model = nettensors.torch.from_pretrained(AutoModelForCausalLM, "llama", device="cuda")
    tokens = torch.arange(16, device="cuda").view(1, 16)
    with torch.no_grad():
        expected = model(tokens).logits
        torch.cuda.empty_cache()
        activations = [allocate(torch.cuda.mem_get_info()[0] - 2 * size)]
        wanted = torch.cuda.mem_get_info()[0] + size // 2
        model.model.norm.register_forward_hook(lambda *_: activations.append(allocate(wanted)))
        torch.testing.assert_close(model(tokens).logits, expected)
    assert stat("device.demotions") > 0


def assert_recorded_stream_keeps_its_bytes():
    side = torch.cuda.Stream()
    x = torch.ones(MIB, device="cuda")
    total = torch.zeros((), device="cuda")
    torch.sum(x, dim=0, out=total)  # loads the kernel, which would wait for the streams
    torch.full((MIB,), 2.0, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW_CYCLES)
        torch.sum(x, dim=0, out=total)
    x.record_stream(side)
    del x
    others = [torch.full((MIB,), 2.0, device="cuda") for _ in range(8)]
    torch.cuda.synchronize()
    assert (total.item(), others[0][0].item()) == (MIB, 2)


def pool_is_counted_and_raises_at_the_limit():
    pool = nettensors.cuda.mem_pool()
    with torch.cuda.use_mem_pool(pool):
        x = torch.ones(16 * MIB, device="cuda")
        assert granted() >= 64 * MIB
        assert x.sum().item() == 16 * MIB
        assert_recorded_stream_keeps_its_bytes()
        assert_raises(torch.OutOfMemoryError, "out of memory", allocate, 512 * MIB)
    del x, pool
    torch.cuda.empty_cache()
    assert stat("device.bytes") == 0


def installed_allocator_reuses_memory_on_a_busy_stream():
    nettensors.cuda.install_allocator()
    assert_recorded_stream_keeps_its_bytes()
    x = torch.zeros(4 * MIB, device="cuda") + 0
    torch.cuda._sleep(SLOW_CYCLES)
    for _ in range(100):  # six times the limit
        x = x + 1
    assert stat("device.stream_hits") > 0
    assert x.mean().item() == 100
    assert torch.empty(0, device="cuda").numel() == 0


def installed_allocator_loads_a_model_and_raises_at_the_limit():
    size = save_llama()
    nettensors.cuda.install_allocator()
    model = AutoModelForCausalLM.from_pretrained("llama", device_map="cuda")
    assert 0.99 * size < torch.cuda.memory_allocated() <= torch.cuda.memory_reserved()
    assert_raises(RuntimeError, "NT_DEVICE_LIMIT", allocate, 512 * MIB)
    before = stat("device.bytes")
    model.cpu()
    torch.cuda.empty_cache()
    assert stat("device.bytes") < before - size // 2

    def capture():
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            allocate(MIB)

    assert_raises(RuntimeError, "captures a graph", capture)


def cupy_pool_is_counted_and_raises_at_the_limit():
    if not importlib.util.find_spec("cupy"):
        sys.exit(SKIPPED)
    import cupy
    from nettensors.cupy import mem_pool

    cupy.cuda.set_allocator((pool := mem_pool()).malloc)
    for nbytes in (150 * MIB, 200 * MIB):  # the second fits only once the pool frees the first
        assert int(cupy.ones(nbytes, np.uint8).sum()) == nbytes
        assert granted() >= nbytes
    assert_raises(
        cupy.cuda.memory.OutOfMemoryError, "Out of memory", cupy.empty, 512 * MIB, np.uint8
    )
    pool.free_all_blocks()
    assert stat("device.bytes") == 0


def acquired_array_is_a_cuda_tensor():
    array = nettensors.zeros((1000, 1000), np.float32)
    stream = torch.cuda.Stream()
    with (
        nettensors.acquire(array, "write", stream=stream.cuda_stream) as held,
        torch.cuda.stream(stream),
    ):
        torch.as_tensor(held, device="cuda").add_(3)
    with nettensors.acquire_host(array):
        assert (array == 3).all()


CHECKS = [
    model_under_a_quarter_of_its_size_gives_the_ordinary_logits,
    loaded_tensors_are_safetensors_own,
    pool_is_counted_and_raises_at_the_limit,
    installed_allocator_reuses_memory_on_a_busy_stream,
    installed_allocator_loads_a_model_and_raises_at_the_limit,
    weights_give_way_to_activations,
    cupy_pool_is_counted_and_raises_at_the_limit,
    acquired_array_is_a_cuda_tensor,
]


def start_in(folder, check):
    os.chdir(folder)
    os.environ |= {
        "NT_DEVICE": "cuda",
        "NT_DEVICE_LIMIT": "256M",
        "NT_CACHE_DIR": f"{folder}/cache",
    }
    check()


def status_of(check):
    """In a child, as an allocator is for good. This process must leave CUDA alone, to fork."""
    with tempfile.TemporaryDirectory() as folder:
        child = multiprocessing.get_context("fork").Process(target=start_in, args=(folder, check))
        child.start()
        child.join(CHECK_LIMIT_S)
        child.kill()
        child.join()
    return child.exitcode


def main():
    if status_of(lambda: sys.exit(not torch.cuda.is_available())):
        print("skipped: PyTorch sees no GPU")
        return SKIPPED
    failures = 0
    for check in CHECKS:
        verdict = {0: "ok", SKIPPED: "skipped"}.get(status_of(check), "FAILED")
        print(f"{verdict:8}{check.__name__}", flush=True)
        failures += verdict == "FAILED"
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

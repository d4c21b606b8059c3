"""Times, on a GPU, the ways that a PyTorch program loads a model and allocates its tensors.

usage: PYTHONPATH=build/python python3 bench/python/to_gpu.py [GIB]

The model has Llama's shapes, and 8 GiB unless GIB says otherwise. Each run is a new process that
has already imported what it needs, and started CUDA. The best of a few runs counts. The exit status
is 77 with no GPU, and 1 unless `load_file` of the cached file reaches 80% of a pinned copy's rate
and twice safetensors'.
"""

import functools
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import nettensors
import nettensors.cuda
import nettensors.torch
import numpy as np
import safetensors.torch
import torch
from transformers import LlamaConfig, LlamaForCausalLM

BUILD = Path(nettensors.__file__).parents[2]
DEVICE = "cuda"
GIB = 1 << 30
LAYER_BYTES = 416 << 20
NOISE_BYTES = 64 << 20
RUNS = 2
PAIRS = 5000

Load = Callable[[], Iterable[torch.Tensor]]


def write_model(folder: Path, gib: float) -> int:
    """Small positive weights, from a different place in one block of noise. Returns their size."""
    layers = max(round(gib * GIB / LAYER_BYTES) - 1, 1)
    config = LlamaConfig.from_dict(
        {"intermediate_size": 14336, "num_key_value_heads": 8, "num_hidden_layers": layers}
        | {"dtype": "bfloat16"}
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        tensors = LlamaForCausalLM(config).state_dict()
    header, size = {}, 0
    for name, tensor in tensors.items():
        span = [size, size := size + 2 * tensor.numel()]
        header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    dice = np.random.default_rng(0)
    noise = dice.integers(0x3800, 0x3A00, NOISE_BYTES, np.uint16)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for done in range(0, size, NOISE_BYTES):
            first = dice.integers(NOISE_BYTES // 2)
            file.write(noise[first:][: min(size - done, NOISE_BYTES) // 2].data)
    return size


def in_child(function: Callable[..., Any], *args: object) -> Any:  # noqa: ANN401
    """This process must leave CUDA alone, to fork."""
    fork = multiprocessing.get_context("fork")
    ours, theirs = fork.Pipe()
    child = fork.Process(target=lambda: theirs.send(function(*args)))
    child.start()
    theirs.close()
    try:
        return ours.recv()
    finally:
        child.join()


def time_load(load: Load) -> tuple[float, int]:
    """Seconds until the tensors are on the device, and their checksum."""
    torch.ones(1, device=DEVICE).item()
    began = time.perf_counter()
    tensors = list(load())
    torch.cuda.synchronize()
    seconds = time.perf_counter() - began
    sums = [each.reshape(-1).view(torch.int32).sum() for each in tensors]
    return seconds, sum(map(int, sums))


def pinned_rate() -> float:
    source = torch.ones(GIB, dtype=torch.uint8, pin_memory=True)
    target = source.to(DEVICE)
    return GIB / min(time_load(lambda: [target.copy_(source, True)])[0] for _ in range(5))


def each_tensor(safe_open: Callable[..., Any], name: str) -> Iterable[torch.Tensor]:
    with safe_open(name, "pt", DEVICE) as file:
        return [file.get_tensor(key) for key in file.keys()]  # noqa: SIM118


def first_logits(load: Callable[..., Any], *args: object) -> Iterable[torch.Tensor]:
    with torch.no_grad():
        model = load(*args, device_map=DEVICE)
        return [model(torch.arange(8, device=DEVICE)[None]).logits]


def compare_loads(folder: Path, base: str, size: int) -> bool:
    path, url = str(folder / "model.safetensors"), f"{base}/model.safetensors"
    bus_rate = in_child(pinned_rate)
    print(f"{size / GIB:.1f} GiB to the device; a pinned copy has {bus_rate / 1e9:.1f} GB/s")

    def row(name: str, load: Load, checksum: int | None, runs: int = RUNS) -> tuple[float, int]:
        seconds, found = min(in_child(time_load, load) for _ in range(runs))
        rate = size / seconds
        print(f"  {name:44}{seconds:6.2f} s {rate / 1e9:6.1f} GB/s {rate / bus_rate:5.0%}")
        if checksum not in (None, found):
            sys.exit("a byte was wrong")
        return rate, found

    def whole(load_file: Callable[..., dict[str, torch.Tensor]], name: str) -> Load:
        return lambda: load_file(name, DEVICE).values()

    theirs, checksum = row("safetensors' load_file", whole(safetensors.torch.load_file, path), None)
    row("load_file, not cached, on loopback", whole(nettensors.torch.load_file, url), checksum, 1)
    ours, _ = row("load_file, cached", whole(nettensors.torch.load_file, url), checksum)
    is_met = ours >= 0.8 * bus_rate and ours >= 2 * theirs
    print(f"  {ours / bus_rate:.0%} of pinned, {ours / theirs:.1f}x safetensors: ", end="")
    print("ok" if is_met else "MISSED")

    row("load_file of the local file", whole(nettensors.torch.load_file, path), checksum, 1)
    row("safe_open, cached", lambda: each_tensor(nettensors.safe_open, url), checksum, 1)
    plain = functools.partial(first_logits, LlamaForCausalLM.from_pretrained, folder)
    row("transformers' from_pretrained and a pass", plain, None, 1)
    streamed = functools.partial(nettensors.torch.from_pretrained, LlamaForCausalLM)
    row("from_pretrained and a pass, cached", lambda: first_logits(streamed, base), None, 1)
    return bool(is_met)


def pair_ns(way: str) -> float:
    """The host's time for torch.empty and the tensor's end, with work queued on the stream."""
    if way == "install_allocator":
        nettensors.cuda.install_allocator()
    context = torch.cuda.use_mem_pool(nettensors.cuda.mem_pool()) if way == "mem_pool" else None
    times = []
    with context or torch.no_grad():
        for _ in range(5):
            torch.cuda._sleep(200_000_000)  # type: ignore[no-untyped-call]
            began = time.perf_counter()
            for _ in range(PAIRS):
                torch.empty(1 << 20, device=DEVICE)
            times.append(time.perf_counter() - began)
            torch.cuda.synchronize()
    return min(times) / PAIRS * 1e9


def main() -> int:
    if not in_child(torch.cuda.is_available):
        print("skipped: PyTorch sees no GPU")
        return 77
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        size = write_model(folder, float(sys.argv[1]) if len(sys.argv) > 1 else 8)
        if shutil.disk_usage(scratch).free < 1.5 * size:
            sys.exit(f"{scratch} has no room to cache the model: set TMPDIR to a larger disk")
        os.environ |= {"NT_CACHE_DIR": f"{scratch}/cache", "NT_CACHE_LIMIT": str(2 * size)}
        command = [str(BUILD / "testbin" / "loopback_origin"), f"root={folder}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as origin:
            try:
                assert origin.stdout
                is_met = compare_loads(folder, origin.stdout.readline().split()[0], size)
            finally:
                origin.kill()
    print("torch.empty and free of 4 MiB, on a busy stream")
    for way in ("PyTorch's own", "mem_pool", "install_allocator"):
        print(f"  {way:44}{in_child(pair_ns, way):6.0f} ns")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())

"""What PyTorch's loaders cost under the preload, in bytes and requests."""

import json
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from harness import BUILD, MIB

PRELOAD = {"LD_PRELOAD": str(BUILD / "lib" / "libnettensors_preload.so")}
LAYERS = 24
WEIGHT_BYTES = LAYERS * 2 * MIB


@pytest.fixture
def back_end():
    """Read-ahead does not depend on it."""
    return "auto"


def weights(prefix=""):
    return {f"{prefix}layers.{i}.weight": torch.full((MIB // 2,), i + 1.0) for i in range(LAYERS)}


def run(user, origin, job, **variables):
    """What loaders.py counted."""
    for file in origin.root.iterdir():
        (user.home / file.name).symlink_to(origin.url(file))
    program = Path(__file__).with_name("loaders.py")
    variables |= PRELOAD | {"CONTROL": origin.control, "OMP_NUM_THREADS": "1"}
    counts = json.loads(user(sys.executable, program, job, **variables))
    assert counts["sum"] == sum(range(1, LAYERS + 1)) * MIB // 2
    return counts


def test_weights_of_a_mapped_checkpoint_cost_little_more_than_their_bytes(user, origin):
    torch.save({"model": weights(), "optimizer": weights()}, origin.root / "checkpoint.pt")
    origin.set("delay_ms=100")
    counts = run(user, origin, "checkpoint")
    assert counts["loaded"]["bytes"] < 0.2 * WEIGHT_BYTES
    assert counts["loaded"]["most_at_once"] > 4  # the zip headers, which it reads one by one
    assert counts["used"]["bytes"] < 1.1 * WEIGHT_BYTES


def test_shards_that_do_not_fit_together_are_fetched_once_as_they_are_used(user, origin):
    tensors = list(weights("model.").items())
    for i in range(3):
        shard = dict(tensors[8 * i : 8 * (i + 1)])
        safetensors.torch.save_file(shard, origin.root / f"{i}.safetensors")
    limits = {"NT_CACHE_LIMIT": str(WEIGHT_BYTES // 2), "NT_HOST_LIMIT": str(WEIGHT_BYTES)}
    counts = run(user, origin, "shards", **limits)
    assert counts["loaded"]["bytes"] < 0.1 * WEIGHT_BYTES
    assert counts["used"]["bytes"] < 1.1 * WEIGHT_BYTES

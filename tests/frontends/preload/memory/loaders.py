"""loaders.py JOB loads weights from the working directory as users do, and sums them. It prints the
sum, and the origin's counters after each step."""

import json
import os
import sys
import urllib.request
from pathlib import Path

import safetensors
import torch


def checkpoint():
    return list(torch.load("checkpoint.pt", mmap=True)["model"].values())


def shards():
    """As transformers does: it opens all, and then goes by the natural order of the names."""
    files = [safetensors.safe_open(path, "pt") for path in sorted(Path().glob("*.safetensors"))]
    places = [(file, name) for file in files for name in file.offset_keys()]
    places.sort(key=lambda place: int(place[1].split(".")[2]))
    return [file.get_slice(name)[...] for file, name in places]


def counters():
    with urllib.request.urlopen(f"{os.environ['CONTROL']}/counters") as reply:
        return json.load(reply)


tensors = {"checkpoint": checkpoint, "shards": shards}[sys.argv[1]]()
loaded = counters()
total = sum(float(tensor.sum(dtype=torch.float64)) for tensor in tensors)
print(json.dumps({"sum": total, "loaded": loaded, "used": counters()}))

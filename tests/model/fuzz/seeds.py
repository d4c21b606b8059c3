"""Writes the fuzzers' first inputs into FOLDER/NAME. usage: python -m fuzz.seeds FOLDER"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import writers


def main(corpus):
    safetensors, index, gguf, npy, listing = folders = [
        corpus / name for name in ("safetensors", "index", "gguf", "npy", "listing")
    ]
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)

    writers.write_safetensors(safetensors / "dtypes")
    writers.write_sub_byte_safetensors(safetensors / "sub-byte")

    writers.write_gguf(gguf / "quantised")
    writers.write_gguf(gguf / "little", version=2, quantised=False)
    writers.write_gguf(gguf / "big", big_endian=True, alignment=8, quantised=False)

    for i, dtype in enumerate(writers.NPY_DTYPES):
        array = np.asfortranarray(writers.noise((2, 3), dtype))
        writers.write_npy(npy / f"dtype-{i}", array, (i % 3 + 1, 0))

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        text = writers.write_shards(scratch)[0].read_bytes()
        (index / "plain").write_bytes(text)
        (index / "windows").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
        writers.write_split_gguf(scratch / "split.gguf")
        for kind in ("safetensors", "gguf"):
            names = [f"sub/{path.name}" for path in scratch.iterdir() if kind in path.name]
            (listing / kind).write_text("\n".join(["hf://o/n/", "a.bin", "x/b.npy", *names, ""]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""scripts/demo, with a Hub that is on loopback or is not there."""

import re
import subprocess

import numpy as np
import pytest
import safetensors.numpy

from harness import BUILD, DEADLINE_S, SOURCE, running_nginx


def run_demo(nt, *words, **variables):
    """Returns the exit status, all that it printed, and the MB fetched after each step."""
    result = subprocess.run(
        [SOURCE / "scripts" / "demo", *words],
        env=nt.env | {"DEMO_BIN": str(BUILD / "bin")} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=DEADLINE_S,
    )
    fetched = [float(mb) for mb in re.findall(r"fetched so far: ([\d.]+) MB", result.stdout)]
    return result.returncode, result.stdout, fetched


@pytest.fixture
def mirror(nt, site):
    """Yields the folder of the model's files, on a mirror of the Hub."""
    commit = "c0" * 20
    folder = site / "sentence-transformers/all-MiniLM-L6-v2/resolve" / commit
    folder.mkdir(parents=True)
    (folder.parent / "main").symlink_to(commit)
    with running_nginx(site.parent / "home", site, f"add_header X-Repo-Commit {commit};") as hub:
        nt.env["HF_ENDPOINT"] = hub.base
        yield folder


def test_demo_reads_rows_then_one_tensor_then_nothing(nt, mirror):
    table = np.random.default_rng(1).standard_normal((8000, 256), np.float32)
    unit = table / np.linalg.norm(table, axis=1, keepdims=True)
    scores = unit @ unit[3000]
    tensors = {"embeddings.word_embeddings.weight": table, "encoder": np.tile(table, (3, 1))}
    safetensors.numpy.save_file(tensors, mirror / "model.safetensors")
    (mirror / "vocab.txt").write_text("".join(f"w{i}\r\n" for i in range(8000)))

    status, text, fetched = run_demo(nt, "w3000", "w7999")
    assert status == 0, text
    assert "No network" not in text
    shown = re.findall(r"^  w(\d+) +(\S+)$", text, re.MULTILINE)
    assert [int(row) for row, _ in shown] == [7999, *np.argsort(-scores)[1:6]] * 2
    assert all(abs(float(score) - scores[int(row)]) < 0.006 for row, score in shown)
    assert fetched[1] < 0.5
    assert 7.9 < fetched[2] < 9
    assert fetched[3:] == [0, 0, 0]

    status, text, _ = run_demo(nt, "unheard")
    assert status == 1
    assert "no word 'unheard'" in text


def test_demo_without_a_network_says_so_and_serves_its_own_model(nt):
    status, text, fetched = run_demo(nt, NT_OFFLINE="1")
    assert status == 0, text
    assert "No network" in text
    nearest = re.findall(r"^  (\w+) +\S+$", text.split("nearest")[1], re.MULTILINE)[:5]
    assert set(nearest) < {"queen", "prince", "princess", "monarch", "emperor", "throne"}
    assert 0 < fetched[1] < 1
    assert 4 < fetched[2] < 5
    assert fetched[3:] == [0, 0, 0]

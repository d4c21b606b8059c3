"""scripts/gpu, in a tree of its own, with a pack of programs that end as they are told."""

import os
import shutil
import subprocess

import pytest

from harness import DEADLINE_S, SOURCE

TOPS = "allocator bench cache cmake common examples frontends include model monitor private tests"
PROGRAMS = ["testbin/test_device_cuda", "testbin/bench_cuda", "bin/example_cuda"]


class Tree:
    def __init__(self, root):
        self.root = root
        shutil.copytree(SOURCE / "scripts", root / "scripts")
        for name in [*TOPS.split(), "build-gpu-pack/needed"]:
            (root / name).mkdir(parents=True)
        (root / "CMakeLists.txt").touch()
        (root / "allocator" / "alloc.c").touch()
        for name in PROGRAMS:
            self.write(f"build-gpu-pack/{name}", "echo 12 GB/s")
        self.write("path/python3", "true")
        stamp = "source scripts/lib/pack.sh; fingerprint >build-gpu-pack/fingerprint"
        subprocess.run(["bash", "-c", stamp], cwd=root, check=True)

    def write(self, name, script):
        path = self.root / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def run(self):
        result = subprocess.run(
            [self.root / "scripts" / "gpu", "figures.txt"],
            cwd=self.root / "path",
            env=os.environ | {"PATH": f"{self.root}/path:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
        )
        return result.returncode, result.stdout + result.stderr


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def test_figures_go_to_the_file(tree):
    assert tree.run()[0] == 0
    assert (tree.root / "path" / "figures.txt").read_text().count("12 GB/s") == len(PROGRAMS)


def test_stale_pack_is_refused(tree):
    (tree.root / "allocator" / "alloc.c").write_text("int changed;")
    status, output = tree.run()
    assert status == 1
    assert "was made from other sources" in output
    assert "GB/s" not in output


@pytest.mark.parametrize("status", [1, 77, 127])
def test_it_fails_if_pytorchs_part_could_not_run(tree, status):
    tree.write("path/python3", f"case $1 in *on_gpu.py) exit {status};; esac")
    assert tree.run()[0] == 1


def test_no_gpu_is_a_skip(tree):
    for name in PROGRAMS:
        tree.write(f"build-gpu-pack/{name}", "exit 77")
    tree.write("path/python3", "case $1 in *gpu.py) exit 77;; esac")
    assert tree.run()[0] == 77


def test_step_that_hangs_is_ended_and_the_rest_run(tree):
    tree.write("build-gpu-pack/testbin/test_device_cuda", "sleep 1000")
    script = tree.root / "scripts" / "gpu"
    script.write_text(script.read_text().replace('"device suite" 120', '"device suite" 1'))
    status, output = tree.run()
    assert status == 1
    assert output.count("OUT OF TIME") == 1
    assert output.count("12 GB/s") == 2

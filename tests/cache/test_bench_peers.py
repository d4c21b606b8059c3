"""The benchmark's smoke form, and its guards: a wrong byte, a missing peer, a missed goal."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from harness import BUILD, DEADLINE_S, MIB, SOURCE

HERE = SOURCE / "bench/peers"


def bench(out, *arguments):
    command = [sys.executable, HERE / "main.py", "--build", BUILD, "--out", out, *arguments]
    environment = os.environ | {"PATH": f"{SOURCE}/.tools/bin:{os.environ['PATH']}"}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=DEADLINE_S
    )


def results(out, job):
    return {result["name"]: result for result in json.loads((out / f"{job}.json").read_text())}


def test_every_contestant_runs_or_is_excused(tmp_path):
    run = bench(tmp_path, "--smoke", "shaped", "warm", "large-rows")
    assert run.returncode == 0, run.stderr
    cold = results(tmp_path, "shaped")
    for name, result in cold.items():
        if result["excuse"]:
            assert name in ("curl", "aria2c", "rclone mount"), result["excuse"]
        else:
            assert result["runs"][0]["fetched_bytes"] >= 4 * MIB
            assert result["runs"][0]["requests"] >= 1
    assert results(tmp_path, "warm")["nettensors"]["runs"][0]["fetched_bytes"] == 0
    labels = [text.text for text in ElementTree.parse(tmp_path / "peers.svg").iterfind("{*}text")]
    for name in cold:
        assert name.replace("`", "") in labels
        assert name in (tmp_path / "peers.md").read_text()


def test_threads_are_timed_over_https(tmp_path):
    run = bench(tmp_path, "--smoke", "https-threads")
    assert run.returncode == 0, run.stderr
    (cost,) = results(tmp_path, "https-threads")["nettensors, 8 threads"]["runs"]
    assert 0 < cost["busiest_seconds"] < cost["network_seconds"] + cost["serial_seconds"]
    assert cost["requests"] > 1

    command = [sys.executable, HERE / "cores.py", "--build", BUILD, "--mib", "4"]
    table = subprocess.check_output(command, text=True, timeout=DEADLINE_S).splitlines()
    assert table[4].startswith("| 1 | ")
    assert table[-1].startswith("| default, no cache | ")


def test_goals_are_judged_from_the_results_and_excuses_are_listed(tmp_path):
    def result(name, *times, excuse=""):
        return {"name": name, "runs": [{"seconds": each} for each in times], "excuse": excuse}

    ours = result("nettensors", 2.8, 2.85, 2.9)
    peers = [result("overlaps", 2.7, 2.81), result("quick", 2.7, 2.75)]
    (tmp_path / "shaped.json").write_text(json.dumps([ours, *peers]))
    (tmp_path / "far.json").write_text(json.dumps([result("nettensors", 11.5)]))
    (tmp_path / "unshaped.json").write_text(json.dumps([ours, result("curl", excuse="a | b")]))
    assert bench(tmp_path, "none").returncode == 0
    shaped, far, unshaped = (tmp_path / "goals.md").read_text().splitlines()[2:]
    assert shaped.endswith("| 94.2%; faster: quick | **missed** |")
    assert far.endswith("| 93.4% | met |")
    assert unshaped.endswith("| curl could not run | not judged |")
    assert "| curl | cannot run: a \\| b |" in (tmp_path / "peers.md").read_text()


@pytest.mark.parametrize("how", ["pointer", "batch", "fsspec"])
def test_a_wrong_byte_fails_a_contestant(origin, nt, how):
    def read(seed):
        task = [f"{origin.base}/synthetic/{MIB}/1", str(MIB), seed]
        command = [BUILD / "testbin/bench_reader", how, *task, "8"]
        if how == "fsspec":
            library = BUILD / "testbin/libbench_support.so"
            command = [sys.executable, HERE / "clients.py", how, library, *task, "1"]
        return subprocess.run(command, env=nt.env, capture_output=True, text=True)

    assert read("1").returncode == 0
    assert read("2").returncode == 1
    assert "a wrong byte" in read("2").stderr

"""nt doctor: each check passes where all is well, and fails where its subject is made to."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from subjects import SECRET, refusing, subject

from harness import DEADLINE_S, MIB, SANITIZE, SOURCE

sys.path.append(str(SOURCE / "tests" / "cache" / "origin"))
from hub_stand_in import TOKEN, Hub


def doctor(nt, *arguments, shell=None, preexec_fn=None, **variables):
    """The last finding of each check. `shell` runs first, where its mounts are seen by no other."""
    command = [nt.program, "doctor", "--json", *arguments]
    if shell:
        command = ["sh", "-ec", f'{shell}; exec "$@"', "sh", *command]
    if shell and "mount" in shell:
        if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
            pytest.skip("no mount namespace can be made here")
        command = ["unshare", "-rm", *command]
    environment = nt.env | {"NT_DEVICE": "none"} | variables
    result = subprocess.run(
        command, env=environment, preexec_fn=preexec_fn, capture_output=True, timeout=DEADLINE_S
    )
    assert SECRET.encode() not in result.stdout + result.stderr
    findings = json.loads(result.stdout)
    assert result.returncode == any(each["verdict"] == "fail" for each in findings)
    assert all(bool(each["advice"]) == (each["verdict"] != "ok") for each in findings)
    return {
        each["check"]: f"{each['verdict']}: {each['found']} -> {each['advice']}"
        for each in findings
    }


def expect(finding, verdict, *words):
    assert finding.startswith(f"{verdict}: "), finding
    assert all(word in finding for word in words), finding


def test_a_sound_machine_and_origin_pass(nt, origin):
    found = doctor(nt, f"{origin.base}/synthetic/{100 * MIB}/1", NT_FAULTS="signal")
    for check in ("faults", "cache", "spill", "host limit", "ulimit", "mappings", "ranges"):
        expect(found[check], "ok")
    expect(found["origin"], "ok", "100 MiB")
    expect(found["validator"], "ok", "ETag")
    assert "on 16" in found["speed"]
    assert "ms" in found["latency"] or "us" in found["latency"]
    assert origin.count("bytes") <= 81 * MIB
    assert nt.json("cache", "ls")["entries"] == []


def test_the_text_gives_advice_and_strict_counts_a_warning(nt):
    result = nt.run("doctor", NT_DEVICE="none", NT_CACHE_LIMIT="10M")
    assert result.returncode == 0
    assert b"\nwarn  cache limit  " in result.stdout
    assert b"  -> raise NT_CACHE_LIMIT\n" in result.stdout
    assert b"\x1b" not in result.stdout
    assert nt.run("doctor", "--strict", NT_DEVICE="none", NT_CACHE_LIMIT="10M").returncode == 1


def test_a_refused_back_end(nt):
    no_uffd = refusing("userfaultfd")
    expect(doctor(nt, preexec_fn=no_uffd)["faults"], "note", "signals, because userfaultfd")
    expect(doctor(nt, preexec_fn=no_uffd, NT_FAULTS="uffd")["faults"], "fail", "unset NT_FAULTS")
    if doctor(nt)["faults"].startswith("ok"):
        no_table = refusing("close_range")
        expect(doctor(nt, preexec_fn=no_table)["faults"], "note", "because close_range")
        expect(doctor(nt, preexec_fn=no_table, NT_FAULTS="uffd")["faults"], "warn", "zeros")


def test_no_shared_memory_for_the_live_view(nt):
    expect(doctor(nt)["nt top"], "ok")
    expect(doctor(nt, preexec_fn=refusing("shmget"))["nt top"], "warn", "not permitted")


def test_a_cache_that_cannot_be_used(nt, tmp_path):
    (tmp_path / "file").touch()
    found = doctor(nt, NT_CACHE_DIR=str(tmp_path / "file" / "cache"))
    expect(found["cache"], "fail", "Not a directory", "-> set NT_CACHE_DIR")
    expect(found["spill"], "warn", "-> set NT_SPILL_DIR")

    (nt.cache / "entries").mkdir(parents=True)
    (nt.cache / "entries").chmod(0o777)
    expect(
        doctor(nt)["cache"],
        "fail",
        "another user can write",
        "-> set NT_CACHE_DIR to a directory of your own, or chmod -R go-w it",
    )
    expect(doctor(nt, NT_CACHE_LIMIT="0")["cache"], "note", "NT_CACHE_LIMIT is 0")


def test_a_damaged_entry(nt, origin):
    nt("fetch", f"{origin.base}/synthetic/{MIB}/1")
    next(nt.cache.glob("entries/*.map")).write_bytes(b"spoilt")
    expect(doctor(nt)["cache"], "warn", "1 damaged file", "nt cache verify")


def test_unfit_file_systems(nt):
    nt.cache.mkdir()
    found = doctor(nt, shell=f"mount -t tmpfs -o size=8m none {nt.cache}")
    expect(found["file system"], "warn", "tmpfs")
    expect(found["cache limit"], "warn", "free some disk")
    found = doctor(nt, shell=f"mount -t ramfs none {nt.cache}")
    expect(found["file system"], "warn", "cannot punch holes")
    found = doctor(nt, shell=f"mount -t tmpfs -o ro none {nt.cache}")
    expect(found["cache"], "fail", "Read-only")


def test_unfit_limits(nt):
    expect(doctor(nt, shell="ulimit -f 1")["cache"], "fail", "too large")
    expect(doctor(nt, NT_HOST_LIMIT="1000000G")["host limit"], "warn", "lower NT_HOST_LIMIT")
    expect(doctor(nt, NT_HOST_LIMIT="8M")["host limit"], "warn", "raise NT_HOST_LIMIT")
    expect(doctor(nt, shell="ulimit -n 150")["descriptors"], "fail", "ulimit -n")
    expect(doctor(nt, shell="ulimit -f 20480")["ulimit"], "warn", "10 MiB", "ulimit -f")
    if not SANITIZE:  # whose shadow memory takes terabytes of addresses
        expect(doctor(nt, shell="ulimit -v 4194304")["ulimit"], "warn", "4 GiB", "ulimit -v")


@pytest.mark.skipif(bool(SANITIZE), reason="the pager's own descriptors then start at 512")
def test_files_open_unless_it_says_that_none_can(nt, origin):
    expect(doctor(nt, shell="ulimit -n 210")["descriptors"], "warn", "for 9 remote files")
    with subject(nt, prefix=["prlimit", "--nofile=210"]) as program:
        for seed in range(12):
            program("map", f"{origin.base}/synthetic/{MIB}/{seed}")
    expect(doctor(nt, shell="ulimit -n 199")["descriptors"], "fail", "for 0 remote files")
    with subject(nt, prefix=["prlimit", "--nofile=199"]) as program:
        program("map", f"{origin.base}/synthetic/{MIB}/1", outcome=b"failed")


def test_few_mappings_and_little_shared_memory(nt, tmp_path):
    (tmp_path / "count").write_text("1000\n")
    shell = f"mount --bind {tmp_path}/count /proc/sys/vm/max_map_count"
    found = doctor(nt, shell=f"{shell}; mount -t tmpfs -o size=64m none /dev/shm")
    expect(found["mappings"], "warn", "is 1000", "sysctl")
    expect(found["/dev/shm"], "warn", "64 MiB", "--shm-size")
    expect(doctor(nt, shell="mount -t tmpfs -o ro none /dev/shm")["/dev/shm"], "warn", "Read-only")


def test_a_missing_device_is_explained_and_fails_only_if_asked_for(nt, tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "OCL_ICD_VENDORS": str(tmp_path)}
    expect(doctor(nt, NT_DEVICE="cuda", **hidden)["cuda"], "fail")
    if not Path("/dev/nvidiactl").exists():
        found = doctor(nt, NT_DEVICE="auto", **hidden)
        expect(found["cuda"], "note", "there is no cuda device: no NVIDIA driver")
        expect(found["opencl"], "note", "there is no opencl device: ", "for OpenCL, install")


def test_a_driver_that_is_too_old_is_named_and_opencl_is_not_offered(nt):
    standin = str(nt.program.parents[1] / "testbin" / "standin")
    found = doctor(nt, NT_DEVICE="auto", LD_LIBRARY_PATH=standin, NT_STANDIN_DRIVER="11080")
    expect(found["cuda"], "warn", "driver is for CUDA 11.8", "nvidia-smi")
    assert "opencl" not in found


@pytest.mark.skipif(bool(SANITIZE), reason="PoCL leaks, and races with itself")
def test_a_device_is_tried_with_a_copy(nt):
    if not list(Path("/etc/OpenCL/vendors").glob("*.icd")) and not os.environ.get("CI"):
        pytest.skip("no OpenCL driver is installed")
    expect(doctor(nt, NT_DEVICE="opencl")["opencl"], "ok", "device 0 is ")
    found = doctor(nt, NT_DEVICE="opencl", NT_DEVICE_LIMIT="64K", NT_ZERO_COPY="off")
    expect(found["opencl"], "fail", "NT_DEVICE_LIMIT is 64 KiB")


@pytest.mark.parametrize(
    ("settings", "check", "verdict", "words"),
    [
        ("ranges=0", "ranges", "warn", "ignores them"),
        ("validator=none", "validator", "warn", "NT_IMMUTABLE=on"),
        ("validator=weak", "validator", "warn", "strong ETag"),
        ("validator=none&chunked=1&ranges=0", "origin", "ok", "unknown size"),
        ("validator=date", "validator", "ok", "Last-Modified"),
        ("delay_ms=260", "latency", "warn", "nt fetch"),
        ("total_rate=3000000", "speed", "warn", "nearer mirror"),
        ("fault=status&status=403", "origin", "fail", "HF_TOKEN"),
        ("fault=status&status=404", "origin", "fail", "check the name"),
        ("fault=compressed&skip=1", "ranges", "fail", "proxy"),
    ],
)
def test_an_unfit_origin(nt, origin, settings, check, verdict, words):
    origin.set(settings)
    url = f"{origin.base}/synthetic/{MIB}/1/file.bin?X-Amz-Signature={SECRET}"
    expect(doctor(nt, url, NT_TIMEOUT="3")[check], verdict, words)


def test_an_origin_that_cannot_be_reached(nt, tmp_path):
    url = nt.dead_url.replace("//", f"//user:{SECRET}@") + "/file.bin"
    expect(doctor(nt, url, NT_TIMEOUT="0.2")["origin"], "fail", "that it is up")
    expect(doctor(nt, url, NT_OFFLINE="on")["origin"], "fail", "unset NT_OFFLINE")
    expect(doctor(nt, "gopher://host/file")["origin"], "fail", "hf://")
    expect(doctor(nt, str(tmp_path / "absent"))["origin"], "fail", "No such file")
    expect(doctor(nt, str(tmp_path))["origin"], "ok", "is local")


def test_of_a_repository_the_weights_are_tried(nt, tmp_path):
    repository, commit = tmp_path / "hub" / "models" / "o" / "n", "a" * 40
    files = {"refs/main": commit.encode(), "gated": b"", f"{commit}/config.json": b"{}"}
    for name, data in (files | {f"{commit}/model.safetensors": bytes(2 * MIB)}).items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_bytes(data)
    hub = Hub(tmp_path / "hub")
    found = doctor(nt, "hf://o/n", HF_ENDPOINT=hub.url, HF_TOKEN=TOKEN)
    expect(found["origin"], "ok", "/model.safetensors", "2 MiB")
    expect(found["validator"], "ok", "commit")
    expect(found["ranges"], "ok")
    assert TOKEN not in str(found)
    expect(doctor(nt, "hf://o/n", HF_ENDPOINT=hub.url)["origin"], "fail", "HF_TOKEN")

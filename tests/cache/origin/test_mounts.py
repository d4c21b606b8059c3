"""cached:// URLs through `nt`, the preload and Python. The mount is a temporary directory."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import DEADLINE_S, MIB, SANITIZE, require_program
from in_python import python  # noqa: F401

AWKWARD = "a b%20c#d?e=f@g"
SETTLED = {"NT_IMMUTABLE": "1"}  # so that a new file is not waited for

plain_build = pytest.mark.skipif(bool(SANITIZE), reason="needs the preload or the Python package")


@pytest.fixture
def model(tmp_path):
    """Two shards and their index, under names that a web URL would have to encode."""
    folder = tmp_path / "mount" / AWKWARD
    folder.mkdir(parents=True)
    shards = {f"w{i}": f"{AWKWARD} {i}.safetensors" for i in range(2)}
    for i, (name, file) in enumerate(shards.items()):
        save_file({name: weights(i)}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return folder


def weights(seed):
    return np.random.default_rng(seed).integers(0, 256, 9 * MIB + 1, np.uint8)


def test_second_run_is_served_by_the_cache(nt, model):
    url, stats = f"cached://{model}", model.parent / "stats.json"

    def fetched_bytes():
        assert nt("cat", url, "w1", NT_STATS=str(stats)) == weights(1).tobytes()
        return json.loads(stats.read_text())["fetch.bytes"]

    assert fetched_bytes() > 9 * MIB
    assert fetched_bytes() == 0
    assert [entry["name"] for entry in nt.json("cache", "ls")["entries"]] == [
        f"{url}/{file.name}" for file in sorted(model.iterdir())
    ]
    nt("cache", "rm", url)
    assert nt.json("cache", "ls")["entries"] == []


@pytest.mark.parametrize("limit", ["0", "4MiB"])
def test_file_is_read_through_a_cache_that_is_smaller(nt, model, limit):
    result = nt.run("cat", f"cached://{model}", "w0", NT_CACHE_LIMIT=limit, **SETTLED)
    assert (result.returncode, result.stdout) == (0, weights(0).tobytes())


def test_rewritten_file_is_not_served_from_the_cache(nt, tmp_path):
    file = tmp_path / "file"
    file.write_bytes(b"old")
    before = file.stat()
    assert nt("cat", f"cached://{file}") == b"old"
    file.write_bytes(b"new")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert nt("cat", f"cached://{file}", **SETTLED) == b"new"


@pytest.mark.parametrize("offline", ["0", "1"])
def test_cached_copy_is_refused_to_whoever_cannot_read_the_file(nt, model, offline):
    url = f"cached://{model}/{AWKWARD} 0.safetensors"
    nt("fetch", "--quiet", url, **SETTLED)
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    model.chmod(0)  # which leaves the file's version as it is
    result = subprocess.run(
        [*powerless, nt.program, "cat", url],
        env=nt.env | SETTLED | {"NT_OFFLINE": offline},
        capture_output=True,
        timeout=DEADLINE_S,
    )
    model.chmod(0o700)
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"Permission denied" in result.stderr


def test_doctor_tries_a_cached_url(nt, tmp_path):
    file = tmp_path / "weights.bin"
    file.write_bytes(bytes(16 * MIB))

    def findings(url):
        output = nt.run("doctor", "--json", url, NT_DEVICE="none", **SETTLED).stdout
        return {each["check"]: each for each in json.loads(output)}

    assert "mapped in place" in findings(f"cached://{file}")["speed"]["found"]
    assert "is mounted" in findings(f"cached://{file}x")["origin"]["advice"]


@pytest.mark.skipif(bool(SANITIZE), reason="sanitizers do not run under strace")
@pytest.mark.parametrize(
    ("prefix", "fault", "check", "words"),
    [
        ("", "statfs:signal=STOP", "origin", "the file system does not answer"),
        ("cached://", "mmap:signal=BUS", "speed", "cannot be mapped (Input/output error)"),
    ],
)
def test_doctor_outlasts_a_mount_that_hangs_or_fails(nt, tmp_path, prefix, fault, check, words):
    file = tmp_path / "weights.bin"
    file.write_bytes(bytes(16 * MIB))
    strace = [require_program("strace"), "-fo", os.devnull, "-P", file, "-e", f"inject={fault}"]
    result = subprocess.run(
        [*strace, nt.program, "doctor", "--json", f"{prefix}{file}"],
        env=nt.env | SETTLED | {"NT_DEVICE": "none"} | ({} if prefix else {"NT_TIMEOUT": "1"}),
        capture_output=True,
        timeout=DEADLINE_S,
    )
    assert words in {each["check"]: each["found"] for each in json.loads(result.stdout)}[check]


@pytest.mark.skipif(bool(SANITIZE), reason="sanitizers do not run under strace")
@pytest.mark.parametrize("prefix", ["", "cached://"])
@pytest.mark.parametrize("failing", [".", "encoder"])
def test_listing_that_breaks_off_is_an_error(nt, tmp_path, prefix, failing):
    folder = tmp_path / "mount"
    (folder / "encoder").mkdir(parents=True)
    for name in ("model.safetensors", "encoder/model.safetensors"):
        save_file({"w": np.zeros(1)}, folder / name)
    strace = [require_program("strace"), "-fo", os.devnull, "-P", folder / failing]
    strace += ["-e", "inject=getdents64:error=EIO:when=2+"]
    result = subprocess.run(
        [*strace, nt.program, "ls", f"{prefix}{folder}"],
        env=nt.env | SETTLED,
        capture_output=True,
        timeout=DEADLINE_S,
    )
    assert (result.returncode, result.stdout) == (1, b"")
    assert f"{folder / failing} cannot be read: Input/output error" in result.stderr.decode()


@plain_build
def test_programs_read_urls_and_symlinks(nt, model, tmp_path):
    odd = model / "ends in a space "
    odd.write_bytes(b"odd")
    nt("link", f"cached://{model}", tmp_path / "links", **SETTLED)
    nt("link", f"cached:{odd}", tmp_path / "lone", **SETTLED)
    assert os.readlink(tmp_path / "lone") == f"cached://{odd}"
    for file in model.iterdir():
        link = tmp_path / "links" / file.name
        assert nt("run", "--", "cat", link, **SETTLED) == file.read_bytes()

    code = """if True:
        import os, pathlib, sys
        url, link = sys.argv[1:]
        for path in (url, pathlib.Path(url), os.path.abspath(url), os.path.realpath(link)):
            assert open(path, "rb").read() == b"odd", path
        assert not os.path.exists(url + "x")"""
    nt("run", "--", sys.executable, "-c", code, f"cached://{odd}", tmp_path / "lone", **SETTLED)


def _read_replace_read(folder):
    import nettensors

    model = nettensors.open(f"cached://{folder}")
    is_right = np.array_equal(model["w0"].numpy(), weights(0))
    save_file({"w1": weights(2)}, f"{folder}/{AWKWARD} 1.safetensors")
    with pytest.raises(nettensors.ChangedError):
        model["w1"][8 * MIB :].numpy()
    return is_right


@plain_build
@pytest.mark.parametrize("back_end", ["signal"])
def test_replaced_shard_fails_loudly(python, model):  # noqa: F811
    for path in (model, *model.iterdir()):
        path.chmod(0o777)
    assert python(_read_replace_read, model, **SETTLED)

"""nt cache: looking at the cache and looking after it."""

import subprocess
import time

import numpy as np
import pytest
import safetensors.numpy

from harness import DEADLINE_S, MIB

SIZE = 4 * MIB
CONTENT = {
    name: np.random.default_rng(i).bytes(SIZE) for i, name in enumerate(["a/x", "a/y", "ab/z"])
}


@pytest.fixture
def urls(nt, site, origin):
    """Three cached files."""
    for name, content in CONTENT.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_bytes(content)
        nt("fetch", origin.url(site / name))
    return [origin.url(site / name) for name in CONTENT]


def figures(nt, field, *arguments):
    entries = nt.json("cache", "ls", *arguments)["entries"]
    return {entry["name"]: entry[field] for entry in entries if entry[field]}


def spoil(nt, content, offset):
    """Flips a byte of the cache's file that holds `content`, wherever in it that starts."""
    for path in nt.cache.rglob("*"):
        start = path.read_bytes().find(content[:64]) if path.is_file() else -1
        if start >= 0:
            with open(path, "r+b") as file:
                file.seek(start + offset)
                file.write(bytes([content[offset] ^ 1]))
            return
    pytest.fail("the cache does not hold it")


def test_cache_that_does_not_exist_is_empty(nt):
    assert nt.json("cache", "ls")["entries"] == []
    assert nt("cache", "ls").startswith(b"0 files; ")
    assert nt("cache", "verify") == nt("cache", "rm", "--all") == b""
    assert nt("cache", "prune").startswith(b"freed 0 B")


def test_ls_shows_what_is_held_beside_the_size(nt, site, origin):
    np.save(site / "t.npy", np.ones((SIZE // 1024, 1024), np.uint8))
    url = origin.url(site / "t.npy")
    nt("ls", url)
    report = nt.json("cache", "ls", NT_CACHE_LIMIT="1GiB")
    (entry,) = report["entries"]
    assert (entry["name"], entry["size"], entry["held_bytes"]) == (url, SIZE + 128, 65536)
    assert abs(entry["last_use"] - time.time()) < DEADLINE_S
    assert (report["folder"], report["limit_bytes"]) == (str(nt.cache), 1024 * MIB)
    assert 65536 <= report["disk_bytes"] < MIB
    row = nt("cache", "ls").decode().splitlines()[1].split()
    assert row[:6] + row[-2:] == [entry["key"][:8], "64", "KiB", "4", "MiB", "-", "ago", url]


def test_entries_are_named_by_url_by_folder_or_by_key(nt, origin, urls):
    assert list(figures(nt, "size", urls[1])) == urls[1:2]
    assert list(figures(nt, "size", f"{origin.base}/a")) == urls[:2]
    assert list(figures(nt, "size", f"{origin.base}/a/")) == urls[:2]
    assert list(figures(nt, "size", figures(nt, "key")[urls[2]][:8])) == urls[2:]


def test_rm_removes_only_what_is_named_and_ours(nt, origin, urls):
    foreign = [path / "notes.txt" for path in [nt.cache, *nt.cache.rglob("*")] if path.is_dir()]
    for path in foreign:
        path.write_text("mine")
    assert "holds nothing of" in nt.fails("cache", "rm", urls[0], f"{origin.base}/typo")
    assert list(figures(nt, "held_bytes")) == urls
    assert nt("cache", "rm", urls[0]).decode() == f"{urls[0]}: removed 4 MiB\n"
    assert list(figures(nt, "held_bytes")) == urls[1:]
    nt("cache", "rm", "--all")
    nt("cache", "prune", "--keep", "0")
    assert figures(nt, "held_bytes") == {}
    assert all(path.read_text() == "mine" for path in foreign)


def test_verify_drops_a_bad_block_which_is_then_fetched_again(nt, origin, urls):
    assert nt("cache", "verify").decode().splitlines() == [f"{url}: ok, 64 blocks" for url in urls]
    spoil(nt, CONTENT["a/y"], MIB + 5)
    result = nt.run("cache", "verify")
    assert result.returncode == 1
    assert f"{urls[1]}: dropped 1 bad block, and kept 63\n" in result.stdout.decode()
    nt("cache", "verify")
    origin.command("reset")
    assert bool(nt("cat", urls[1]) == CONTENT["a/y"])
    assert origin.count("bytes") == 65536


def test_prune_takes_the_oldest_first(nt, urls):
    nt("cache", "prune")
    nt("cache", "prune", "--unused", "1d")
    assert figures(nt, "held_bytes") == dict.fromkeys(urls, SIZE)
    nt("cache", "prune", "--keep", "9MiB")
    held = figures(nt, "held_bytes")
    assert nt.json("cache", "ls")["disk_bytes"] <= 9 * MIB
    assert held.get(urls[0], 0) < held[urls[2]] == SIZE
    nt("cache", "prune", "--unused", "0")
    assert figures(nt, "held_bytes") == {}


def test_pinned_files_survive_until_unpinned(nt, urls):
    nt("cache", "pin", urls[0])
    nt("fetch", "--pin", urls[2])
    nt("cache", "prune", "--keep", "0")
    pinned = {urls[0]: SIZE, urls[2]: SIZE}
    assert figures(nt, "held_bytes") == figures(nt, "pinned_bytes") == pinned
    nt("cache", "unpin", urls[0])
    nt("cache", "prune", "--keep", "0")
    assert figures(nt, "held_bytes") == {urls[2]: SIZE}


def test_fetch_pins_single_tensors_and_their_header(nt, site, origin):
    tensors = {name: np.ones(SIZE, np.uint8) for name in "ab"}
    safetensors.numpy.save_file(tensors, site / "m")
    url = origin.url(site / "m")
    nt("fetch", url)
    nt("fetch", "--pin", url, "b")
    nt("cache", "prune", "--keep", "0")
    assert SIZE <= figures(nt, "held_bytes")[url] < 2 * SIZE
    assert bool(nt("cat", url, "b", NT_OFFLINE="1") == tensors["b"].tobytes())


def test_reader_gets_right_bytes_while_its_entry_is_removed(nt, site, origin):
    content = np.random.default_rng(9).bytes(24 * MIB)
    (site / "large").write_bytes(content)
    url = origin.url(site / "large")
    nt("fetch", url)
    with nt.start("cat", url, stdout=subprocess.PIPE) as reader:
        start = reader.stdout.read(1)
        assert figures(nt, "in_use") == {url: True}
        nt("cache", "verify")
        nt("cache", "rm", url)
        assert bool(start + reader.stdout.read() == content)
        assert reader.wait(DEADLINE_S) == 0

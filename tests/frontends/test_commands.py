"""nt ls, cat and fetch, as a shell and a terminal see them."""

import contextlib
import json
import os
import pty
import signal
import struct
import subprocess

import numpy as np
import pytest
import safetensors.numpy

import writers
from harness import DEADLINE_S, MIB, wait_until

COMMANDS = ["ls", "cat", "fetch"] + [
    f"cache {word}" for word in ("ls", "verify", "prune", "rm", "pin", "unpin")
]
TENSORS = {name: writers.noise((512, 1024), np.float32, i) for i, name in enumerate("abcd")}


@pytest.fixture
def path(site):
    safetensors.numpy.save_file(TENSORS, site / "model.safetensors")
    return site / "model.safetensors"


@pytest.fixture
def url(origin, path):
    return origin.url(path)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(nt, command):
    text = nt(*command.split(), "--help").decode()
    assert text.startswith(f"usage: nt {command} ")
    assert f"examples:\n  nt {command}" in text
    assert nt("help", *command.split()).decode() == text
    assert f"\n  {command} " in nt("--help").decode()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("list", "no command 'list'"),
        ("cache clear", "no command 'cache clear'"),
        ("ls", "takes URL"),
        ("ls x --jason", "no option --jason"),
        ("ls x -j", "no option -j"),
        ("ls x --json=1", "--json takes no value"),
        ("cat x y z", "takes URL [TENSOR]"),
        ("cat x y --rows 1 --safetensors", "no --rows"),
        ("cat x y --rows", "--rows needs a value"),
        ("cat x --rows 1", "--rows needs a tensor"),
        ("cat x y --rows 3:2", "not '3:2'"),
        ("cat x y --rows=-1", "not '-1'"),
        ("cache rm", "either entries or --all"),
        ("cache rm x --all", "either entries or --all"),
        ("cache prune --keep lots", "not 'lots'"),
    ],
)
def test_bad_command_line_exits_with_2(nt, arguments, words):
    assert words in nt.fails(*arguments.split(), status=2)


def test_no_command_shows_the_usage(nt):
    result = nt.run()
    assert (result.returncode, result.stdout, result.stderr) == (2, b"", nt("--help"))
    assert nt("--version").startswith(b"nt 0.")


@pytest.mark.parametrize("command", ["ls", "cat", "fetch"])
def test_failure_exits_with_1_and_keeps_secrets(nt, origin, command):
    message = nt.fails(command, origin.base.replace("//", "//me:secret@") + "/gone?sig=secret")
    assert "404" in message
    assert "secret" not in message
    assert "127.0.0.1" in nt.fails(command, f"{nt.dead_url}/model", NT_TIMEOUT="0.2")
    assert "NT_CACHE_LIMIT" in nt.fails(command, f"{origin.base}/x", NT_CACHE_LIMIT="plenty")


def test_ls_prints_a_table(nt, site):
    index, _ = writers.write_shards(site, names=["one", "two"])
    assert nt("ls", index, "*.bias", "layers.1.*").decode().splitlines() == [
        "NAME             DTYPE  SHAPE         SIZE  FILE",
        "layers.0.bias    F16    [4]            8 B  one",
        "layers.1.weight  F32    [4, 6]        96 B  two",
        "layers.1.bias    F16    [4]            8 B  two",
        "3 tensors, 112 B, in 2 files",
    ]


def test_ls_json_has_the_fixed_fields(nt, url, path):
    offset = path.stat().st_size - 2 * MIB
    assert nt.json("ls", url, "d") == [
        {"name": "d", "dtype": "F32", "shape": [512, 1024]}
        | {"offset": offset, "bytes": 2 * MIB, "file": "model.safetensors"}
    ]


def test_ls_shortens_long_metadata(nt, site):
    writer = writers.gguf.GGUFWriter(site / "m", "test")
    writer.add_array("tokens", list("abcdefghij"))
    writer.add_float32("epsilon", 1e-5)
    writers.finish_gguf(writer)
    assert nt("ls", "--metadata", site / "m").decode().splitlines()[1:] == [
        'tokens                ["a", "b", "c", "d", "e", "f", "g", "h", and 2 more]',
        "epsilon               1e-05",
    ]
    assert nt.json("ls", site / "m") == []


def test_names_are_text_on_a_terminal_and_in_json(nt, site):
    name = 'a\x1b]0;x\x07\n\x7f\x9b"\\ é'
    header = {name: writers.entry(0, 1), "__metadata__": {name: name}}
    (site / "m\x1b").write_bytes(writers.raw_safetensors(header, b"x"))
    for options in ([], ["--json"], ["--metadata"], ["--metadata", "--json"]):
        lines = nt("ls", site / "m\x1b", *options).decode().split("\n")
        assert all(line.isprintable() for line in lines)
    assert nt.names(site / "m\x1b") == [name]
    assert nt("cat", site / "m\x1b", name) == b"x"


def test_name_that_is_not_utf8_still_gives_json(nt, site):
    header = struct.pack("<4sIQQQ2sIIQ", b"GGUF", 3, 1, 0, 2, b"a\xff", 0, 0, 0)
    (site / "m").write_bytes(header.ljust(68, b"\0"))
    assert nt.names(site / "m") == ["a\\xff"]


def test_unknown_tensor_gets_a_hint(nt, site):
    index, _ = writers.write_shards(site)
    assert "no tensor '1.BIAS', but it has 'layers.1.bias'" in nt.fails("cat", index, "1.BIAS")
    assert "no tensor 'x*'" in nt.fails("fetch", index, "layers.*", "x*")


def test_cat_writes_any_file(nt, site, origin, url, path):
    assert nt("cat", url) == path.read_bytes()
    (site / "empty").write_bytes(b"")
    assert nt("cat", origin.url(site / "empty")) == b""


def test_cat_fetches_only_its_tensor(nt, origin, url):
    assert nt("cat", url, "b") == TENSORS["b"].tobytes()
    assert origin.count("bytes") <= 2 * MIB + 3 * 65536


def test_cat_writes_rows(nt, site, url):
    slices = {"7": np.s_[7], "10:20": np.s_[10:20], ":2": np.s_[:2], "510:": np.s_[510:]}
    for text, rows in slices.items():
        assert nt("cat", url, "c", "--rows", text) == TENSORS["c"][rows].tobytes()
    assert "it has 512" in nt.fails("cat", url, "c", "--rows", "500:513")
    np.save(site / "f.npy", np.asfortranarray(np.ones((2, 3))))
    assert "by columns" in nt.fails("cat", site / "f.npy", "f", "--rows", "1")


@pytest.mark.parametrize("limit", ["16MiB", "0"])
def test_cat_streams_a_file_larger_than_the_cache(nt, site, origin, limit):
    content = np.random.default_rng(1).bytes(96 * MIB + 1)
    (site / "large").write_bytes(content)
    result = nt.run("cat", origin.url(site / "large"), NT_CACHE_LIMIT=limit)
    assert (result.returncode, result.stderr) == (0, b"")
    assert bool(result.stdout == content)
    assert origin.count("bytes") <= 1.5 * len(content)


def test_closed_pipe_ends_cat_quietly(nt, url):
    with nt.start("cat", url, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.wait(DEADLINE_S), process.stderr.read()) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize("command", ["ls", "cat", "fetch"])
def test_full_disk_is_a_failure(nt, url, command):
    with open("/dev/full", "wb") as full:
        result = nt.run(command, url, stdout=full)
    assert result.returncode == 1
    assert result.stderr == b"nt: cannot write to standard output: No space left on device\n"


def test_closed_output_is_a_failure_and_spoils_nothing(nt, url, path):
    result = subprocess.run(["sh", "-c", '"$0" cat "$1" >&- 2>&-', nt.program, url], env=nt.env)
    assert result.returncode == 1
    assert nt("cat", url) == path.read_bytes()


def test_fetched_model_works_offline(nt, site, origin):
    index, tensors = writers.write_shards(site)
    assert nt("fetch", origin.url(index)).startswith(b"4 files, ")
    origin.command("reset")
    output = nt("cat", origin.url(index), "layers.2.weight", NT_OFFLINE="1")
    assert output == tensors["layers.2.weight"].tobytes()
    assert origin.count("connections") == 0


def test_fetch_takes_only_what_matches_and_is_missing(nt, origin, url):
    assert nt("fetch", url, "[ac]", "a").startswith(b"2 tensors, 4 MiB, ready; ")
    assert 4 * MIB <= origin.count("bytes") <= 4 * MIB + 4 * 65536
    assert nt("fetch", url, "c") == b"1 tensor, 2 MiB, ready; fetched 0 B\n"
    assert nt("cat", url, "c", NT_OFFLINE="1") == TENSORS["c"].tobytes()
    assert "NT_OFFLINE" in nt.fails("cat", url, "b", NT_OFFLINE="1")


def test_fetch_takes_any_file_but_not_a_broken_model(nt, site, origin, path):
    for name, content in {"vocab.txt": b"word\n", "config.json": b"{}", "empty": b""}.items():
        (site / name).write_bytes(content)
        assert nt("fetch", "--quiet", origin.url(site / name)) == b""
        assert nt("cat", origin.url(site / name), NT_OFFLINE="1") == content
    os.truncate(path, MIB)
    assert "truncated" in nt.fails("fetch", origin.url(path))


def test_fetch_fails_if_the_cache_is_too_small(nt, url):
    result = nt.run("fetch", url, NT_CACHE_LIMIT="4MiB")
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"NT_CACHE_LIMIT" in result.stderr


@contextlib.contextmanager
def on_terminal(nt, *arguments):
    """Yields the process, whose standard error is a terminal, and a function that reads that."""
    ours, theirs = pty.openpty()

    def read(until=None):
        shown = b""
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while not (until and until in shown):
                shown += os.read(ours, 4096)
        return shown

    with nt.start(*arguments, stdout=subprocess.DEVNULL, stderr=theirs) as process:
        os.close(theirs)
        yield process, read
    os.close(ours)


@pytest.mark.parametrize("command", ["cat", "fetch"])
def test_progress_bar_shows_on_a_terminal_and_is_wiped(nt, url, command):
    with on_terminal(nt, command, url) as (process, read):
        shown = read()
        assert process.wait(DEADLINE_S) == 0
    assert b"100% [####" in shown
    assert shown.endswith(b"\r\x1b[K")
    with on_terminal(nt, command, url, "--quiet") as (_, read):
        assert read() == b""


def test_ctrl_c_ends_a_stalled_fetch_and_spoils_nothing(nt, origin, url, path):
    nt("ls", url)
    origin.set("fault=stall&skip=1")
    with on_terminal(nt, "fetch", url) as (process, read):
        wait_until(lambda: origin.count("faults"))
        shown = read(until=b"% [")
        process.send_signal(signal.SIGINT)
        assert (shown + read()).endswith(b"\r\x1b[K")
        assert process.wait(DEADLINE_S) == -signal.SIGINT
    origin.set("fault=none")
    assert nt("cat", url) == path.read_bytes()


def test_statistics_are_written_at_exit(nt, site, origin, url):
    nt("cat", url, "a", NT_STATS=str(site / "stats"))
    assert json.loads((site / "stats").read_text())["fetch.bytes"] == origin.count("bytes")

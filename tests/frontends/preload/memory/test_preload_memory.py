"""Mappings, signals and writes under the preload, as the scenarios of memory_guest play them."""

import json
import mmap
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from harness import BUILD, DEADLINE_S, MIB, wait_until

GUEST = BUILD / "testbin" / "memory_guest"
PRELOAD = {"LD_PRELOAD": str(BUILD / "lib" / "libnettensors_preload.so")}
SMALL_CACHE = {"NT_CACHE_LIMIT": "3M"}
SMALL_MACHINE = SMALL_CACHE | {"NT_HOST_LIMIT": "6M"}  # or memory would make up for the cache
SIZE = 6 * MIB + 100
SCENARIOS = [
    name
    for source in sorted(Path(__file__).parent.glob("*.c"))
    for name in re.findall(r"^SCENARIO\((\w+)\)", source.read_text(), re.MULTILINE)
]


class Guest:
    def __init__(self, user, origin):
        self.user = user
        self.copy = origin.root / "file"
        self.copy.write_bytes(np.random.default_rng(0).bytes(SIZE))
        self.link = user.home / "link"
        self.link.symlink_to(origin.url(self.copy))

    def play(self, scenario, **variables):
        """What it logs; it must succeed."""
        result = self.user.run(GUEST, scenario, self.link, self.copy, **PRELOAD | variables)
        assert result.returncode == 0, result.stderr.decode()
        return result.stderr.decode()

    def play_with_pauses(self, scenario, *in_pauses, **variables):
        """Calls one of `in_pauses` each time that the scenario pauses."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = (GUEST, scenario, self.link, self.copy)
        with self.user.start(*command, variables=PRELOAD | variables, bufsize=0, **pipes) as guest:
            for act in in_pauses:
                assert guest.stdout.read(1) == b"\n", guest.stderr.read().decode()
                act()
                guest.stdin.write(b"\n")
            log = guest.communicate(timeout=DEADLINE_S)[1].decode()
        assert guest.returncode == 0, log
        return log


@pytest.fixture
def guest(user, origin):
    return Guest(user, origin)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_link_acts_as_a_local_file(guest, scenario):
    guest.user(GUEST, scenario, guest.copy, guest.copy)
    guest.play(scenario, **SMALL_MACHINE)


def test_calls_through_syscall_are_served_alike(guest):
    order = f"{BUILD / 'testbin' / 'libvia_syscall.so'}:{PRELOAD['LD_PRELOAD']}"
    for scenario in (
        "a_hole_belongs_to_whoever_takes_it",
        "protections_hold_page_by_page",
        "dontneed_brings_back_the_files_bytes",
        "mremap_keeps_what_was_written",
        "the_kernel_can_write_into_a_private_mapping",
        "locks_come_and_go",
        "write_and_pwrite_are_whole",
        "writev_gathers_from_anywhere",
    ):
        guest.play(scenario, **SMALL_MACHINE, LD_PRELOAD=order)


@pytest.mark.parametrize("where", ["memory", "a snapshot"])
def test_mappings_are_the_same_outside_the_cache(guest, origin, where):
    if where == "a snapshot":
        origin.set("validator=none")
    for scenario in (
        "a_shared_mapping_can_never_be_written",
        "past_the_end_are_zeros_and_then_bus_errors",
        "dontneed_brings_back_the_files_bytes",
        "random_calls_do_what_they_do_to_a_local_file",
        "write_and_pwrite_are_whole",
    ):
        guest.play(scenario, NT_CACHE_LIMIT="0")


def test_mappings_of_a_file_with_no_validator_share_it_and_count(guest, origin):
    origin.set("validator=none")
    script = f"""if True:
        import mmap, os, re
        def held():
            return int(re.search(r"Pss_Shmem: *(\\d+)", open("/proc/self/smaps_rollup").read())[1])
        right = open({str(guest.copy)!r}, "rb").read()
        with open("link", "rb") as file:
            ways = 5 * [mmap.ACCESS_READ, mmap.ACCESS_COPY]
            mappings = [mmap.mmap(file.fileno(), 0, access=way) for way in ways]
        mappings[1][0] ^= 1
        assert [each[:] == right for each in mappings] == [True, False] + 8 * [True]
        assert held() << 10 < 1.1 * {SIZE}
        if not os.fork():
            os._exit(mappings[0][:] != right)
        assert os.wait()[1] == 0
        print(flush=True)
        for each in mappings[1::2]:
            each[:] = bytes({SIZE})"""
    result = guest.user.run(sys.executable, "-c", script, **PRELOAD, NT_HOST_LIMIT="24M")
    assert (result.stdout, result.returncode) == (b"\n", -signal.SIGBUS), result.stderr.decode()
    assert b"a private write needs" in result.stderr


def test_populate_returns_at_once_and_fetches_everything(guest, origin):
    def let_it_all_arrive():
        origin.set("hold=0")
        wait_until(lambda: origin.count("bytes") >= SIZE)

    steps = (lambda: origin.set("hold=1"), let_it_all_arrive)
    assert guest.play_with_pauses("read_ahead_does_not_block", *steps) == ""


def test_populate_of_more_than_the_cache_holds_is_bounded(guest, origin):
    def look():
        wait_until(lambda: origin.count("bytes") >= MIB)
        assert origin.count("bytes") <= 3 * MIB

    guest.play_with_pauses("read_ahead_does_not_block", lambda: None, look, **SMALL_MACHINE)


def test_locked_pages_stay_while_the_rest_is_evicted(guest, origin):
    variables = SMALL_MACHINE | {"NT_TIMEOUT": "1"}
    guest.play_with_pauses("locked_pages_need_no_origin", lambda: origin.set("down=1"), **variables)


def test_mlock_of_more_than_the_cache_holds_warns_and_goes_on(guest):
    assert "mlock may keep 1.5 MiB" in guest.play("lock_all_of_it", **SMALL_MACHINE)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may lock so much")
def test_mlockall_fetches_nothing(guest, origin):
    def look():
        assert origin.count("bytes") == 0

    guest.user.prefix = []
    os.chown(guest.user.home, 0, 0)
    guest.play_with_pauses("lock_the_whole_process", look)


def test_memory_from_the_library_can_be_written_out_too(guest):
    script = f"""if True:
        import ctypes, os
        allocate = ctypes.CDLL(None).nt_alloc_remote
        allocate.restype = ctypes.POINTER(ctypes.c_char * {SIZE - 5})
        allocate.argtypes = ctypes.c_char_p, ctypes.c_uint64, ctypes.c_size_t
        os.write(1, allocate(os.readlink(b"link"), 5, {SIZE - 5}).contents)"""
    written = guest.user(sys.executable, "-c", script, **PRELOAD | SMALL_CACHE)
    assert written == guest.copy.read_bytes()[5:]


def test_taking_tensors_as_torch_does_fetches_them_and_the_next(user, origin):
    path = origin.root / "model.safetensors"
    safetensors.numpy.save_file({f"{i:02}": np.zeros(3 * MIB, np.uint8) for i in range(16)}, path)
    script = f"""if True:
        import mmap, sys
        file = open({origin.url(path)!r}, "rb")
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        for line in sys.stdin:
            print(mapping[len(mapping) - int(line) * 3 * {MIB}], flush=True)"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with user.start(sys.executable, "-c", script, variables=PRELOAD, **pipes) as program:
        for tensor in (16, 15, 14):  # from the end
            assert origin.count("bytes") < 2 * MIB
            program.stdin.write(b"%d\n" % tensor)
            assert program.stdout.readline() == b"0\n"
        wait_until(lambda: origin.count("bytes") >= 12 * 3 * MIB)


def test_statistics_follow_a_partial_munmap(guest):
    guest.play("unmap_the_middle_and_write_the_end", NT_STATS="stats.json")
    statistics = json.loads((guest.user.home / "stats.json").read_text())
    assert statistics["alloc.remote_bytes"] == -(-SIZE // mmap.PAGESIZE) * mmap.PAGESIZE - MIB
    assert (statistics["map.dirty_bytes.peak"], statistics["map.dirty_bytes"]) == (2 << 16, 1 << 16)


def test_a_failed_fetch_is_efault_in_a_write_and_sigbus_in_a_touch(guest, origin):
    def refuse():
        origin.set("fault=status&status=404")

    log = guest.play_with_pauses("what_cannot_be_fetched_fails_loudly", refuse).splitlines()
    assert len(log) == 2
    assert all("404" in line and "/file" in line for line in log)

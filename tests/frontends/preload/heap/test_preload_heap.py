"""The preload's heap. The C programs beside this file hold the scenarios, and their checks."""

import ctypes.util
import json
import mmap
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, MIB, User, require_program

PRELOAD = str(BUILD / "lib" / "libnettensors_preload.so")
JEMALLOC = "libjemalloc.so.2"


@pytest.fixture
def guest(nt):
    """An ordinary user, for whom the back end makes no difference."""
    return User(nt, "auto")


def preloaded(user, *command, preload=PRELOAD, **variables):
    """Only the command is preloaded, and not what makes the user."""
    return user.run("env", f"LD_PRELOAD={preload}", *command, **variables)


def output_of(result):
    assert (result.returncode, result.stderr.decode()) == (0, ""), result.stdout
    return result.stdout.decode()


def scenario(name):
    program, function = name.split(":")
    return BUILD / "testbin" / f"heap_{program}", function


@pytest.mark.parametrize(
    "name",
    [
        "calls:only_large_blocks_are_tracked",
        "calls:odd_cases_get_glibcs_answers",
        "calls:realloc_crosses_the_threshold_both_ways",
        "calls:sized_frees_take_any_block",
        "calls:jemallocs_interface_takes_any_block",
        "calls:mallinfo_and_trim_see_both_heaps",
        "sizes:huge_calloc_takes_only_what_is_touched",
        "sizes:growing_block_seldom_moves",
        "sizes:moved_block_stays_untouched",
        "sizes:address_space_may_be_rationed_later",
        "reuse:freed_pages_are_plain_again",
        "reuse:pages_that_realloc_leaves_are_plain_again",
        "life:blocks_outlive_the_preloads_constructor_and_destructor",
        "life:threads_share_blocks_while_one_forks",
        "life:forked_child_has_its_own_copy",
        "life:malloc_is_no_cancellation_point",
        "life:child_of_a_thread_ends_when_that_returns",
        "linked:one_allocator_and_one_set_of_statistics",
        "linked:threads_that_the_librarys_start_have_its_heap",
        "own_malloc:keeps_every_block",
    ],
)
def test_scenario(guest, name):
    output_of(preloaded(guest, *scenario(name)))


@pytest.mark.parametrize(
    "name",
    [
        "reuse:plug_in_with_large_storage_is_loaded_again",
        "reuse:child_frees_the_storage_of_its_parents_threads",
    ],
)
def test_loader_may_free_large_thread_local_storage(guest, name):
    plug_in = str(BUILD / "testbin" / "libheap_plug_in.so")
    output_of(preloaded(guest, *scenario(name), PLUG_IN=plug_in))


def test_glibc_gives_the_answers_that_are_asked_of_us(guest):
    guest(*scenario("calls:only_large_blocks_are_tracked"))
    guest(*scenario("calls:odd_cases_get_glibcs_answers"))


@pytest.mark.parametrize("name", ["life:leave_main", "life:leave_main_after_a_large_block"])
def test_process_ends_with_the_last_of_its_own_threads(guest, name):
    assert output_of(preloaded(guest, *scenario(name), NT_LIVE="1")) == "last thread\nexit\n"


@pytest.mark.parametrize(
    "name",
    [
        "linked:handler_that_interrupts_malloc_may_touch",
        "linked:fork_handler_may_wait_for_a_touch",
        "own_malloc:reads_a_url",
    ],
)
def test_remote_memory_is_served(user, origin, name):
    variables = {"FILE_URL": f"{origin.base}/synthetic/{2048 * MIB}/1", "NT_TIMEOUT": "30"}
    output_of(preloaded(user, *scenario(name), MALLOC_CONF="narenas:1,tcache:false", **variables))


# ---- Memory in use


@pytest.mark.parametrize(
    "pattern",
    [
        "sparse_blocks",
        "sparse_blocks_that_grow",
        "sparse_block_after_full_ones",
        "sparse_and_full_blocks_in_turn",
        "zeroed_blocks_that_are_only_read",
        "buffers_that_grow_by_realloc",
        "buffers_that_grow_by_copying",
    ],
)
def test_peak_memory_is_near_glibcs(guest, pattern):
    command = scenario(f"footprint:{pattern}")
    assert int(output_of(preloaded(guest, *command))) <= 1.3 * int(guest(*command)) + 64 * MIB


def test_small_blocks_go_back_while_the_program_is_idle(guest):
    command = scenario("footprint:small_blocks_go_back_when_idle")
    output_of(preloaded(guest, *command, NT_CHUNK_IDLE="50ms"))


@pytest.mark.skipif(
    mmap.PAGESIZE != 4096 or not Path("/sys/kernel/mm/transparent_hugepage").exists(),
    reason="the heap has no huge pages here",
)
@pytest.mark.parametrize("name", ["full_blocks_get_huge_pages", "one_block_gets_them_as_it_fills"])
def test_memory_that_is_used_has_huge_pages(guest, name):
    output_of(preloaded(guest, *scenario(f"footprint:{name}")))


# ---- Limits and options


def test_default_limits_grant_and_refuse_what_glibc_does(guest):
    command = scenario("sizes:ask_for_more_than_the_machine")
    assert output_of(preloaded(guest, *command)) == guest(*command).decode()


def test_given_limit_refuses_and_says_why_once(guest):
    command = scenario("sizes:given_limit_refuses_large_blocks_only")
    result = preloaded(guest, *command, NT_HOST_LIMIT="64MiB")
    (line,) = result.stderr.decode().splitlines()
    assert result.returncode == 0
    assert "malloc fails: cannot allocate 40 MiB: NT_HOST_LIMIT is 64 MiB" in line


def test_bad_option_is_named_and_the_program_runs_on(guest):
    code = f"import ctypes; print(len(bytearray({8 * MIB}))); ctypes.CDLL(None).malloc_trim(0)"
    result = preloaded(guest, sys.executable, "-c", code, NT_HOST_LIMIT="lots")
    (line,) = result.stderr.decode().splitlines()
    assert (result.returncode, int(result.stdout)) == (0, 8 * MIB)
    assert 'NT_HOST_LIMIT is "lots"' in line


def statistics_of(guest, *command, **variables):
    output_of(preloaded(guest, *command, NT_STATS="stats.json", **variables))
    return json.loads((guest.home / "stats.json").read_text())


@pytest.mark.parametrize(("threshold", "tracked"), [("1MiB", 2), ("6MiB", 1), ("1", 3)])
def test_statistics_show_numpys_arrays_from_the_threshold_on(guest, threshold, tracked):
    sizes = [8 * MIB, 4 * MIB, MIB - 1]
    code = f"import numpy; arrays = [numpy.ones(size, 'u1') for size in {sizes}]"
    stats = statistics_of(guest, sys.executable, "-c", code, NT_HEAP_THRESHOLD=threshold)
    assert 0 <= stats["alloc.bytes.peak"] - sum(sizes[:tracked]) < MIB - 1


def test_children_leave_the_parents_statistics_alone(guest):
    code = f"""if True:
        import os, subprocess, sys
        subprocess.run(["true"])
        subprocess.run([sys.executable, "-c", "bytearray({16 * MIB})"])
        if os.fork() == 0:
            bytearray({32 * MIB})
            sys.exit()
        os.wait()
        assert not os.path.exists("stats.json")
        bytearray({8 * MIB})"""
    stats = statistics_of(guest, "bash", "-c", 'exec "$@"', "-", sys.executable, "-c", code)
    others = [json.loads(path.read_text()) for path in guest.home.glob("stats.json.*")]
    assert stats["alloc.bytes.peak"] // MIB == 8
    assert sorted(other["alloc.bytes.peak"] // MIB for other in others) == [16, 32]


def test_program_with_no_url_or_large_block_gets_no_thread_socket_or_file(nt, tmp_path):
    trace = tmp_path / "trace"
    command = [require_program("strace"), "-f", "-o", trace, nt.program, "run", "ls", "-l", "/"]
    subprocess.run([*command, "-n"], env=nt.env, check=True, stdout=subprocess.DEVNULL)
    calls = trace.read_text()
    assert "libnettensors_preload.so" in calls
    assert not re.findall(
        r"^\d+ +(?:clone|socket|userfaultfd|mkdir|memfd|.*O_CREAT).*", calls, re.M
    )
    assert "libcurl" not in calls


# ---- Other allocators, and C++


def test_jemalloc_that_is_preloaded_after_us_gets_no_block(guest):
    for name in ("only_large_blocks_are_tracked", "jemallocs_interface_takes_any_block"):
        output_of(preloaded(guest, *scenario(f"calls:{name}"), preload=f"{PRELOAD}:{JEMALLOC}"))


def test_jemalloc_that_is_preloaded_before_us_keeps_the_heap(guest, origin):
    code = f"bytearray({8 * MIB}); open('{origin.base}/synthetic/100/1', 'rb').read()"
    stats = statistics_of(guest, sys.executable, "-c", code, preload=f"{JEMALLOC}:{PRELOAD}")
    assert (stats["alloc.bytes.peak"], stats["fetch.bytes"] > 0) == (0, True)


def test_tcmalloc_that_is_preloaded_after_us_is_not_taken_for_glibc(guest):
    """It has glibc's inner names too, but is not safe across a fork."""
    tcmalloc = ctypes.util.find_library("tcmalloc") or pytest.skip("tcmalloc is not installed")
    command = scenario("linked:threads_that_the_librarys_start_have_its_heap")
    output_of(preloaded(guest, *command, preload=f"{PRELOAD}:{tcmalloc}", TCMALLOC_SKIP_SBRK="1"))


def compile_new(guest, *flags):
    built = guest.home / "new"
    source = Path(__file__).with_name("new.cpp")
    subprocess.run([require_program("c++"), "-std=c++17", source, "-o", built, *flags], check=True)
    return built


@pytest.mark.parametrize(
    ("flags", "replaced"),
    [([], 0), (["-Wl,--no-as-needed", "-ljemalloc"], 0), (["-DREPLACE_THE_PLAINEST"], 18)],
    ids=["plain", "linked with jemalloc", "with its own new"],
)
def test_every_form_of_new_tracks_throws_and_calls_the_handler(guest, flags, replaced):
    output = output_of(preloaded(guest, compile_new(guest, *flags)))
    assert output == f"replaced: {replaced}, {replaced}\n"


@pytest.mark.parametrize("flags", [[], ["-static-libstdc++"]], ids=["shared", "static"])
def test_new_throws_in_a_plug_in_that_alone_has_a_runtime(guest, flags):
    plug_in = compile_new(guest, "-shared", "-fPIC", *flags)
    code = f"import ctypes; ctypes.CDLL('{plug_in}').run()"
    assert output_of(preloaded(guest, sys.executable, "-c", code)) == "replaced: 0, 0\n"

"""nt run."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys

import pytest

from harness import BUILD, DEADLINE_S, MIB, NOBODY, require_program

PRELOAD = (BUILD / "lib" / "libnettensors_preload.so").resolve()
NO_HEAP = PRELOAD.with_name("libnettensors_preload_noheap.so")

both_ways = pytest.mark.parametrize("way", [[], ["--summary"]], ids=["as itself", "as a parent"])


def python(code):
    return [sys.executable, "-uc", code]


@both_ways
def test_arguments_and_exit_status_are_the_programs(nt, way):
    result = nt.run("run", *way, "sh", "-c", 'printf "[%s]" "$@"; exit 42', "-", "--help", "", "--")
    assert (result.returncode, result.stdout) == (42, b"[--help][][--]")


@both_ways
def test_closed_standard_input_stays_closed(nt, way):
    command = ["sh", "-c", '"$@" <&-', "-", nt.program, "run", *way, "readlink", "/proc/self/fd/0"]
    result = subprocess.run(command, env=nt.env, capture_output=True, timeout=DEADLINE_S)
    assert (result.returncode, result.stdout) == (1, b"")


@both_ways
def test_death_by_a_signal_is_the_programs(nt, way):
    assert nt.run("run", *way, "sh", "-c", "kill -USR1 $$").returncode == -signal.SIGUSR1


@both_ways
def test_program_that_cannot_be_run_gets_a_shells_status(nt, way, tmp_path):
    assert "cannot run no-such: No such file" in nt.fails("run", *way, "no-such", status=127)
    assert "Permission denied" in nt.fails("run", *way, "--", tmp_path, status=126)
    assert "nt run takes" in nt.fails("run", *way, status=2)


LISTENER = """if True:
    import signal
    numbers = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR2, signal.SIGTERM}
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    print("ready")
    while (number := signal.sigwait(numbers)) != signal.SIGTERM:
        print(number.name)
    exit(7)"""


@both_ways
def test_signals_reach_the_program(nt, way):
    with nt.start("run", *way, *python(LISTENER), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR2):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name}\n"
        process.terminate()
        assert process.wait(DEADLINE_S) == 7


def test_ctrl_c_reaches_the_program_once(nt):
    keyboard, terminal = pty.openpty()
    command = ["run", "setsid", "--ctty", nt.program, "run", "--summary", *python(LISTENER)]
    with nt.start(*command, stdin=terminal, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGSTOP)  # or a second one could merge with the first
        os.waitpid(process.pid, os.WUNTRACED)
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == "SIGINT\n"
        process.terminate()
        process.send_signal(signal.SIGCONT)
        assert (process.stdout.read(), process.wait(DEADLINE_S)) == ("", 7)
    os.close(keyboard)
    os.close(terminal)


def test_program_does_not_outlive_a_killed_nt(nt, tmp_path):
    nt.env["TMPDIR"] = str(tmp_path)
    with nt.start("run", "--summary", *python(LISTENER), stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.kill()
        assert process.stdout.read() == b""


# ---- The environment


def variable(nt, name, *before, **variables):
    return nt("run", *before, "printenv", name, **variables).decode().strip()


def test_other_preloads_are_kept_and_ours_is_named_once(nt):
    others = "libm.so.6 libdl.so.2"
    wanted = f"{PRELOAD}:libm.so.6:libdl.so.2"
    assert variable(nt, "LD_PRELOAD", LD_PRELOAD=others) == wanted
    assert variable(nt, "LD_PRELOAD", nt.program, "run", LD_PRELOAD=others) == wanted
    assert variable(nt, "LD_PRELOAD", "--no-heap", nt.program, "run") == str(PRELOAD)
    assert variable(nt, "LD_PRELOAD", nt.program, "run", "--no-heap") == str(NO_HEAP)


def test_javas_signal_chaining_library_stays_in_front(nt, tmp_path):
    jsig = tmp_path / "libjsig.so"
    subprocess.run([require_program("cc"), "-shared", "-xc", "/dev/null", "-o", jsig], check=True)
    found = variable(nt, "LD_PRELOAD", nt.program, "run", LD_PRELOAD=f"libm.so.6:{jsig}")
    assert found == f"{jsig}:{PRELOAD}:libm.so.6"


def test_live_statistics_are_on_unless_the_user_says_otherwise(nt):
    assert variable(nt, "NT_LIVE") == "1"
    assert variable(nt, "NT_LIVE", NT_LIVE="off") == "off"


def test_bad_option_stops_the_run_before_it_begins(nt):
    assert 'NT_CACHE_LIMIT is "big"' in nt.fails("run", "echo", NT_CACHE_LIMIT="big")


def test_recording_starts_empty_and_is_found_from_any_folder(nt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.rec").write_text("nettensors recording 1\nan older run")
    assert variable(nt, "NT_RECORD", "--record", "run.rec") == str(tmp_path.resolve() / "run.rec")
    assert b"an older run" not in (tmp_path / "run.rec").read_bytes()
    assert "cannot record to no/run.rec" in nt.fails("run", "--record", "no/run.rec", "true")


def move_tree(nt, tree):
    (tree / "bin").mkdir(parents=True)
    nt.program = shutil.copy(nt.program, tree / "bin")
    shutil.copytree(BUILD / "lib", tree / "lib", symlinks=True)


@pytest.mark.parametrize("name", ["plain", "with space", "with:colon", "with$LIB"])
def test_tree_works_wherever_it_is_moved(nt, origin, site, tmp_path, name):
    move_tree(nt, tmp_path / name)
    (site / "text").write_text("remote")
    for _ in range(2):
        maps = nt("run", "sh", "-c", f"cd /; cat {origin.base}/text /proc/self/maps").decode()
        assert maps.startswith("remote")
        assert f"{name}/lib/libnettensors_preload.so" in maps


def test_link_to_the_tree_is_not_put_where_others_can_write(nt, tmp_path):
    move_tree(nt, tmp_path / "with space")
    shared = tmp_path / "home" / f".nettensors-{os.geteuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    assert variable(nt, "LD_PRELOAD", TMPDIR=str(tmp_path)).startswith(f"{tmp_path}/.nettensors-")
    assert not any(shared.iterdir())


def test_missing_preload_is_an_error(nt, tmp_path):
    move_tree(nt, tmp_path / "tree")
    (tmp_path / "tree" / "lib" / PRELOAD.name).unlink()
    assert "cannot find the preload" in nt.fails("run", "true")


# ---- Without the heap


def test_no_heap_gives_urls_to_a_plug_in_host_that_no_other_heap_suits(nt, origin, site, tmp_path):
    (site / "text").write_text("remote")
    release = "void free(void *); void release(void *block) { free(block); }"
    plug_in = compile_program(tmp_path / "plug_in.so", "-shared", "-fPIC", more=release)
    code = f"""if True:
        import ctypes, mmap, os
        malloc = ctypes.CDLL(None).malloc
        malloc.restype = ctypes.c_void_p
        for size in 24, {8 * MIB}:
            ctypes.CDLL("{plug_in}", os.RTLD_DEEPBIND).release(ctypes.c_void_p(malloc(size)))
        file = open("{origin.base}/text")
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        mapping[0] = ord("R")
        if os.fork() == 0:
            print(file.read(), mapping[:].decode())
        else:
            os.wait()"""
    assert nt("run", "--no-heap", *python(code)) == b"remote Remote\n"


def test_no_heap_runs_under_an_auditor(nt, origin, site, tmp_path):
    (site / "text").write_text("remote")
    version = "unsigned la_version(unsigned version) { return version; }"
    auditor = compile_program(tmp_path / "auditor.so", "-shared", "-fPIC", more=version)
    assert (
        nt("run", "--no-heap", "env", f"LD_AUDIT={auditor}", "cat", f"{origin.base}/text")
        == b"remote"
    )


def test_any_address_space_limit_gives_the_file_or_says_why_not(nt, origin, site):
    (site / "text").write_text("remote")
    said = set()
    for mib in [*range(6, 32), *range(32, 160, 8), 1024]:
        script = f'ulimit -v {mib << 10}; exec cat "$0"'
        result = nt.run("run", "sh", "-c", script, f"{origin.base}/text")
        assert result.stdout == b"remote" or (result.returncode > 0 and result.stderr), mib
        said.add(result.stdout or result.stderr)
    assert b"remote" in said
    assert any(b"ulimit -v" in each and b"--no-heap" in each for each in said)


def test_threads_that_use_up_the_address_space_do_not_crash(nt, tmp_path):
    source = """
        #include <pthread.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        static pthread_barrier_t full;
        static void *allocate(void *unused) { pthread_barrier_wait(&full); return malloc(100); }
        __attribute__((constructor)) static void fill(void) {
            pthread_t thread;
            pthread_barrier_init(&full, NULL, 2);
            if (pthread_create(&thread, NULL, allocate, NULL) != 0) abort();
            while (mmap(0, 1 << 20, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) {}
            pthread_barrier_wait(&full);
            pthread_join(thread, NULL);
        }
    """
    program = compile_program(tmp_path / "program", "-pthread", more=source)
    assert nt.run("run", "sh", "-c", f"ulimit -v 100000; exec {program}").returncode == 3


# ---- The summary


def test_summary_adds_up_every_process_once(nt, origin, tmp_path):
    (tmp_path / "tmp").mkdir()
    code = f"""if True:
        import os
        bytearray({8 * MIB})
        if os.fork() == 0:
            bytearray({16 * MIB})
            os._exit(0)
        os.wait()"""
    script = f'cat {origin.base}/synthetic/{3 * MIB}/1 > /dev/null; "$@"; exit'
    variables = {"TMPDIR": str(tmp_path / "tmp"), "NT_STATS": str(tmp_path / "stats")}
    result = nt.run("run", "--summary", "bash", "-c", script, "-", *python(code), **variables)
    summary = result.stderr.decode()
    assert (result.returncode, result.stdout) == (0, b""), summary
    assert "nt: summary of 4 processes\n" in summary
    assert re.search(rf"fetched +3(\.\d+)? MiB in {origin.count('requests')} requests", summary)
    assert re.search(r"allocations +2 large, .* at most 16(\.0)? MiB at once", summary)
    assert not any((tmp_path / "tmp").iterdir())


def test_summary_says_how_to_link_if_the_program_met_no_url(nt, origin, site):
    def summary(*command):
        return nt.run("run", "--summary", *command).stderr.decode()

    (site / "text").write_text("remote")
    url = f"{origin.base}/text"
    download = f"import urllib.request; urllib.request.urlopen('{url}').read()"
    assert "'nt link hf://OWNER/NAME DIR'" in summary(*python(download))
    assert "nt link" not in summary("sh", "-c", f"cat {url}; exit")
    nt.env["NT_OFFLINE"] = "1"
    assert "nt link" not in summary("stat", url)


@pytest.mark.parametrize("call", ["exit", "_exit", "_Exit", "quick_exit"])
def test_summary_counts_a_process_however_it_exits(nt, call):
    result = nt.run("run", "--summary", *python(f"import ctypes; ctypes.CDLL(None).{call}(5)"))
    assert (result.returncode, result.stderr.splitlines()[:1]) == (5, [b"nt: summary of 1 process"])


def test_summary_leaves_the_statistics_to_the_program(nt, tmp_path):
    nt.run("run", "--summary", *python(f"bytearray({8 * MIB})"), NT_STATS=str(tmp_path / "stats"))
    assert f'"alloc.bytes.peak": {8 * MIB + 1}' in (tmp_path / "stats").read_text()


# ---- Out of reach


def compile_program(path, *flags, more=""):
    source = f"{more} int main(void) {{ return 3; }}"
    command = [os.environ.get("CC", "cc"), "-xc", "-", "-o", path, *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def write_script(path, line):
    path.write_text(f"#!{line}\n")
    path.chmod(0o755)
    return path


def warning(nt, program, **variables):
    """The program must be run all the same."""
    return nt.fails("run", program, status=3, **variables)


@pytest.mark.parametrize("flag", ["-static", "-static-pie"])
def test_static_program_is_warned_of_even_behind_scripts(nt, tmp_path, flag):
    program = compile_program(tmp_path / "program", flag)
    path = f"{tmp_path}:{nt.env['PATH']}"
    inner = write_script(tmp_path / "inner", f" {program} -x")
    outer = write_script(tmp_path / "outer", "/usr/bin/env -S A=1 inner")
    said = f"{program} is statically linked, and so out of the preload's reach"
    assert f"warning: {said}" in warning(nt, "program", PATH=path)
    assert f"warning: {inner}'s interpreter {said}" in warning(nt, inner)
    assert f"warning: {outer}'s interpreter {said}" in warning(nt, outer, PATH=path)


def test_program_with_gos_section_is_warned_of(nt, tmp_path):
    section = '__attribute__((section(".go.buildinfo"))) char info[] = "\\xff Go buildinf:";'
    assert "is written in Go" in warning(nt, compile_program(tmp_path / "program", more=section))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize(("mode", "word"), [(0o4755, "setuid"), (0o2755, "setgid")])
def test_program_that_changes_user_is_warned_of(nt, tmp_path, mode, word):
    if os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        pytest.skip("this file system ignores the bit")
    program = compile_program(tmp_path / "program")
    os.chown(program, NOBODY, NOBODY)
    program.chmod(mode)
    assert f"is {word}" in nt.run("run", program).stderr.decode()


def test_ordinary_and_broken_programs_get_no_warning(nt, tmp_path):
    program = compile_program(tmp_path / "program")
    cut = tmp_path / "cut"
    cut.write_bytes(program.read_bytes()[:70])
    cut.chmod(0o755)
    looping = write_script(tmp_path / "looping", tmp_path / "looping")
    for path in (program, cut, looping, write_script(tmp_path / "empty", "")):
        assert b"warning" not in nt.run("run", path).stderr

"""nt top: piped, and in a real terminal, which is tmux."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from subjects import BLOCK, HOSTILE, HOSTILE_SHOWN, SECRET, forks, subject

from harness import MIB, SANITIZE, User, require_program, running, running_nginx, wait_until


@pytest.fixture(autouse=True)
def live(nt):
    nt.env["NT_LIVE"] = "on"


def portrait_of(nt, pid):
    return next((each for each in nt.json("top") if each["pid"] == pid), {})


def wait_for(nt, pid, text, **variables):
    """The process's part of what is printed, once that holds `text`. Others may be running too."""

    def panel():
        panels = nt("top", **variables).decode().split("\n\n")
        return next((each for each in panels if each.startswith(f"{pid} ")), "")

    wait_until(lambda: re.search(text, panel()))
    return panel()


def segments_made_by(pid):
    rows = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    return [row for row in rows if row[4] == str(pid)]


def test_piped_it_prints_once_what_the_process_has_done(nt, origin):
    with subject(nt, NT_HOST_LIMIT="64M", NT_CACHE_LIMIT="1G", NT_READ_AHEAD="0") as program:
        program("alloc", 32 * MIB, "weights")
        program("map", f"{origin.base}/synthetic/{64 * BLOCK}/1/model.gguf?Signature={SECRET}")
        program("fetch", 0, 32 * BLOCK)
        program("map", f"{origin.base}/absent", outcome=b"failed")
        text = wait_for(nt, program.pid, r"(?s)disk +#\.+ 2 MiB.* 50% of.*failed")
        assert re.search(r"host +#{12,13}\.+ 3\d(\.\d)? MiB of 64 MiB", text)
        assert re.search(
            rf"network +[\d.]+ \w+/s, 2 MiB in {origin.count('requests')} requests", text
        )
        assert re.search(r"hits +disk 0% of 1\b", text)
        assert "32 MiB weights" in text
        filled, empty = re.search(r"model.gguf (#+)[-=]?(\.+)  50% of 4 MiB", text).groups()
        assert abs(len(filled) - len(empty)) <= 1
        assert re.search(r"failed +\d+ s ago: cannot open \S+/absent", text)
        assert "\x1b" not in text
        assert SECRET not in text + str(portrait_of(nt, program.pid))


def test_a_file_of_a_hub_mirror_is_shown_by_its_name(nt, site):
    commit = "c0" * 20
    (site / "owner/name/resolve" / commit).mkdir(parents=True)
    (site / "owner/name/resolve" / commit / "model.gguf").write_bytes(bytes(BLOCK))
    with (
        running_nginx(site.parent / "home", site, f"add_header X-Repo-Commit {commit};") as mirror,
        subject(nt, HF_ENDPOINT=mirror.base) as program,
    ):
        program("map", f"hf://owner/name@{commit}/model.gguf")
        program("fetch", 0, BLOCK)
        assert re.search(r"model.gguf \S+ 100% of", wait_for(nt, program.pid, "100% of"))


def test_the_link_s_speed_and_the_reason_for_slowness_are_shown(nt, origin):
    with subject(nt, NT_BANDWIDTH="2M") as program:
        program("map", f"{origin.base}/synthetic/{1024 * MIB}/1")
        program.send("touch", 0, 1024 * MIB)
        wait_for(nt, program.pid, r"(?s)network +[12](\.\d)? MiB/s.*slow .*NT_BANDWIDTH")


def test_an_origin_that_hangs_is_named_while_it_does(nt, origin):
    with subject(nt) as program:
        program("map", f"{origin.base}/synthetic/{MIB}/1")
        origin.set("hold=1")
        program.send("touch", 0, 1)
        wait_for(nt, program.pid, r"(?s)\d under way.*slow +the origin has sent nothing for")
        origin.set("hold=0")
        wait_until(lambda: "unanswered_ms" not in portrait_of(nt, program.pid))


def test_shards_can_be_told_apart_in_a_narrow_terminal(nt, origin):
    with subject(nt) as program:
        for shard in (1, 2):
            name = f"Some-Model-70B-Q4_K_M-0000{shard}-of-00002.gguf"
            program("map", f"{origin.base}/synthetic/{MIB}/{shard}/{name}")
        wait_for(nt, program.pid, r"Some\S+00001 .*\n +Some\S+00002 ", COLUMNS="40")


@pytest.mark.skipif(bool(SANITIZE), reason="PoCL leaks, and races with itself")
def test_a_device_has_a_gauge(nt):
    if b"\nok    opencl" not in nt("doctor", NT_DEVICE="auto", CUDA_VISIBLE_DEVICES=""):
        pytest.skip("there is no OpenCL device")
    with subject(nt, NT_DEVICE="opencl", NT_DEVICE_LIMIT="64M") as program:
        program("alloc", 32 * MIB)
        program("acquire")
        wait_for(nt, program.pid, r"device 0 +#+\.+ 32 MiB of 64 MiB")


@forks
def test_a_killed_process_leaves_nothing_and_its_child_stands_alone(nt):
    with subject(nt) as program:
        parent = program.pid
        program("alloc", MIB)
        wait_until(lambda: portrait_of(nt, parent))
        assert [row[2] for row in segments_made_by(parent)] == ["1600"]  # private, and doomed
        program("fork")
        program("alloc", MIB, "child")
        wait_for(nt, program.pid, "child")
        program.process.kill()
        wait_until(lambda: not segments_made_by(parent))
        assert not portrait_of(nt, parent)
        assert portrait_of(nt, program.pid)
    wait_until(lambda: not segments_made_by(program.pid))
    assert [path.name for path in Path(nt.env["HOME"]).iterdir()] == []


def test_a_stopped_process_is_said_to_be_silent(nt):
    with subject(nt) as program:
        program("alloc", MIB)
        wait_for(nt, program.pid, "cpu")
        program.process.send_signal(signal.SIGSTOP)
        wait_for(nt, program.pid, "silent for")


def test_only_this_user_s_processes_that_ask_for_it_are_shown(nt):
    if os.geteuid() != 0:
        pytest.skip("it takes root to be two users")
    other = User(nt, "auto")
    with (
        subject(nt) as ours,
        subject(nt, NT_LIVE="off") as unwilling,
        subject(nt, prefix=other.prefix) as theirs,
    ):
        for program in (unwilling, theirs, ours):
            program("alloc", MIB)
        wait_until(lambda: f"{theirs.pid} views_subject".encode() in other(nt.program, "top"))
        wait_until(lambda: portrait_of(nt, ours.pid))
        assert f"{ours.pid} views_subject".encode() not in other(nt.program, "top")
        assert not portrait_of(nt, theirs.pid)
        assert not segments_made_by(unwilling.pid)


@pytest.mark.parametrize("columns", [1, 2, 12, 24, 40, 80, 300])
def test_no_line_is_wider_than_the_terminal(nt, origin, columns):
    with subject(nt) as program:
        program("alloc", MIB, "重み" * 30)
        program("map", f"{origin.base}/synthetic/{MIB}/1/{'long' * 30}.gguf")
        program("map", f"{origin.base}/{'absent' * 30}", outcome=b"failed")
        wait_for(nt, program.pid, r"(?s)\?\?.*long .*failed")
        for line in nt("top", COLUMNS=str(columns), LANG="C.UTF-8").decode().splitlines():
            assert len(line) + len(re.findall("[重み]", line)) <= columns
        assert nt("top", COLUMNS=str(columns), LANG="C").isascii()


class Terminal:
    """A shell in a tmux of its own."""

    def __init__(self, nt, socket):
        self.command = [require_program("tmux"), "-u", "-f", "/dev/null", "-S", socket]
        self.env = nt.env | {"LANG": "C.UTF-8", "PS1": "prompt> ", "HISTFILE": "/dev/null"}
        self.top = f"{shlex.quote(str(nt.program))} top --every 50ms"

    def __call__(self, *arguments):
        return subprocess.check_output([*self.command, *arguments], env=self.env, text=True)

    def screen(self, *options):
        return self("capture-pane", "-p", *options)

    def wait_for(self, text):
        wait_until(lambda: re.search(text, self.screen()))

    def enter(self, line):
        self("send-keys", "-l", line + "\n")

    def state(self):
        return self("display", "-p", "other screen #{alternate_on}, cursor #{cursor_flag}").strip()


@pytest.fixture
def terminal(nt):
    # A socket's path is short. And in an IPC namespace no other test's process is on the screen.
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        made = Terminal(nt, f"{folder}/tmux")
        made.inside = []
        if subprocess.run(["unshare", "-ri", "true"], capture_output=True).returncode == 0:
            made.inside = ["unshare", "-ri"]
        server = stack.enter_context(running([*made.inside, *made.command, "-D"], env=made.env))
        wait_until(Path(f"{folder}/tmux").exists)
        if made.inside:
            made.inside = [
                "nsenter",
                "-U",
                "-i",
                "--preserve-credentials",
                f"--target={server.pid}",
            ]
        made("new-session", "-d", "-x", "140", "-y", "200", "dash", "-i")
        made.wait_for("prompt>")
        yield made


def test_in_a_terminal_it_follows_a_process_through_a_resize_to_its_death(nt, origin, terminal):
    terminal.enter(terminal.top)
    terminal.wait_for("q quit")
    title = terminal("display", "-p", "#{pane_title}")
    with subject(nt, b"\x1b[31m<b>\xff.py", prefix=terminal.inside) as program:
        program("alloc", 8 * MIB, HOSTILE)
        program("map", f"{origin.base}/synthetic/{MIB}/1/model.gguf")
        terminal.wait_for(r"model.gguf ·+   0% of 1 MiB")
        program("touch", 0, MIB)
        terminal.wait_for(r"model.gguf █+ 100% of 1 MiB")
        assert f"8 MiB {HOSTILE_SHOWN}" in terminal.screen()
        assert r"views_subject \x1b[31m<b>\xff.py" in terminal.screen()
        assert terminal("display", "-p", "#{pane_title}") == title
        assert "\x1b[32m█" in terminal.screen("-e")

        program("map", f"{origin.base}/absent", outcome=b"failed")
        terminal.wait_for("failed")
        terminal("resize-window", "-x", "36", "-y", "200")
        terminal.wait_for(r"\n  model.gguf █+ 100%\n")
        program.process.kill()
        terminal.wait_for(rf"{program.pid} .* ended\n  failed ")


def test_a_short_terminal_scrolls(nt, terminal):
    with subject(nt, prefix=terminal.inside) as program:
        program("alloc", MIB, "weights")
        terminal("resize-window", "-x", "80", "-y", "2")
        terminal.enter(terminal.top)
        terminal.wait_for("j/k scroll")
        for key, text in (("Down", "^  host"), ("j", "^  tags"), ("Up", "^  host")):
            terminal("send-keys", key)
            terminal.wait_for(text)


def test_no_color_and_a_plain_locale_are_obeyed(nt, terminal):
    with subject(nt, prefix=terminal.inside) as program:
        program("alloc", MIB, "é")
        terminal.enter(f"NO_COLOR=1 LC_ALL=C {terminal.top}")
        terminal.wait_for(r"1 MiB \?")
        assert terminal.screen("-e").isascii()
        assert "\x1b" not in terminal.screen("-e")


@pytest.mark.parametrize(("key", "status"), [("q", 0), ("C-c", 130), ("C-z", 148)])
def test_the_terminal_is_given_back(nt, terminal, key, status):
    settings = Path(nt.env["HOME"]) / "settings"

    def leave(key, status):
        terminal.wait_for("q quit")
        assert terminal.state() == "other screen 1, cursor 0"
        terminal("send-keys", key)
        wait_until(lambda: terminal.state() == "other screen 0, cursor 1")
        terminal.enter(f'echo "status $?"; stty -g | cmp - {settings} && echo same-$(({status}))')
        terminal.wait_for(f"status {status}\nsame-{status}")

    terminal.enter(f"stty -g > {settings}; {terminal.top}")
    leave(key, status)
    if key == "C-z":
        terminal.enter("fg")
        leave("q", 0)


def test_a_bad_period_is_refused(nt):
    assert "--every takes a time" in nt.fails("top", "--every", "0", status=2)

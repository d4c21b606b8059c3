"""Signals that reach a program while it waits for the origin."""

import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import DEADLINE_S, require_program, wait_until


@pytest.fixture(scope="module")
def jump(tmp_path_factory):
    program = tmp_path_factory.mktemp("jump") / "jump"
    source = Path(__file__).with_name("jump.c")
    subprocess.run([require_program("cc"), "-o", program, source], check=True)
    return program


def start(links, *command):
    """It waits for longer than a test does."""
    variables = links.env | {"NT_TIMEOUT": "1000", "NT_READ_AHEAD": "0"}
    return links.user.start(*command, variables=variables, stdin=PIPE, stdout=PIPE, bufsize=0)


def hold_what_follows(links, program):
    assert program.stdout.read(1) == b"!"
    links.origin.set("hold=1")
    program.stdin.write(b"!")


def signal_when_held(links, program, number):
    wait_until(lambda: links.origin.count("held") > 0)
    program.send_signal(number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGALRM])
@pytest.mark.parametrize("waits_in", ["read", "open"])
def test_handler_may_jump_out_of_a_wait(links, jump, number, waits_in):
    links.publish("folder/other", links.data)
    path = "link" if waits_in == "read" else "folder/other"
    with start(links, jump, str(number.value), path) as program:
        hold_what_follows(links, program)
        signal_when_held(links, program, number)
        if number == signal.SIGINT:
            assert program.stdout.read(1) == b"!"
        links.origin.set("hold=0")
        output, _ = program.communicate(timeout=DEADLINE_S)
    assert program.returncode == 0
    assert output == (b"" if number == signal.SIGINT else b"!") + links.data


# Its first megabyte is here, and the rest is not, when it is told to go on.
OPENED = """
import ctypes, os, signal, sys
fd, out = os.open("link", os.O_RDONLY), os.open("/dev/null", os.O_WRONLY)
os.pread(fd, 1 << 20, 0)
os.write(1, b"!")
os.read(0, 1)
"""


@pytest.mark.parametrize(
    ("number", "call"),
    [
        (signal.SIGINT, "os.read(fd, 8 << 20)"),
        (signal.SIGINT, "os.sendfile(out, fd, 4 << 20, 10)"),
        (signal.SIGINT, "open(os.environ['URL'] + '.other')"),
        (signal.SIGINT, "os.stat(os.environ['URL'] + '.other')"),
        (signal.SIGTERM, "os.read(fd, 8 << 20)"),
    ],
)
def test_program_that_waits_can_be_ended(links, number, call):
    code = f"{OPENED}signal.signal(signal.SIGINT, signal.default_int_handler)\n{call}"
    with start(links, sys.executable, "-c", code) as program:
        hold_what_follows(links, program)
        signal_when_held(links, program, number)
        assert program.wait(DEADLINE_S) == -number


@pytest.mark.parametrize("restarts", [True, False])
def test_read_goes_on_after_a_handler_that_returns(links, restarts):
    code = f"""{OPENED}
signal.signal(signal.SIGTERM, lambda *_: None)
signal.siginterrupt(signal.SIGTERM, not {restarts})
os.set_blocking(1, False)
signal.set_wakeup_fd(1)
into = ctypes.create_string_buffer(8 << 20)
length = ctypes.CDLL(None).read(fd, into, len(into))
assert (length >= 0) == {restarts}
data = into.raw[:length] if {restarts} else os.read(fd, len(into))
assert data == open("local", "rb").read()
"""
    with start(links, sys.executable, "-c", code) as program:
        hold_what_follows(links, program)
        signal_when_held(links, program, signal.SIGTERM)
        assert program.stdout.read(1) == bytes([signal.SIGTERM])
        links.origin.set("hold=0")
        assert program.wait(DEADLINE_S) == 0


def test_handler_and_the_read_that_it_interrupts_get_each_piece_once(links, tmp_path):
    program, pieces, rounds = tmp_path / "interrupted_reads", 2000, 50
    source = Path(__file__).with_name("interrupted_reads.c")
    subprocess.run([require_program("cc"), "-o", program, source], check=True)
    links.publish("numbers", b"".join(b"%07d\n" % number for number in range(pieces)))
    read = links(program, "numbers", str(rounds)).split()
    assert sorted(map(int, read)) == sorted([*range(pieces)] * rounds)


def test_open_that_lacks_descriptors_passes_over_a_file_that_is_being_read(links, tmp_path):
    program = tmp_path / "open_in_a_read"
    source = Path(__file__).with_name("open_in_a_read.c")
    subprocess.run([require_program("cc"), "-o", program, source], check=True)
    links.publish("other", b"other")
    result = links.run(program, "link", "other")
    assert (result.returncode, result.stdout) == (0, links.data[:100])

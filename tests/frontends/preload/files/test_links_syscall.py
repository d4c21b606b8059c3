"""Calls that arrive through syscall()."""

import sys
from pathlib import Path

import pytest

from harness import BUILD, require_program

PRELOAD = BUILD / "lib" / "libnettensors_preload.so"
VIA_SYSCALL = BUILD / "testbin" / "libvia_syscall.so"

# Behind the preload, the library is what the preload's own functions call.
in_either_order = pytest.mark.parametrize(
    "order", [f"{VIA_SYSCALL}:{PRELOAD}", f"{PRELOAD}:{VIA_SYSCALL}"], ids=["in front", "behind"]
)


@in_either_order
def test_random_calls_answer_as_a_local_file_does(links, order):
    command = [sys.executable, Path(__file__).parent / "compare_calls.py", "link", "local"]
    assert links(*command, "6", "200", LD_PRELOAD=order, NT_LOG="off") == b"200 calls agree\n"


@in_either_order
def test_paths_are_served(links, order):
    assert links("stat", "-Lc", "%s", "link", LD_PRELOAD=order) == b"%d\n" % len(links.data)
    assert links("cat", "link", LD_PRELOAD=order) == links.data
    code = """
        here = os.open(".", os.O_RDONLY)
        assert os.stat("link").st_size == os.stat("link", dir_fd=here).st_size == len(DATA)
        assert stat.S_ISLNK(os.lstat("link").st_mode)
        assert os.access("link", os.R_OK) and not os.access("link", os.X_OK)
        assert os.access("link", os.R_OK, dir_fd=here)
        fd = os.open("link", os.O_RDONLY, dir_fd=here)
        assert os.read(fd, 9) == DATA[:9]
        assert os.listxattr("link") == os.listxattr(fd) == []
        assert failure(os.getxattr, "link", "user.a") == "ENODATA"
        assert failure(os.write, fd, b"a") == "EBADF"
        assert failure(os.truncate, "link", 0) == failure(open, "link", "w") == "EROFS"
        assert failure(os.stat, "absent") == "ENOENT"
    """
    assert links.python(code, LD_PRELOAD=order) == []


def test_node_reads_a_link(links):
    """libuv asks for statx, preadv and copy_file_range by number."""
    code = """
        const fs = require('fs');
        console.log(fs.statSync('link').size, fs.fstatSync(fs.openSync('link')).size);
        fs.copyFileSync('link', 'copy');
        fs.promises.readFile('link').then(got => console.log(got.equals(fs.readFileSync('local'))));
    """
    size = len(links.data)
    assert links(require_program("node"), "-e", code).decode() == f"{size} {size}\ntrue\n"
    assert (links.home / "copy").read_bytes() == links.data

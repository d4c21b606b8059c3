"""A remote file's descriptor: shared as a file's is, and of no use around the preload."""

import pytest

from harness import require_program


@pytest.fixture
def back_end():
    """Descriptors do not depend on it."""
    return "auto"


def test_program_without_the_preload_fails_and_reads_nothing(links):
    for reader in ["cat", "sha256sum", "wc -c", "tail -c 5", "cat /dev/stdin", "cat link"]:
        result = links.run("sh", "-c", f"env -u LD_PRELOAD {reader} < link")
        assert result.returncode != 0, reader
        assert result.stdout.strip() in (b"", b"0"), reader


def test_calls_that_go_around_the_preload_fail(links):
    links.python("""
        real = ctypes.CDLL("libc.so.6")
        fd, into = os.open("link", os.O_RDONLY), ctypes.create_string_buffer(100)
        zero, out = ctypes.c_long(0), os.open("out", os.O_WRONLY | os.O_CREAT)
        assert real.read(fd, into, 100) == real.pread(fd, into, 100, zero) == -1
        assert real.recv(fd, into, 100, 0) == real.lseek(fd, zero, os.SEEK_END) == -1
        assert real.mmap(None, 100, 1, 1, fd, zero) == -1
        assert real.sendfile(out, fd, None, 100) == -1
        assert real.splice(fd, None, os.pipe()[1], None, 100, 0) == -1
        assert real.open(b"/proc/self/fd/%d" % fd, os.O_RDONLY) == -1
        assert os.read(fd, 100) == DATA[:100]
    """)


def test_number_of_a_descriptor_closed_behind_our_back_is_a_local_one_again(links):
    links.python("""
        import socket
        fd = os.open("link", os.O_RDONLY)
        os.read(fd, 1)
        ctypes.CDLL("libc.so.6").close(fd)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as other:
            assert other.fileno() == fd and stat.S_ISSOCK(os.fstat(fd).st_mode)
            assert (failure(os.read, fd, 1), failure(os.lseek, fd, 0, 0)) == ("ENOTCONN", "ESPIPE")
        os.closerange(3, 1 << 16)
        assert Path("link").read_bytes() == DATA
    """)


def test_descriptor_and_its_offset_cross_exec_and_a_socket_with_no_request(links):
    links.python("""
        import socket
        fd = os.open("link", os.O_RDONLY)
        assert os.read(fd, 1 << 30) == DATA
        requests = count("requests")
        os.lseek(fd, 5, os.SEEK_SET)
        assert subprocess.check_output(["head", "-c", "10"], stdin=fd) == DATA[5:15]

        ours, theirs = socket.socketpair()
        socket.send_fds(ours, [b"x"], [fd])
        code = "import os, socket; fd, = socket.recv_fds(socket.socket(fileno=0), 1, 1)[1];"
        code += "os.write(1, os.read(fd, 10))"
        assert subprocess.check_output([sys.executable, "-c", code], stdin=theirs) == DATA[15:25]
        assert os.read(fd, 10) == DATA[25:35]
        assert count("requests") == requests
    """)


def test_readers_that_share_an_offset_get_each_piece_once(links):
    pieces = 20000
    links.publish("numbers", b"".join(b"%07d\n" % number for number in range(pieces)))
    links.python(f"""
        from concurrent.futures import ThreadPoolExecutor
        fd = os.open("numbers", os.O_RDONLY)
        os.pread(fd, 1 << 20, 0)
        for name in "abc":
            if os.fork() == 0:
                with ThreadPoolExecutor() as pool:
                    read = pool.map(b"".join, [iter(lambda: os.read(fd, 8), b"") for _ in "12"])
                Path(name).write_bytes(b"".join(read))
                os._exit(0)
        assert [os.wait()[1] for _ in "abc"] == [0, 0, 0]
        read = b"".join(Path(name).read_bytes() for name in "abc")
        assert sorted(map(int, read.split())) == list(range({pieces}))
    """)


def test_lock_that_the_program_holds_does_not_stop_a_child_reading(links):
    links.python("""
        import fcntl
        fd = os.open("link", os.O_RDONLY)
        fcntl.lockf(fd, fcntl.LOCK_SH)
        assert subprocess.check_output(["head", "-c", "10"], stdin=fd) == DATA[:10]
    """)


def test_freopen_of_a_stream_whose_descriptor_was_closed(links):
    links.python("""
        os.close(0)
        LIBC.freopen(b"link", b"r", ctypes.c_void_p.in_dll(LIBC, "stdin"))
        assert LIBC.getchar() == DATA[0] and os.fstat(0).st_size == len(DATA)
    """)


def test_files_that_were_read_give_way_to_the_next(links):
    """With no validator and no cache, each is held whole in memory."""
    links.origin.set("validator=none")
    names = [f"copy {number}" for number in range(5)]
    for name in names:
        links.publish(name, links.data)
    limits = {"NT_HOST_LIMIT": "12M", "NT_CACHE_LIMIT": "0", "NT_LOG": "off"}
    assert links("cat", *names, **limits) == links.data * len(names)


def test_offsets_beyond_32_bits(links):
    (links.home / "huge").symlink_to(f"{links.origin.base}/synthetic/{1 << 40}/7")
    links.python("""
        fd = os.open("huge", os.O_RDONLY)
        assert os.lseek(fd, -100, os.SEEK_END) == (1 << 40) - 100
        tail = os.read(fd, 1000)
        assert len(tail) == 100 and tail == os.pread(fd, 100, (1 << 40) - 100)
        assert tail != os.pread(fd, 100, (1 << 32) - 100)
    """)


def test_many_more_files_than_stay_mapped_can_be_open_at_once(links):
    for number in range(400):
        links.publish(f"many/{number}", b"file %d" % number)
    links.python("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))
        fds = [os.open(f"many/{number}", os.O_RDONLY) for number in range(400)]
        assert [os.read(fd, 99) for fd in fds] == [b"file %d" % number for number in range(400)]
        assert count("requests") == 800
    """)


def test_offset_of_a_run_of_small_reads_is_everybodys_at_once(links):
    """After a few, the thread owns the offset: each of these has to take it back."""
    links.python("""
        import threading
        def in_thread(fd):
            read = []
            thread = threading.Thread(target=lambda: read.append(os.read(fd, 10)))
            thread.start(), thread.join()
            return read[0]
        def in_child(fd):
            ours, theirs = os.pipe()
            if os.fork() == 0:
                os._exit(os.write(theirs, os.read(fd, 10)))
            os.wait()
            return os.read(ours, 10)
        def in_program(fd):
            return subprocess.check_output(["head", "-c", "10"], stdin=fd)
        def by_seek(fd):
            return os.pread(fd, 10, os.lseek(fd, 10, os.SEEK_CUR) - 10)
        def by_duplicate(fd):
            return os.read(os.dup(fd), 10)

        for other in (in_thread, in_child, in_program, by_seek, by_duplicate):
            fd, read = os.open("link", os.O_RDONLY), b""
            for _ in range(3):
                read += b"".join(os.read(fd, 7) for _ in range(20))
                assert os.lseek(fd, 0, os.SEEK_CUR) == len(read)
                read += other(fd)
            assert read == DATA[:450], other
    """)


def test_owner_and_a_reader_that_takes_the_offset_back_get_each_piece_once(links):
    pieces = 100000
    links.publish("numbers", b"".join(b"%07d\n" % number for number in range(pieces)))
    links.python(f"""
        import time
        fd = os.open("numbers", os.O_RDONLY)
        os.pread(fd, 1 << 20, 0)
        is_child, read = os.fork() == 0, []
        while piece := os.read(fd, 8):
            read.append(piece)
            if is_child:
                time.sleep(1e-5)  # so that the parent becomes the owner, again and again
        if is_child:
            os._exit(not Path("child").write_bytes(b" ".join([b"", *read, b""])))
        assert os.wait()[1] == 0
        read += Path("child").read_bytes().split()
        assert sorted(map(int, read)) == list(range({pieces}))
    """)


def test_small_reads_follow_the_number_to_another_file(links):
    links.publish("other", links.data[::-1])
    links.python("""
        for name, data in (("other", DATA[::-1]), ("local", DATA), ("link", DATA)):
            fd = os.open("link", os.O_RDONLY)
            assert b"".join(os.read(fd, 7) for _ in range(20)) == DATA[:140]
            os.dup2(os.open(name, os.O_RDONLY), fd)
            assert (os.read(fd, 7), os.pread(fd, 7, 50)) == (data[:7], data[50:57])
    """)


def test_small_reads_carry_the_offset_past_31_and_32_bits(links):
    (links.home / "huge").symlink_to(f"{links.origin.base}/synthetic/{1 << 40}/7")
    links.python("""
        for start in ((1 << 31) - 100, (1 << 32) - 100):
            fd = os.open("huge", os.O_RDONLY)
            os.lseek(fd, start, os.SEEK_SET)
            read = b"".join(os.read(fd, 10) for _ in range(20))
            read += subprocess.check_output(["head", "-c", "10"], stdin=fd)
            assert read == os.pread(fd, 210, start)
    """)


def test_run_of_small_reads_takes_no_lock(links):
    """System calls are what such a read costs."""
    strace = require_program("strace")
    dd = ["dd", "if=link", "of=copy", "bs=4096", "status=none"]
    links(strace, "-o", "calls", "-E", f"LD_PRELOAD={links.env['LD_PRELOAD']}", *dd, LD_PRELOAD="")
    assert (links.home / "copy").read_bytes() == links.data
    lines = (links.home / "calls").read_text().splitlines()
    calls = [line for line in lines if not line.startswith("write(")]
    assert len(calls) < 4 * len(links.data) / 4096

"""Lazy views in a process that sets SIGSEGV handlers of its own, with no preload."""

import ctypes
import faulthandler
import signal

import numpy as np
import pytest
from served import Served


def write_and_crash(*arguments):
    served = Served(*arguments)
    view, truth = served.model["table2"].numpy(lazy=True), served.truth["table2"]
    changes = [faulthandler.enable, faulthandler.disable] * 3
    changes += [lambda: signal.signal(signal.SIGSEGV, signal.SIG_DFL), faulthandler.enable]
    for row, change in zip(range(0, 1024, 128), changes, strict=True):
        change()
        view[row] += 1
        assert np.array_equal(view[row], truth[row] + 1)
        assert np.array_equal(view[row + 64], truth[row + 64])
    print("all written", flush=True)
    ctypes.string_at(0)


def test_faulthandler_reports_a_crash_and_no_page_fault(python, served):
    result = python.user.run(*python.command(write_and_crash, *served))
    assert (result.returncode, result.stdout) == (-signal.SIGSEGV, b"all written\n"), result.stderr
    assert result.stderr.count(b"Fatal Python error: Segmentation fault") == 1
    assert b"in string_at" in result.stderr


def check_workers(*arguments):
    served = Served(*arguments)
    view, truth = served.model["table2"].numpy(lazy=True), served.truth["table2"]

    from torch.utils.data import DataLoader  # a library that is loaded after the view is made

    def add_one(rows):
        view[rows] += 1
        return view[rows]

    batches = DataLoader(range(0, 1024, 32), 4, num_workers=2, collate_fn=add_one)
    assert np.array_equal(np.concatenate(list(batches)), truth[::32] + 1)
    assert np.array_equal(view, truth)
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        list(DataLoader([0], num_workers=1, collate_fn=lambda _: ctypes.string_at(0)))


def test_a_dataloaders_worker_reports_a_crash_and_no_page_fault(python, served):
    result = python.user.run(*python.command(check_workers, *served))
    assert result.returncode == 0, result.stderr.decode()
    assert result.stderr.count(b"Unexpected segmentation fault encountered in worker") == 1

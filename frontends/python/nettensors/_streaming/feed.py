"""Feeds: they bring pieces of a model to where PyTorch computes, and the next ones after them.

A piece that the cache is to keep is fetched to disk and mapped from there. Any other bypasses the
disk: it is fetched into memory, and dropped after its use.
"""

import contextlib
import ctypes
import gc
import os
import sys
import threading
import weakref
from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from nettensors import _export, _native, _stored, _upload
from nettensors._devices import ACCESS_CODES, device_info, require_cuda
from nettensors._layout import Layout, is_indirect
from nettensors._streaming import pressure
from nettensors._streaming.admission import Admission
from nettensors._streaming.graph import Piece, Read
from nettensors._streaming.lookahead import Announced, Lookahead
from nettensors._tensor import Tensor

_MAX_AHEAD_BYTES = 1 << 30
_MIN_ROOM_BYTES = 128 << 20
"""A small model takes no more memory for fetching ahead than a fast network needs."""

# A process's models share the cache, and so one admission. The lock also covers every feed.
_lock = threading.Lock()
_admission = Admission()
_closed: list[set[Piece]] = []
"""The pieces of feeds that have gone. A finalizer may run while its thread holds the lock."""

os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def _layout(read: Read) -> Layout:
    itemsize = read.node.dtype.itemsize
    return Layout(read.piece.address, (read.piece.nbytes // itemsize,), (itemsize,), itemsize)


class Feed:
    """To the CPU.

    A third of its room is for the piece in use, and 2/5 for those ahead. The rest is slack.
    """

    def __init__(self, device: torch.device, device_bytes: int = sys.maxsize) -> None:
        """Call it once the model is open, which is when the cache's limit becomes known."""
        self.device = device
        self.cache_bytes = _native.stats()["cache.limit_bytes"]
        self.budget_bytes = _export.usable_cache_bytes(self.cache_bytes)
        self._memory_bytes = _native.bypass_max_bytes()
        self._device_bytes = device_bytes
        self.piece_bytes = (
            min(self.cache_bytes or sys.maxsize, self._memory_bytes, device_bytes) // 3
        )
        self.is_loading = False
        """While it is, operators on its weights are recorded rather than run."""

        self.is_planned = False

        self._sources: list[Tensor] = []
        self._ahead_bytes = 0
        self._lookahead = Lookahead([], 0)
        self._announced = Announced([], 0)
        self._seen: set[Piece] = set()
        weakref.finalize(self, _closed.append, self._seen)

    def plan(self, reads: list[Read], guess: list[Piece], ahead_bytes: int | None) -> int:
        """Takes all that the weights may read, and the order to expect of the dense ones.

        Returns how many bytes of the budget are left for this model.
        """
        self._sources = [read.node.source for read in reads]  # they keep the addresses valid
        self.is_planned = True
        remote_bytes = sum(p.nbytes for p, _ in reads if _native.is_remote(p.address))
        if _admission.kept_bytes and _admission.kept_bytes + remote_bytes > self.budget_bytes:
            gc.collect()  # a model that was deleted waits for this, and keeps its share till then
        with _lock:
            self._forget_closed()
            left_bytes = max(self.budget_bytes - _admission.kept_bytes, 0)
            room = self.cache_bytes or self._memory_bytes
            if remote_bytes > left_bytes:
                room = min(self._memory_bytes, max(remote_bytes // 2, _MIN_ROOM_BYTES))
            usual = min(min(room, self._device_bytes) * 2 // 5, _MAX_AHEAD_BYTES)
            self._ahead_bytes = usual if ahead_bytes is None else ahead_bytes
            self._lookahead = Lookahead(guess, self._ahead_bytes)
            for piece in guess:  # every pass needs these, so they come before any expert
                self._admit(piece)
        return left_bytes

    def adopt(self, module: nn.Module) -> None:
        """Prepares a module that it will feed. On the CPU there is nothing to do."""

    def announce(self, pieces: list[Piece]) -> None:
        """Experts have been chosen, and these are their pieces in the order of their use."""
        with _lock:
            if not all(piece in self._announced for piece in pieces):
                self._announced = Announced(pieces, self._ahead_bytes)
                self._bring_all(self._announced.advance())

    def load(self, reads: Iterable[Read]) -> dict[Piece, torch.Tensor]:
        """Flat tensors of the files' types. A piece stays until its tensor and views have gone."""
        wanted = sorted({read.piece: read for read in reads}.values(), key=lambda read: read.piece)
        with _lock:
            self._forget_closed()
            ahead = self._announced.advance(read.piece for read in wanted)
            for piece, node in wanted:
                self._seen.add(piece)
                _admission.use(piece)
                ahead += [] if node.is_routed else self._lookahead.use(piece)
            self._bring_all([read.piece for read in wanted] + ahead)
            bypassing = {piece for piece, _ in wanted if self._bypasses(piece)}
        flats = {}
        for read in wanted:
            flats[read.piece] = self._load(read, read.piece in bypassing)
            if read.piece in bypassing:
                _native.end_bypass(*read.piece)
        return flats

    @staticmethod
    def _forget_closed() -> None:
        while _closed:
            _admission.forget(_closed.pop())

    def _admit(self, piece: Piece) -> None:
        if self._bypasses(piece):
            self._seen.add(piece)
            for displaced in _admission.admit(piece, self.budget_bytes):
                _native.end_bypass(*displaced)

    @staticmethod
    def _bypasses(piece: Piece) -> bool:
        """A small piece shares its blocks with its neighbours, and is not worth a decision."""
        is_large = piece.nbytes >= _export.BLOCK_BYTES
        return is_large and not _admission.keeps(piece) and _native.is_remote(piece.address)

    def _bring_all(self, pieces: list[Piece]) -> None:
        for piece in dict.fromkeys(pieces):
            self._admit(piece)
            self._bring(piece)

    def _bring(self, piece: Piece) -> None:
        if self._bypasses(piece):
            _native.begin_bypass(*piece, self.piece_bytes)
        else:
            _native.prefetch_runs(np.array([piece], np.int64))

    def _load(self, read: Read, bypasses: bool) -> torch.Tensor:
        piece, source = read.piece, read.node.source
        is_misaligned = _export.is_misaligned(piece.address, read.node.dtype.itemsize)
        needs_a_copy = is_misaligned or _stored.is_swapped(source.stored)
        if not _native.is_remote(piece.address) and not needs_a_copy:
            # In place and read-only, even once the file has been replaced, as by saving over it.
            mapped = (ctypes.c_char * piece.nbytes).from_address(piece.address)
            mapped.source = source  # type: ignore[attr-defined]
            return torch.frombuffer(mapped, dtype=read.node.dtype).to(self.device)
        if bypasses:  # a view would copy these blocks too, and into fresh pages
            (export,) = _export.gather([_layout(read)], None)
        else:
            export = _export.export(_layout(read), False, None)
        return _stored.to_torch(source.stored, export).to(self.device)


class _Acquired:
    """A piece on a CUDA device. PyTorch keeps this for as long as it keeps the address."""

    def __init__(self, source: Tensor, piece: Piece, device: int, stream: int) -> None:
        self.address = _native.acquire(*piece, device, ACCESS_CODES["read"], stream)
        self._hold = (source, _native.release, (*piece, device, stream))
        self.__cuda_array_interface__ = {
            "version": 2,
            "shape": (piece.nbytes,),
            "typestr": "|u1",
            "data": (self.address, False),
        }

    def __del__(self) -> None:
        if hasattr(self, "_hold"):
            _, release, arguments = self._hold
            release(*arguments)


class DeviceFeed(Feed):
    """To copies on a device, which stay for as long as NT_DEVICE_LIMIT has room for them."""

    def __init__(self, device: torch.device, number: int) -> None:
        super().__init__(device, device_info(number).limit_bytes)
        self._number = number

    def adopt(self, module: nn.Module) -> None:
        pressure.install(module, self._number)

    def _bring(self, piece: Piece) -> None:
        if is_indirect(piece.address):
            super()._bring(piece)
            return
        if not _native.is_promoted(piece.address, self._number):
            super()._bring(piece)
        with contextlib.suppress(MemoryError):  # its acquire may displace more than this may
            _native.promote(*piece, self._number)

    def _stream(self) -> int:
        return int(torch.cuda.current_stream(self.device).cuda_stream)

    def _wrap(self, acquired: _Acquired) -> torch.Tensor:
        return torch.as_tensor(acquired, device=self.device)

    def _load(self, read: Read, bypasses: bool) -> torch.Tensor:
        source = read.node.source
        if _stored.is_swapped(source.stored) or is_indirect(read.piece.address):
            part = _upload.Part(source.stored, _layout(read))
            return _upload.upload([part], self._number, None)[0]
        acquired = _Acquired(source, read.piece, self._number, self._stream())
        return self._wrap(acquired).view(read.node.dtype)


def feed_for(device: torch.device) -> Feed:
    if device.type == "meta":
        raise ValueError("cannot stream to the meta device, which holds no values")
    if device.type != "cuda":
        return Feed(device)
    require_cuda("PyTorch")
    number = torch.cuda.current_device() if device.index is None else device.index
    pressure.watch(number)
    return DeviceFeed(torch.device("cuda", number), number)

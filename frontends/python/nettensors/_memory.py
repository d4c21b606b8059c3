"""NumPy arrays in the library's memory: on the heap, in files and in workspaces."""

import contextlib
import importlib
import math
import operator
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Literal, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nettensors import _native
from nettensors._layout import Shape

ShapeLike = SupportsIndex | Iterable[SupportsIndex]
File = bool | str | os.PathLike[str]
"""False for the heap, True for a nameless file in NT_SPILL_DIR, or the path of a new .npy file."""

_USER_DEFINED = 2  # as ml_dtypes' types are. Their `str` would say "<V2", and lose the type


def _measure(shape: ShapeLike, dtype: DTypeLike) -> tuple[Shape, np.dtype[Any], int]:
    """The shape, the type and the bytes that they take."""
    sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    kind = np.dtype(dtype)
    if kind.hasobject or kind.itemsize == 0:
        raise TypeError(f"cannot allocate elements of type {kind}: they must be plain bytes")
    if min(sizes, default=0) < 0:
        raise ValueError(f"cannot allocate the shape {sizes}: a size is negative")
    nbytes = math.prod(sizes) * kind.itemsize
    if nbytes > sys.maxsize:
        raise MemoryError(f"cannot allocate the shape {sizes}, which no address space holds")
    return sizes, kind, nbytes


def _allocate(
    shape: ShapeLike, dtype: DTypeLike, zeroed: bool, file: File, tag: str | None, replace: bool
) -> NDArray[Any]:
    sizes, kind, nbytes = _measure(shape, dtype)
    if isinstance(file, bool):
        memory = (
            _native.allocate_temporary(nbytes) if file else _native.allocate_with(nbytes, zeroed)
        )
    else:
        dimensions = np.array(sizes, np.uint64)
        code = kind.name if kind.isbuiltin == _USER_DEFINED else kind.str
        try:
            memory = _native.allocate_file(os.fsencode(file), code, dimensions, replace)
        except FileExistsError as error:
            message = f"{os.fsdecode(file)} exists: use open_file, or pass replace=True"
            raise FileExistsError(error.errno, message) from None
    if tag is not None:
        _native.set_tag(memory.address, tag)
    return np.ndarray(sizes, kind, memory)  # type: ignore[arg-type]


def empty(
    shape: ShapeLike,
    dtype: DTypeLike = float,
    *,
    file: File = False,
    tag: str | None = None,
    replace: bool = False,
) -> NDArray[Any]:
    """As `numpy.empty`, within NT_HOST_LIMIT or in a file. It is freed with its last view.

    `tag` names it in errors and reports. A file that exists is an error, unless `replace` is set.
    """
    return _allocate(shape, dtype, False, file, tag, replace)


def zeros(
    shape: ShapeLike,
    dtype: DTypeLike = float,
    *,
    file: File = False,
    tag: str | None = None,
    replace: bool = False,
) -> NDArray[Any]:
    """As `empty`, but cleared."""
    return _allocate(shape, dtype, True, file, tag, replace)


def open_file(path: str | os.PathLike[str], *, tag: str | None = None) -> NDArray[Any]:
    """The array of a .npy file that exists, for reading and writing in place."""
    importlib.import_module("ml_dtypes")  # it registers its types' names with NumPy
    memory = _native.open_file(os.fsencode(path))
    if tag is not None:
        _native.set_tag(memory.address, tag)
    like = np.lib.format.open_memmap(path, mode="r")
    order: Literal["C", "F"] = "F" if np.isfortran(like) else "C"
    return np.ndarray(like.shape, like.dtype, memory, order=order)  # type: ignore[arg-type]


def flush(array: NDArray[Any]) -> None:
    """Puts the newest bytes of the file behind an array on the disk."""
    _native.flush(array.ctypes.data)


class _Scope:
    """An arena in use. The `with` block and each of its arrays keep this alive."""

    def __init__(self, arena: object, idle: list[object]) -> None:
        self.arena = arena
        self._idle = idle
        self._leave = _native.workspace_leave  # the module may be gone at exit

    def __del__(self) -> None:
        self._leave(self.arena)
        self._idle.append(self.arena)


class _Bytes:
    """The base of an array in a workspace."""

    def __init__(self, scope: _Scope, nbytes: int) -> None:
        self._scope = scope
        data = (_native.workspace_allocate(scope.arena, nbytes), False)
        self.__array_interface__ = {"version": 3, "shape": (nbytes,), "typestr": "u1", "data": data}


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.open: list[_Scope] = []


class Workspace:
    """Arenas for the arrays of one step of a loop. Each `with` is a scope, and scopes nest.

    An arena grows to what a scope has needed, and is used again once the scope has ended and its
    arrays have gone. So an array that outlives its scope stays valid, at the cost of its arena.
    """

    __module__ = "nettensors"

    def __init__(self, nbytes: int = 0, *, tag: str | None = None) -> None:
        """`nbytes` is the first size of an outermost scope's arena."""
        self._nbytes = _measure(nbytes, np.uint8)[2]
        self._tag = tag
        self._idle_by_depth: defaultdict[int, list[object]] = defaultdict(list)
        self._scopes = _Scopes()

    def __enter__(self) -> Self:
        depth = len(self._scopes.open)
        idle = self._idle_by_depth[depth]
        try:
            arena = idle.pop()
        except IndexError:
            arena = _native.workspace_new(0 if depth else self._nbytes, self._tag)
        _native.workspace_enter(arena)
        self._scopes.open.append(_Scope(arena, idle))
        return self

    def __exit__(self, *exception: object) -> None:
        self._scopes.open.pop()

    def empty(self, shape: ShapeLike, dtype: DTypeLike = float) -> NDArray[Any]:
        """An array in this thread's innermost scope."""
        if not self._scopes.open:
            raise RuntimeError("no scope is open: allocate inside `with workspace:`")
        sizes, kind, nbytes = _measure(shape, dtype)
        return np.ndarray(sizes, kind, np.asarray(_Bytes(self._scopes.open[-1], nbytes)))

    def zeros(self, shape: ShapeLike, dtype: DTypeLike = float) -> NDArray[Any]:
        array = self.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(0)
        return array


@contextlib.contextmanager
def numpy_allocator() -> Iterator[None]:
    """Has NumPy take its arrays' memory from nettensors, in this thread or asyncio task.

    The arrays may outlive the block. They count against NT_HOST_LIMIT, and can be acquired.
    """
    core = "core" if np.__version__.startswith("1.") else "_core"
    api = importlib.import_module(f"numpy.{core}._multiarray_umath")._ARRAY_API
    before = _native.set_numpy_handler(api, _native.numpy_handler)
    try:
        yield
    except MemoryError as error:
        if type(error).__module__.startswith("numpy"):  # which knows only that it got no memory
            error.add_note(f"nettensors: {_native.last_error()}")
        raise
    finally:
        _native.set_numpy_handler(api, before)


def stats(*, reset_peaks: bool = False) -> dict[str, int]:
    """Every statistic of this process, by name. Peaks can be lowered once they have been read."""
    values = _native.stats()
    if reset_peaks:
        _native.reset_peaks()
    return values

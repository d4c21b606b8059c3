"""The C extension. Addresses are not checked: they come from a Source that the caller keeps."""

from collections.abc import Callable
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from nettensors._native_allocator import *  # noqa: F403

_Report: TypeAlias = Callable[[int, int], object] | None

version: str

@final
class Memory:
    """Writable bytes, which last until this and all its exports have gone."""

    @property
    def address(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Source:
    """An open nt_model."""

    def __new__(cls, url: bytes, /) -> Source: ...
    def hint_read(self, index: int, /) -> None: ...
    def tensors(self) -> list[tuple[str, int, int, str, tuple[int, ...], int, int, int, str, int]]:
        """The fields of each `_tensor.Stored`."""
    def metadata(self) -> list[tuple[str, Any]] | None: ...
    def version(self) -> str: ...
    def pinned_url(self) -> bytes | None: ...
    def match(self, pattern: bytes, /) -> list[str]: ...

def allocate(nbytes: int, /) -> Memory: ...
def read_ahead_bytes() -> int: ...
def library_path() -> str: ...
def without_secrets(url: bytes, /) -> bytes: ...
def fetched_view(address: int, nbytes: int, report: _Report, /) -> Memory | None:
    """A private mapping of bytes that are all there. None if too many are in use."""

def lazy_view(address: int, nbytes: int, /) -> Memory: ...
def prefetch_runs(runs: NDArray[np.int64], /) -> None: ...
def cache_capacity_bytes() -> int: ...
def read_runs(
    runs: NDArray[np.int64], into: int, report: _Report, scattered: bool = False, /
) -> None:
    """Fetches each row's (address, length) and, unless `into` is 0, copies them there in turn."""

def list_directory(url: bytes, /) -> bytes:
    """The directory's URL, at its commit if it has one, then a line for each file. Or nothing."""

def url_below(directory: bytes, name: bytes, /) -> bytes: ...
def map_file(url: bytes, /) -> Memory:
    """Read-only remote memory, for read_runs."""

def override_variables(variables: bytes | None, /) -> None:
    """For the URLs that this thread opens. Each NAME=value ends in a NUL."""

def is_remote(address: int, /) -> bool: ...
def begin_bypass(address: int, nbytes: int, ahead_bytes: int, /) -> None: ...
def end_bypass(address: int, nbytes: int, /) -> None: ...
def bypass_max_bytes() -> int: ...
def warn(text: bytes, /) -> None: ...
def to_dlpack(
    memory: Memory,
    offset: int,
    shape: tuple[int, ...],
    element_strides: tuple[int, ...],
    code: int,
    bits: int,
    versioned: bool,
    /,
) -> object: ...

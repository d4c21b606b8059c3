"""The safetensors package's `safe_open`, for any URL."""

from typing import Any, Self

from nettensors import _frameworks
from nettensors._errors import FormatError
from nettensors._frameworks import Framework, SafetensorError
from nettensors._layout import Layout
from nettensors._opened import Opened, Url
from nettensors._progress import Progress
from nettensors._stored import Stored, layout_of


class _Reader:
    def __init__(self, opened: Opened, framework: Framework) -> None:
        self.opened = opened
        self.framework = framework
        self.indexes = {name: index for index, name in enumerate(opened.tensors)}

    def find(self, name: str) -> Stored:
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name must be a str, not {type(name).__name__}")
        if name not in self.opened.tensors:
            raise SafetensorError(f"File does not contain tensor {name}")
        return self.opened.tensors[name]

    def read(self, stored: Stored, layout: Layout) -> Any:  # noqa: ANN401
        if layout.nbytes == stored.nbytes:
            self.opened.source.hint_read(self.indexes[stored.name])
        return self.framework.read(stored, layout)


class SafeSlice:
    """Indexing it fetches only the elements that are chosen."""

    def __init__(self, reader: _Reader, stored: Stored) -> None:
        self._reader = reader
        self._stored = stored

    def get_shape(self) -> list[int]:
        return list(self._stored.shape)

    def get_dtype(self) -> str:
        return self._stored.dtype

    def __getitem__(self, key: object) -> Any:  # noqa: ANN401
        whole = layout_of(self._stored, self._stored.address)
        return self._reader.read(self._stored, self._reader.framework.select(whole, key))


class safe_open:
    """As in the safetensors package, but `filename` may be anything that `open` takes."""

    __module__ = "nettensors"

    def __init__(
        self, filename: Url, framework: str, device: object = "cpu", *, backend: str = "mmap"
    ) -> None:
        found = _frameworks.find(framework, device)
        if backend not in ("mmap", "pread"):
            raise SafetensorError(f'backend "{backend}" is invalid (expected "mmap" or "pread")')
        try:
            self._unless_closed: _Reader | None = _Reader(Opened(filename), found)
        except FormatError as error:
            raise SafetensorError(f"Error while deserializing header: {error}") from None

    @property
    def _reader(self) -> _Reader:
        if self._unless_closed is None:
            raise SafetensorError("File is closed")
        return self._unless_closed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._unless_closed = None

    def keys(self) -> list[str]:
        return sorted(self._reader.opened.tensors)

    def offset_keys(self) -> list[str]:
        return list(self._reader.opened.tensors)

    def metadata(self) -> dict[str, Any] | None:
        entries = self._reader.opened.source.metadata()
        return None if entries is None else dict(entries)

    def get_tensor(self, name: str) -> Any:  # noqa: ANN401
        stored = self._reader.find(name)
        return self._reader.read(stored, layout_of(stored, stored.address))

    def get_slice(self, name: str) -> SafeSlice:
        return SafeSlice(self._reader, self._reader.find(name))

    def get_tensors(self, *, progress: Progress = None) -> dict[str, Any]:
        """On the CPU, a file's tensors share one mapping, which lasts while any of them does."""
        return self._reader.framework.read_all(self._reader.opened, progress)


def load_file(
    filename: Url,
    device: object = "cpu",
    *,
    framework: str = "pt",
    backend: str = "mmap",
    progress: Progress = None,
) -> dict[str, Any]:
    """Fetches every tensor. The results are private and writable."""
    with safe_open(filename, framework, device, backend=backend) as file:
        return file.get_tensors(progress=progress)

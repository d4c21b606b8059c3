"""A model's directory at its origin."""

import contextlib
import os
import re
import urllib.parse
from collections.abc import Iterator

import numpy as np

from nettensors import _native
from nettensors._errors import OfflineError
from nettensors._model import Model
from nettensors._opened import Url, has_scheme, without_secrets

_ON_THE_HUB = re.compile(r"(hf://(?:(?:models|datasets|spaces)/)?[^/@]+(?:/[^/@]+)?)(/.*)?")
_AT_A_COMMIT = re.compile(r"hf://[^@]+@[0-9a-f]{40}/")
_FILE = re.compile(r"(.*/)([^/]*\.(?:safetensors|json|gguf|npy|bin|pt|pth|ckpt))((?:[?#].*)?)")

_BOM = b"\xef\xbb\xbf"


def url_of(name: Url, revision: str | None) -> str:
    """What is neither a URL nor a path is the name of a repository on the Hub."""
    text = os.fsdecode(name)
    if not has_scheme(text):
        if not isinstance(name, str) or os.path.exists(text) or text.startswith(("/", ".")):
            os.stat(text)
            return os.path.abspath(text)  # which, as in transformers, has no revisions
        text = f"hf://{text}"
    if revision is None:
        return text
    if not (parts := _ON_THE_HUB.fullmatch(text)):
        raise ValueError(
            f"cannot take revision {revision!r} of {without_secrets(text)}: "
            "that needs a name as in owner/name, with no revision of its own"
        )
    return f"{parts[1]}@{urllib.parse.quote(revision, safe='')}{parts[2] or ''}"


def split_file(url: str) -> tuple[str, str | None]:
    """The directory, and the name of the file in it if that is what `url` names."""
    parts = None if os.path.isdir(url) else _FILE.fullmatch(url)
    if not parts or (parts[1].startswith("hf://") and parts[1].count("/") < 4):
        return url, None
    is_encoded = url.lower().startswith(("http:", "https:", "file:"))
    if parts[3] and not is_encoded:  # where "?" and "#" are part of a name
        return url, None
    return parts[1] + parts[3], urllib.parse.unquote(parts[2]) if is_encoded else parts[2]


class Directory:
    """On the Hub, it stays at the commit at which it was listed."""

    def __init__(self, url: str, variables: dict[str, str] | None = None) -> None:
        """`variables` take the place of the environment's, for its own requests alone."""
        self.name = without_secrets(url)
        self._variables = b"".join(os.fsencode(f"{k}={v}\0") for k, v in (variables or {}).items())
        with self._own_variables():
            listing = os.fsdecode(_native.list_directory(os.fsencode(url)))
        self._url, *names = listing.split("\n")[:-1] or [url]
        self.names = set(names) if listing else None
        """None where the origin has no listings."""
        self.refusal: OSError | None = None
        """The first that was taken to mean that a file is not there."""

    @property
    def can_change(self) -> bool:
        return not _AT_A_COMMIT.match(self._url)

    @contextlib.contextmanager
    def _own_variables(self) -> Iterator[None]:
        _native.override_variables(self._variables)
        try:
            yield
        finally:
            _native.override_variables(None)

    def url_below(self, name: str) -> str:
        """A name that leads out of the directory is an error."""
        return os.fsdecode(_native.url_below(os.fsencode(self._url), os.fsencode(name)))

    def open(self, name: str) -> Model:
        with self._own_variables():
            return Model(self.url_below(name))

    def _map(self, name: str) -> _native.Memory | None:
        """Without a listing, a refusal may say only that there is no such file: a bucket that
        cannot be listed answers 403, and offline the cache knows only of files that exist."""
        if self.names is not None and name not in self.names:
            return None
        try:
            with self._own_variables():
                return _native.map_file(os.fsencode(self.url_below(name)))
        except (FileNotFoundError, PermissionError, OfflineError) as error:
            if self.names is not None:
                raise
            if not isinstance(error, FileNotFoundError):
                self.refusal = self.refusal or error
            return None

    def has(self, name: str) -> bool:
        return self._map(name) is not None if self.names is None else name in self.names

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        if (file := self._map(name)) is None:
            return None
        copy = np.empty(file.nbytes, np.uint8)
        _native.read_runs(np.array([(file.address, file.nbytes)], np.int64), copy.ctypes.data, None)
        return copy.tobytes().removeprefix(_BOM if name.endswith(".json") else b"")

"""A local directory that stands in for a model's, so that its own library can load it.

It holds copies of the small files, and an empty file in the place of each safetensors file. While
`serving`, the libraries' readers of safetensors give Weights for those. A reader that we do not
know of finds the empty file, and fails.
"""

import atexit
import contextlib
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

import torch

from nettensors._errors import ChangedError
from nettensors._model import Model
from nettensors._streaming import fp8, manifest
from nettensors._streaming.directory import Directory, split_file
from nettensors._streaming.feed import Feed
from nettensors._streaming.graph import View
from nettensors._streaming.patching import patched
from nettensors._streaming.weight import Weight
from nettensors._tensor import Tensor


class _Slice(NamedTuple):
    """As safetensors' `get_slice` gives."""

    weight: torch.Tensor
    kind: str

    def get_dtype(self) -> str:
        return self.kind

    def get_shape(self) -> list[int]:
        return list(self.weight.shape)

    def __getitem__(self, key: Any) -> torch.Tensor:  # type: ignore[override]
        return self.weight if key is ... else self.weight[key]


class _File(contextlib.AbstractContextManager["_File"]):
    """As safetensors' `safe_open` gives."""

    def __init__(self, tensors: list[Tensor], weigh: Callable[[Tensor], torch.Tensor]) -> None:
        self._tensors = {tensor.name: tensor for tensor in tensors}
        self._weigh = weigh

    def __exit__(self, *exception: object) -> None:
        pass

    def keys(self) -> list[str]:
        return sorted(self._tensors)

    def get_tensor(self, name: str) -> torch.Tensor:
        return self._weigh(self._tensors[name])

    def get_slice(self, name: str) -> _Slice:
        return _Slice(self.get_tensor(name), self._tensors[name].stored.dtype)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


class Checkpoint:
    def __init__(self, url: str, variables: dict[str, str], wanted: manifest.Wanted) -> None:
        url, self._chosen = split_file(url)
        self.directory = Directory(url, variables)
        self._wanted = wanted
        self.small_files, self.weights = manifest.gather(self.directory, wanted)
        if self._chosen and wanted.weights and self._chosen != "config.json":
            # Under the name that a loader looks for first.
            self.weights = {f"{stem}.safetensors": self._chosen for stem in manifest.WEIGHT_STEMS}
        self.block_shape: tuple[int, int] | None = None
        """Of the FP8 weights of the model that is being loaded."""
        self.failure: Exception | None = None
        """The last to open a file, which diffusers hides behind one of its own."""
        self._models: dict[str, tuple[Model, dict[str, list[Tensor]]]] = {}
        self._feed: Feed | None = None

    def __enter__(self) -> Self:
        self._temporary = tempfile.mkdtemp(prefix="nettensors-")
        # transformers names remote code after the directory.
        self.path = Path(self._temporary, "model")
        self.path.mkdir()
        try:
            for name, content in (dict.fromkeys(self.weights, b"") | self.small_files).items():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).write_bytes(content)
        except BaseException as failure:
            self.__exit__(failure)
            raise
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._feed:
            self._feed.is_loading = False
        if self._wanted.vocabularies and not failure:  # a tokenizer copies its files when it saves
            atexit.register(_remove, self._temporary, os.getpid())
        else:
            _remove(self._temporary, os.getpid())

    def check_unchanged(self) -> None:
        """If each file is still as it was read, there was a moment when all of them were so."""
        if not self.directory.can_change:
            return
        now = manifest.gather(self.directory, self._wanted, finds_weights=False).small_files
        changed = [
            name for name in now | self.small_files if now.get(name) != self.small_files.get(name)
        ]
        for name, (model, _) in list(self._models.items())[:-1]:
            changed += [name] if self.directory.open(name).version != model.version else []
        if changed:
            raise ChangedError(
                f"{changed[0]} of {self.directory.name} changed while the model was being loaded"
            )

    def _open(self, name: str) -> _File:
        opener = self.weights[name]
        if opener not in self._models:
            try:
                opened = self.directory.open(opener)
            except Exception as error:
                self.failure = error
                raise
            by_file: dict[str, list[Tensor]] = defaultdict(list)
            for tensor in opened.values():
                by_file[tensor.stored.file].append(tensor)
            self._models[opener] = opened, by_file
        model, by_file = self._models[opener]
        if self._feed is None:
            self._feed = Feed(torch.device("cpu"))
            self._feed.is_loading = True
        feed = self._feed

        def weigh(tensor: Tensor) -> torch.Tensor:
            if tensor.stored.block_elements > 1:
                kind = tensor.stored.dtype
                raise NotImplementedError(f"cannot stream {tensor.name!r}, whose type is {kind}")
            return fp8.even_out(
                Weight(View.of_file(tensor), feed), tensor.name, model, self.block_shape
            )

        if opener in (name, self._chosen) or ".bin" in PurePosixPath(opener).suffixes:
            return _File(list(model.values()), weigh)
        return _File(
            by_file[str(PurePosixPath(name).relative_to(PurePosixPath(opener).parent))], weigh
        )

    def _name_of(self, path: str | os.PathLike[str]) -> str | None:
        name = os.path.relpath(path, self.path)
        return name if name in self.weights else None

    def _safe_open(self, original: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
        name = self._name_of(path)
        return self._open(name) if name else original(path, *args, **kwargs)

    def _load_file(
        self, original: Callable[..., Any], filename: str, *args: Any, **kwargs: Any
    ) -> Any:
        if not (name := self._name_of(filename)):
            return original(filename, *args, **kwargs)
        file = self._open(name)
        return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        import safetensors.torch

        with contextlib.ExitStack() as stack:
            stack.enter_context(patched(safetensors.torch, "load_file", self._load_file))
            if loader := sys.modules.get("transformers.modeling_utils"):
                stack.enter_context(patched(loader, "safe_open", self._safe_open))
            yield

"""Which files of a model's directory a loader may read, going by their names and by each other."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from nettensors._errors import FormatError
from nettensors._streaming.directory import Directory

WEIGHT_STEMS = ("model", "diffusion_pytorch_model")

_TORCH_STEMS = dict(zip(WEIGHT_STEMS, ("pytorch_model", "diffusion_pytorch_model"), strict=True))

_MAX_REQUESTS = 32

_ADAPTER = "adapter_model.safetensors"
_INDEX = re.compile(r".*\.safetensors(\.\w+)?\.index(\.\w+)?\.json")
_CONFIG = re.compile(r"(?!tokenizer).*config.*\.json|model_index\.json")
_VOCABULARY = re.compile(
    r"dict\.txt|.*(token|vocab|merges|template|normalizer|tekken|emoji|byte_maps|word_|speaker_).*"
    r"\.(json|txt)|.*\.(model|model\.v\w+|jinja|spm|tiktoken|vocab|bpe|codes|tokenizer|ttf)"
)
_TEXT = re.compile(r"(?!.*\.index\.|trainer_state).*\.(py|json|txt|yaml)")
"""What remote code may read."""
_HELPER_DIRECTORY = re.compile(r".*(tokenizer|processor|chat_templates|custom_generate).*")
_RELATIVE_IMPORT = re.compile(rb"^\s*(?:from|import)\s+\.(\w+)", re.MULTILINE)

_USUAL_NAMES = """
    config.json generation_config.json adapter_config.json model_index.json scheduler_config.json
    preprocessor_config.json processor_config.json video_preprocessor_config.json
    tokenizer.json tokenizer_config.json special_tokens_map.json added_tokens.json vocab.json
    vocab.txt merges.txt tokenizer.model spiece.model sentencepiece.bpe.model sentencepiece.model
    spm.model source.spm target.spm target_vocab.json normalizer.json tekken.json tiktoken.model
    bpe.codes chat_template.jinja chat_template.json
    additional_chat_templates/tool_use.jinja additional_chat_templates/rag.jinja
"""
"""What to try where there is no listing."""


class Wanted(NamedTuple):
    """A vocabulary can take tens of MiB, so only a loader that may use it gets it."""

    subfolder: str = ""
    variant: str | None = None
    weights: bool = True
    vocabularies: bool = False
    code: bool = False

    def is_small_file(self, name: str) -> bool:
        if _INDEX.fullmatch(name) or name == _ADAPTER:
            return self.weights
        if self.code and (_TEXT.fullmatch(name) or _VOCABULARY.fullmatch(name)):
            return True
        return bool(_CONFIG.fullmatch(name) or (self.vocabularies and _VOCABULARY.fullmatch(name)))

    def usual_names(self) -> Iterator[str]:
        yield from (*_USUAL_NAMES.split(), _ADAPTER)
        for stem in WEIGHT_STEMS:
            for variant in {"", f".{self.variant}" if self.variant else ""}:
                yield from (
                    f"{stem}{variant}.safetensors",
                    f"{stem}.safetensors.index{variant}.json",
                )


class Manifest(NamedTuple):
    """Files are named by their paths within the directory."""

    small_files: dict[str, bytes]
    weights: dict[str, str]
    """For each safetensors file, what opens it: its index, itself, or a file of PyTorch's."""


def parse_json(name: str, content: bytes) -> dict[str, Any]:
    try:
        value = json.loads(content)
    except ValueError as error:
        raise FormatError(f"cannot read {name}: it is not JSON ({error})") from None
    if not isinstance(value, dict):
        raise FormatError(f"cannot read {name}: it is not a JSON object")
    return value


def _is_weights(name: str) -> bool:
    return name.endswith(".safetensors") and name != _ADAPTER


def _components(path: PurePosixPath, content: bytes) -> set[PurePosixPath]:
    """The directories of a pipeline's parts."""
    parts = parse_json(str(path), content) if path.name == "model_index.json" else {}
    return {
        path.parent / key
        for key, kind in parts.items()
        if isinstance(kind, list) and all(kind) and key.isidentifier()
    }


def _modules(path: PurePosixPath, content: bytes) -> set[PurePosixPath]:
    """The remote code that a config, or other code, refers to."""
    modules: list[str] = []
    if path.suffix == ".py":
        modules = list(map(os.fsdecode, _RELATIVE_IMPORT.findall(content)))
    elif path.name.endswith("config.json"):
        classes = parse_json(str(path), content).get("auto_map")
        modules = re.findall(r'"(\w+)\.\w+"', json.dumps(classes))
    return {path.with_name(f"{module}.py") for module in modules}


def _paths_in(
    homes: set[PurePosixPath], directory: Directory, wanted: Wanted
) -> set[PurePosixPath]:
    if directory.names is None:
        return {home / name for home in homes for name in wanted.usual_names()}
    return {
        path
        for path in map(PurePosixPath, directory.names)
        if path.parent in homes
        or (path.parent.parent in homes and _HELPER_DIRECTORY.fullmatch(path.parent.name))
    }


def _shards(path: PurePosixPath, content: bytes, directory: Directory) -> dict[str, str]:
    """Those of an index, each with that index."""
    places = parse_json(str(path), content).get("weight_map") if _INDEX.fullmatch(path.name) else {}
    shards = set(map(str, places.values())) if isinstance(places, dict) else set()
    for shard in shards:
        directory.url_below(shard)
    return {str(path.parent / shard): str(path) for shard in shards}


def _torch_stand_ins(
    homes: set[PurePosixPath], found: Manifest, wanted: Wanted
) -> Iterator[tuple[str, str]]:
    """Where safetensors lack, the file that a loader looks for, and PyTorch's in its place.

    So no library ever unpickles them. One name stands for all the shards of an index.
    """
    present = {*found.weights, *found.small_files}
    variants = ["", f".{wanted.variant}"] if wanted.variant else [""]
    for home, (stem, torch_stem) in itertools.product(sorted(homes), _TORCH_STEMS.items()):
        for variant in variants:
            own = str(home / f"{stem}{variant}.safetensors")
            indexes = (f"index{variant}.json", f"{variant[1:]}.index.json")
            if present.isdisjoint([own, *(f"{home / stem}.safetensors.{i}" for i in indexes)]):
                yield own, str(home / f"{torch_stem}{variant}.bin")
                yield own, str(home / f"{torch_stem}.bin.index{variant}.json")


def gather(directory: Directory, wanted: Wanted, *, finds_weights: bool = True) -> Manifest:
    """Fetches the small files, in as many rounds as they refer to each other.

    Where there is no listing, to find the weights takes a request for each name that is tried.
    """
    finds_weights &= wanted.weights
    directory.url_below(wanted.subfolder or "config.json")
    homes = {PurePosixPath(), PurePosixPath(wanted.subfolder)}
    paths, tried, found = set[PurePosixPath](), set[PurePosixPath](), Manifest({}, {})
    with ThreadPoolExecutor(_MAX_REQUESTS) as pool:
        while fresh := sorted((paths | _paths_in(homes, directory, wanted)) - tried):
            tried.update(fresh)
            small = [path for path in fresh if wanted.is_small_file(path.name)]
            weights = [str(path) for path in fresh if finds_weights and _is_weights(path.name)]
            contents = pool.map(directory.read, map(str, small))
            for name in itertools.compress(weights, pool.map(directory.has, weights)):
                found.weights.setdefault(name, name)
            for path, content in zip(small, contents, strict=True):
                if content is not None:
                    found.small_files[str(path)] = content
                    found.weights.update(_shards(path, content, directory))
                    homes |= _components(path, content) if wanted.weights else set()
                    paths |= _modules(path, content) if wanted.code else set()
        stand_ins = list(_torch_stand_ins(homes, found, wanted)) if finds_weights else []
        exist = pool.map(directory.has, [opener for _, opener in stand_ins])
        for name, opener in itertools.compress(stand_ins, exist):
            found.weights.setdefault(name, opener)
    return found

"""Prepares a module whose parameters are Weights: which of them are experts, in which order the
others will be needed, and what a pass will cost."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from nettensors import _native
from nettensors._progress import format_bytes
from nettensors._streaming import operators, progress, saving
from nettensors._streaming.feed import Feed
from nettensors._streaming.graph import Piece, View
from nettensors._streaming.weight import Weight

_GIGABIT_BYTES_PER_S = 125e6
_MAX_NAMES_SHOWN = 5


class Slot(NamedTuple):
    """A place in a module that holds a parameter or a buffer."""

    name: str
    owner: nn.Module
    attribute: str
    value: torch.Tensor

    @property
    def is_parameter(self) -> bool:
        return self.attribute in self.owner._parameters

    @property
    def is_saved(self) -> bool:
        return self.attribute not in self.owner._non_persistent_buffers_set

    @property
    def is_routed(self) -> bool:
        """Whether it is one expert's weight, or a stack of them. A router's own is neither."""
        is_stack = self.value.ndim == 3 and len(self.value) == _expert_count(self.owner)
        return is_stack or "experts" in self.name.split(".")


def slots_of(module: nn.Module) -> list[Slot]:
    """In the order of their making. A tied weight has several."""
    return [
        Slot(f"{path}.{attribute}" if path else attribute, owner, attribute, value)
        for path, owner in module.named_modules(remove_duplicate=False)
        for attribute, value in (owner._parameters | owner._buffers).items()
        if value is not None
    ]


def listed(names: list[str]) -> str:
    more = len(names) - _MAX_NAMES_SHOWN
    shown = ", ".join(map(repr, names[:_MAX_NAMES_SHOWN]))
    return f"{shown} and {more} more" if more > 0 else shown


def _expert_count(module: nn.Module) -> int | None:
    count = getattr(module, "num_experts", None)
    return count if isinstance(count, int) else None


def _expert(stack: View, number: int, count: int) -> View:
    if stack.shape[0] == count:
        return stack.select(number)
    rows = stack.shape[0] // count
    return stack.narrow(0, number * rows, (number + 1) * rows)


def _announce_experts(experts: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Asks for all the weights of the chosen experts at once. Their numbers are an argument."""
    count = _expert_count(experts) or 1
    stacks = [each for each in experts.parameters() if isinstance(each, Weight) and each.ndim > 1]
    choices = [
        each
        for each in (*args, *kwargs.values())
        if isinstance(each, torch.Tensor) and each.dtype == torch.int64 and each.ndim == 2
    ]
    if len(choices) != 1 or not stacks:
        return
    chosen = sorted(set(choices[0].flatten().tolist()) & set(range(count)))
    feed, pieces = stacks[0]._feed, []
    for stack in stacks:
        for number in chosen:
            weight = _expert(stack.as_view(), number, count)
            is_transposed = getattr(experts, "is_transposed", False)
            pieces += operators.pieces_of_product(
                weight.transposed() if is_transposed else weight, feed
            )
    feed.announce(pieces)


def _guess_order(dense: list[tuple[Slot, View]], feed: Feed) -> Iterator[Piece]:
    """Modules mostly run in the order of their making, and each uses its weights at once."""
    by_owner: dict[int, list[Piece]] = {}
    for slot, view in dense:
        pieces = by_owner.setdefault(id(slot.owner), [])
        if isinstance(slot.owner, nn.Linear) and slot.attribute == "weight":
            pieces += operators.pieces_of_product(view, feed)
        elif not (isinstance(slot.owner, nn.Embedding) and operators.is_read_by_row(view, feed)):
            pieces += [read.piece for read in view.reduced().reads()]
    for pieces in by_owner.values():
        yield from sorted(pieces)


def _share_of_experts_used(module: nn.Module) -> float:
    """By one token, if a config says."""
    config = getattr(module, "config", None)
    config = config.get_text_config() if hasattr(config, "get_text_config") else config  # type: ignore[union-attr]
    used = getattr(config, "num_experts_per_tok", None)
    count = next(filter(None, map(_expert_count, module.modules())), None)
    return used / count if isinstance(used, int) and count else 1


def _say_cost(
    module: nn.Module,
    name: str,
    dense_bytes: int,
    routed_bytes: int,
    left_bytes: int,
    cache_bytes: int,
) -> None:
    """Unless the cache holds it all. Experts are counted as if none were chosen more often."""
    kept_routed_bytes = max(left_bytes - dense_bytes, 0)
    cost = max(dense_bytes - left_bytes, 0) + _share_of_experts_used(module) * max(
        routed_bytes - kept_routed_bytes, 0
    )
    if cost > 0:
        unit = "token" if getattr(module, "can_generate", bool)() else "pass"
        _native.warn(
            os.fsencode(
                f"{name} ({format_bytes(dense_bytes + routed_bytes)}) does not fit in the cache "
                f"({format_bytes(cache_bytes)}, set by NT_CACHE_LIMIT), "
                f"so each {unit} will fetch up to {format_bytes(cost)}: "
                f"{cost / _GIGABIT_BYTES_PER_S:.1f} s at 1 Gbit/s"
            )
        )


def check_ahead_bytes(ahead_bytes: int | None) -> None:
    if ahead_bytes is not None and ahead_bytes < 0:
        raise ValueError(f"ahead_bytes is {ahead_bytes}, and cannot be negative")


def prepare(module: nn.Module, name: str, feed: Feed, ahead_bytes: int | None) -> None:
    """`name` is the model's, for a message."""
    dense, reads = [], {}
    for slot in slots_of(module):
        if isinstance(slot.value, Weight):
            view, is_routed = slot.value.as_view(), slot.is_routed
            for read in view.reads():
                read.node.is_routed = is_routed
                reads[read.piece] = read
            dense += [] if is_routed else [(slot, view)]
    guess = list(dict.fromkeys(_guess_order(dense, feed)))
    left_bytes = feed.plan(list(reads.values()), guess, ahead_bytes)

    routed = [piece for piece, node in reads.values() if node.is_routed]
    sizes = [
        sum(p.nbytes for p in each if _native.is_remote(p.address)) for each in (guess, routed)
    ]
    _say_cost(module, name, sizes[0], sizes[1], left_bytes, feed.cache_bytes)

    for path, each in module.named_modules():
        is_experts = path.rpartition(".")[2] == "experts" and _expert_count(each)
        if is_experts and _announce_experts not in each._forward_pre_hooks.values():
            each.register_forward_pre_hook(_announce_experts, with_kwargs=True)
    feed.adopt(module)
    progress.install(module)
    saving.install(module)

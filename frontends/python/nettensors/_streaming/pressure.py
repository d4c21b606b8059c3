"""Streamed weights give way when PyTorch runs out of device memory.

PyTorch's allocator tells nobody until it has failed. So a failure frees memory for the next try,
and within a streamed model's forward pass the operator is then tried again.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from nettensors import _native
from nettensors._devices import device_info

_FIRST_SHARE = 16
"""A failed operator first gets this fraction of our memory, and then twice as much each time."""

_thread = threading.local()
_numbers: set[int] = set()
"""Of the devices that models stream to."""


def _on_failure(number: int, nbytes: int, _total_bytes: int, free_bytes: int) -> None:
    """cuDNN asks for absurd workspaces, and then makes do with less: those get nothing."""
    with contextlib.suppress(OSError, MemoryError):  # PyTorch's own error says more
        if number in _numbers and nbytes <= free_bytes + device_info(number).used_bytes:
            _native.trim(number, nbytes)


def watch(number: int) -> None:
    """Only PyTorch's own allocator takes an observer. With ours, each allocation makes room."""
    if not _numbers and torch.cuda.get_allocator_backend() == "native":
        torch._C._cuda_attach_out_of_memory_observer(_on_failure)  # type: ignore[attr-defined]
    _numbers.add(number)


def _is_repeatable(op: object, args: tuple[Any, ...]) -> bool:
    """One that writes to its arguments may have begun to, and a collective may have reached its
    peers. The schemas of those, and of norms that keep running statistics, do not say so."""
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable or "c10d" in op.namespace:
        return False
    named = dict(zip((each.name for each in op._schema.arguments), args, strict=False))
    is_training = named.get("training", named.get("use_input_stats", True))
    return named.get("running_mean") is None or not is_training


class _Retrying(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, number: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._number = number

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self,
        op: Any,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        wanted_bytes, has_more = 0, True
        while True:
            try:
                return op(*args, **kwargs or {})
            except torch.OutOfMemoryError:
                if not (has_more and _is_repeatable(op, args)):
                    raise
            # Only now has the traceback gone, and with it the weights that the operator held.
            used_bytes = device_info(self._number).used_bytes
            wanted_bytes = max(2 * wanted_bytes, used_bytes // _FIRST_SHARE, 1)
            has_more = _native.trim(self._number, wanted_bytes) >= wanted_bytes


def _is_crowded(number: int, model_bytes: int) -> bool:
    """To watch each operator takes time, which a model that leaves most of the device free is
    spared. The limit falls as PyTorch takes more."""
    info = device_info(number)
    return info.used_bytes + model_bytes > info.limit_bytes // 2


def _forward(
    number: int, model_bytes: int, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if getattr(_thread, "is_in_pass", False):
        return forward(*args, **kwargs)
    try:
        _thread.is_in_pass = True
        with _Retrying(number) if _is_crowded(number, model_bytes) else contextlib.nullcontext():
            return forward(*args, **kwargs)
    finally:
        _thread.is_in_pass = False


def install(module: nn.Module, number: int) -> None:
    """On it and on each of its larger parts, since an encoder, say, is called alone."""
    model_bytes = sum(each.nbytes for each in module.parameters())
    for each in module.modules():
        is_part = each is module or next(each.children(), None) is not None
        if is_part and type(each).forward is not nn.Module.forward:
            wrapper = functools.partial(_forward, number, model_bytes, each.forward)
            vars(each)["forward"] = functools.update_wrapper(wrapper, each.forward)

"""Finds and names the tensors inside a module's arguments and results."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Callable, Iterator

import numpy as np
import torch


def mapped(value: Any, name: str, change: Callable[[str, Any], Any]) -> Any:
    """Return the same structure, with `change(name, tensor)` in place of each tensor."""

    def inner(key: Any, part: Any) -> Any:
        return mapped(part, f"{name}_{key}" if name else str(key), change)

    if isinstance(value, torch.Tensor):
        return change(name, value)
    if isinstance(value, Mapping):
        return {key: inner(key, part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        items = [inner(index, part) for index, part in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        keys = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(value, **{key: inner(key, getattr(value, key)) for key in keys})
    return value


def tensors_in(value: Any, name: str = "") -> dict[str, Any]:
    """Return the tensors inside a structure, each named by its path from `name`."""
    tensors: dict[str, Any] = {}
    mapped(value, name, lambda name, tensor: tensors.setdefault(name, tensor))
    return tensors


def results(value: Any, inputs: Any = ()) -> dict[str, Any]:
    """Return the tensors inside a call's result, by name.

    In a graph an output may not have an input's name, so any name in `inputs` gets `_out` added.
    """
    tensors = dict(_reachable(value, "" if isinstance(value, Mapping) else "output", depth=6))
    return {f"{name}_out" if name in inputs else name: tensor for name, tensor in tensors.items()}


def _reachable(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the tensors inside any object, with their names.

    It looks at attributes too, as an exporter would drop the arithmetic behind a missed tensor.
    """
    if isinstance(value, torch.Tensor):
        yield name, value
    elif depth and not isinstance(value, (torch.nn.Module, type, ModuleType)):
        parts = dict(enumerate(value)) if isinstance(value, (list, tuple)) else value
        if not isinstance(parts, Mapping):
            slots = {key: getattr(value, key, None) for key in getattr(value, "__slots__", ())}
            parts = {**slots, **getattr(value, "__dict__", {})}
        for key, part in parts.items():
            yield from _reachable(part, f"{name}_{key}" if name else str(key), depth - 1)


def argument_names(module: Any, count: int) -> list[str]:
    """Return the names of `forward`'s first `count` arguments, or `argN` where it has none."""
    try:
        if isinstance(module, torch.jit.ScriptModule):
            names = [parameter.name for parameter in module.forward.schema.arguments[1:]]
        else:
            parameters = inspect.signature(module.forward).parameters.values()
            names = [arg.name for arg in parameters if arg.kind <= arg.POSITIONAL_OR_KEYWORD]
    except (AttributeError, TypeError, ValueError):
        names = []
    return (names + [f"arg{index}" for index in range(len(names), count)])[:count]


def type_name(tensor: Any) -> str:
    """Return torch's name for a tensor's type, such as `float32`."""
    return str(tensor.dtype).rpartition(".")[2]


def to_array(tensor: Any) -> Any:
    """Return a copy of a tensor as a numpy array.

    numpy has no bfloat16, so that becomes float32, which holds it exactly.
    """
    tensor = tensor.detach().cpu()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())


def from_array(array: Any, like: Any) -> Any:
    """Return a copy of a feed's array as a tensor, in the memory format of `like`.

    A feed keeps bfloat16 as its bits, and this turns them back if `like` has that type.
    """
    if like.dtype == torch.bfloat16 and array.dtype == np.uint16:
        return torch.from_numpy(np.array(array).view(np.int16)).view(torch.bfloat16)
    tensor = torch.from_numpy(np.array(array))
    if like.dim() == 4 and like.is_contiguous(memory_format=torch.channels_last):
        return tensor if like.is_contiguous() else tensor.to(memory_format=torch.channels_last)
    return tensor


def cast_array(array: Any, like: Any) -> Any:
    """Return a feed's array as a tensor with both the type and the memory format of `like`."""
    holds_bfloat16 = like.is_floating_point() and array.dtype == np.uint16
    template = torch.zeros(0, dtype=torch.bfloat16) if holds_bfloat16 else like
    return from_array(array, template).to(like.dtype)

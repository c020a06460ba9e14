"""Handles the small inputs that control a model, such as a length, a sample rate or a `k`."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from typing import Any, Collection

import numpy as np

from percore_workers.inputs.declared import Input, show_inputs
from percore_workers.inputs.shapes import Resolved
from percore_workers.protocol import Refusal

# This allows a few scales, an image's size, or a shape. Features and embeddings are longer.
_MOST_VALUES = 8
_TEXT = re.compile(r"(^|_)ids$|^tokens$|attention_mask", re.I)  # It is data, however short.
_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}


def made_up(inputs: list[Input], resolved: Resolved, given: Collection[str]) -> list[str]:
    """Return the names of the control inputs whose values percore had to make up."""
    sizes = {declared.name: math.prod(_item_shape(declared.name, resolved)) for declared in inputs}
    return [
        declared.name
        for declared in inputs
        if declared.name not in given
        and 0 < sizes[declared.name] <= _MOST_VALUES
        and _is_control(declared, resolved, is_largest=sizes[declared.name] == max(sizes.values()))
    ]


def _is_control(declared: Input, resolved: Resolved, is_largest: bool) -> bool:
    """Return whether a small input controls the model, and is not the data that it works on."""
    if declared.container != "tensor" or declared.dtype == "str":
        return False
    rank = len(resolved.shapes[declared.name])
    if rank > 1 and _TEXT.search(declared.name):
        return False
    is_count = "int" in declared.dtype and (rank == 0 or (rank == 1 and not declared.table_rows))
    # With no other sign, a model's largest input is its data.
    return declared.sets_work or is_count or not is_largest


def shown(array: Any) -> str:
    """Return the values as they would be typed: a single one if all are equal."""
    values = np.ravel(array)
    values = values[:1] if (values == values[0]).all() else values[:_MOST_VALUES]
    return ",".join(f"{value:.3g}" if array.dtype.kind == "f" else str(value) for value in values)


def parse(inputs: list[Input], resolved: Resolved, typed: dict[str, list[str]]) -> dict[str, Any]:
    """Turn `--value` into arrays. One value fills an input, and a list fills each item of it."""
    tensors = {declared.name: declared for declared in inputs if declared.container == "tensor"}
    arrays = {}
    for name, words in typed.items():
        if name not in tensors:
            listed = show_inputs(tensors.values())
            raise Refusal(f"--value: the model has no input '{name}'; its inputs: {listed}")
        values = _parse_values(words, tensors[name])
        shape, item_shape = resolved.shapes[name], _item_shape(name, resolved)
        fitting = [dims for dims in ([1], item_shape, shape) if math.prod(dims) == len(values)]
        if not fitting:
            count = math.prod(item_shape)
            takes = "only 1" if count == 1 else f"1 for all its elements, or {count}"
            raise Refusal(
                f"--value {name} has {len(values)} values, and that input takes {takes}. "
                "Commas separate values; write decimals as 1.5"
            )
        whole = values.reshape(fitting[0] if len(values) > 1 else [])
        arrays[name] = np.broadcast_to(whole, shape).copy()
    return arrays


def _item_shape(name: str, resolved: Resolved) -> list[int]:
    shape = resolved.shapes[name]
    return [1 if (name, axis) in resolved.batch_axes else size for axis, size in enumerate(shape)]


def _parse_values(words: list[str], declared: Input) -> Any:
    if declared.dtype == "str":
        return np.array(words, dtype=object)
    numbers = [_WORDS.get(word.lower(), word) for word in words]
    try:
        if "float" in declared.dtype:
            return np.array([float(number) for number in numbers])
        whole = [_parse_integer(number) for number in numbers]
        array = np.array(whole, np.int64).astype(declared.dtype)
        if array.tolist() == whole:
            return array
    except (ValueError, ArithmeticError):
        pass
    raise Refusal(
        f"--value {declared.name}={','.join(words)} does not fit that input's type, "
        f"{declared.dtype}; give {_valid_values(declared.dtype)}"
    )


def _parse_integer(word: str) -> int:
    """Return a whole number, however it is written: 16000, 16000.0 or 1.6e4."""
    number = Decimal(word)  # A float would round a long one.
    if abs(number) > 2**64 or number != int(number):
        raise ValueError(word)
    return int(number)


def _valid_values(dtype: str) -> str:
    """Describe the values that an input of this type accepts, for a message."""
    if dtype == "bool":
        return "true or false"
    return "a plain number" if "float" in dtype else "a whole number within its range"

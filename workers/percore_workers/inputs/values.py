"""The values of a model's inputs: seeded ones that it accepts, `--value`, and the user's own."""

from __future__ import annotations

import math
import re
import zlib
from decimal import Decimal
from typing import Any, Collection

import numpy as np

from percore_workers.inputs.declared import Input, show_inputs
from percore_workers.inputs.shapes import Resolved
from percore_workers.protocol import Refusal

_ROW = 8  # A made-up map or sentence has this many entries.
_SAMPLE_RATE = re.compile(r"sr|sampl(e|ing)_?rate")
_FACTOR = re.compile(r"speed|tempo|temperature|scale")
# This allows a few scales, an image's size, or a shape. Features and embeddings are longer.
_MOST_VALUES = 8
_TEXT = re.compile(r"(^|_)ids$|^tokens$|attention_mask", re.I)  # It is data, however short.
_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}


def make_feed(
    inputs: list[Input], resolved: Resolved, real: dict[str, Any], seed: int
) -> dict[str, Any]:
    """Return a value for every input: from `real` if it is there, and otherwise made up."""
    feed: dict[str, Any] = {}
    for declared in inputs:
        shape = resolved.shapes[declared.name]
        # Each input has its own generator, so that its values do not depend on another's shape.
        random = np.random.default_rng([seed, zlib.crc32(declared.name.encode())])
        if declared.name in real:
            feed[declared.name] = _fit_to_input(declared, real[declared.name], shape)
        elif declared.container == "map":
            keys = [f"word{i}" if declared.key_dtype == "str" else i for i in range(_ROW)]
            values = _synthetic(declared, [_ROW], resolved, random)
            feed[declared.name] = dict(zip(keys, values.tolist()))
        else:
            array = _synthetic(declared, shape, resolved, random)
            feed[declared.name] = [array] if declared.container == "sequence" else array
    return feed


def _synthetic(declared: Input, shape: list[int], resolved: Resolved, random: Any) -> Any:
    name = declared.name.lower()
    if declared.dtype == "str":
        words = [f"word{i}" for i in random.integers(0, 1000, int(np.prod(shape)))]
        return np.array(words, dtype=object).reshape(shape)
    if "mask" in name:
        # Mask out nothing: some kernels skip what is masked, and would look faster.
        values = np.full(shape, "padding" not in name)
    elif declared.dtype == "bool":
        values = np.zeros(shape)
    elif "int" not in declared.dtype and len(shape) <= 1 and _FACTOR.search(name):
        values = np.ones(shape)  # A random speed would make the work depend on the seed.
    elif "int" not in declared.dtype:
        values = random.random(shape, dtype=np.float32)  # A root or logarithm of these is safe.
    else:
        values = _synthetic_integers(declared, shape, resolved, random)
    return as_type(np.asarray(values), declared.dtype)


def _synthetic_integers(declared: Input, shape: list[int], resolved: Resolved, random: Any) -> Any:
    """Return integers that suit an input, going by its name and the operators that read it."""
    name = declared.name.lower()
    if declared.splits and declared.splits[0] in resolved.shapes and len(shape) == 1:
        whole = resolved.shapes[declared.splits[0]][declared.splits[1]]
        return np.array([len(part) for part in np.array_split(range(whole), shape[0])])
    if _SAMPLE_RATE.fullmatch(name) and np.iinfo(declared.dtype).max >= 16_000:
        return np.full(shape, 16_000)
    if re.search(r"token_type|segment", name):
        return np.zeros(shape)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (declared.table_rows or 2**31), shape)
    if declared.table_rows:
        # Spread the ids over the table, as real ones are: one row would always be cached.
        return random.integers(0, min(declared.table_rows, np.iinfo(declared.dtype).max), shape)
    if "len" in name and len(shape) <= 1:
        main = max(resolved.shapes, key=lambda other: len(resolved.shapes[other]))
        sizes = enumerate(resolved.shapes[main])
        rest = [size for axis, size in sizes if (main, axis) not in resolved.batch_axes]
        return np.full(shape, rest[0] if rest else 1)
    if declared.dtype in ("uint8", "int8") and len(shape) > 2:
        return random.integers(0, 128, shape)
    return np.ones(shape)  # 1 is valid as a size, a count, a divisor and nearly any index.


def as_type(values: Any, dtype: str) -> Any:
    """Return the values converted to `dtype`. Types that numpy lacks are kept as their bits.

    For float8 the result is only some valid numbers, and not the same ones.
    """
    if dtype == "bfloat16":
        return np.asarray(values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    if dtype.startswith("float8"):
        # These bits are a small, finite number in each variant.
        return np.asarray(values * 32 + 24).astype(np.uint8)
    return values.astype(dtype, order="C")


def _fit_to_input(declared: Input, array: Any, shape: list[int]) -> Any:
    """Repeat or drop rows to fill the batch, and convert to the model's type if nothing is lost."""
    for axis, size in enumerate(shape):
        if array.shape[axis] != size:
            array = np.take(array, np.arange(size) % array.shape[axis], axis)
    if declared.dtype == "str":
        return array.astype(str).astype(object)
    if array.dtype.kind in "fiub":
        with np.errstate(invalid="ignore"):
            converted = as_type(array, declared.dtype)
        if "float" in declared.dtype or np.array_equal(converted, array):
            return converted
    raise Refusal(
        f"input '{declared.name}' must be {declared.dtype}, and --inputs holds {array.dtype}"
    )


def made_up_controls(inputs: list[Input], resolved: Resolved, given: Collection[str]) -> list[str]:
    """Return the names of the control inputs whose values percore had to make up.

    A control input is a small one that steers a model, such as a length, a sample rate or a `k`.
    """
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


def as_typed(array: Any) -> str:
    """Return the values as they would be typed: a single one if all are equal."""
    values = np.ravel(array)
    values = values[:1] if (values == values[0]).all() else values[:_MOST_VALUES]
    return ",".join(f"{value:.3g}" if array.dtype.kind == "f" else str(value) for value in values)


def parse_typed(
    inputs: list[Input], resolved: Resolved, typed: dict[str, list[str]]
) -> dict[str, Any]:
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

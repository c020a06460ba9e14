"""Makes seeded input values that a model accepts, and fits the user's own to a batch."""

from __future__ import annotations

import re
import zlib
from typing import Any

import numpy as np

from percore_workers.inputs.declared import Input
from percore_workers.inputs.shapes import Resolved
from percore_workers.protocol import Refusal

_ROW = 8  # A made-up map or sentence has this many entries.
_SAMPLE_RATE = re.compile(r"sr|sampl(e|ing)_?rate")
_FACTOR = re.compile(r"speed|tempo|temperature|scale")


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

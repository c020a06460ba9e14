"""Parsers for `--sizes`, `--buckets` and `--batching`. They read no file."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from operator import le
from typing import Any

from percore.errors import UsageError, unknown
from percore.settings import values
from percore.sizes.batching import ARRIVAL, BY_SIZE

UNPADDED, USUAL_BUCKETS = "none", "auto:3"
MOST_BUCKETS = 16
LARGEST_SIZE = 10**9
_WEIGHTS = re.compile(r"[-+\d\s.,;:%]+")
_WEIGHT = re.compile(r"(\d{1,10})(?:\s*:\s*(\d+\.?\d*(?:e[-+]?\d{1,2})?|\.\d+)\s*%?)?")


@dataclass(frozen=True)
class SizesEntry:
    """One `--sizes`: a dimension's weights, or a file with or without a dimension."""

    dimension: str | None
    weights: dict[int, float]
    path: str | None = None
    columns: tuple[str, ...] = ()  # After a #, they name the sizes' column and any of their counts.

    @classmethod
    def of(cls, typed: str) -> SizesEntry:
        """Parse what was typed."""
        dimension, equals, rest = (part.strip() for part in typed.partition("="))
        if _WEIGHTS.fullmatch(typed) and not os.path.exists(typed):
            raise UsageError(
                f"'{typed}' needs the name of its dimension, as in sequence_length={typed}"
            )
        if not equals or os.sep in dimension or os.path.exists(typed):
            return cls(None, {}, os.path.expanduser(typed))
        if not dimension or not rest:
            raise UsageError(f"'{typed}' must have the form DIM=16:70,64:30, DIM=FILE or FILE.csv")
        if _WEIGHTS.fullmatch(rest) or re.match(r"\d+\s*:", rest):
            return cls(dimension, _weights(rest))
        path, mark, columns = rest.removesuffix(",#").rpartition("#")
        columns += ",#" if rest.endswith(",#") else ""  # A column of counts may be headed #.
        if not mark or os.sep in columns or os.path.exists(rest):
            return cls(dimension, {}, os.path.expanduser(rest))
        if not path or not re.fullmatch("[^,]+(,[^,]+)?", columns):
            raise UsageError(
                f"'{typed}' must have the form DIM=FILE#COLUMN or DIM=FILE#COLUMN,COUNT"
            )
        return cls(dimension, {}, os.path.expanduser(path), tuple(columns.split(",")))

    def typed(self, moved: Callable[[str], str] = str) -> str:
        """Return it as it would be typed, with any path `moved`."""
        pairs = (f"{size}:{weight:.10g}" for size, weight in self.weights.items())
        rest = moved(self.path) if self.path else ",".join(pairs)
        if self.columns:
            rest += f"#{','.join(self.columns)}"
        return f"{self.dimension}={rest}" if self.dimension else rest


def _weights(typed: str) -> dict[int, float]:
    weights: dict[int, float] = {}
    if grouped := re.search(r"\b\d{1,3},0\d\d\b", typed):
        raise UsageError(f"write '{grouped[0]}' without its comma, since commas separate the sizes")
    parts = [part.strip() for part in re.split("[,;]", typed) if part.strip()]
    for part in parts:
        match = _WEIGHT.fullmatch(part)
        if not match or not 0 < int(match[1]) <= LARGEST_SIZE:
            raise UsageError(
                f"'{part}' is not a size above 0 with its weight; write them as in 16:70,64:30"
            )
        weights[int(match[1])] = weights.get(int(match[1]), 0) + float(match[2] or 1)
    if len({":" in part for part in parts}) > 1:
        raise UsageError(
            f"in '{typed}' only some sizes have a weight; give each one, and write decimals as 0.5"
        )
    if not any(weights.values()):
        raise UsageError(f"'{typed}' gives no size a weight above 0")
    return weights


def sizes(value: Any) -> list[str]:
    """Parse `--sizes`. A table maps dimensions to text, to weights or to observed sizes."""
    if isinstance(value, Mapping):
        value = [f"{values.text(name)}={_as_text(given)}" for name, given in value.items()]
    return [SizesEntry.of(typed).typed() for typed in values.repeated(values.text)(value)]


def _as_text(given: Any) -> str:
    given = given.tolist() if hasattr(given, "tolist") else given
    given = Counter(map(values.word, given)) if isinstance(given, list | tuple | range) else given
    if isinstance(given, Mapping):
        return ",".join(f"{size}:{weight}" for size, weight in given.items())
    return values.word(given)


def with_paths(typed: list[str], moved: Callable[[str], str]) -> list[str]:
    """Return the entries of `--sizes`, with each file's path moved."""
    return [SizesEntry.of(spec).typed(moved) for spec in typed]


def buckets(value: Any) -> list[str]:
    """Parse `--buckets`. A list inside the list is one set of buckets."""
    specs = [
        "/".join(map(str, spec)) if isinstance(spec, list | tuple) else spec
        for spec in values.as_list(value)
    ]
    return values.commas(_bucketing)(specs)


def _bucketing(value: Any) -> str:
    typed = re.sub(r"\s", "", values.name(value)).replace("\xd7", "x")
    if typed in (UNPADDED, "auto"):
        return USUAL_BUCKETS if typed == "auto" else typed
    if match := re.fullmatch(r"auto:(\d+)", typed):
        return f"auto:{values.whole(1, MOST_BUCKETS)(match[1])}"
    if not re.fullmatch(r"[1-9]\d{0,8}([x/][1-9]\d{0,8})*", typed):
        raise UsageError(f"{value!r} is not none, auto:3, or sizes above 0 such as 32/64/256")
    shapes = fixed_buckets(typed)
    if len(shapes) > MOST_BUCKETS:
        raise UsageError(f"'{typed}' has {len(shapes)} buckets, and the limit is {MOST_BUCKETS}")
    if not all(len(a) == len(b) and all(map(le, a, b)) for a, b in pairwise(shapes)):
        raise UsageError(
            f"in '{typed}' each bucket must be at least as large as the one before, in every "
            "dimension"
        )
    return "/".join("x".join(map(str, shape)) for shape in shapes)


def fixed_buckets(bucketing: str) -> list[list[int]]:
    """Return the buckets that an entry of `--buckets` lists, smallest first, or none."""
    if not bucketing[0].isdigit():
        return []
    shapes = {tuple(map(int, bucket.split("x"))) for bucket in bucketing.split("/")}
    return [list(shape) for shape in sorted(shapes)]


def buckets_to_choose(bucketing: str) -> int:
    """Return the N of `auto:N`, or 0 for any other entry."""
    return int(bucketing.partition("auto:")[2] or 0)


def batching(value: Any) -> str:
    """Parse a way of forming batches."""
    name = re.sub(r"[\s_]", "-", values.name(value))
    if name not in (ARRIVAL, BY_SIZE):
        raise unknown("batching", name, [ARRIVAL, BY_SIZE])
    return name

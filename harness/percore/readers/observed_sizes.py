"""Reads the distribution that `--sizes` gives: weights, a file of observed values, or a table."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial, reduce
from itertools import product

import numpy as np

from percore import text
from percore.errors import UsageError
from percore.readers import ambiguity, tables, timestamps, typed_text, units
from percore.readers.columns import Column, Numbers, words
from percore.readers.tables import InputTable
from percore.results.sizes import Sizes
from percore.settings.sizes import LARGEST_SIZE, SizesEntry
from percore.sizes import mix

_MOST_DIMENSIONS, _MOST_ROWS = 4, 10_000_000
_COUNTS = "counts?|weights?|freq(uency)?|share|proportion|fraction|probability|percent(age)?|%"
_COUNTS += "|((number of|num|n) )?requests|request count"
_LABEL = "id|index|time(stamp)?|ts|date|status|latency"
_NOT_A_SIZE = re.compile(rf"((?!count|num|sum|n )[a-z]+ )?({_LABEL})( m?s)?")
_TWO_NUMBERS = re.compile(r"\d+(,| +)\d+")


def read(typed: list[str]) -> Sizes | None:
    """Return the distribution of all the entries of `--sizes`, which vary independently."""
    mixes = [_of_entry(SizesEntry.of(entry)) for entry in typed]
    names = [name for sizes in mixes for name in sizes.dimensions]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"--sizes gives {twice[0]} twice; a run has one mix of sizes")
    if len(names) > _MOST_DIMENSIONS:
        raise UsageError(
            f"--sizes gives {text.listed(names, 8)}, and takes at most {_MOST_DIMENSIONS} "
            "dimensions; choose a table's column with --sizes DIM=FILE#COLUMN"
        )
    return reduce(mix.independent, mixes) if mixes else None


def _of_entry(entry: SizesEntry) -> Sizes:
    if not entry.path:
        return mix.of([entry.dimension or ""], list(entry.weights), list(entry.weights.values()))
    table = tables.read(typed_text.read(entry.path), entry.path, _MOST_ROWS)
    if not any(any(column.cells) for column in table.columns):
        raise UsageError(f"{entry.path} holds no size; write one on each line")
    given = {"--sizes": entry.typed()}
    return ambiguity.settle(partial(_of_table, table), given, mix.described, table.content)


def _of_table(table: InputTable, flags: ambiguity.Flags) -> Sizes:
    (dimensions, count), mark = _chosen(table, SizesEntry.of(flags["--sizes"])), table.usual_mark
    columns = [*dimensions.values(), *filter(None, [count])]
    # A row with nothing in any of them was not measured. BurstGPT gives a failed request 0 tokens.
    if empty := {"", "0" if table.is_log else ""} & set(columns[0].cells):
        rows = zip(*(column.cells for column in columns), strict=True)
        filled = [index for index, cells in enumerate(rows) if set(cells) - empty]
        columns = [column.at(filled or [0]) for column in columns]
    sizes = np.column_stack([_sizes(column) for column in columns[: len(dimensions)]])
    is_sum = len(sizes) > 10 and (sizes[-1] == sizes[:-1].sum(axis=0)).any()
    if is_sum or table.ends_in_a_summary():
        raise UsageError(f"{columns[0].where(-1)} is a total; remove it, or if not, move it up")
    weights = columns[-1].numbers(mark, "a count", "%") if count else np.ones(len(sizes))
    columns[-1].refuse(~(weights >= 0) | (not weights.any()), "is not a count above 0")
    return mix.of(list(dimensions), sizes, weights)


def _chosen(table: InputTable, entry: SizesEntry) -> tuple[dict[str, Column], Column | None]:
    """Return the column of each dimension, and any column of counts."""
    if entry.dimension and entry.columns:
        picked = list(filter(None, map(table.named, entry.columns)))
        if len(picked) < len(entry.columns):
            raise table.refusal(f"needs a header with {' and '.join(entry.columns)}")
        return {entry.dimension: picked[0]}, picked[1] if picked[1:] else None
    named = table.named(entry.dimension) if entry.dimension else None
    numeric = table.numbers(but=[c for c in table.columns if c is named or timestamps.is_clock(c)])
    numeric = [column for column in numeric if not _NOT_A_SIZE.fullmatch(words(column.name))]
    counts = [c for c in table.headed(_COUNTS) if c in numeric or not any(c.cells)]
    if not counts and (named or any(len(column.name) > 1 for column in numeric)):
        counts = [column for column in numeric if column.name == "n"]  # But not in `m,n,k`.
    others = [column for column in numeric if column not in counts]
    if len(table.columns) == 1:
        others, counts = [] if named else table.columns, []
    is_unnamed = not all(column.name for column in others or table.columns)
    if is_unnamed and (others[1:] or not entry.dimension):
        cause = "has no header, so a line could be one size, or a size and its count"
        way = "" if others[1:] else f", or name its dimension: --sizes sequence_length={table.path}"
        raise table.refusal(f"{cause}; give the columns a header{way}")
    # A column that does not say what it holds could count the items of each size.
    sizes, count = [named] if named else others, next(iter(counts), None)
    of_groups = [column for column in others if column.name in ("size", "len")]  # As in pandas.
    unclear = counts or units.possible_counts(others) + of_groups
    is_settled = len(counts) == 1 or (len(sizes) == 1 and set(unclear) <= set(sizes))
    if not entry.dimension and sizes:
        if is_settled or not unclear or all(len(column.name) == 1 for column in numeric):
            return {_dimension(column.name): column for column in sizes}, count
        entry, sizes = replace(entry, dimension=_dimension(sizes[0].name)), sizes[:1]
    elif entry.dimension and len(sizes) == 1 and is_settled:
        return {entry.dimension: sizes[0]}, count
    choices = [(a.name, b.name) for a, b in product(sizes, unclear) if a is not b and b.name]
    alone = [(size.name,) for size in sizes if not count]
    raise ambiguity.Ambiguous(
        f"{table.path} does not say which column holds the sizes, and which any counts of them; "
        "for several dimensions, give it one column headed count",
        [{"--sizes": replace(entry, columns=choice).typed()} for choice in [*choices, *alone]],
    )


def _dimension(heading: str) -> str:
    """Return the dimension that a heading names: `Sequence length` is `sequence_length`."""
    return re.sub(r"[\s-]+", "_", re.sub(r"\(.*\)", "", heading).strip()).lower()


def _sizes(column: Column) -> Numbers:
    cells = set(column.cells)
    are_pairs = not column.name and len(cells) > 1 and all(map(_TWO_NUMBERS.fullmatch, cells))
    column.refuse([are_pairs], "could be one size, or a size and its count; add a header")
    # Sizes are whole, so a point before three digits sets off thousands, unless they are zeros.
    has_points = any(re.search(r"\.(?!000)", cell) for cell in cells)
    sizes = column.numbers("," if has_points else ".", "a whole number")
    is_size = (sizes > 0) & (sizes <= LARGEST_SIZE) & (sizes % 1 == 0)
    column.refuse(~is_size, "is not a whole number above 0")
    return sizes

"""Reads a trace of a language model's requests: Azure's, BurstGPT's or Mooncake's layout."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from percore import text
from percore.readers import ambiguity, arrivals, tables, timestamps, typed_text
from percore.readers.columns import Numbers
from percore.readers.tables import InputTable
from percore.readers.units import REQUESTS
from percore_workers.http.openai import Prompt

_PROMPT = ("ContextTokens", "Request tokens", "input_length", "prompt_tokens", "input_tokens")
_OUTPUT = (
    "GeneratedTokens", "Response tokens", "output_length", "output_tokens", "completion_tokens",
)  # fmt: skip
MOST_TOKENS = 10_000_000
_BLOCK_SIZES = [2**power for power in (9, 8, 7, 6, 5, 4, 3, 2, 10, 11)]  # Mooncake's comes first.


@dataclass(frozen=True)
class RequestTrace:
    """The requests of a trace that succeeded."""

    prompts: list[Prompt]
    gaps: list[float]  # These seconds pass before each. There are none if times were not read.
    failed: int  # So many rows were left out.
    description: str


def read(path: str, generates: bool, timed: bool, date_order: str | None = None) -> RequestTrace:
    """Return a trace's requests, which are in the order of their times if it is `timed`."""
    return _read(typed_text.read(path), path, generates, timed, date_order)


@lru_cache(maxsize=1)
def _read(
    content: str, path: str, generates: bool, timed: bool, date_order: str | None
) -> RequestTrace:
    table = tables.read(content, path, arrivals.MOST_TIMESTAMPS)
    prompts = _lengths(table, _PROMPT, "prompts")
    outputs = _lengths(table, _OUTPUT, "outputs") if generates else np.zeros(len(prompts))
    succeeded = (prompts > 0) & ((outputs > 0) | (not generates))
    if succeeded.sum() < 2:
        raise table.refusal("needs at least two requests whose lengths are above 0")
    rows, gaps = np.flatnonzero(succeeded), []
    if timed:
        between = arrivals.read(content, path, REQUESTS, date_order).gaps
        order = _order(table, date_order)
        rows, moments = order[succeeded[order]], np.cumsum([0, *between])[succeeded[order]]
        if not np.ptp(moments):
            raise table.refusal("needs requests at two different times")
        gaps = [float(np.ptp(moments)) / (len(rows) - 1), *np.diff(moments).tolist()]
    blocks = _blocks(table, rows.tolist())
    size = _block_tokens(table, blocks, prompts[rows])
    uses = Counter(block for ids in blocks for block in ids)
    # A block that is in every prompt stays cached. The others are new in each pass of the trace.
    requests = [
        Prompt(
            int(prompt),
            int(output),
            size * _repeated(ids, uses),
            [-1 - block if uses[block] >= len(rows) else block for block in ids],
            size,
        )
        for prompt, output, ids in zip(prompts[rows], outputs[rows], blocks, strict=True)
    ]
    span = (
        f": they span {text.duration(sum(gaps))}, at {text.number(1 / gaps[0])} a second"
        if gaps
        else ""
    )
    description = f"Read {len(rows):,} requests from {path}{span}."
    return RequestTrace(requests, gaps, len(prompts) - len(rows), description)


def _lengths(table: InputTable, headings: tuple[str, ...], of: str) -> Numbers:
    """Return a column of lengths, with 0 for a missing one."""
    column = next(filter(None, map(table.named, headings)), None)
    if not column:
        names = text.listed(headings, len(headings), "or")
        raise table.refusal(f"needs the lengths of the {of}, in a column headed {names}")
    if table.ends_in_a_summary():
        raise table.refusal("ends in a total; remove that row")
    has_points = any(re.search(r"\.(?!000)", cell) for cell in set(column.cells))
    lengths = np.nan_to_num(column.numbers("," if has_points else ".", "a number of tokens"))
    column.refuse((lengths < 0) | (lengths > MOST_TOKENS) | (lengths % 1 > 0), "is not a length")
    return lengths


def _order(table: InputTable, date_order: str | None) -> NDArray[np.intp]:
    """Return the rows from the earliest to the latest."""
    if not (columns := timestamps.find(table)):
        raise table.refusal("needs the time of each request, in a column headed timestamp")
    times = timestamps.joined(columns)

    def order(flags: ambiguity.Flags) -> NDArray[np.intp]:
        moments, _ = timestamps.seconds(times, table.usual_mark, flags[timestamps.DATE_ORDER])
        return np.argsort(moments, kind="stable")

    given = {timestamps.DATE_ORDER: date_order}
    return ambiguity.settle(order, given, lambda rows: str(rows.tolist()), table.content)


def _blocks(table: InputTable, rows: list[int]) -> list[tuple[int, ...]]:
    """Return the ids of the blocks of some rows' prompts, which are none if it has no hash_ids."""
    if not (column := table.named("hash_ids")):
        return [()] * len(rows)
    # The table leaves the cell of a JSON list empty.
    cells = (
        column.cells
        if table.separator
        else re.findall(r'"hash_ids"\s*:\s*\[(.*?)\]', table.content, re.S)
    )
    if len(cells) != len(column.cells):
        raise table.refusal("needs a list of hash_ids in every row, or in none")
    ids: dict[str, int] = {}
    return [
        tuple(ids.setdefault(name, len(ids)) for name in re.findall(r"[-\w.]+", cells[row]))
        for row in rows
    ]


def _block_tokens(table: InputTable, blocks: list[tuple[int, ...]], prompts: Numbers) -> int:
    if not any(blocks):
        return 0
    counts = np.array(list(map(len, blocks)))
    for size in _BLOCK_SIZES:
        if (np.abs(prompts / size - counts) < 1).all():
            return size
    raise table.refusal("has hash_ids that do not fit its lengths; each stands for 512 tokens")


def _repeated(ids: tuple[int, ...], uses: Counter[int]) -> int:
    """Return how many of a prompt's first blocks another prompt has too."""
    return len(list(takewhile(lambda block: uses[block] > 1, ids)))

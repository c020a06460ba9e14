"""The tables of a language model's tokens."""

from __future__ import annotations

from percore import text
from percore.reports.document import Block, Paragraph, Table, as_details
from percore.results.figures import Estimate, Latency
from percore.results.models import Case
from percore.results.tokens import Tokens

_MOST_COPIES = 16
_AT_THE_PEAK = "Tokens at the peak"
_RATES = ["out tokens/s", "in tokens/s"]
_TIMES = ["TTFT ms", "p99", "TPOT ms", "p99", "longest gap ms"]


def requests_line(case: Case) -> str:
    """Say what a case's requests were, by the server's counts if it has any."""
    lengths, tokens = dict(case.lengths), case.tokens
    if tokens and tokens.prompt_tokens:
        lengths.setdefault("prompt_tokens", tokens.prompt_tokens)
    sides = {"prompt_tokens": "in", "output_tokens": "out"}
    means = [f"{lengths[name]:,.0f} {side}" for name, side in sides.items() if name in lengths]
    return f"{case.api} requests" + (f", with mean tokens of {text.listed(means)}" if means else "")


def at_peak(cases: list[Case]) -> list[Block]:
    """Return each case's tokens at its peak; and as details, their intervals and each copy's."""
    measured = [(case, case.tokens) for case in cases if case.tokens]
    if not measured:
        return []
    rows = [[case.label, *_cells(tokens), _cached(tokens)] for case, tokens in measured]
    blocks = _with_key(Table(["at the peak", *_RATES, *_TIMES, "cached"], rows, title=_AT_THE_PEAK))
    details = [_intervals(measured), _copies(cases)]
    return blocks + as_details(table for table in details if table.header[1:])


def under_load(cases: list[Case]) -> list[Block]:
    """Return the tokens at each rate of real load."""
    rows = []
    for case in cases:
        loads = [(point.rate, point.tokens) for point in case.curve if point.tokens]
        for row, (rate, tokens) in enumerate(loads):
            label = "" if row else case.label
            rows.append([label, text.number(rate, 3), *_cells(tokens), _cached(tokens)])
    header = ["under load", "requests/s", *_RATES, *_TIMES, "cached"]
    return _with_key(Table(header, rows, title="Tokens under real load")) if rows else []


def _with_key(table: Table) -> list[Block]:
    """Return a table of tokens, and what its columns mean."""
    table = table.without_empty_columns()
    key = []
    if "TTFT ms" in table.header:
        key.append("TTFT (to the first token) and TPOT (for each later one) are medians.")
    if "TTFT ms" in table.header and table.title == _AT_THE_PEAK:
        key.append("At the peak, TTFT includes the wait in a full queue.")
    if "longest gap ms" in table.header:
        key.append("A gap is a pause between two tokens.")
    if "cached" in table.header:
        key.append("Cached tokens are those that prompts share, such as the chat template.")
    return [table, Paragraph(" ".join(key), "aside")] if key else [table]


def _intervals(measured: list[tuple[Case, Tokens]]) -> Table:
    names = ("output_per_second", "input_per_second", "median_ttft_ms", "median_tpot_ms")
    rows = [
        [case.label, *(_interval(getattr(tokens, name)) for name in names)]
        for case, tokens in measured
    ]
    header = ["set-up", *_RATES, "TTFT ms", "TPOT ms"]
    return Table(header, rows, title=f"{_AT_THE_PEAK}: 95% intervals").without_empty_columns()


def _copies(cases: list[Case]) -> Table:
    rows = [
        [case.label if not worker.index else "", worker.core, *_cells(worker.tokens)]
        for case in cases
        for worker in case.workers[:_MOST_COPIES]
        if worker.tokens and case.workers[1:]
    ]
    header = ["set-up", "copy on", *_RATES, *_TIMES]
    return Table(header, rows, 2, f"{_AT_THE_PEAK}, for each copy").without_empty_columns()


def _cells(tokens: Tokens) -> list[str]:
    ttft, tpot, gap = (
        times or Latency() for times in (tokens.ttft_ms, tokens.tpot_ms, tokens.longest_gap_ms)
    )
    rates = (
        rate.mean if rate else None for rate in (tokens.output_per_second, tokens.input_per_second)
    )
    return [
        text.number(figure, 3)
        for figure in (*rates, ttft.p50, ttft.p99, tpot.p50, tpot.p99, gap.max)
    ]


def _cached(tokens: Tokens) -> str:
    return f"{tokens.cached_share:.0%}" if tokens.cached_share else "-"


def _interval(estimate: Estimate | None) -> str:
    if not estimate or estimate.low is None:
        return "-"
    return f"{text.number(estimate.low, 3)} to {text.number(estimate.high, 3)}"

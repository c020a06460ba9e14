"""What to say about cases whose items differ in size."""

from __future__ import annotations

from collections.abc import Sequence

from percore import text
from percore.reports.document import Block, Table
from percore.reports.sections.remarks import grouped_remarks
from percore.results.figures import Latency
from percore.results.models import Case
from percore.results.sizes import SizeBand
from percore.settings.from_result import buckets_of

_WORTH_A_BUCKET = 1.01
_LATENCIES = ("mean ms", "p50", "p99")


def describe(cases: list[Case], title: str = "Sizes and padding") -> list[Block]:
    """Return the padding and the rate of positions, and how any buckets were chosen."""
    sized = [case for case in cases if case.sizes and case.positions_per_s]
    rows = [
        [
            case.label,
            buckets_of(case),
            (case.batching or "") if case.batch > 1 else "",
            f"{case.padding or 0:.0%}",
            text.number(case.positions_per_s.mean if case.positions_per_s else None),
        ]
        for case in sized
    ]
    if not rows:
        return []
    unit = "tokens/s" if "input_ids" in sized[0].shapes else "positions/s"
    meanings = {
        "buckets": "the sizes that items are padded up to",
        "padding": "the share of the work that is spent on padding",
    }
    table = Table(["set-up", "buckets", "batching", "padding", unit], rows, 3, title, meanings)
    choices = grouped_remarks(((case.label, _bucket_choice_notes(case)) for case in sized), "")
    return [table.without_empty_columns(), *choices]


def call_latencies(cases: list[Case]) -> list[Block]:
    """Return the time of a call in each band of padded sizes."""
    rows = []
    for case in cases:
        bands = case.latency_by_size
        if len(bands) > 1 and any(band.latency_ms for band in bands):
            rows += _rows(case.label, [(band, band.share, band.latency_ms) for band in bands])
    header = ["set-up", "padded size", "share of calls", *_LATENCIES]
    return [Table(header, rows, 2, "The time of a call, by its size")] if rows else []


def request_latencies(cases: list[Case]) -> list[Block]:
    """Return the latency of requests by their sizes, at each case's best rate of real load."""
    rows = []
    for case in cases:
        points = [point for point in case.curve if any(point.band_latency_ms)]
        passed = [point for point in points if "passed" in point.outcomes.values()]
        allowed = [point for point in points if "failed" not in point.outcomes.values()]
        for point in passed[-1:] or allowed[-1:] or points[:1]:
            pairs = zip(case.latency_by_size, point.band_latency_ms, strict=False)
            bands = [(band, ms.samples / point.requests, ms) for band, ms in pairs if ms]
            rows += _rows(f"{case.label} at {text.number(point.rate, 3)}/s", bands)
    header = ["set-up", "size", "share of requests", *_LATENCIES]
    return (
        [Table(header, rows, 2, "Latency under real load, by the size of the request")]
        if rows
        else []
    )


def _rows(label: str, bands: Sequence[tuple[SizeBand, float, Latency | None]]) -> list[list[str]]:
    return [
        [
            "" if index else label,
            " to ".join(dict.fromkeys(map(text.shape, (band.low, band.high)))),
            f"{text.number(100 * share, 2)}%",
            *(text.number(getattr(latency, name, None), 3) for name in ("mean", "p50", "p99")),
        ]
        for index, (band, share, latency) in enumerate(bands)
    ]


def _bucket_choice_notes(case: Case) -> list[str]:
    if not (choice := case.bucket_choice):
        return []
    line = (
        f"percore chose {buckets_of(case)} after timing {text.counted(len(choice.sizes), 'size')}."
    )
    if choice.gain_of_one_more < _WORTH_A_BUCKET:
        return [f"{line} One more bucket would gain less than 1%."]
    more = "/".join(map(text.shape, choice.with_one_more))
    return [f"{line} One more bucket ({more}) would gain about {choice.gain_of_one_more - 1:.0%}."]

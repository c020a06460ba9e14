"""What to say about cases of several models."""

from __future__ import annotations

from percore import text
from percore.analysis import parts
from percore.reports.document import Block, Paragraph, Table
from percore.results.figures import Estimate
from percore.results.models import Case, Part

_SPARE = 0.03  # A part with less to spare runs out at the same time as the first.
MEANINGS = {
    "alone": "its rate while the other models rest",
    "share kept": "its rate beside them, over its rate alone",
    "of the time": "its share of the workers' time",
    "to spare": "how much more it could serve than the slowest model needs of it",
}


def describe(cases: list[Case]) -> list[Block]:
    """Return a row for each part: what it serves beside the others, and alone."""
    measured = [case for case in cases if case.has_parts and case.throughput]
    rows = [
        [
            "" if index else case.label,
            part.name,
            _number(part.throughput),
            _number(part.alone_throughput),
            "" if case.shares_workers or not part.kept else f"{part.kept.mean:.2f}",
            "" if share is None else f"{share:.0%}",
            _spare(case, part),
            text.number(part.latency_ms.p50 if part.latency_ms else None, 3),
            text.size(_bytes(part)),
        ]
        for case in measured
        for index, (part, share) in enumerate(
            zip(case.parts, parts.shares_of_time(case), strict=True)
        )
    ]
    if not rows:
        return []
    unit = parts.unit_of(part for case in measured for part in case.parts)
    header = ["set-up", "model", unit, "alone", "share kept", "of the time", "to spare", "p50 ms"]
    table = Table([*header, "memory"], rows, 2, "Each model", MEANINGS)
    blocks: list[Block] = [table.without_empty_columns()]
    if any(case.shares_workers for case in measured):
        shared = "In a shared set-up every worker serves every model in turn, and a model's memory"
        blocks.append(Paragraph(f"{shared} is what loading it added.", "aside"))
    return blocks


def limit(case: Case) -> str:
    """Say which part sets a case's rate, and what the others have to spare; or return nothing."""
    if not (first := parts.runs_out_first(case)):
        return ""
    tied = [part.name for part in case.parts if (part.spare or 0) < _SPARE]
    ahead = [part for part in case.parts if (part.spare or 0) >= _SPARE]
    spare = [f"{part.name} has {part.spare:.0%}" for part in ahead]
    line = f"{text.listed(tied)} run out together" if tied[1:] else f"{first.name} runs out first"
    return f"In {case.layout}, {line}" + (f", and {text.listed(spare)} to spare." if spare else ".")


def _number(estimate: Estimate | None) -> str:
    return text.number(estimate.mean if estimate else None)


def _spare(case: Case, part: Part) -> str:
    if part is parts.runs_out_first(case):
        return "runs out first"
    return "" if part.spare is None else f"{part.spare:.0%}"


def _bytes(part: Part) -> int | None:
    steady = part.memory.get("host", {}).get("steady")
    return steady.peak if steady else part.loaded_bytes

"""What a report says of cases on accelerators."""

from __future__ import annotations

import shlex

from percore import text
from percore.devices.registry import families
from percore.reports.document import Block, Paragraph, Table
from percore.reports.sections.remarks import grouped_remarks
from percore.results.models import Case

_MEANINGS = {
    "placement": "whether each worker was seen to run on the device that it was given",
    "solo p50 ms": "the median call of a worker while the others rest",
    "device ms": "the part of a call that the device computes for",
    "copies ms": "the part that copies inputs and outputs",
}


def describe(cases: list[Case]) -> list[Block]:
    """Return a table with a row for each of the cases that ran on an accelerator, and notes."""
    cases = [case for case in cases if case.accelerated]
    if not cases:
        return []
    rows = [_cells(case) for case in cases]
    header = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [[row.get(heading, "") for heading in header] for row in rows]
    table = Table(
        header, cells, 2, "On the devices", _MEANINGS, detail=True
    ).without_empty_columns()
    # A family's notes can change what a figure means, such as that fp32 ran as TF32.
    notes = grouped_remarks(((case.label, _family_notes(case)) for case in cases), "aside")
    builds = (f"{case.label}: {note}" for case in cases for note in _build_notes(case))
    return [table, *notes, *(Paragraph(line, "aside", detail=True) for line in builds)]


def _cells(case: Case) -> dict[str, str]:
    cells = {
        "set-up": case.label,
        "placement": case.placement or "",
        "cores": str(len(case.cores)),
        "solo p50 ms": text.number(case.solo_latency_ms.p50 if case.solo_latency_ms else None, 3),
        "device ms": text.number(case.call_parts_ms.get("device"), 3),
        "copies ms": text.number(case.call_parts_ms.get("copies"), 3),
    }
    for family in families().values():
        cells |= family.report_columns(case)
    return cells


def _family_notes(case: Case) -> list[str]:
    return [note for family in families().values() for note in family.report_notes(case)]


def _build_notes(case: Case) -> list[str]:
    notes = []
    if flags := case.effective.get("compiler_flags"):
        notes.append(f"compiler flags: {shlex.join(flags)}")
    if names := case.effective.get("inherited_variables"):
        notes.append(f"inherited {text.listed(names)}.")
    return notes

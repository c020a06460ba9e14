"""What a reader must know besides the figures: errors, warnings, findings and output checks."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import replace
from statistics import median
from typing import TypeVar

from percore import text
from percore.capacity import sentences
from percore.reports.document import Block, Log, Paragraph
from percore.reports.sections.verdict import fastest_first
from percore.results.models import Case, Check, Finding, Part

_QUANTISED = ("int8", "int4")
Remark = TypeVar("Remark", bound=Hashable)
# The figures allow for these already, and the user can do nothing about them.
_NEEDS_NO_ACTION = re.compile(
    r"Handling HTTP took \d+%|which took \d% of|It then recovered|^The network "
    r"|slowed, to 9\d%|under real load, and .* when the peak was measured"
)


def note(line: str, style: str = "warning") -> Paragraph:
    """Return a warning or an aside. One that needs no action is only a detail."""
    if _NEEDS_NO_ACTION.search(line):
        return Paragraph(line, "aside", detail=True)
    return Paragraph(line, style)


def describe(cases: list[Case]) -> list[Block]:
    """Return the cases' errors, warnings and asides, each once."""
    grouped = names_by_remark((case.label, _remarks_on(case)) for case in cases)
    blocks: list[Block] = []
    for remark, names in grouped.items():
        first, _, rest = remark.text.partition("\n")
        if len(names) < len(cases) or (remark.style == "warning" and len(cases) == 1):
            first = f"{text.listed(names)}: {first}"
        blocks.append(replace(remark, text=first))
        if rest:
            blocks.append(Log(rest))
    return blocks + _findings(cases)


def names_by_remark(subjects: Iterable[tuple[str, list[Remark]]]) -> dict[Remark, list[str]]:
    """Map each remark to the names of the subjects that have it, in order of appearance."""
    names: dict[Remark, list[str]] = {}
    for name, remarks in subjects:
        for remark in remarks:
            names.setdefault(remark, []).append(name)
    return names


def grouped_remarks(
    subjects: Iterable[tuple[str, list[str]]], style: str = "warning"
) -> list[Block]:
    """Return a paragraph for each distinct remark, led by the names that it is about."""
    return [
        note(f"{text.listed(names)}: {remark}", style)
        for remark, names in names_by_remark(subjects).items()
    ]


def _findings(cases: list[Case]) -> list[Block]:
    """Return each kind of finding for the fastest case that has it, and the others as details."""
    by_code: dict[str, list[tuple[Case, Finding]]] = {}
    for case in fastest_first(cases):
        for finding in case.findings:
            by_code.setdefault(finding.code, []).append((case, finding))
    blocks: list[Block] = []
    for code, occurrences in by_code.items():
        fastest = occurrences[0][0]
        # Several parts of one case can have the same kind of finding.
        others = list(dict.fromkeys(case.label for case, _ in occurrences if case is not fastest))
        for index, (case, finding) in enumerate(occurrences):
            line = f"{case.label}: [{code}] {finding.message} {finding.next_step or ''}".strip()
            if others and index == 0:
                line += f" It was also found in {text.listed(others, 3)}."
            blocks.append(Paragraph(line, "warning", detail=case is not fastest))
    return blocks


def _remarks_on(case: Case) -> list[Paragraph]:
    if case.status == "failed":
        return [Paragraph(case.error or "failed", "warning")]
    warnings = case.caveats + case.warnings + sentences.host_change(case)
    remarks = list(map(note, warnings))
    details = []
    if case.latency_ms and case.latency_ms.calls_per_sample > 1:
        groups = round(median(worker.histogram.group for worker in case.workers))
        grouped = f"percentiles are of the averages of groups of about {groups:,} calls"
        details.append(f"Calls were too short to time singly, so {grouped}.")
    for model in case.models:
        if case.status == "ok" and model.backend not in ("call", "server"):
            prefix = f"{model.name}: " if isinstance(model, Part) else ""
            check = model.check
            is_routine = check.status == "passed" and not (check.reference or check.left_out)
            is_routine = is_routine and check.reference_dtype not in _QUANTISED
            remarks.append(Paragraph(prefix + _check_note(check), "aside", detail=is_routine))
    if case.effective.get("dynamic_shapes"):
        details.append("It ran with dynamic shapes, since fixed ones did not work right.")
    if not case.whole_instance:
        line = "Only part of the instance is used. Before you order, measure it with every core."
        remarks.append(Paragraph(line, "aside"))
    if case.efficiency_estimated:
        details.append("Scaling is an estimate, since only a sample of the workers ran alone.")
    return remarks + [Paragraph(line, "aside", detail=True) for line in details]


def _check_note(check: Check) -> str:
    if check.status == "skipped":
        return f"Outputs were not checked: {check.reason}."
    if check.status == "inconclusive":
        return f"The output check was inconclusive: {check.reason}."
    reference = check.reference or "the same model, run unoptimised on the CPU"
    line = f"Outputs were checked against {reference}"
    if check.left_out:
        line += f", leaving out {text.listed(check.left_out)}"
    if check.reference and (check.relative_error or 0) > 0.001:
        line += f". They differ by {check.relative_error:.1%} (cosine {check.cosine:.4f})"
    if check.reference_dtype in _QUANTISED:
        return (
            f"{line}. That is quantised too, so the check does not show what quantising lost; "
            "for that, give the original as --reference."
        )
    return f"{line}."

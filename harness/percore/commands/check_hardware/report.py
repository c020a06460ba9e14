"""What `check-hardware` prints."""

from __future__ import annotations

from percore import text
from percore.commands.check_hardware.models import HardwareCheck
from percore.reports.document import Block, Heading, Paragraph, Table
from percore.reports.sections.preamble import host_line


def describe(checked: HardwareCheck, path: str) -> list[Block]:
    """Return the outcome of every check, for a terminal. `path` is where they were saved."""
    blocks: list[Block] = [Paragraph(host_line(checked.host), "aside")]
    rows, skipped = [], []
    for attempt in checked.attempts:
        name = f"{attempt.backend} on {attempt.cores}"
        if attempt.skipped:
            skipped.append(Paragraph(f"{name}: {' '.join(attempt.skipped.split())}", "aside"))
        for index, (check, outcome) in enumerate(attempt.checks.items()):
            detail = outcome.detail.partition("\n")[0]
            rows.append(["" if index else name, check, outcome.status, detail])
    if rows:
        blocks.append(Table(["backend", "check", "outcome", "detail"], rows, 4))
    if skipped:
        blocks += [Heading("Skipped"), *skipped]
    ran = sum(attempt.backend != "any" and not attempt.skipped for attempt in checked.attempts)
    tried = text.counted(ran, "set-up")
    verdict = "Some checks FAILED" if checked.failed else "No check failed"
    if not rows:
        verdict = "Nothing was checked"
    summary = f"{verdict}, in {tried} and {text.duration(checked.seconds)}; {len(skipped)} skipped."
    if checked.interrupted:
        summary = f"It was interrupted, so some backends were not tried. {summary}"
    return [*blocks, Paragraph(f"{summary} Attach {path} to a bug report.", "answer")]

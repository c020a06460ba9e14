"""What to say about `percore deploy`, and about the result of `--verify`."""

from __future__ import annotations

import math
import shlex
from typing import TYPE_CHECKING

from percore import text
from percore.analysis.capacity import wording
from percore.commands.deploy.readme import expected_rate
from percore.commands.load import report as load_report
from percore.reports.document import Block, Heading, Log, Paragraph, Table
from percore.reports.sections import run
from percore.results.models import Case, Result

if TYPE_CHECKING:
    from percore.commands.deploy.command import Deployment


def describe_deployment(deployment: Deployment) -> list[Block]:
    """Return the warnings, what was verified if anything, and last what to do next."""
    blocks: list[Block] = [Paragraph(note, "warning") for note in deployment.notes]
    folder = shlex.quote(deployment.folder)
    start: list[Block] = [Paragraph("To start it:"), Log(f"cd {folder}\n{deployment.start}")]
    if not (result := deployment.verification):
        line = f"{folder} serves {deployment.setup}. Without a server, that gave {deployment.rate}."
        verify = " To measure the server itself, add --verify." if deployment.can_verify else ""
        return [*blocks, *start, Paragraph(line + verify, "answer")]
    *tables, answer = [block for block in describe(result) if not isinstance(block, Heading)]
    assert isinstance(answer, Paragraph)
    if result.cases[0].error:
        return [*blocks, *tables, answer]
    line = answer.text
    if deployment.saved:
        target = [f"--p{own.percentile}={own.limit_ms:g}ms" for own in result.cases[0].capacity[:1]]
        words = ["percore", "plan", deployment.saved, *target, "--target", "RATE"]
        line += f" For an order: {shlex.join(words)}"
    return [*blocks, *start, *tables, Paragraph(line, "answer")]


def describe(result: Result) -> list[Block]:
    """Return the served rate beside the harness's, and whether the server passed."""
    if not (served := next((case for case in result.cases if case.server), None)):
        return [Paragraph("The server was never verified; run `percore deploy` again.", "answer")]
    blocks: list[Block] = [Heading(served.model, [served])]
    if served.error or not (served.throughput and served.speedup):
        cause, _, log = (served.error or "").partition("\n")
        blocks += [Log(log)] if log else []
        return [*blocks, Paragraph(f"The server failed verification: {cause}.", "answer")]
    rows = [_row("through the server", served), _row("without a server", result.cases[1])]
    blocks.append(Table([served.label, served.unit, "95% interval"], rows).without_empty_columns())
    if (steps := load_report.steps([served])).rows:
        blocks.append(steps.without_empty_columns())
    blocks += [Paragraph(own, "warning") for own in served.caveats + wording.host_change(served)]
    checks = {own.check.status for own in served.models}
    outputs = (
        "its outputs are right" if checks == {"passed"} else "its outputs could not be checked"
    )
    digits = max(2, 1 - math.floor(math.log10(served.speedup.mean)))  # A tiny ratio is not zero.
    line = (
        f"Every worker is pinned as measured, and {outputs}. It serves {expected_rate(served)}. "
        f"Its peak is {run.ratio(served.speedup, digits)} of that without a server."
    )
    missed = [own.target for own in served.capacity if not own.rate]
    return [
        *blocks,
        Paragraph(f"{line} It misses {text.listed(missed)}." if missed else line, "answer"),
    ]


def _row(name: str, case: Case) -> list[str]:
    assert case.throughput
    low, high = (text.number(end) for end in (case.throughput.low, case.throughput.high))
    return [
        name,
        text.number(case.throughput.mean),
        f"{low} to {high}" if case.throughput.high else "",
    ]

"""Writes reports of what was saved or decided earlier."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from percore.commands.compare.comparison import Comparison
from percore.commands.plan.order import Order
from percore.errors import UsageError
from percore.reports import report_files
from percore.results.files import Given, load_results, paths_of


def report(
    subject: Given | Sequence[Given] | Order | Comparison,
    *out: str | os.PathLike[str],
    overwrite: bool = False,
) -> list[str]:
    """Write results, a plan or a comparison, as `percore report` does. Returns the files' names."""
    if not out:
        raise UsageError("name a file to write, as in report(result, 'report.html')")
    if isinstance(subject, Order | Comparison):
        return report_files.report(subject, *out, overwrite=overwrite)
    several: Any = subject if isinstance(subject, list | tuple) else [subject]
    return report_files.report(
        load_results(several), *out, overwrite=overwrite, inputs=paths_of(several)
    )

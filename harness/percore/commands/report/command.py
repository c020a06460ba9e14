"""Writes reports of what was saved or decided earlier."""

from __future__ import annotations

import os
from collections.abc import Sequence

from percore import registry
from percore.commands.common.results_report import ResultsReport
from percore.errors import UsageError
from percore.reports import report_files
from percore.results.figures import Record
from percore.results.files import Given, load_results, paths_of
from percore.settings.values import as_list


def report(
    subject: Given | Sequence[Given] | Record,
    *out: str | os.PathLike[str],
    overwrite: bool = False,
) -> list[str]:
    """Write results, a plan or a comparison, as `percore report` does. Returns the files' names."""
    if not out:
        raise UsageError("name a file to write, as in report(result, 'report.html')")
    if answer := registry.report_of(subject):
        return report_files.write_all(answer, *out, overwrite=overwrite)
    several = as_list(subject)
    results = ResultsReport(load_results(several), registry.measuring)
    return report_files.write_all(results, *out, overwrite=overwrite, inputs=paths_of(several))

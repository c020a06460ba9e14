"""Prints and writes a command's report. It imports nothing that measures."""

from __future__ import annotations

from collections.abc import Sequence

from percore.reports import report_files
from percore.reports.document import Report
from percore.reports.formats import terminal
from percore.results import files
from percore.results.figures import Record


def show(report: Report, verbose: bool | None) -> None:
    """Print a report, and what to do next."""
    terminal.show(report.blocks() + report.next_step(), verbose=verbose)


def present(
    report: Report,
    as_json: Record | None,
    pages: list[str] | None,
    overwrite: bool,
    verbose: bool | None,
    results: Sequence[str] = (),
    tables: Sequence[str | None] = (),
) -> None:
    """Write any pages that were asked for, and print the report, or else `as_json`.

    The answer was made from `results`, as they were typed, and from the files in `tables`.
    """
    if pages:
        inputs = files.paths_of(name for typed in results for name in files.listed(typed))
        inputs += filter(None, tables)
        report_files.write_all(report, *pages, overwrite=overwrite, inputs=inputs)
    if as_json:
        print(as_json.model_dump_json(indent=2))
    else:
        show(report, verbose)

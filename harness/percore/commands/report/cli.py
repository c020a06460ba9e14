"""The flags of `percore report`."""

from __future__ import annotations

import sys
from typing import Annotated

from percore.commands.common.flags import Overwrite, Results, Verbose, option

_FORMATS = (
    "Write .html, .md, .png, .csv, .xlsx, .trace.json, .bencher.json, or .benchmark.json for "
    "github-action-benchmark."
)


def report(
    results: Results,
    out: Annotated[list[str] | None, option("FILE", _FORMATS)] = None,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Show saved results, or write them for others to read.

    \b
    For example:
      percore report best.json --out best.html
    """
    from percore import registry
    from percore.commands.common.answers import show
    from percore.commands.common.results_report import ResultsReport
    from percore.commands.report import command
    from percore.reports.formats import terminal
    from percore.results.files import load_results

    if out:
        written = command.report(results, *out, overwrite=overwrite)
        terminal.TerminalProgress(sys.stderr).note(f"saved {', '.join(written)}")
    else:
        show(ResultsReport(load_results(results), registry.measuring), verbose)

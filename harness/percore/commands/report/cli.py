"""The flags of `percore report`."""

from __future__ import annotations

import sys
from typing import Annotated

from percore.cli.flags import Overwrite, Results, Verbose, option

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
    from percore.reports import assembling, report_files
    from percore.reports.formats import terminal
    from percore.results.files import load_results, paths_of

    loaded = load_results(results)
    if out:
        written = report_files.report(loaded, *out, overwrite=overwrite, inputs=paths_of(results))
        terminal.TerminalProgress(sys.stderr).note(f"saved {', '.join(written)}")
    else:
        terminal.show(assembling.with_next_step(loaded), verbose=verbose)

"""How the commands that measure nothing give their answers."""

from __future__ import annotations

from percore.analysis.regression.comparison import Comparison
from percore.analysis.sizing.models import Order
from percore.reports import assembling, writing
from percore.reports.formats import terminal


def present(
    answer: Order | Comparison,
    json: bool,
    page: list[str] | None,
    overwrite: bool,
    verbose: bool | None,
) -> None:
    """Print an answer as text or JSON, and write any pages that were asked for."""
    if page:
        writing.report(answer, *page, overwrite=overwrite)
    if json:
        print(answer.model_dump_json(indent=2))
    else:
        terminal.show(assembling.with_next_step(answer), verbose=verbose)

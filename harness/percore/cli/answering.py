"""How the commands that measure nothing give their answers."""

from __future__ import annotations

from collections.abc import Sequence

from percore.commands.compare.comparison import Comparison
from percore.commands.plan.order import Order
from percore.reports import assembling, report_files
from percore.reports.formats import terminal
from percore.results import files


def present(
    answer: Order | Comparison,
    json: bool,
    page: list[str] | None,
    overwrite: bool,
    verbose: bool | None,
    results: Sequence[str] = (),
    tables: Sequence[str | None] = (),
) -> None:
    """Print an answer as text or JSON, and write any pages that were asked for.

    The answer was made from `results`, as they were typed, and from the files in `tables`.
    """
    if page:
        inputs = files.paths_of(name for typed in results for name in files.listed(typed))
        report_files.report(
            answer, *page, overwrite=overwrite, inputs=[*inputs, *filter(None, tables)]
        )
    if json:
        print(answer.model_dump_json(indent=2))
    else:
        terminal.show(assembling.with_next_step(answer), verbose=verbose)

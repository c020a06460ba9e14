"""The flags of `percore diagnose`."""

from __future__ import annotations

import sys
from typing import Any

import typer

from percore.commands.common.flags import with_flags
from percore.commands.diagnose.settings import DiagnoseSettings


@with_flags(DiagnoseSettings)
def diagnose(**given: Any) -> None:
    """Find out why N cores are not N times as fast as one.

    Given a saved RESULT.json in place of a model, examine that.

    \b
    For example:
      percore diagnose model.onnx --layout 8x1
    """
    from percore import registry
    from percore.commands.common import answers, shell
    from percore.commands.common.results_report import ResultsReport
    from percore.commands.diagnose.api import without_measuring
    from percore.commands.diagnose.command import Diagnose
    from percore.reports.formats import terminal

    flags = {name: value for name, value in given.items() if name not in ("models", "verbose")}
    result, path = without_measuring(given["models"] or [], flags, dated=True)
    if result is None:
        raise typer.Exit(shell.run(Diagnose, given))
    if path:
        terminal.TerminalProgress(sys.stderr).note(f"saved {path}")
    file = path or given["models"][0]
    answers.show(ResultsReport({file: result}, registry.measuring), given["verbose"])
    raise typer.Exit(1 if given["watch"] and result.watch and result.watch.exit_status else 0)

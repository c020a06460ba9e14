"""The flags of `percore check-hardware`."""

from __future__ import annotations

import sys
import time
from typing import Annotated

import typer

from percore.commands.common.flags import Overwrite, Python, option
from percore.errors import INTERRUPTED


def check_hardware(
    python: Python = None,
    backend: Annotated[str, option("NAME,..", "Only these.")] = "",
    out: Annotated[str | None, option("FILE.json", "Default: dated.")] = None,
    overwrite: Overwrite = False,
    timeout: Annotated[str | None, option("TIME", "For each compile or load. Default: 5m.")] = None,
) -> None:
    """Try every backend that this machine has, and write a file for a bug report."""
    from percore.commands.check_hardware import command, report
    from percore.reports.formats import terminal
    from percore.results import files
    from percore.settings import table, values

    timeout_s = table.parse({"timeout": timeout}).get("timeout", command.DEFAULT_TIMEOUT_S)
    path = out or time.strftime("percore-hardware-%Y%m%d-%H%M%S.json")
    files.check_free(path, overwrite, [python or sys.executable])
    progress = terminal.TerminalProgress(sys.stderr)
    try:
        only = values.commas(values.name)(backend) if backend else []
        checked = command.check_hardware(python, only, progress, timeout_s)
    finally:
        progress.clear()
    files.write_atomically(path, checked.model_dump_json().encode())
    terminal.show(report.describe(checked, path))
    raise typer.Exit(INTERRUPTED if checked.interrupted else int(checked.failed))

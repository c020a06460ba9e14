"""The flags of `percore doctor`."""

from __future__ import annotations

from percore.commands.common.flags import Json, Python


def doctor(python: Python = None, json: Json = False) -> None:
    """List the cores, the runtimes, and anything that would spoil a measurement."""
    from percore.commands.doctor import command, report
    from percore.reports.formats import terminal

    checkup = command.doctor(python)
    if json:
        print(checkup.model_dump_json(indent=2))
    else:
        terminal.show(report.describe(checkup))

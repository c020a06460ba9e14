"""Runs a command for the shell: what it prints, and the status that it exits with."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from percore.commands.common import python_api
from percore.commands.common.answers import show
from percore.commands.common.base import MeasuringCommand
from percore.commands.common.results_report import ResultsReport
from percore.errors import INTERRUPTED
from percore.measure.session import Session
from percore.reports.formats import terminal
from percore.results.figures import Record
from percore.results.models import Result
from percore.settings import toml_file
from percore.settings.words import words_for


def run(
    command: type[MeasuringCommand[Any]],
    flags: dict[str, Any],
    as_json: Callable[[Result], Record] | None = None,
) -> int:
    """Run a command with its flags as they were typed, and return the exit status.

    What `as_json` makes of the result is printed in place of the report. A dry run has measured
    nothing, so its JSON is the result itself, which lists the cases.
    """
    verbose = bool(flags.pop("verbose", None))
    progress, table = terminal.TerminalProgress(sys.stderr, verbose), command.settings_type
    given = toml_file.parsed(flags, table)
    if given.get("ray"):
        return _on_ray(command, given, progress, verbose, as_json)
    session = Session(command, given, progress, dated=True)
    try:
        result = python_api.complete(session)
    except KeyboardInterrupt:
        progress.note("interrupted")
        if session.output.saved and "resume" in table.offered():
            path = shlex.quote(session.output.path or "")
            [name] = words_for(table, {})
            progress.note(
                f"finished rounds are saved; to go on: percore {name} --resume --out {path}"
            )
        return INTERRUPTED
    finally:
        progress.clear()
    if session.settings.dry_run and as_json:
        progress.note(session.command.intention(session.cases))
        _print_json(result)
        return 0
    if session.settings.dry_run:
        terminal.show(session.command.forecast(result, session.cases), verbose=verbose)
        return 0
    path = session.output.path or ""
    progress.note(_saved_message(path, session.settings.report, verbose))
    if as_json:
        _print_json(as_json(result))
    else:
        show(ResultsReport({path: result}, lambda _: command), verbose)
    return command.exit_status(result)


def _on_ray(
    command: type[MeasuringCommand[Any]],
    given: dict[str, Any],
    progress: terminal.TerminalProgress,
    verbose: bool,
    as_json: Callable[[Result], Record] | None,
) -> int:
    from percore.fleet.driver import ClusterRun

    fleet = ClusterRun(given, command.settings_type, progress)
    try:
        results = python_api.complete_on_ray(command, fleet)
    except KeyboardInterrupt:
        out = shlex.quote(fleet.folder.path)
        progress.note(f"interrupted; to go on, repeat the command with --resume --out {out}")
        return INTERRUPTED
    finally:
        progress.clear()
    if results:
        progress.note(_saved_message(fleet.folder.path, fleet.settings.report, verbose))
    if as_json:
        # A node that failed before it had any cases has nothing to make an answer from.
        _print_json({path: as_json(node) if node.cases else None for path, node in results.items()})
    elif results:
        show(ResultsReport(results, lambda _: command), verbose)
    unfinished = any(result.status != "complete" for result in results.values())
    statuses = {command.exit_status(result) for result in results.values()}
    return 1 if unfinished else min(statuses - {0}, default=0)


def _print_json(answer: Record | dict[str, Record | None]) -> None:
    print(TypeAdapter(Any).dump_json(answer, indent=2).decode())


def _saved_message(path: str, reports: list[str], verbose: bool) -> str:
    line = f"saved {', '.join([path, *reports])}"
    return line if verbose else f"{line}; `percore report FILE --verbose` shows all of it"

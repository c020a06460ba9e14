"""Report files. The name's ending chooses the format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.util import find_spec

from percore.commands.plan.export import options
from percore.commands.plan.order import Order
from percore.errors import UsageError
from percore.reports import assembling
from percore.reports.assembling import Subject
from percore.reports.formats import html, markdown, png, spreadsheets, trace, trackers
from percore.reports.sections import export_tables
from percore.results import files
from percore.results.models import Result
from percore.settings.input_files import input_paths
from percore.settings.table import Settings

_ENDINGS = (".html", ".md", ".png", ".csv", ".xlsx", *files.OTHER_JSON)
_AS_JSON = {
    ".trace.json": trace.render,
    ".bencher.json": trackers.bencher,
    ".benchmark.json": trackers.github_action,
}


def report(
    subject: Subject,
    *paths: str | os.PathLike[str],
    overwrite: bool = False,
    inputs: Sequence[str] = (),
) -> list[str]:
    """Check every path, then write a report to each. Return the names of the files written.

    None of them may be one of the `inputs`, the files from which the subject was made.
    """
    for path in paths:
        _check(str(path), overwrite, inputs)
    return [name for path in paths for name in write(subject, str(path))]


def check_reports(settings: Settings, overwrite: bool, inputs: Sequence[str] = ()) -> None:
    """Refuse now the reports of a run that could not be written later."""
    for path in settings.report:
        if settings.out and os.path.realpath(path) == os.path.realpath(settings.out):
            raise UsageError(f"{path} is the result file too; give the report another name")
        _check(path, overwrite, [*input_paths(settings), *inputs])


def _check(path: str, overwrite: bool, inputs: Sequence[str]) -> None:
    ending = _ending(path)
    if ending == ".xlsx" and not find_spec("xlsxwriter"):
        raise UsageError(f"{path} needs the extra xlsx: pip install xlsxwriter; or write a .csv")
    for name in (
        [_beside(path, table) for table in export_tables.NAMES] if ending == ".csv" else [path]
    ):
        files.check_free(name, overwrite, inputs)


def write(subject: Subject | Result, path: str) -> list[str]:
    """Write a report, and return the files written: a CSV file holds only one table."""
    made = _render({"result": subject} if isinstance(subject, Result) else subject, path)
    for name, data in made.items():
        files.write_atomically(name, data)
    return list(made)


def _render(subject: Subject, path: str) -> dict[str, bytes]:
    ending = _ending(path)
    if ending in (".html", ".md"):
        render = html.render if ending == ".html" else markdown.render
        return {path: render(assembling.page(subject)).encode()}
    if ending == ".png":
        return {path: png.render(assembling.headline(subject))}
    if isinstance(subject, Order) and ending == ".csv":
        return {path: spreadsheets.csv_file(options(subject))}
    if not isinstance(subject, dict):
        raise UsageError(f"write this as .html, .md or .png, and not as {ending}; or use --json")
    if ending in _AS_JSON:
        return {path: _AS_JSON[ending](subject)}
    tables = export_tables.tables(subject)
    if ending == ".xlsx":
        return {path: spreadsheets.workbook(tables)}
    # An emptied table replaces its old file, which would otherwise pass for part of this report.
    return {
        _beside(path, name): spreadsheets.csv_file(rows)
        for name, rows in tables.items()
        if rows or name == "cases" or os.path.exists(_beside(path, name))
    }


def _beside(path: str, table: str) -> str:
    return path if table == "cases" else f"{path[:-4]}.{table}{path[-4:]}"


def _ending(path: str) -> str:
    for ending in _ENDINGS:
        if path.lower().endswith(ending):
            return ending
    raise UsageError(f"cannot tell the format of {path}; end its name in {', '.join(_ENDINGS)}")

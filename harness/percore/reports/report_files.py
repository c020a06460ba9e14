"""Report files. The name's ending chooses the format."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.util import find_spec

from percore import text
from percore.errors import UsageError
from percore.reports.document import Report
from percore.reports.formats import markdown, png, spreadsheets, trace, trackers
from percore.reports.formats.templates import render_template
from percore.reports.sections import export_tables
from percore.results import files
from percore.results.models import Result
from percore.settings.input_files import input_paths
from percore.settings.table import Settings

ENDINGS = (*Report.endings, ".csv", ".xlsx", *files.OTHER_JSON)
_AS_JSON = {
    ".trace.json": trace.render,
    ".bencher.json": trackers.bencher,
    ".benchmark.json": trackers.github_action,
}


def write_all(
    subject: Report,
    *paths: str | os.PathLike[str],
    overwrite: bool = False,
    inputs: Sequence[str] = (),
) -> list[str]:
    """Check every path, then write a report to each. Return the names of the files written.

    None of them may be one of the `inputs`, the files from which the subject was made.
    """
    for path in paths:
        _check(str(path), subject.endings, overwrite, inputs)
    return [name for path in paths for name in write(subject, str(path))]


def check_reports(settings: Settings, overwrite: bool, inputs: Sequence[str] = ()) -> None:
    """Raise UsageError before a run starts if one of its reports could not be written."""
    for path in settings.report:
        if settings.out and os.path.realpath(path) == os.path.realpath(settings.out):
            raise UsageError(f"{path} is the result file too; give the report another name")
        _check(path, ENDINGS, overwrite, [*input_paths(settings), *inputs])


def _check(path: str, endings: Sequence[str], overwrite: bool, inputs: Sequence[str]) -> None:
    ending = ending_of(path, endings)
    if ending == ".xlsx" and not find_spec("xlsxwriter"):
        raise UsageError(f"{path} needs the extra xlsx: pip install xlsxwriter; or write a .csv")
    for table in export_tables.NAMES if ending == ".csv" else ["cases"]:
        files.check_free(_table_path(path, table), overwrite, inputs)


def write(subject: Report, path: str) -> list[str]:
    """Write a report, and return the files written: a CSV file holds only one table."""
    ending = ending_of(path, subject.endings)
    if ending == ".html":
        contents = {path: render_template("page.html", page=subject.page()).encode()}
    elif ending == ".md":
        contents = {path: markdown.render(subject.page()).encode()}
    elif ending == ".png":
        contents = {path: png.render(subject.headline())}
    else:
        contents = subject.data_files(path, ending)
    for name, data in contents.items():
        files.write_atomically(name, data)
    return list(contents)


def of_results(results: dict[str, Result], path: str, ending: str) -> dict[str, bytes]:
    """Return some results in a format that holds data, by the path of each file."""
    if ending in _AS_JSON:
        return {path: _AS_JSON[ending](results)}
    tables = export_tables.tables(results)
    if ending == ".xlsx":
        return {path: spreadsheets.workbook(tables)}
    # An emptied table replaces its old file, which would otherwise pass for part of this report.
    return {
        _table_path(path, name): spreadsheets.csv_file(rows)
        for name, rows in tables.items()
        if rows or name == "cases" or os.path.exists(_table_path(path, name))
    }


def _table_path(path: str, table: str) -> str:
    return path if table == "cases" else f"{path[:-4]}.{table}{path[-4:]}"


def ending_of(path: str, endings: Sequence[str]) -> str:
    """Return the one of these endings that a path has, or raise UsageError."""
    for ending in endings:
        if path.lower().endswith(ending):
            return ending
    other = "" if endings == ENDINGS else "; or use --json"
    listed = text.listed(endings, len(endings), "or")
    raise UsageError(f"cannot write this as {path}; end its name in {listed}{other}")

"""Diagnoses a model, a watched program, or a saved result of any command."""

from __future__ import annotations

import os
from typing import Any

from percore import registry
from percore.commands.common import python_api
from percore.commands.common.results_report import ResultsReport
from percore.commands.diagnose import watcher
from percore.commands.diagnose.command import Diagnose
from percore.commands.diagnose.settings import DiagnoseSettings
from percore.errors import UsageError
from percore.measure.output import Output
from percore.progress import Progress
from percore.reports import report_files
from percore.results.files import load_result
from percore.results.models import Result
from percore.settings.table import flag, parse
from percore_workers.sources.servers import ServerCommand, ServerUrl


def diagnose(
    *models: Any,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Result:
    """Explain lost scaling, as `percore diagnose` does. The case asked for has the `findings`.

    With `watch=True` the arguments are a command to watch. A saved result is examined again.
    """
    result, _ = without_measuring(list(models), settings)
    return result or python_api.measure(Diagnose, models, args, kwargs, progress, settings)


def without_measuring(
    words: list[Any], settings: dict[str, Any], dated: bool = False
) -> tuple[Result | None, str | None]:
    """Watch a program or examine a saved result, if that is what was asked for.

    Return the result and where it was saved, or two Nones if there is a model to measure.
    """
    saved = len(words) == 1 and str(words[0]).lower().endswith(".json")
    saved = saved and not any(kind.matches(str(words[0])) for kind in (ServerCommand, ServerUrl))
    if not settings.get("watch") and not saved:
        return None, None
    given = parse(settings, DiagnoseSettings)
    if extra := set(given) - {"watch", "out", "overwrite", "report"}:
        raise UsageError(f"nothing is measured here, so {flag(min(extra))} does not apply")
    parsed = DiagnoseSettings(**given)
    inputs = list(map(os.fspath, words))
    output = Output(parsed, dated and parsed.watch, inputs)
    report_files.check_reports(parsed, parsed.overwrite, inputs)
    result = watcher.watch(inputs) if parsed.watch else load_result(words[0])
    if result.kind == "run":
        result.kind = "diagnose"
    result = registry.measuring(result.kind).examine(result)
    output.save(result)
    for path in parsed.report:
        report_files.write(ResultsReport({"result": result}, registry.measuring), path)
    return result, output.path

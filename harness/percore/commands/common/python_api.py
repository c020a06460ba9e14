"""What the Python functions of the measuring commands share."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import TYPE_CHECKING, Any

from percore.commands.common.results_report import ResultsReport
from percore.errors import UsageError
from percore.measure.session import Session
from percore.progress import Progress
from percore.reports import report_files
from percore.results.models import Result
from percore.settings import toml_file
from percore_workers.sources.torch_sources import LiveModule

if TYPE_CHECKING:
    from percore.commands.common.base import MeasuringCommand
    from percore.fleet.driver import ClusterRun


def measure(
    command: type[MeasuringCommand[Any]],
    models: tuple[Any, ...],
    args: Any,
    kwargs: dict[str, Any] | None,
    progress: Progress | None,
    settings: dict[str, Any],
) -> Result:
    """Run a command on models, of which any may be a torch module that is called with `args`."""
    given = with_models(models, settings)
    with tempfile.TemporaryDirectory(prefix="percore-") as scratch:
        if models and any(map(is_module, given["models"])):
            given["models"] = [
                _save_module(model, args, kwargs, scratch, index) if is_module(model) else model
                for index, model in enumerate(given["models"])
            ]
        elif args is not None or kwargs is not None:
            raise UsageError("args and kwargs go with a torch module; for a file, give inputs=")
        given = toml_file.parsed(given, command.settings_type)
        return complete(Session(command, given, progress or Progress()))


def complete(session: Session) -> Result:
    """Run a session, and write the reports that it asks for."""
    settings = session.settings
    report_files.check_reports(settings, settings.overwrite)
    result = session.run()
    if not settings.dry_run:
        _write_reports(type(session.command), {"result": result}, settings.report)
    return result


def complete_on_ray(command: type[MeasuringCommand[Any]], fleet: ClusterRun) -> dict[str, Result]:
    """Run a command on a cluster's nodes, and write the reports that it asks for."""
    results = fleet.run()
    if not fleet.settings.dry_run:
        _write_reports(command, results, fleet.settings.report)
    return results


def _write_reports(
    command: type[MeasuringCommand[Any]], results: dict[str, Result], paths: list[str]
) -> None:
    for path in paths:
        report_files.write(ResultsReport(results, lambda _: command), path)


def with_models(models: tuple[Any, ...], settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings, with the models that were given as arguments among them."""
    if not models:
        return settings
    if "models" in settings or "model" in settings:
        raise UsageError("give the models as arguments or as models=, and not both")
    flat = []
    for argument in models:
        flat += argument if isinstance(argument, list) else [argument]
    if not flat:
        raise UsageError("the list of models is empty")
    return {"models": flat, **settings}


def is_module(model: Any) -> bool:
    """Return whether a model is a torch module, without importing torch."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _save_module(
    module: Any, args: Any, kwargs: dict[str, Any] | None, folder: str, index: int
) -> str:
    name = type(module).__name__ + (f" {index + 1}" if index else "")
    if args is None and not kwargs:
        raise UsageError(f"{name} needs example inputs: percore.run(module, args=(x,))")
    try:
        return LiveModule.save(module, args, kwargs or {}, os.path.join(folder, name))
    except ModuleNotFoundError as error:
        raise UsageError(f"{error}; run: pip install cloudpickle") from error
    except Exception as error:
        raise UsageError(
            f"{name} cannot be pickled for the workers ({error}); "
            "build it in a function, and give torch:FILE.py:FUNC"
        ) from error

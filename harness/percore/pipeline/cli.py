"""The flags of `percore plan`, which takes a model to measure as well as results."""

from __future__ import annotations

import sys
import time
from typing import Annotated, Any

import typer

from percore.commands.common.flags import with_flags
from percore.commands.plan import cli as plan_cli
from percore.pipeline.settings import OF_MEASURING, PLAN_FLAGS, MeasuringSettings

_ARGUMENT = typer.Argument(
    metavar="MODEL | RESULT...", help="A model to measure; or results, as files or folders."
)
_OWN = {name: parameter.annotation for name, parameter in PLAN_FLAGS.items()}
_OWN["results"] = Annotated[list[str], _ARGUMENT]
_OWN["node_headroom"] = Annotated[str | None, typer.Option(hidden=True)]


@with_flags(MeasuringSettings, only=[*_OWN, *OF_MEASURING], **_OWN)
def plan(**flags: Any) -> None:
    """Say how many instances to order, of which type, at what cost.

    Given a MODEL, it first finds the best set-up on this machine, writes its server, and measures
    that under real load. Given saved results, it measures nothing, and ranks their instance types;
    so the flags that are about measuring need a MODEL.

    \b
    For example:
      percore plan model.onnx --p99 200ms --traffic day.csv --price 0.12 --save order
      percore plan a.json b.json --p99 200ms --target 500 --prices prices.csv
    """
    began = time.monotonic()
    from percore.pipeline import api

    arguments = flags.pop("results") or []
    given = {name: value for name, value in flags.items() if value is not None}
    if not api.measures(arguments, given):
        return plan_cli.plan(arguments, **given)

    from percore.commands.common.answers import show
    from percore.errors import INTERRUPTED
    from percore.pipeline import cluster, command
    from percore.reports.formats import terminal

    as_json, verbose = given.pop("json", False), given.pop("verbose", False)
    progress = terminal.TerminalProgress(sys.stderr, verbose)
    if "node_headroom" in given:
        return cluster.measure_node(arguments, given, progress, began)
    given["report"] = given.pop("page", None)
    try:
        report = command.from_model(arguments, given, progress, began)
    except KeyboardInterrupt:
        progress.note("interrupted; to go on, repeat the command")
        raise typer.Exit(INTERRUPTED) from None
    finally:
        progress.clear()
    if as_json:
        print(report.order.model_dump_json(indent=2))
    else:
        show(report, verbose)
    raise typer.Exit(0 if report.order.options or isinstance(report, command.Forecast) else 1)

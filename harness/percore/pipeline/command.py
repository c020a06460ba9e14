"""Checks the inputs, runs the steps that the folder lacks, and saves the order."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from percore import text
from percore.commands.common.python_api import with_models
from percore.commands.plan.command import Question, flags_for, typed_prices
from percore.commands.plan.order import ON_DEMAND, Order, Unranked
from percore.commands.plan.order_report import OrderReport
from percore.errors import UsageError
from percore.host import description
from percore.instance_types.burstable import BURSTS, STEADY_TYPE, is_burstable
from percore.pipeline import cluster, measured_order
from percore.pipeline.folder import ORDER, OUTPUTS, PAGE, SERVED, TUNED, Folder
from percore.pipeline.measured_order import MeasuredOrder
from percore.pipeline.report import MeasuredOrderReport
from percore.pipeline.schedule import Schedule
from percore.pipeline.settings import OF_THE_ORDER, MeasuringSettings, PipelineSettings
from percore.pipeline.steps import NoOrder, Steps, experiment_of, is_installed
from percore.progress import Progress
from percore.reports import report_files
from percore.reports.document import Block, Paragraph
from percore.results import files
from percore.settings import table, toml_file
from percore.settings.input_files import input_paths
from percore.settings.words import words_for
from percore_workers.sources.servers import ServerUrl

_NO_TYPE = "this machine"


@dataclass
class Forecast(OrderReport):
    """What `--dry-run` says. Its order has no options."""

    forecast: list[Block]

    def blocks(self) -> list[Block]:
        return self.forecast

    def next_step(self) -> list[Block]:
        return []


def from_model(
    models: Sequence[Any], typed: dict[str, Any], progress: Progress, began: float
) -> OrderReport:
    """Measure a model, and save its order. The budget runs from the monotonic moment `began`."""
    given = toml_file.parsed(with_models(tuple(models), typed), PipelineSettings)
    settings = PipelineSettings(**given)
    table.check(settings)
    question = _question(given, settings)
    _check_outputs(settings, [given[name] for name in ("traffic", "prices") if name in given])
    settings.filled()
    name = None if settings.ray else _checked_type(settings, question, given)
    if traffic := question.demand.traffic:
        progress.note(traffic.reading)
    if settings.ray:
        return _on_a_cluster(given, settings, question, progress)
    installed = partial(is_installed, python=settings.python, progress=progress)
    experiment = experiment_of(given, progress)
    folder = Folder(settings.save or "", experiment, settings.overwrite, installed)
    steps = Steps(given, folder, Schedule.of(settings, began), progress)
    if settings.dry_run:
        return Forecast(_empty_order(settings, question), steps.forecast(question.demand.headroom))
    with folder.opened():
        try:
            tuned, served = steps.measure(question.demand.headroom)
            order = measured_order.of(question, tuned, {folder.file(SERVED): served}, name)
        except NoOrder as why:
            order = MeasuredOrder(**dict(_empty_order(settings, question)))
            unranked = Unranked(instance_type=name or "", reason=why.reason, remedy=why.remedy)
            order.unranked = [unranked]
            order.cases = search.cases if (search := folder.result(TUNED)) else []
        order.folder, order.budget_s = folder.path, settings.budget
        return _saved(MeasuredOrderReport(order), folder, given, progress)


def _on_a_cluster(
    given: dict[str, Any], settings: MeasuringSettings, question: Question, progress: Progress
) -> OrderReport:
    """Measure on each node, and rank their instance types."""
    if any(not name for name, _ in typed_prices(given.get("price", ()))):
        raise UsageError("with --ray, give each type's price, as --price TYPE=USD or --prices FILE")
    question.prices([])
    nodes = cluster.Nodes(given, question.demand.headroom, progress)
    if settings.dry_run:
        nodes.measure()
        intention = Schedule.of(settings, 0).intention(searches=True)
        return Forecast(_empty_order(settings, question), [Paragraph(intention, "answer")])
    with nodes.folder.opened():
        report = cluster.ClusterReport.of(question.order(nodes.measure()))
        return _saved(report, nodes.folder, given, progress)


def _question(given: dict[str, Any], settings: MeasuringSettings) -> Question:
    """Read the demand, and refuse settings that could give no order."""
    if any(map(ServerUrl.matches, settings.models)):
        raise UsageError(
            "percore cannot tune or deploy a server that is running already; measure its URL with "
            "`percore load`, and plan on that result, or give its command as server:COMMAND"
        )
    if len(settings.targets) != 1:
        example = "--ttft 2s --tpot 100ms" if settings.generates else "--p99 200ms"
        raise UsageError(f"give one latency target for the set-up to meet, as in {example}")
    [target] = settings.targets
    asked = {name: value for name, value in given.items() if name in OF_THE_ORDER}
    asked |= target.options()
    if "traffic" in asked:
        asked["date_order"] = settings.date_order
    question = Question(asked)
    question.check_traffic()
    return question


def _checked_type(
    settings: MeasuringSettings, question: Question, given: dict[str, Any]
) -> str | None:
    """Return this machine's instance type, if it has one, and refuse prices that lack it."""
    name = settings.instance_type or description.instance_type()
    if name and is_burstable(name):
        raise UsageError(f"{name} gives no order: {BURSTS}; {STEADY_TYPE}")
    prices = question.prices([name or _NO_TYPE])
    if (given.get("price") or given.get("prices")) and ON_DEMAND not in prices.of(name or _NO_TYPE):
        raise UsageError(
            f"the prices are for {text.listed(list(prices.on_demand)) or 'other types'}, and this "
            f"machine {f'is {name}' if name else 'does not say its type'}; name it with "
            "--instance-type, or give its own price alone, as in --price 0.12"
        )
    return name


def _check_outputs(settings: MeasuringSettings, tables: list[Any]) -> None:
    """Refuse a folder or a report that is missing, or that would replace or change an input."""
    if not settings.save:
        raise UsageError("give --save FOLDER, for the server, the results and the order")
    if settings.save.lower().endswith(".json"):
        raise UsageError(f"--save names a folder, and {settings.save} is a file's name")
    folder = Path(settings.save).resolve()
    inputs = input_paths(replace(settings, save=None))
    inputs += [os.fspath(path) for path in tables if isinstance(path, str | os.PathLike)]
    for given in filter(os.path.exists, inputs):
        read = Path(given).resolve()
        if folder.is_relative_to(read) or any(read.is_relative_to(folder / n) for n in OUTPUTS):
            raise UsageError(f"--save would write into {given}, which is an input; give another")
    for path in settings.report:
        report_files.ending_of(path, OrderReport.endings)
        if folder.exists() or Path(path).resolve().parent != folder:
            files.check_free(path, settings.overwrite, inputs)


def _empty_order(settings: MeasuringSettings, question: Question) -> Order:
    return Order(demand=question.demand, model=" + ".join(settings.models))


def _saved(
    report: OrderReport, folder: Folder, given: dict[str, Any], progress: Progress
) -> OrderReport:
    """Write an order to its folder and to any other reports, with the command that made it."""
    of_the_order = {name: given[name] for name in OF_THE_ORDER if name in given}
    measuring = {name: value for name, value in given.items() if name not in table.INCIDENTAL}
    measuring |= {name: given[name] for name in table.FLEET if name in given}
    words = ["percore", *words_for(MeasuringSettings, measuring), *flags_for(of_the_order)]
    report.order.command = shlex.join(words)
    files.write_atomically(folder.file(ORDER), report.order.model_dump_json(indent=2).encode())
    pages = [folder.file(PAGE), *given.get("report", [])]
    for path in pages:
        report_files.write(report, path)
    progress.note(f"saved {', '.join([folder.file(ORDER), *pages])}")
    return report

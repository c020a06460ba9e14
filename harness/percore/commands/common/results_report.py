"""The report of one result or several. Each result's own command supplies its words and charts."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from percore import text
from percore.analysis.servers import is_lower_bound
from percore.capacity.sentences import without_unsettled_latency
from percore.commands.common.base import MeasuringCommand
from percore.instance_types.served import is_of_urls
from percore.reports import report_files
from percore.reports.charts import details, totals
from percore.reports.charts.shapes import Chart
from percore.reports.document import (
    Block,
    Heading,
    Log,
    Page,
    Paragraph,
    Report,
    Table,
    answer_of,
    as_details,
    with_data,
)
from percore.reports.sections import machines, next_steps, preamble, setup
from percore.results.models import Case, Result
from percore.settings.secrets import REFERENCE

_CASES_IN_DEPTH = 2  # Of a model: the leader and its nearest rival.
_MOST_SECTIONS_IN_DEPTH = 8


def _without_unsettled(result: Result) -> Result:
    cases = [
        case.model_copy(update={"curve": list(map(without_unsettled_latency, case.curve))})
        for case in result.cases
    ]
    return result.model_copy(update={"cases": cases})


@dataclass
class ResultsReport(Report):
    """Some results by the names of their files, and the command that makes each `kind`."""

    results: dict[str, Result]
    command_of: Callable[[str], type[MeasuringCommand[Any]]]
    endings = report_files.ENDINGS

    def __post_init__(self) -> None:
        # A file from an earlier release holds the latency of load that was too brief to give one.
        self.results = {name: _without_unsettled(result) for name, result in self.results.items()}

    @cached_property
    def _shown(self) -> dict[str, Result]:
        """The results with their set-ups in words. Data and commands keep the labels."""
        return {name: setup.with_names(result) for name, result in self.results.items()}

    @cached_property
    def _figures(self) -> list[machines.Figure]:
        """The rate of each instance type, if there are several files to pool."""
        return machines.figures(self._shown) if len(self.results) > 1 else []

    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for name, result in self._shown.items():
            described = self.command_of(result.kind).describe(result)
            if len(self.results) == 1:
                return described
            section = [Heading(name), *described]
            # The last table sums up a result that gives an instance's rate.
            blocks += as_details(section) if machines.figures({name: result}) else section
        if not self._figures:
            return [*blocks, *machines.describe([], self._shown)]
        return [
            *blocks,
            Heading("Together"),
            *machines.describe(self._figures, self._shown, each_file=True),
            answer_of(*machines.verdicts(self._figures)),
        ]

    def next_step(self) -> list[Block]:
        (file, result), *others = self.results.items()
        if others:
            return next_steps.to_plan(self.results)
        command = self.command_of(result.kind)
        if result.status == "complete":
            return command.next_step(result, file)
        table = command.settings_type
        if result.node or table.kind != result.kind or "resume" not in table.offered():
            return []
        return next_steps.step("to finish it", result.kind, "--resume", f"--out={file}")

    def headline(self) -> Chart | None:
        across = totals.across_files(self._figures)
        if across.bars:
            return across
        first = next(iter(self._shown.values()))
        for chart in with_data(self.command_of(first.kind).headlines(first)):
            # The chart may be sent on alone, so it says where its figures were measured.
            return replace(chart, note=f"{chart.note} {_measured_on(first)}".strip())
        return None

    def page(self) -> Page:
        page = Page(_title(self.results), [], [*with_data([self.headline()])])
        several = len(self.results) > 1
        if several:
            page.body.extend(machines.describe(self._figures, self._shown))
            page.answers.extend(machines.answers(self._figures))
        for name, result in self._shown.items():
            self._add(page, name if several else "", result)
        return page

    def data_files(self, path: str, ending: str) -> dict[str, bytes]:
        return report_files.of_results(self.results, path, ending)

    def _add(self, page: Page, name: str, result: Result) -> None:
        """Add one result to a page. Its answers go to the top, unless pooled figures are there."""
        command, instance_type = self.command_of(result.kind), result.host.instance_type
        blocks = command.describe(result)
        where = f"{instance_type} ({name})" if name and instance_type else name
        names_sections = name or sum(isinstance(block, Heading) for block in blocks) > 1
        section = ""  # The next answer is about this.
        shown = [block.title for block in page.body[:1] if isinstance(block, Chart) and not name]
        if name:
            page.body.append(Heading(where))
        charts: list[Chart] = []  # They end their section, after its tables and warnings.
        for block in blocks:
            if isinstance(block, Paragraph) and block.style == "answer" and not self._figures:
                page.answers.append((" ".join(filter(None, [where, section])), block.text))
                continue
            if isinstance(block, Heading):
                page.body.extend(chart for chart in charts if chart.title not in shown)
                charts = self._charts(block.cases, result)
                section = block.text if names_sections else ""
            page.body.append(block)
        charts += with_data(command.overview_charts(result))
        page.body.extend(chart for chart in charts if chart.title not in shown)
        page.body.extend([Heading("Host and command"), _host(result)])
        if result.settings or result.watch:
            line = shlex.join(["percore", *command.words_to_repeat(result)])
            page.body.append(Log(line))
            if names := list(dict.fromkeys(REFERENCE.findall(line) if result.settings else [])):
                unsaved = (
                    f"First set {text.listed(names, 99)} in the environment; no value is saved."
                )
                page.body.append(Paragraph(unsaved, "aside"))

    def _charts(self, cases: Sequence[Case], result: Result) -> list[Chart]:
        sections = sum(len(result.by_model()) for result in self.results.values())
        in_depth = sections <= _MOST_SECTIONS_IN_DEPTH
        charts = self.command_of(result.kind).section_charts(cases, in_depth)
        if not in_depth:
            return with_data(charts)
        leading = totals.ranked(cases)[:_CASES_IN_DEPTH]
        for case in leading:
            charts += [details.scaling(case, result), details.experiments(case, result)]
            charts.append(details.cores(case))
        charts += [totals.trade_offs(cases), details.distributions(cases)]
        charts += [plot for case in leading for plot in details.time_line(case)]
        return with_data([*charts, totals.start_up(cases), totals.memory(cases)])


def _measured_on(result: Result) -> str:
    date = f", on {result.created[:10]}" if result.created else ""
    where = f"Measured on {preamble.hardware(result.host)}{date}"
    if is_of_urls(result):
        given = f", said to be one {result.host.instance_type}" if result.host.instance_type else ""
        where = f"Measured at its URL{given}{date}"
    shown = [result.pick] if result.pick else [case for case in result.cases if not case.of]
    if len({case.model for case in shown}) == 1 and not shown[0].has_parts:
        where += f": {preamble.setup_line(shown)}"
    if any(map(is_lower_bound, shown)):
        return f"{where}. percore's client held the server back, so its true rates are higher."
    return f"{where}."


def _title(results: dict[str, Result]) -> str:
    models = dict.fromkeys(model for result in results.values() for model in result.by_model())
    kinds = text.listed(list(dict.fromkeys(result.kind for result in results.values())))
    if not 0 < len(models) <= 4:
        return f"percore {kinds}"
    short = text.short_names(models).values() if len(models) > 1 else models
    names = list(map(text.model_title, short))
    return f"percore {kinds}: {text.listed(names)}"


def _host(result: Result) -> Table:
    host = result.host
    facts = {
        "measured": result.created,
        "the server's instance type" if is_of_urls(result) else "instance type": host.instance_type,
        "CPU": host.cpu or host.architecture,
        "usable CPUs": text.ranges(host.usable_cpus),
        "physical cores": host.physical_cores,
        "NUMA nodes": host.numa_nodes,
        "CPU quota": host.cpu_quota,
        "devices": ", ".join(host.devices),
        "power mode": host.power_mode,
        "memory": text.size(host.memory_bytes) if host.memory_bytes else None,
        "kernel": host.kernel,
        **host.versions,
    }
    header = ["the client's host" if is_of_urls(result) else "host", ""]
    return Table(header, [[name, str(fact)] for name, fact in facts.items() if fact], 2)

"""Puts a report together: its words and tables, and for a page, its charts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from percore import text
from percore.analysis.regression.comparison import Comparison
from percore.analysis.sizing.models import Order
from percore.commands import registry
from percore.reports.charts import details, orders, totals
from percore.reports.charts.shapes import Bars, Chart
from percore.reports.document import Block, Heading, Log, Paragraph, Table
from percore.reports.sections import command, comparison, machines, order
from percore.results.models import Case, Result

Subject = dict[str, Result] | Order | Comparison

_CASES_IN_DEPTH = 2  # Of a model: the leader and its nearest rival.
_MOST_SECTIONS_IN_DEPTH = 8


@dataclass(frozen=True)
class Page:
    """A report for somebody who did not see the run, in which the answers come first."""

    title: str
    answers: list[tuple[str, str]]  # What each is about, and the answer.
    body: list[Block | Chart]


def describe(subject: Subject | Result) -> list[Block]:
    """Return the words and tables of a report, in the order that suits a terminal."""
    if isinstance(subject, Order):
        return order.describe(subject)
    if isinstance(subject, Comparison):
        return comparison.describe(subject)
    if isinstance(subject, Result):
        return registry.measuring(subject.kind).describe(subject)
    if len(subject) == 1:
        return describe(*subject.values())
    blocks: list[Block] = []
    for name, result in subject.items():
        blocks += [Heading(name), *describe(result)]
    return [*blocks, Heading("Together"), *machines.describe(machines.figures(subject), subject)]


def page(subject: Subject) -> Page:
    """Return a report with charts, in the order that suits a page."""
    if not isinstance(subject, dict):
        title = "Capacity plan" if isinstance(subject, Order) else "Comparison"
        *blocks, answer = describe(subject)
        assert isinstance(answer, Paragraph)
        if isinstance(subject, Order):
            body = [*_drawn(orders.of(subject)), *blocks, *order.audit(subject)]
            return Page(title, [("", answer.text)], body)
        return Page(title, [("", answer.text)], [*_drawn([headline(subject)]), *blocks])
    made = Page(_title(subject), [], [])
    several = len(subject) > 1
    figures = machines.figures(subject) if several else []
    deep = sum(len(result.by_model()) for result in subject.values()) <= _MOST_SECTIONS_IN_DEPTH
    first = next(iter(subject.values()))
    if several or not deep or registry.measuring(first.kind).page_opens_with_headline:
        made.body.extend(_headlines(first, figures)[:1])
    if several:
        made.body.extend(machines.describe(figures, subject))
        made.answers.extend(machines.answers(figures))
    for name, result in subject.items():
        _add(made, name if several else "", result, deep, lift_answers=not figures)
    return made


def headline(subject: Subject) -> Chart | None:
    """Return the one chart that best stands for a report, if there is anything to draw."""
    if isinstance(subject, Order):
        charts = _drawn(orders.of(subject))
    elif isinstance(subject, Comparison):
        charts = _drawn([totals.changes(subject)])
    else:
        first, *others = subject.values()
        charts = _headlines(first, machines.figures(subject) if others else [])
    return charts[0] if charts else None


def _title(results: dict[str, Result]) -> str:
    models = dict.fromkeys(model for result in results.values() for model in result.by_model())
    kinds = text.listed(list(dict.fromkeys(result.kind for result in results.values())))
    if not 0 < len(models) <= 4:
        return f"percore {kinds}"
    return f"percore {kinds}: {text.listed([*map(text.without_folders, models)])}"


def _headlines(first: Result, figures: list[machines.Figure]) -> list[Chart]:
    return _drawn([totals.across_files(figures), *registry.measuring(first.kind).headlines(first)])


def _add(made: Page, name: str, result: Result, deep: bool, lift_answers: bool) -> None:
    """Add one result to a page, moving its answers to the top if `lift_answers`."""
    blocks = describe(result)
    where = f"{result.host.instance_type} ({name})" if name and result.host.instance_type else name
    sections = [block.text for block in blocks if isinstance(block, Heading)]
    # The index of the section that the next answer is about.
    at = 0 if registry.measuring(result.kind).answer_above_heading else -1
    if name:
        made.body.append(Heading(where))
    charts: list[Chart] = []  # They follow the line that is under their heading.
    for block in blocks:
        if isinstance(block, Paragraph) and block.style == "answer" and lift_answers:
            about = sections[at] if 0 <= at < len(sections) and (name or sections[1:]) else ""
            made.answers.append((" ".join(filter(None, [where, about])), block.text))
            continue
        made.body.extend([block, *charts])
        charts = []
        if isinstance(block, Heading):
            charts = _charts(block.cases, result, deep)
            at += 1
    made.body.extend([Heading("Host and command"), _host(result)])
    if result.settings or result.watch:
        made.body.append(Log(command.repeating(result)))


def _charts(cases: Sequence[Case], result: Result, deep: bool) -> list[Chart]:
    charts = registry.measuring(result.kind).section_charts(cases, deep)
    if not deep:
        return _drawn(charts)
    leading = totals.ranked(cases)[:_CASES_IN_DEPTH]
    for case in leading:
        charts += [details.scaling(case, result), details.experiments(case, result)]
        charts.append(details.cores(case))
    charts += [totals.trade_offs(cases), details.distributions(cases)]
    charts += [plot for case in leading for plot in details.time_line(case)]
    return _drawn([*charts, totals.start_up(cases), totals.memory(cases)])


def _drawn(charts: Iterable[Chart | None]) -> list[Chart]:
    return [chart for chart in charts if chart and _has_data(chart)]


def _has_data(chart: Chart) -> bool:
    return bool(chart.bars if isinstance(chart, Bars) else chart.points)


def _host(result: Result) -> Table:
    host = result.host
    facts = {
        "measured": result.created,
        "instance type": host.instance_type,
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
    return Table(["host", ""], [[name, str(fact)] for name, fact in facts.items() if fact], 2)

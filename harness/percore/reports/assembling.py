"""Puts a report together: its words and tables, and for a page, its charts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from percore import text
from percore.commands import registry
from percore.commands.compare import report
from percore.commands.compare.charts import changes
from percore.commands.compare.comparison import Comparison
from percore.commands.plan import report as order
from percore.commands.plan.charts import of
from percore.commands.plan.order import Order
from percore.reports.charts import details, totals
from percore.reports.charts.shapes import Bars, Chart
from percore.reports.document import Block, Heading, Log, Paragraph, Table, answer_of, as_details
from percore.reports.sections import command, machines, next_steps, run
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
        return report.describe(subject)
    if isinstance(subject, Result):
        return registry.measuring(subject.kind).describe(subject)
    if len(subject) == 1:
        return describe(*subject.values())
    blocks: list[Block] = []
    for name, result in subject.items():
        own = [Heading(name), *describe(result)]
        # The last table sums up a result that gives an instance's rate.
        blocks += as_details(own) if machines.figures({name: result}) else own
    if not (figures := machines.figures(subject)):
        return [*blocks, *machines.describe([], subject)]
    return [
        *blocks,
        Heading("Together"),
        *machines.describe(figures, subject, each_file=True),
        answer_of(*machines.verdicts(figures)),
    ]


def with_next_step(subject: Subject) -> list[Block]:
    """Return what a terminal shows: the report, and then what to do next."""
    blocks = describe(subject)
    if isinstance(subject, Order):
        return blocks + order.next_step(subject)
    if isinstance(subject, Comparison):
        return blocks
    (file, result), *others = subject.items()
    if others:
        return blocks + next_steps.to_plan(subject)
    command = registry.measuring(result.kind)
    if result.status == "complete":
        return blocks + command.next_step(result, file)
    if result.node or result.kind not in registry.MEASURING:
        return blocks
    return blocks + next_steps.step("to finish it", result.kind, "--resume", f"--out={file}")


def page(subject: Subject) -> Page:
    """Return a report with charts, in the order that suits a page."""
    opening: list[Block | Chart] = [*_drawn([headline(subject)])]
    if not isinstance(subject, dict):
        *blocks, answer = describe(subject)
        assert isinstance(answer, Paragraph)
        if isinstance(subject, Order):
            body = [*opening, *_drawn(of(subject)[1:]), *blocks, *order.audit(subject)]
            return Page("Capacity plan", [("", answer.text)], body)
        return Page("Comparison", [("", answer.text)], [*opening, *blocks])
    made = Page(_title(subject), [], opening)
    several = len(subject) > 1
    figures = machines.figures(subject) if several else []
    deep = sum(len(result.by_model()) for result in subject.values()) <= _MOST_SECTIONS_IN_DEPTH
    if several:
        made.body.extend(machines.describe(figures, subject))
        made.answers.extend(machines.answers(figures))
    for name, result in subject.items():
        _add(made, name if several else "", result, deep, lift_answers=not figures)
    return made


def headline(subject: Subject) -> Chart | None:
    """Return the one chart that best stands for a report, if there is anything to draw.

    It may be sent on alone, so it says where its figures were measured.
    """
    if isinstance(subject, Order):
        return next(iter(_drawn(of(subject))), None)
    if isinstance(subject, Comparison):
        charts = _drawn([changes(subject)])
        where = f"The new side was measured on {subject.machine}." if subject.machine else ""
    else:
        first, *others = subject.values()
        across = totals.across_files(machines.figures(subject) if others else [])
        if across.bars:
            return across
        charts, where = _drawn(registry.measuring(first.kind).headlines(first)), _measured_on(first)
    return replace(charts[0], note=f"{charts[0].note} {where}".strip()) if charts else None


def _measured_on(result: Result) -> str:
    date = f", on {result.created[:10]}" if result.created else ""
    where = f"Measured on {run.hardware(result.host)}{date}"
    shown = [result.pick] if result.pick else [case for case in result.cases if not case.of]
    if len({case.model for case in shown}) != 1 or shown[0].parts:
        return f"{where}."
    return f"{where}: {run.setup_line(shown)}."


def _title(results: dict[str, Result]) -> str:
    models = dict.fromkeys(model for result in results.values() for model in result.by_model())
    kinds = text.listed(list(dict.fromkeys(result.kind for result in results.values())))
    if not 0 < len(models) <= 4:
        return f"percore {kinds}"
    return f"percore {kinds}: {text.listed([*map(text.without_folders, models)])}"


def _add(made: Page, name: str, result: Result, deep: bool, lift_answers: bool) -> None:
    """Add one result to a page, moving its answers to the top if `lift_answers`."""
    blocks = describe(result)
    where = f"{result.host.instance_type} ({name})" if name and result.host.instance_type else name
    sections = [block.text for block in blocks if isinstance(block, Heading)]
    at = -1  # This is the index of the section that the next answer is about.
    shown = [block.title for block in made.body[:1] if isinstance(block, Chart) and not name]
    if name:
        made.body.append(Heading(where))
    charts: list[Chart] = []  # They end their section, so that its tables and warnings come first.
    for block in blocks:
        if isinstance(block, Paragraph) and block.style == "answer" and lift_answers:
            about = sections[at] if 0 <= at < len(sections) and (name or sections[1:]) else ""
            made.answers.append((" ".join(filter(None, [where, about])), block.text))
            continue
        if isinstance(block, Heading):
            made.body.extend(charts)
            charts = [own for own in _charts(block.cases, result, deep) if own.title not in shown]
            at += 1
        made.body.append(block)
    made.body.extend(charts)
    overview = _drawn(registry.measuring(result.kind).overview_charts(result))
    made.body.extend(chart for chart in overview if chart.title not in shown)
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

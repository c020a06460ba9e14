"""What to say about a search."""

from __future__ import annotations

from dataclasses import replace

from percore import text
from percore.analysis import parts
from percore.analysis.search import finals
from percore.analysis.search.space import Fault
from percore.commands.load import report as load_report
from percore.commands.tune.answer import answer, default_of, gain_of, rate_of
from percore.reports.charts import totals
from percore.reports.charts.shapes import Plot, Series
from percore.reports.document import Block, Heading, Paragraph, Table
from percore.reports.sections import devices, run, sizes, together, verdict
from percore.reports.sections.grouping import names_by_remark
from percore.results.models import Case, Result, Search
from percore.settings.table import flag

_MOST_SCREENED_ROWS = 5
_FAULTS = {
    Fault.MEMORY: "would not fit in memory",
    Fault.LATENCY: "would be slower than the target in one call",
    Fault.BATCH: "have a batch that the model cannot take",
    Fault.ERROR: "are on a runtime that failed twice",
}


def describe(result: Result) -> list[Block]:
    """Return the finalists, the best of the rest, and last the answer."""
    search, blocks = result.search, run.context(result)
    if not search:
        return blocks  # This is a node's file, saved before the node began.
    fresh = [case for case in result.cases if case.standing != "screened" and search.finalists]
    fresh.sort(key=lambda case: -case.relative.mean if case.relative else 0)
    screened = [case for case in result.cases if case not in fresh]
    shown = fresh or result.cases[:1]
    blocks += [Heading(" and ".join(result.by_model()) or shown[0].model, fresh)]
    blocks += [*run.models_run(shown, counts=False), Paragraph(_effort(search), "aside")]
    blocks += left_out(search)
    tables = [_screened(screened), _finalists(fresh, search), load_report.steps(fresh)]
    blocks += [table.without_empty_columns() for table in tables if table.rows]
    blocks += together.describe(fresh) + sizes.describe(parts.by_model(fresh))
    blocks += devices.describe(parts.by_model([case for case in fresh if case.throughput]))
    blocks += _failures(screened) + run.remarks([case for case in fresh if case.is_reported])
    blocks += _failures([case for case in fresh if not case.is_reported])
    return [
        *blocks,
        *_rivals(result, fresh),
        *_loose_ends(result),
        Paragraph(answer(result), "answer"),
    ]


def _rivals(result: Result, fresh: list[Case]) -> list[Block]:
    """Say which finalists could not be told from the pick, since any of them may do as well."""
    close = [case for case in fresh if case.standing in ("tied", "undecided")]
    if not result.pick or len(close) < 2:
        return []
    others = [case for case in close if case is not result.pick]
    names = text.listed([case.label for case in others])
    known = verdict.what_is_known([result.pick, *others], [])
    return [Paragraph(f"{names} may be as good as {result.pick.label}: {known}.")]


def _loose_ends(result: Result) -> list[Block]:
    """Warn if screening ended with a plain reason to expect more."""
    search, ends = result.search, []
    assert search
    if search.still_rising:
        ends.append("throughput was still rising at the largest batch tried")
    if search.untried:
        ends.append(f"nothing like {text.listed(search.untried, last='or')} was tried")
    if not ends or not search.limited_by:
        return []
    line = f"The search was cut short: {', and '.join(ends)}."
    return [Paragraph(f"{line} Give a larger {flag(search.limited_by)}.", "warning")]


def chart(result: Result) -> Plot:
    """Plot everything that was tried with its frontier, and mark the pick and the default."""
    plot = totals.trade_offs(result.cases)
    marked = {"the default": default_of(result) if result.search else None, "the pick": result.pick}
    series = [
        Series(name, [[(case.latency_ms.p50, case.throughput.mean)]], colour, "dots")
        for colour, (name, case) in enumerate(marked.items(), start=1)
        if case and case.throughput and case.latency_ms and case.latency_ms.p50
    ]
    note = f"{plot.note}. These are peak rates, and all but the finalists' are from brief trials."
    title = f"{plot.title}, for all that was tried"
    return replace(plot, title=title, series=[*plot.series, *series], note=note.lstrip(". "))


def _effort(search: Search) -> str:
    # A default that is outside the space comes after all the others.
    tried = {screen.candidate for screen in search.screens if screen.candidate < search.space}
    line = f"Tried {len(tried):,} of {text.counted(search.space, 'set-up')}"
    line += f", with {text.counted(search.compiles, 'compile')}"
    line += f" and {text.duration(search.compile_s)} of preparing"
    ruled_out = [f"{n:,} {_FAULTS.get(fault, fault)}" for fault, n in search.ruled_out.items()]
    return f"{line}. Of the rest, {text.listed(ruled_out)}." if ruled_out else f"{line}."


def left_out(search: Search) -> list[Block]:
    """Return a remark for each thing that is not in the space."""
    return [
        Paragraph(f"Not tried: {what}; {reason}.", "aside")
        for what, reason in search.left_out.items()
    ]


def _finalists(cases: list[Case], search: Search) -> Table:
    rows = [
        [
            case.label + (" (default)" if case.id == search.default else ""),
            case.standing or "",
            _within_target(case),
            text.number(case.throughput.mean),
            run.interval(case.throughput),
            run.ratio(gain_of(case), 2),
            text.number(case.latency_ms.p50 if case.latency_ms else None, 3),
        ]
        for case in cases
        if case.throughput
    ]
    figures = ["predicted limit", run.unit_of(cases), "95% interval", "over default", "p50 ms"]
    return Table(["finalist", "standing", *figures], rows, 2)


def _screened(cases: list[Case]) -> Table:
    best = sorted(
        totals.ranked([case for case in cases if case.role == "measurement"]),
        key=lambda case: -finals.mean_rate(case),
    )
    rows = [
        [
            case.label,
            str(len(case.trials)),
            _within_target(case),
            text.number(case.throughput.mean if case.throughput else None, 3),
            text.number(case.latency_ms.p50 if case.latency_ms else None, 3),
        ]
        for case in best[:_MOST_SCREENED_ROWS]
    ]
    title = "screened out" if len(best) == len(rows) else f"best of {len(best):,} screened out"
    return Table([title, "brief trials", "predicted limit", run.unit_of(cases), "p50 ms"], rows)


def _within_target(case: Case) -> str:
    if case.trials[0].capacity is None:
        return ""
    return text.number(rate_of(case), 3) if finals.meets_target(case) else "none"


def _failures(cases: list[Case]) -> list[Block]:
    errors = ((case.label, [case.error.partition("\n")[0]]) for case in cases if case.error)
    return [
        Paragraph(f"{text.listed(labels)}: {error}", "warning")
        for error, labels in names_by_remark(errors).items()
    ]

"""The charts of a search."""

from __future__ import annotations

from dataclasses import replace

from percore import text
from percore.analysis.statistics import intervals
from percore.capacity.trial_capacity import meets_target
from percore.commands.tune import agreement_report, finals
from percore.commands.tune.answer import SIMULATED, default_of, usable_pick
from percore.reports.charts import totals
from percore.reports.charts.shapes import Bars, Plot, Series
from percore.reports.sections.setup import names
from percore.results.figures import Estimate
from percore.results.models import Case, Result
from percore.targets import targets_in


def finalists(result: Result) -> Bars:
    """Chart the rate that the search maximised, for each finalist, with the pick in colour."""
    if not (pick := usable_pick(result)):
        return Bars("", "", [])
    target, bars = next(iter(targets_in(result.settings)), None), []
    cases = [case for case in result.cases if case.standing != "screened" and case.throughput]
    if target and pick.server:
        cases = list(filter(finals.loaded_limit, cases))
    cases.sort(key=lambda case: (case is not pick, -finals.mean_rate(case)))
    for case, name in zip(cases, names(cases), strict=True):
        roles = ["the best"] if case is pick else []
        if case is default_of(result):
            roles.append("the default")
        suffix = "".join(f", {role}" for role in roles)
        rate = (finals.loaded_limit(case) or _limit(case)) if target else case.throughput
        assert rate
        bars.append(totals.bar(name, rate, suffix, muted=case is not pick))
    what = f"Simulated limit {target.after_a_rate}" if target else "Peak throughput"
    if target and pick.server:
        what = f"Limit under real load, {target.after_a_rate}"
    notes = [totals.WHISKERS]
    if pick.capacity and not pick.server:
        notes.append(SIMULATED)
    if pick.agreement:
        notes.append(f"With the best, {agreement_report.in_words(pick.agreement)}.")
    for proven in filter(None, (capacity.at_least for capacity in pick.capacity)):
        bars[0] = replace(bars[0], reference=proven)
        notes.append(
            f"The tick is the rate that real load had time to prove, {text.number(proven, 3)}."
        )
    return Bars(f"{what} for {text.model_title(pick.model)}", pick.unit, bars, " ".join(notes))


def _limit(case: Case) -> Estimate:
    """Return a finalist's simulated limit, with the interval over its trials."""
    if not meets_target(case):
        return Estimate(mean=0)
    limit = intervals.estimate([trial.capacity or 0 for trial in case.trials], 0.05)
    assert limit
    return limit.model_copy(update={"mean": finals.mean_rate(case)})


def all_tried(result: Result) -> Plot:
    """Plot everything that was tried with its frontier, and mark the pick and the default."""
    plot = totals.trade_offs(result.cases)
    marked = {"the default": default_of(result) if result.search else None, "the best": result.pick}
    series = [
        Series(name, [[(case.latency_ms.p50, case.throughput.mean)]], colour, "dots")
        for colour, (name, case) in enumerate(marked.items(), start=1)
        if case and case.throughput and case.latency_ms and case.latency_ms.p50
    ]
    note = f"{plot.note}. These are peak rates, and all but the finalists' are from brief trials."
    title = f"{plot.title}, for all that was tried"
    return replace(plot, title=title, series=[*plot.series, *series], note=note.lstrip(". "))

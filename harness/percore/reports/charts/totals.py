"""Charts that set cases, instance types or versions against each other."""

from __future__ import annotations

from collections.abc import Sequence

from percore import text
from percore.analysis.servers import is_client_bound, is_lower_bound
from percore.instance_types.best_case import basis_in_words
from percore.instance_types.served import is_users_server
from percore.reports.charts.shapes import Bar, Bars, Plot, Point, Series
from percore.reports.sections import machines, run
from percore.reports.sections.verdict import fastest_first
from percore.results.figures import Estimate
from percore.results.models import Case

WHISKERS = "Whiskers are 95% intervals over trials."
MOST_IN_DETAIL = 6  # There are this many colours.


def ranked(cases: Sequence[Case]) -> list[Case]:
    """Return the cases that have a throughput, fastest first."""
    return fastest_first(case for case in cases if case.throughput and case.throughput.mean > 0)


def bar(label: str, figure: Estimate, suffix: str = "", muted: bool = False) -> Bar:
    """Return a bar for an estimate, with its interval as whiskers."""
    value_text = text.number(figure.mean) + suffix
    return Bar(label, [figure.mean], value_text, figure.low, figure.high, muted=muted)


def throughput(cases: Sequence[Case]) -> Bars:
    """Chart the peak throughput of each case, with its standing if the cases were ranked."""
    models = text.short_names([case.model for case in cases])
    several_models = len(models) > 1
    # Models that were ranked together are named in their cases' labels.
    ranked_together = not several_models or all(
        text.case_name(case.model, case.label) == case.label for case in cases
    )
    bars = [
        bar(
            text.case_name(models[case.model], case.label, ", ") if several_models else case.label,
            case.throughput,
            _remarks(case, with_standing=len(cases) > 1 and ranked_together),
            muted=case.standing == "slower",
        )
        for case in ranked(cases)
        if case.throughput
    ]
    title = "Peak throughput"
    if len(models) == 1:
        title += f" of {text.model_title(cases[0].model)}"
    notes = [WHISKERS] if any(row.high for row in bars) else []
    if any(row.muted for row in bars):
        notes.append("The grey set-ups were shown to be slower.")
    return Bars(title, run.unit_of(list(cases)), bars, " ".join(notes))


def _remarks(case: Case, with_standing: bool) -> str:
    """Return the words after a case's rate. A chart may be sent on without the warnings."""
    standing = f" {case.standing}" if case.standing and with_standing else ""
    failed = f", {run.percent(case.failed_share)} failed" if case.failed_share else ""
    bound = " or more" if is_lower_bound(case) else ""
    if bound and standing:
        standing = "" if is_client_bound(case) else f",{standing}"
    return bound + standing + failed


def across_files(figures: list[machines.Figure]) -> Bars:
    """Chart the rate of each instance type at its best case."""
    leaders = machines.leading(figures)
    models = text.short_names([leader.model for leader in leaders])
    bars = []
    for leader in leaders:
        if leader.pooled:
            model = f"{models[leader.model]}, " if len(models) > 1 else ""
            label = f"{leader.instance_type}: {model}{leader.target}"
            rate, basis = leader.pooled.rate, basis_in_words(leader.pooled.basis)
            suffix = "" if leader.target == "peak" else f" ({basis})"
            if leader.pooled.is_lower_bound:
                rate, suffix = Estimate(mean=rate.mean), f" or more{suffix}"
            bars.append(bar(label, rate, suffix))
    note = "Each bar is the rate of one instance."
    if any(row.high for row in bars):
        note += " Whiskers are 95% intervals: over machines, where a type has several."
    drawn = {leader.instance_type for leader in leaders}
    if any(figure.instance_type not in drawn for figure in figures):
        note += " A type that was measured only at its peak is left out."
    title = "Each instance type, with its best set-up"
    if len(models) == 1:
        title += f" for {models[leaders[0].model]}"
    return Bars(title, machines.unit_of(leaders), bars, note)


def trade_offs(cases: Sequence[Case]) -> Plot:
    """Plot throughput against latency, and number the cases on the Pareto front."""
    # Throughput is negated so that the higher one comes first where latencies are equal.
    points = sorted(
        (case.latency_ms.p50, -case.throughput.mean, case.label)
        for case in cases
        if case.throughput and case.latency_ms and case.latency_ms.p50
    )
    front: list[Point] = []
    names, dominated = [], []
    # A server's latency at its peak is mostly percore's own choice of the requests in flight.
    is_drawn = len(points) > 1 and not any(map(is_users_server, cases))
    for latency, negated_rate, label in points if is_drawn else []:
        rate = -negated_rate
        if not front or rate > front[-1][1]:
            front.append((latency, rate))
            names.append(label)
        else:
            dominated.append((latency, rate))
    numbers = [str(number) for number in range(1, len(front) + 1)]
    series = [
        Series("beaten on both", [dominated], None, "dots"),
        Series("best trade-offs", [front], 0, "both", numbers),
    ]
    note = "; ".join(f"{number}: {name}" for number, name in zip(numbers, names, strict=True))
    unit = run.unit_of(list(cases))
    return Plot("Throughput against latency", "p50 ms a call", unit, series, note, log_x=True)


def start_up(cases: Sequence[Case]) -> Bars:
    """Chart how long the fastest cases took to give their first answer, stacked by phase."""
    most = 2 * MOST_IN_DETAIL
    names: tuple[str, ...] = ("export", "compile", "import", "load", "first call")
    note = "Export and compile are paid once, and the rest by every worker that starts."
    if all(map(is_users_server, cases)):
        names, note = ("until ready", "first request"), "Every copy that starts takes this long."
    bars = []
    for case in ranked(cases)[:most]:
        if case.start_s and case.server != "url":
            parts = [case.artifact.export_s or 0, case.artifact.compile_s or 0]
            parts += [case.start_s.get(name, 0) for name in ("import", "load", "first_call")]
            bars.append(Bar(case.label, parts[-len(names) :], text.duration(sum(parts))))
    return Bars("Time to the first answer", "seconds", bars, note + _omission(cases, most), names)


def memory(cases: Sequence[Case]) -> Bars:
    """Chart the memory of the fastest cases while they run, on the host and on the device."""
    bars = [
        Bar(
            case.label + (", on the device" if where == "device" else ""),
            [use.peak / 2**20],
            text.size(use.peak),
            reference=phases["load"].peak / 2**20 if "load" in phases else None,
        )
        for case in ranked(cases)[:MOST_IN_DETAIL]
        for where, phases in case.memory.items()
        if (use := phases.get("steady"))
    ]
    note = "Each bar is the sum over the workers."
    if any(row.reference for row in bars):
        note += " The tick is the peak while they load."
    return Bars("Peak memory while running", "MiB", bars, note + _omission(cases, MOST_IN_DETAIL))


def _omission(cases: Sequence[Case], most: int) -> str:
    """Return a sentence to add to a note if some cases are left out."""
    return f" Only the {most} fastest set-ups are drawn." if len(ranked(cases)) > most else ""

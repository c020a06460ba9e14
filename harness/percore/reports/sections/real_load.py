"""The table of the rates at which cases served real load."""

from __future__ import annotations

from percore import text
from percore.capacity import sentences
from percore.reports.document import Table
from percore.reports.sections import run
from percore.results.figures import Latency
from percore.results.models import Case, Point

_MEANINGS = {
    "outcome": "passed or failed, or undecided if there were too few requests to be sure",
    "late": "how many requests missed the target",
    "failed": "how many failed, by their HTTP status or other cause",
    "mean wait": "the time in the queue, in ms",
    "mean call": "the time in the model, in ms",
    "client CPUs": "what percore itself used to send the requests",
    "client ms late": "how far it fell behind its schedule",
}


def real_load_table(cases: list[Case]) -> Table:
    """Return a row for each rate at which some cases served real load."""
    targets = {target for case in cases for point in case.curve for target in point.outcomes}
    rows = []
    for case in cases:
        for index, point in enumerate(point for point in case.curve if point.measured):
            name = case.label if cases[1:] and not index else ""
            rows.append([name, _outcome(point, len(targets) > 1), *_figures(point)])
    header = ["set-up", "outcome", f"{run.unit_of(cases)} sent", "requests", "late", "failed"]
    times = [
        "p50 ms",
        "p90",
        "p95",
        "p99",
        "mean wait",
        "mean call",
        "client CPUs",
        "client ms late",
    ]
    return Table(
        header + times, rows, 2, "Real load at each rate", _MEANINGS
    ).without_empty_columns()


def _outcome(point: Point, names_targets: bool) -> str:
    outcomes = ", ".join(
        f"{target} {outcome}" if names_targets else outcome
        for target, outcome in point.outcomes.items()
    )
    if sentences.is_void(point):
        outcomes = "void: the client fell behind"
    elif sentences.is_outdated(point):
        outcomes = "before the slowdown"
    elif point.overloaded:
        outcomes = "overloaded" + (", set aside" if sentences.is_set_aside(point) else "")
    elif point.settle_s:
        needs = f"a latency needs {text.duration(point.settle_s)} of load"
        outcomes = f"{outcomes}; {needs}" if outcomes else needs
    return outcomes


def _figures(point: Point) -> list[str]:
    latency = point.latency_ms or Latency()
    times = [latency.p50, latency.p90, latency.p95, latency.p99]
    times += [(point.queue_ms or Latency()).mean, (point.service_ms or Latency()).mean]
    client = [point.client.cpu, point.client.lateness_ms] if point.client else [None, None]
    return [
        text.number(point.rate, 3),
        f"{point.requests:,}",
        ", ".join(f"{count:,}" for count in point.late.values()),
        ", ".join(f"{count:,} ({cause})" for cause, count in point.failures.items()),
        *(text.number(time_ms, 3) for time_ms in times),
        *(text.number(figure, 2) for figure in client),
    ]

"""The table of the rates at which cases served real load."""

from __future__ import annotations

from percore import text
from percore.capacity import sentences
from percore.reports.document import Table
from percore.reports.sections import run
from percore.results.figures import Latency
from percore.results.models import Case, Point


def real_load_table(cases: list[Case]) -> Table:
    """Return a row for each rate at which some cases served real load."""
    rows = [_row(case, point) for case in cases for point in case.curve if point.measured]
    for row, before in reversed(list(zip(rows[1:], rows, strict=False))):
        row[0] = "" if row[0] == before[0] else row[0]
    header = ["real load", "outcome", run.unit_of(cases), "requests", "late", "failed"]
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
    return Table(header + times, rows, 2).without_empty_columns()


def _row(case: Case, point: Point) -> list[str]:
    latency = point.latency_ms or Latency()
    times = [latency.p50, latency.p90, latency.p95, latency.p99]
    times += [(point.queue_ms or Latency()).mean, (point.service_ms or Latency()).mean]
    client = [point.client.cpu, point.client.lateness_ms] if point.client else [None, None]
    outcomes = ", ".join(f"{name} {outcome}" for name, outcome in point.outcomes.items())
    outcomes = outcomes.replace("undecided", "too brief to tell")
    if sentences.is_void(point):
        outcomes = "void: the client fell behind"
    elif sentences.is_outdated(point):
        outcomes = "before the slowdown"
    elif point.overloaded:
        outcomes = "overloaded" + (", set aside" if sentences.is_set_aside(point) else "")
    elif point.settle_s:
        needs = f"a latency needs {text.duration(point.settle_s)} of load"
        outcomes = f"{outcomes}; {needs}" if outcomes else needs
    return [
        case.label,
        outcomes,
        text.number(point.rate, 3),
        f"{point.requests:,}",
        ", ".join(f"{count:,}" for count in point.late.values()),
        ", ".join(f"{count:,} ({cause})" for cause, count in point.failures.items()),
        *(text.number(time_ms, 3) for time_ms in times),
        *(text.number(figure, 2) for figure in client),
    ]

"""What to say about a run."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from percore import text
from percore.analysis import parts
from percore.analysis.servers import at_least, is_client_bound, may_overtake
from percore.instance_types.served import is_users_server
from percore.reports.document import Block, Heading, Paragraph, Table, as_details
from percore.reports.sections import devices, preamble, remarks, sizes, start_up, together, tokens
from percore.reports.sections.verdict import verdict
from percore.results.figures import Estimate, Latency
from percore.results.models import Case, CaseWorker, Result

# Beyond this, a row for every worker would bury the rest of the report.
_MOST_WORKER_ROWS = 16
STANDING = (
    "how a set-up compares with the fastest: slower, tied, or undecided if noise hides the answer"
)
SCALING = "the rate of all the workers together, over that of one alone"


def describe(result: Result) -> list[Block]:
    """Return the context, and then each model's tables, remarks and verdict."""
    blocks = preamble.context(result)
    for model, cases in result.by_model().items():
        blocks += [Heading(model, cases), *preamble.models_run(cases)]
        if measured := [case for case in cases if case.throughput]:
            per_model = parts.by_model(measured)
            blocks += [_totals(cases), *_key(measured), *tokens.at_peak(measured)]
            blocks += devices.describe(per_model)
            blocks += as_details(
                [
                    *(table for table in [_ratios(measured)] if table.header[1:] and table.rows),
                    *together.describe(measured),
                    *sizes.describe(per_model),
                    *(table for table in [workers_table(measured)] if table.rows),
                    _latencies(per_model),
                    *_clients(measured),
                    *sizes.call_latencies(per_model),
                    *start_up.describe(measured),
                ]
            )
        blocks += remarks.describe(cases)
        blocks.append(Paragraph(verdict(cases, result.settings.get("margin", 0.02)), "answer"))
    return blocks


def unit_of(cases: list[Case]) -> str:
    """Return the heading for some cases' throughput."""
    return " or ".join(sorted({case.unit for case in cases})) or "items/s"


def call_of(cases: Sequence[Case]) -> str:
    """Return the word for what some cases' latencies are of."""
    return "request" if any(map(is_users_server, cases)) else "call"


def _key(cases: list[Case]) -> list[Block]:
    if {"undecided", "slower"} <= {case.standing for case in cases}:
        return [Paragraph("Undecided means that noise hides whether it is slower.", "aside")]
    return []


def _totals(cases: list[Case]) -> Table:
    """Return the table that decides between some cases, with the fastest first."""
    rows, in_flight_differs = [], len({case.in_flight for case in cases}) > 1
    cases = sorted(cases, key=lambda case: -case.relative.mean if case.relative else 0)
    is_ranked = len(cases) > 1 and not any(may_overtake(case, cases[0]) for case in cases[1:])
    for case in cases:
        standing = case.standing if case.relative and is_ranked else None
        rows.append(
            [
                case.label,
                standing or ("" if case.status == "ok" else case.status),
                (at_least(case) if case.throughput else "") + _mean(case.throughput),
                "-" if is_client_bound(case) else interval(case.throughput),
                percent(case.failed_share) if any(other.failed_share for other in cases) else "-",
                str(case.in_flight or "-") if in_flight_differs else "-",
                text.number(case.latency_ms.p50 if case.latency_ms else None, 3),
                f"{scaling(case):.2f}x" if _has_scaling(case) else "-",
            ]
        )
    figures = [unit_of(cases), "95% interval", "failed", "in flight", "median ms", "scaling"]
    header = ["set-up", "standing", *figures]
    meanings = {
        "standing": STANDING,
        "in flight": "the requests that each copy was sent at a time, which lengthen the median",
        "scaling": SCALING,
    }
    return Table(header, rows, 2, "Peak throughput", meanings).without_empty_columns()


def _has_scaling(case: Case) -> bool:
    return bool(case.efficiency) and len(case.workers) > 1 and not case.has_parts


def scaling(case: Case) -> float:
    """Return a case's throughput as a multiple of that of one worker alone."""
    assert case.efficiency
    return case.efficiency.mean * len(case.workers)


def _ratios(cases: list[Case]) -> Table:
    rows = [
        [
            case.label,
            ratio(case.relative if len(cases) > 1 else None, 3),
            _mean(case.solo_throughput) if _has_scaling(case) else "-",
            ratio(case.efficiency if case.workers[1:] else None, 2)
            + (" est." if case.efficiency_estimated else ""),
            text.number(case.items_per_joule, 3),
        ]
        for case in cases
        if case.server != "url" or len(cases) > 1
    ]
    sources = dict.fromkeys(case.power_source for case in cases if case.power_source)
    energy = f"{unit_of(cases)[:-2]}/J ({', '.join(sources)})"
    alone = f"one {'copy' if any(map(is_users_server, cases)) else 'worker'} alone"
    header = ["set-up", "relative speed", alone, "efficiency", energy]
    meanings = {
        "relative speed": "the rate over that of the fastest set-up in the same round",
        "efficiency": "the workers' rate together over the sum of their rates alone; 1 is perfect",
    }
    title = "Speed and efficiency, with 95% intervals"
    return Table(header, rows, 1, title, meanings).without_empty_columns()


def _latencies(cases: list[Case]) -> Table:
    columns = ("mean", "stdev", "min", "p10", "p50", "p90", "p99", "max")
    rows = [
        [case.label, *(text.number(getattr(case.latency_ms, name, None), 3) for name in columns)]
        for case in cases
    ]
    return Table(
        ["set-up", *columns], rows, title=f"Latency at the peak, in ms per {call_of(cases)}"
    )


def _clients(cases: list[Case]) -> list[Table]:
    """Return a table of the requests that each server was sent, and of what sending them took."""
    rows = []
    for case in cases:
        if clients := [trial.client for trial in case.trials if trial.client]:
            sent = sum(trial.requests or 0 for trial in case.trials)
            requests = [f"{case.in_flight or '-'}", f"{sent:,}", percent(case.failed_share)]
            cpus = f"{fmean(client.cpu for client in clients):.2f}"
            rows.append([case.label, *requests, cpus, str(max(c.processes for c in clients))])
    header = ["set-up", "in flight", "requests sent", "failed", "CPUs used", "processes"]
    return [Table(header, rows, title="percore's client, which sent the requests")] if rows else []


def percent(share: float | None) -> str:
    """Format a share as a percentage, with two digits however small it is."""
    return "-" if share is None else f"{text.number(100 * share, 2)}%"


def workers_table(cases: list[Case]) -> Table:
    """Return a row for each worker; of a large case, only the slowest, median and fastest."""
    rows = []
    for case in (case for case in cases if case.server != "url"):
        workers = [worker for worker in case.workers if worker.throughput]
        names = {worker.index: _worker_name(case, worker) for worker in workers}
        if len(workers) > _MOST_WORKER_ROWS and not case.divides_workers:
            workers.sort(key=lambda worker: worker.throughput.mean if worker.throughput else 0)
            workers = [workers[0], workers[len(workers) // 2], workers[-1]]
            for worker, rank in zip(workers, ("slowest", "median", "fastest"), strict=True):
                names[worker.index] += f" ({rank} of {len(case.workers)})"
        for worker in workers:
            latency = Latency() if case.shares_workers else worker.latency_ms or Latency()
            rows.append(
                [
                    case.label if worker is workers[0] else "",
                    names[worker.index],
                    _mean(worker.throughput),
                    _mean(worker.solo_throughput),
                    text.number(latency.p50, 3),
                    text.number(latency.p99, 3),
                ]
            )
        for kind, subtotal in (case.subtotals or {}).items():
            rows.append(["", f"all {kind}", _mean(subtotal), "", "", ""])
    unit = unit_of(parts.by_model(cases))
    header = ["set-up", "core", unit, "alone", "p50 ms", "p99 ms"]
    meanings = {"alone": "the worker's rate while the others rest"}
    return Table(header, rows, 2, "Each worker", meanings).without_empty_columns()


def _worker_name(case: Case, worker: CaseWorker) -> str:
    serves = "(requests)" if case.shares_workers else case.part_name(worker.index)
    # A group of CPUs is named after its first, which would hide the others.
    has_several = worker.core.startswith("cpu") and worker.cpus[1:]
    core = f"cpu:{text.ranges(worker.cpus)}" if has_several else worker.core
    return f"{core} {serves}".strip()


def interval(estimate: Estimate | None) -> str:
    """Format an estimate's interval, or a dash if it has none."""
    if estimate is None or estimate.low is None:
        return "-"
    return f"{text.number(estimate.low)} to {text.number(estimate.high)}"


def _mean(estimate: Estimate | None) -> str:
    return text.number(estimate.mean if estimate else None)


def ratio(estimate: Estimate | None, digits: int) -> str:
    """Format a ratio, with its interval in brackets if it has one."""
    if estimate is None:
        return "-"
    bounds = ""
    if estimate.low is not None and estimate.high is not None and estimate.low != estimate.high:
        high = f"{estimate.high:.{digits}f}" if estimate.high < 1000 else "any"
        bounds = f" ({estimate.low:.{digits}f}-{high})"
    return f"{estimate.mean:.{digits}f}{bounds}"

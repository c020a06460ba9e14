"""What to say about a run."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from percore import text
from percore.analysis import parts
from percore.analysis.servers import is_client_bound
from percore.cases.labels import setting_words
from percore.instance_types import same_work
from percore.instance_types.served import is_of_urls, is_users_server
from percore.reports.document import Block, Heading, Paragraph, Table, as_details
from percore.reports.sections import devices, remarks, sizes, start_up, together, tokens
from percore.reports.sections.setup import layout_in_words, runtime_name
from percore.reports.sections.verdict import ROUGH, verdict
from percore.results.figures import Estimate, Latency
from percore.results.models import Case, CaseWorker, Host, Result
from percore.sizes import mix

# Beyond this, a row for every worker would bury the rest of the report.
_MOST_WORKER_ROWS = 16
_TIMINGS = {"sliced": "in short turns", "sustained": "without a break"}
STANDING = (
    "how a set-up compares with the fastest: slower, tied, or undecided if noise hides the answer"
)
SCALING = "the rate of all the workers together, over that of one alone"


def context(result: Result) -> list[Block]:
    """Return the lines on the host and the method, and a warning if the run did not finish."""
    blocks: list[Block] = []
    if result.host.versions:
        blocks.append(host_paragraph(result))
    if result.node and result.node.error:
        blocks.append(Paragraph(f"This node failed: {result.node.error}", "warning"))
    if result.rounds:
        blocks.append(Paragraph(_method(result), "aside", detail=True))
    if result.status != "complete":
        unfinished = f"This run is unfinished, after {text.counted(result.rounds, 'round')}."
        blocks.append(Paragraph(unfinished, "warning"))
    return blocks


def describe(result: Result) -> list[Block]:
    """Return the context, and then each model's tables, remarks and verdict."""
    blocks = context(result)
    for model, cases in result.by_model().items():
        blocks += [Heading(model, cases), *models_run(cases)]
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


def host_paragraph(result: Result) -> Paragraph:
    """Return the line on a result's host. Of a URL, percore knows only the client's."""
    line = host_line(result.host)
    if is_of_urls(result):
        client = result.host.model_copy(update={"instance_type": None})
        line = f"The client ran on {host_line(client)}"
    return Paragraph(line, "aside", detail=True)


def host_line(host: Host) -> str:
    """Describe a host and its software in one line."""
    versions = ", ".join(f"{name} {version}" for name, version in host.versions.items())
    return f"{hardware(host)}, {text.size(host.memory_bytes)}; {versions}"


def hardware(host: Host) -> str:
    """Name a host's instance type, its devices and its CPUs."""
    cpus = text.counted(host.online_cpus or 0, "CPU")
    if len(host.usable_cpus) != host.online_cpus:
        cpus = f"{len(host.usable_cpus)} of {cpus}"
    quota = f"a quota of {host.cpu_quota:g}" if host.cpu_quota else None
    facts = [host.instance_type, *host.devices, host.cpu or host.architecture, cpus, quota]
    return ", ".join(filter(None, facts))


def _key(cases: list[Case]) -> list[Block]:
    if {"undecided", "slower"} <= {case.standing for case in cases}:
        return [Paragraph("Undecided means that noise hides whether it is slower.", "aside")]
    return []


def models_run(cases: list[Case], counts: bool = True) -> list[Block]:
    """Describe the model that the cases ran, or each one if several were ranked together."""
    blocks: list[Block] = []
    if cases and cases[0].has_parts:
        for index, part in enumerate(cases[0].parts):
            line = setup_line(
                [parts.as_case(case, index) for case in cases if not case.of] or cases
            )
            items = text.counted(part.per_request, "item")
            blocks.append(Paragraph(f"{part.name}: {items} for each request; {line}", "aside"))
        return blocks
    names = text.short_names(case.model for case in cases)
    for model, name in names.items():
        of_model = [case for case in cases if case.model == model]
        prefix = f"{name}: " if len(names) > 1 else ""
        blocks.append(Paragraph(prefix + setup_line(of_model), "aside"))
        if counts and (arithmetic := start_up.counts(of_model)):
            blocks.append(Paragraph(prefix + arithmetic, "aside", detail=True))
    if len(names) > 1 and not all(same_work.same_sizes(cases[0], case) for case in cases):
        unlike = "These files ran on inputs of different sizes; to make them alike, give --shape."
        blocks.append(Paragraph(unlike, "warning"))
    return blocks


def setup_line(cases: list[Case]) -> str:
    """Say what the cases have in common, with whatever percore chose for the user."""
    first, (words, *others) = cases[0], map(setting_words, cases)
    has_one_layout = others and all(case.layout == first.layout for case in cases)
    layout = layout_in_words(first) if has_one_layout else ""
    if is_users_server(first):
        counts = sorted({case.in_flight for case in cases if case.in_flight})
        each = " on each copy" if first.server == "command" else ""
        in_flight = text.listed(list(map(str, counts)), last="or")
        line = f"requests in flight{each} at the peak: {in_flight}"
        if not counts:
            line = "copies of a server" if each else "a server that is already running"
        return "; ".join(filter(None, [layout, first.api and tokens.requests_line(first), line]))
    shared = {
        key: runtime_name(words[key])
        for key in ("backend", "dtype", "batch")
        if all(other[key] == words[key] for other in others)
    }
    weights = "random weights" if first.random_weights else None
    clauses = [", ".join(filter(None, [first.module, weights, layout, *shared.values()]))]
    if first.sizes:
        clauses.append(mix.described(first.sizes))
    elif first.shapes:
        shapes = [f"{name} {text.shape(sizes)}" for name, sizes in first.shapes.items()]
        at_batch = "" if "batch" in shared else f"at {words['batch']}, "
        clauses.append(f"{at_batch}inputs: {text.listed(shapes, 6)}")
        if first.batch_axis is None:
            clauses.append("no batch axis, so a call counts as one item")
        elif first.batch_axis[1] or first.batch > 1:
            name, axis = first.batch_axis
            clauses.append(f"items are counted along axis {axis} of {name}")
    if first.chosen_dimensions:
        chosen = [f"{name}={size}" for name, size in first.chosen_dimensions.items()]
        clauses.append(f"percore chose {text.listed(chosen, 6)} (change with --shape)")
    return "; ".join(filter(None, clauses))


def _method(result: Result) -> str:
    timings = sorted({_TIMINGS.get(case.timing, case.timing) for case in result.cases})
    rounds = f"{text.counted(result.rounds, 'round')} of trials"
    line = f"{rounds} in {text.duration(result.measuring_s)}, timed {text.listed(timings)}"
    if (margin := result.margin_reached) is not None:
        has_rivals = any(cases[1:] for cases in result.by_model().values())
        what = "the gaps between set-ups" if has_rivals else "the rates"
        precise = f"{what} are known to within {text.number(margin * 100, 2)}%"
        line += f"; {precise if margin < ROUGH else 'too noisy for precise rates'}"
    return line + ("; stopped by --budget" if result.stopped_by == "budget" else "")


def _totals(cases: list[Case]) -> Table:
    """Return the table that decides between some cases, with the fastest first."""
    rows, in_flight_differs = [], len({case.in_flight for case in cases}) > 1
    for case in sorted(cases, key=lambda case: -case.relative.mean if case.relative else 0):
        standing = case.standing if case.relative and len(cases) > 1 else None
        at_least = "at least " if case.throughput and is_client_bound(case) else ""
        rows.append(
            [
                case.label,
                standing or ("" if case.status == "ok" else case.status),
                at_least + _mean(case.throughput),
                "-" if at_least else interval(case.throughput),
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

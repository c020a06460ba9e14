"""Charts of a case's workers, scaling, latencies and sensors."""

from __future__ import annotations

from collections.abc import Sequence

from percore import text
from percore.analysis import parts
from percore.analysis.latency import pooled
from percore.instance_types.served import is_users_server
from percore.reports.charts.shapes import Bar, Bars, Chart, Plot, Point, Series
from percore.reports.charts.totals import MOST_IN_DETAIL, WHISKERS, bar, ranked
from percore.reports.sections import run
from percore.results.models import Case, CaseWorker, Result, Trial
from percore_workers.timing.histogram import GROWTH

_MOST_BARS = 16
_MOST_TRIALS = 12  # A time line with more could not be read.
_SENSORS = {
    "busy": ("How busy each core was", "share of the time"),
    "load": ("The load on each device", "share"),
    "mhz": ("Clock speeds", "MHz"),
    "celsius": ("Temperatures", "°C"),
    "watts": ("Power", "W"),
}


def cores(case: Case) -> Chart:
    """Chart each worker's throughput together and alone: as bars, or as dots if there are many."""
    title = f"Each worker: {case.label}"
    rates = [
        (worker, worker.throughput.mean, getattr(worker.solo_throughput, "mean", None))
        for worker in case.workers
        if worker.throughput
    ]
    if len(rates) <= _MOST_BARS:
        bars = [
            Bar(_worker_name(case, worker), [rate], text.number(rate), reference=solo)
            for worker, rate, solo in rates
        ]
        note = "The bar is with all workers running."
        if any(row.reference for row in bars):
            note += " The tick is that worker running alone."
        return Bars(title, _worker_unit(case), bars if len(bars) > 1 else [], note)
    together = [(worker.index, rate) for worker, rate, _ in rates]
    alone = [(worker.index, solo) for worker, _, solo in rates if solo is not None]
    series = [Series("together", [together], 0, "dots"), Series("alone", [alone], 1, "dots")]
    return Plot(title, "worker", _worker_unit(case), series, integer_x=True)


def _worker_unit(case: Case) -> str:
    if case.shares_workers or is_users_server(case):
        return "requests/s"
    return parts.unit_of(case.parts) or ("rows/s" if case.unit == "rows/s" else "items/s")


def _worker_name(case: Case, worker: CaseWorker) -> str:
    if part := case.part_name(worker.index):
        return f"{worker.core} {part}"
    if len({other.core for other in case.workers}) < len(case.workers):
        return f"{worker.core} #{worker.index}"
    return worker.core


def scaling(case: Case, result: Result) -> Plot:
    """Plot throughput against the number of workers, beside perfect scaling from a single one."""
    series, count, note = [], len(case.workers), ""
    if case.solo_throughput and case.throughput and count > 1:
        variants = [
            (len(variant.workers), variant.throughput)
            for variant in result.experiments_on(case)
            if variant.throughput and (variant.experiment or "").endswith(" workers")
        ]
        rates = [(1, case.solo_throughput), *variants, (count, case.throughput)]
        points = [(float(workers), rate.mean) for workers, rate in rates]
        whiskers = [(at, rate.low, rate.high) for at, rate in rates if rate.low is not None]
        labels = [""] * len(rates)
        if case.efficiency:
            labels[-1] = f"{run.scaling(case):.2f}x one worker"
        ideal = [(0.0, 0.0), (count, count * case.solo_throughput.mean)]
        series = [
            Series("perfect scaling", [ideal], None, "dashed"),
            Series("measured", [points], 0, "both", labels, whiskers),
        ]
        cause = case.findings[0].message if case.findings else ""
        note = f"{cause} {WHISKERS if whiskers else ''}"
    title = f"Scaling of {text.case_name(text.model_title(case.model), case.label, ', ')}"
    return Plot(title, "workers", _worker_unit(case), series, note.strip(), integer_x=True)


def experiments(case: Case, result: Result) -> Bars:
    """Chart the throughput of a case beside that of each experiment that varied it."""
    variants = result.experiments_on(case)
    bars = []
    for variant in [case, *variants]:
        if variants and variant.throughput and case.workers and not case.divides_workers:
            workers = text.counted(len(variant.workers), "worker")
            label = f"{variant.experiment or 'as asked'} ({workers})"
            bars.append(bar(label, variant.throughput, muted=variant is not case))
    return Bars("Experiments", _worker_unit(case), bars)


def distributions(cases: Sequence[Case]) -> Plot:
    """Plot the cumulative distribution of latency for the fastest set-ups."""
    fastest = parts.by_model([case for case in ranked(cases) if not case.shares_workers])
    series = [
        Series(case.label, [_cumulative_latency(case)], colour)
        for colour, case in enumerate(fastest[:MOST_IN_DETAIL])
    ]
    note = f"The {MOST_IN_DETAIL} fastest set-ups." if len(fastest) > MOST_IN_DETAIL else ""
    axes = f"ms a {run.call_of(cases)}", f"% of {run.call_of(cases)}s done"
    return Plot("Latency under full load", *axes, series, note, log_x=True)


def _cumulative_latency(case: Case) -> list[Point]:
    """Return the percentage of calls that were done by each edge of the histogram's buckets."""
    histogram = pooled(worker.histogram for worker in case.workers)
    if not (total := histogram.calls):
        return []
    points, done = [], 0
    for bucket, count in sorted(histogram.buckets.items()):
        points.append((GROWTH**bucket / 1e6, 100 * done / total))
        done += count
        points.append((GROWTH ** (bucket + 1) / 1e6, 100 * done / total))
    return points


def time_line(case: Case) -> list[Plot]:
    """Plot each worker's rate over time, and then each kind of sensor on the same axis of time."""
    count = len(case.workers)
    trials = [trial for trial in case.trials[:_MOST_TRIALS] if len(trial.workers) == count]
    ends = [start + length for trial in trials for start, length in trial.spans]

    def rates(index: int) -> list[list[Point]]:
        return [
            list(zip(_midpoints(trial), trial.workers[index].timeline, strict=False))
            for trial in trials
        ]

    if count <= MOST_IN_DETAIL:
        series = [
            Series(_worker_name(case, worker), rates(index), index, "both")
            for index, worker in enumerate(case.workers)
        ]
    else:
        sums = [sum(trial.workers[index].throughput for trial in trials) for index in range(count)]
        slowest = sums.index(min(sums))
        name = _worker_name(case, case.workers[slowest])
        others = [line for index in range(count) if index != slowest for line in rates(index)]
        series = [
            Series(f"the other {count - 1} workers", others, None),
            Series(f"the slowest, {name}", rates(slowest), 1, "both"),
        ]
    note = "Each stretch is a trial."
    if len(trials) < len(case.trials):
        note += f" The first {len(trials)} are drawn."
    workers = Plot(
        f"Throughput over time: {case.label}",
        "seconds",
        _worker_unit(case),
        series,
        note,
        extra_x=ends,
    )
    if case.server == "url":  # The sensors are those of the client's machine.
        return [workers]
    sensors = [_sensors(case, trials, kind, ends) for kind in _SENSORS]
    return [workers, *(plot for plot in sensors if plot.points)]


def _midpoints(trial: Trial) -> list[float]:
    return [start + length / 2 for start, length in trial.spans]


def _sensors(case: Case, trials: list[Trial], kind: str, ends: list[float]) -> Plot:
    known = {name for trial in trials for name in trial.sensors.get("together", {})}
    names = sorted(name for name in known if name.endswith(f".{kind}"))
    if len(names) > MOST_IN_DETAIL:
        segments = [_readings(trial, name) for name in names for trial in trials]
        series = [Series(f"{len(names)} sensors", segments, None)]
    else:
        series = [
            Series(name, [_readings(trial, name) for trial in trials], colour, "both")
            for colour, name in enumerate(names)
        ]
    title, unit = _SENSORS[kind]
    return Plot(f"{title}: {case.label}", "seconds", unit, series, extra_x=ends, short=True)


def _readings(trial: Trial, sensor: str) -> list[Point]:
    """Return a sensor's samples over a trial. A counter has none, so its mean is repeated."""
    samples = [(moment, levels[sensor]) for moment, levels in trial.samples if sensor in levels]
    mean = trial.sensors.get("together", {}).get(sensor)
    if samples or mean is None:
        return samples
    return [(moment, mean) for moment in _midpoints(trial)]

"""Turns what a finished pool counted into the records of the result file."""

from __future__ import annotations

from collections import Counter
from statistics import fmean
from typing import Any

from percore.analysis import tokens
from percore.analysis.latency import described, pooled, tails
from percore.analysis.parts import total_rate
from percore.host.process import Child
from percore.measure.sampler import summary
from percore.measure.worker_pool import CountedWindow, WorkerPool
from percore.results.figures import Histogram
from percore.results.models import (
    Case,
    ClientUse,
    ModelRecord,
    OutputSample,
    Trial,
    TrialPart,
    TrialWorker,
    Usage,
    Warmup,
    Window,
)
from percore.results.sizes import CallsWarmup
from percore_workers.messages import CallsReport, ModelReport

_MOST_READINGS = 64
# Over a shorter rest, reading the coordinator's requests would look like work of its own.
_SHORTEST_REST_S = 0.2


def add_trial(pool: WorkerPool, round: int, origin: float) -> None:
    """Add a finished pool's trial to its case.

    `origin` is the moment of the monotonic clock from which the file's times run.
    """
    case, together = pool.prepared.case, _windows(pool)
    sensed = {
        kind: [window.sensed for window in pool.windows if window.kind == kind]
        for kind in ("together", "solo")
    }
    samples = [sample for window in together for sample in window.sensed.samples]
    timed = pooled(_histogram(window, index) for window in together for index in window.counts)
    calls = described(timed)
    rates, held = _rates(pool, together), _held_shares(pool, together)
    if outputs := pool.starts[0].ready["outputs"]:
        case.output_sample = OutputSample(**outputs)
    workers = [_worker(pool, index, rates[index], held[index], origin) for index in rates]
    case.trials.append(
        Trial(
            round=round,
            throughput=throughput(pool),
            workers=workers,
            seconds=sum(window.seconds for window in together),
            requests=sum(window.requests for window in together) if case.server else None,
            failures=sum((Counter(window.failures) for window in together), Counter()),
            client=_client(together, workers),
            parts=[_part(pool, part) for part in range(len(case.parts))],
            p50_ms=calls.p50 if calls and not case.has_parts else None,
            tail_ms=tails(calls) if calls and not case.has_parts else {},
            histogram=None if case.has_parts else Histogram(**vars(timed)),
            started_at=_short(pool.started - origin, 9),
            windows=[_window(pool, window, origin) for window in pool.windows],
            sensors={name: summary(windows) for name, windows in sensed.items() if windows},
            samples=[
                (_short(at - origin, 9), {name: _short(level) for name, level in levels.items()})
                for at, levels in samples[:: len(samples) // _MOST_READINGS + 1]
            ],
            spans=[
                (_short(start - origin, 9), _short(length))
                for window in together
                for start, length, _ in _bins(window, 0)
            ],
        )
    )
    for worker in case.workers:
        alone, windows = _windows(pool, worker.index), _timed_windows(pool, worker.index)
        worker.histogram = _merged(worker.histogram, windows, worker.index)
        worker.solo_histogram = _merged(worker.solo_histogram, alone, worker.index)
        worker.band_histograms = _merged_bands(worker.band_histograms, windows, worker.index)
    case.status = "ok"
    for record, _, reports in models_of(pool):
        record.effective = _effective([model["effective"] for _, model in reports])


def forget_trials(case: Case) -> None:
    """Remove all that was measured of a case, which is to be measured afresh."""
    case.trials, case.status = [], "skipped"
    case.capacity, case.curve, case.host_change = [], [], None
    for worker in case.workers:
        worker.histogram, worker.solo_histogram = Histogram(), Histogram()
        worker.band_histograms = []


def models_of(
    pool: WorkerPool,
) -> list[tuple[ModelRecord, int | None, list[tuple[Child, ModelReport]]]]:
    """Return each model's record, its part if there are several, and what its workers reported."""
    case, models = pool.prepared.case, []
    for part, record in enumerate(case.models):
        position = part if case.shares_workers else 0
        reports = [
            (pool.children[worker.index], pool.starts[worker.index].ready["models"][position])
            for worker in case.workers_of(part)
        ]
        models.append((record, part if case.has_parts else None, reports))
    return models


def throughput(pool: WorkerPool) -> float:
    """Return a pool's throughput over the windows in which all its workers ran."""
    return total_rate(pool.prepared.case, _rates(pool, _windows(pool)))


def _windows(pool: WorkerPool, solo: int | None = None) -> list[CountedWindow]:
    """Return the windows in which all the workers ran, or those in which only `solo` did."""
    return [window for window in pool.windows if window.solo == solo and window.part is None]


def _client(windows: list[CountedWindow], workers: list[TrialWorker]) -> ClientUse | None:
    """Return the client's use of the CPUs in the median of some windows, if they had a client."""
    uses = sorted((window.client for window in windows if window.client), key=lambda use: use.cpu)
    if not uses:
        return None
    usages = (worker.usage["together"] for worker in workers if "together" in worker.usage)
    waits = [usage.waiting for usage in usages if usage.waiting is not None]
    return uses[len(uses) // 2].model_copy(update={"server_waiting": sum(waits) if waits else None})


def _calls(index: int, windows: list[CountedWindow]) -> float:
    return sum(sum(window.counts[index]["bins"]) for window in windows)


def _rate(pool: WorkerPool, index: int, windows: list[CountedWindow]) -> float:
    """Return one worker's items per second over some windows."""
    per_call = pool.prepared.case.counted_per_call(index)
    return _calls(index, windows) * per_call / sum(window.seconds for window in windows)


def _held_shares(pool: WorkerPool, windows: list[CountedWindow]) -> dict[int, float]:
    """Return the share of some windows that each worker spent waiting for a slower part.

    The part that was held least sets the pace. Any time that it was held is lost to the case, so
    that counts as time spent working.
    """
    case, length_ns = pool.prepared.case, sum(window.closed - window.opened for window in windows)
    held = {
        index: sum(window.counts[index]["held_ns"] for window in windows) / length_ns
        for index in windows[0].counts
    }
    if not any(held.values()):
        return held
    limit = min(
        (case.workers_of(part) for part in range(len(case.parts))),
        key=lambda workers: fmean(held[worker.index] for worker in workers),
    )
    return held | {worker.index: 0.0 for worker in limit}


def _rates(pool: WorkerPool, windows: list[CountedWindow]) -> dict[int, float]:
    """Return each worker's items per second, over the time in which it was not held."""
    rates = {}
    for index, held in _held_shares(pool, windows).items():
        if held and not _calls(index, windows):
            rates[index] = _rate(pool, index, _part_windows(pool, index))
        else:
            rates[index] = _rate(pool, index, windows) / (1 - held)
    return rates


def _part_windows(pool: WorkerPool, index: int) -> list[CountedWindow]:
    """Return the windows in which a worker's part ran alone, for use if it was always held."""
    part = pool.prepared.case.workers[index].part
    return [window for window in pool.windows if window.part == part]


def _timed_windows(pool: WorkerPool, index: int) -> list[CountedWindow]:
    """Return the windows that give a worker's latency."""
    together = _windows(pool)
    was_held = any(window.counts[index]["held_ns"] for window in together)
    if was_held and not any(_histogram(window, index).samples for window in together):
        return _part_windows(pool, index)
    return together


def _rate_alone(pool: WorkerPool, part: int, windows: list[CountedWindow]) -> float:
    """Return a part's items per second, over some windows in which only it ran."""
    calls = sum(_calls(index, windows) for index in windows[0].counts)
    return calls * pool.prepared.case.parts[part].batch / sum(window.seconds for window in windows)


def _part(pool: WorkerPool, part: int) -> TrialPart:
    case, together = pool.prepared.case, _windows(pool)
    alone = [window for window in pool.windows if window.part == part]
    rates = _rates(pool, together)
    rate = sum(rates[worker.index] for worker in case.workers_of(part))
    loading = [model["loading"]["own"] for _, model in models_of(pool)[part][2]]
    return TrialPart(
        throughput=rate * case.parts[part].per_request if case.shares_workers else rate,
        alone_throughput=_rate_alone(pool, part, alone) if alone else None,
        loaded_bytes=sum(max(0, memory["end"] - memory["begin"]) for memory in loading),
    )


def _histogram(window: CountedWindow, index: int) -> Histogram:
    return Histogram(**window.counts[index]["latency"])


def _merged(before: Histogram, windows: list[CountedWindow], index: int) -> Histogram:
    return Histogram(**vars(pooled([before, *(_histogram(window, index) for window in windows)])))


def _merged_bands(
    before: list[Histogram], windows: list[CountedWindow], index: int
) -> list[Histogram]:
    counted = (
        [Histogram(**band) for band in window.counts[index]["latency_by_band"]]
        for window in windows
    )
    bands = zip(*filter(None, [before, *counted]), strict=True)
    return [Histogram(**vars(pooled(band))) for band in bands]


def _calls_warmup(report: CallsReport) -> CallsWarmup:
    return CallsWarmup(
        shapes=report["shapes"],
        shapes_warmed=report["shapes_warmed"],
        cold_share=report["cold_share"],
        probes=[(items, shape, _short(ns / 1e6)) for items, shape, ns in report["probes"]],
        partial_batches=report["partial_batches"],
    )


def _effective(reported: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the first worker's effective settings, with the layers that any worker reported."""
    effective = dict(reported[0])
    if "layers" in effective:
        layers = {
            kind: names for report in reported for kind, names in report.get("layers", {}).items()
        }
        effective.update(layers=layers, providers=list(layers))
    return effective


def _worker(pool: WorkerPool, index: int, rate: float, held: float, origin: float) -> TrialWorker:
    worker, start, finish = pool.prepared.workers[index], pool.starts[index], pool.finishes[index]
    together, alone = _windows(pool), _windows(pool, index)
    if len(pool.children) == 1 and pool.timing.solos:
        alone = together
    rested = finish["resting_s"] > _SHORTEST_REST_S
    counted = [window.tokens[index] for window in together if window.tokens]
    return TrialWorker(
        index=index,
        core=worker.place.core,
        pid=pool.children[index].pid or 0,
        cpus=worker.place.cpus,
        calls=_calls(index, together),
        throughput=rate,
        held_share=held,
        solo_throughput=_rate(pool, index, alone) if alone else None,
        timeline=[
            _short(calls * pool.prepared.case.counted_per_call(index) / length)
            for window in together
            for _, length, calls in _bins(window, index)
        ],
        kept=[
            (round(began / 1e9 - origin, 6), _short(length / 1e6))
            for window in together
            for began, length in window.counts[index]["kept"]
        ],
        kept_shapes=[shape for window in together for shape in window.counts[index]["kept_shapes"]],
        calls_warmups=[
            _calls_warmup(model["calls"]) for model in start.ready["models"] if model["calls"]
        ],
        compiles_ms=[
            _short(length / 1e6)
            for window in pool.windows
            if index in window.counts
            for length in window.counts[index]["compiles_ns"]
        ],
        calls_per_sample=max(window.counts[index]["latency"]["group"] for window in together),
        call_parts_ms={step: seconds * 1e3 for step, seconds in start.ready["parts"].items()},
        usage={turn: Usage(**used) for turn, used in finish["usage"].items()},
        lines=pool.lines[index],
        memory=finish["memory"],
        tokens=tokens.added(counted) if counted else None,
        import_s=start.loaded["import_s"],
        load_s=start.loaded["load_s"],
        loaded_at=_short(start.loaded_at - origin, 9),
        ready_at=_short(start.ready_at - origin, 9),
        warmup=Warmup(**start.ready["warmup"]),
        os_threads=start.ready["threads"],
        peak_bytes=start.ready["peak_bytes"],
        resting_cpu=finish["resting_cpu_s"] / finish["resting_s"] if rested else None,
    )


def _window(pool: WorkerPool, window: CountedWindow, origin: float) -> Window:
    if window.part is None:
        rate = total_rate(pool.prepared.case, _rates(pool, [window]))
    else:
        rate = _rate_alone(pool, window.part, [window])
    return Window(
        opened_at=_short(window.opened / 1e9 - origin, 9),
        seconds=window.seconds,
        throughput=_short(rate),
        solo=window.solo,
        part=window.part,
        powered=window.worked,
    )


def _bins(window: CountedWindow, index: int) -> list[tuple[float, float, float]]:
    """Return the start, length and calls of each bin. A very short last bin is merged."""
    bins, width = list(window.counts[index]["bins"]), window.counts[index]["bin_ns"] / 1e9
    if len(bins) > 1 and window.seconds < (len(bins) - 0.5) * width:
        bins[-2:] = [sum(bins[-2:])]
    lengths = [width] * (len(bins) - 1) + [window.seconds - width * (len(bins) - 1)]
    return [(window.opened / 1e9 + i * width, lengths[i], bins[i]) for i in range(len(bins))]


def _short(value: float, digits: int = 5) -> float:
    """Round to some significant digits, since long lists of numbers make up most of the file."""
    return float(f"{value:.{digits}g}")

"""Results as tidy tables, for a spreadsheet or a data frame. Units are in the headers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import fmean

from percore.analysis.parts import unit_of
from percore.analysis.servers import is_client_bound
from percore.analysis.solo_turns import undisturbed_trials
from percore.analysis.statistics.intervals import deviation
from percore.capacity.sentences import is_void
from percore.results.figures import Estimate, Latency
from percore.results.models import Case, Result, Trial
from percore.results.tokens import Tokens
from percore.settings.from_result import buckets_of
from percore.sizes import mix

Row = dict[str, str | float | bool | None]

NAMES = ("cases", "parts", "trials", "workers", "cores", "findings", "capacity", "curve", "calls")
_LATENCIES = ("mean", "p50", "p90", "p95", "p99", "max")


def tables(results: dict[str, Result]) -> dict[str, list[Row]]:
    """Return the rows of each table in NAMES. Every row names its file and its case."""
    rows: dict[str, list[Row]] = {name: [] for name in NAMES}
    for file, result in results.items():
        for case in result.cases:
            key: Row = {"file": file, "instance_type": result.host.instance_type}
            key |= {"case_id": case.id, "model": case.model, "case": case.label}
            for name, row in _rows(case):
                # There can be a million calls, so theirs is the shortest key that joins.
                short: Row = {"file": file, "case_id": case.id}
                rows[name].append((short if name == "calls" else key) | row)
    return rows


def _rows(case: Case) -> Iterator[tuple[str, Row]]:
    yield "cases", _case(case)
    for part in case.parts:
        yield "parts", {
            "part": part.name,
            **{name: getattr(part, name) for name in ("per_request", "backend", "layout", "batch")},
            **_estimate("throughput", part.throughput),
            **_estimate("alone", part.alone_throughput),
            "spare_percent": None if part.spare is None else 100 * part.spare,
            **_latency("latency", part.latency_ms),
            "check": part.check.status,
        }  # fmt: skip
    measured = [worker for trial in case.trials for worker in trial.workers]
    for place in case.workers:
        rates = [worker.throughput for worker in measured if worker.index == place.index]
        yield "cores", {
            "worker": place.index,
            "core": place.core,
            **_estimate("throughput", place.throughput),
            "cv_percent": _cv(rates) if place.throughput else None,
            "solo_items_per_s": place.solo_throughput.mean if place.solo_throughput else None,
            **_latency("latency", place.latency_ms),
            **_part_columns(case, place.index),
            **_tokens(place.tokens),
        }  # fmt: skip
    for trial in undisturbed_trials(case):
        yield "trials", {
            "round": trial.round,
            "throughput_items_per_s": trial.throughput,
            "counted_s": trial.seconds,
            "latency_p50_ms": trial.p50_ms,
            "case_status": case.status,
            "unit": case.unit,
            "requests": trial.requests,
            "failed_requests": None if trial.requests is None else sum(trial.failures.values()),
            "client_cpus": _client_cpus([trial]),
        }  # fmt: skip
        for worker in trial.workers:
            key: Row = {"round": trial.round, "worker": worker.index}
            yield "workers", key | {
                "core": worker.core,
                "calls": worker.calls,
                "throughput_items_per_s": worker.throughput,
                "solo_items_per_s": worker.solo_throughput,
                "load_s": worker.load_s,
                "first_call_s": worker.warmup.first_call_s if worker.warmup else None,
                "peak_memory_bytes": worker.peak_bytes,
                **_part_columns(case, worker.index),
            }  # fmt: skip
            for start, length in worker.kept:
                group = worker.calls_per_sample
                yield "calls", key | {"start_s": start, "latency_ms": length, "calls": group}
    for finding in case.findings:
        words: Row = {
            "code": finding.code,
            "message": finding.message,
            "next_step": finding.next_step,
        }
        loss_percent = None if finding.loss is None else 100 * finding.loss
        yield "findings", words | {"loss_percent": loss_percent}
    for capacity in case.capacity:
        limit: Row = {"target": capacity.target, "rate_items_per_s": capacity.rate}
        for end in ("at_least", "predicted", "at_most"):
            limit[f"{end}_items_per_s"] = getattr(capacity, end)
        yield "capacity", limit | {
            "confirmed": capacity.confirmed,
            "floor_ms": capacity.floor_ms,
            "predicted_low_items_per_s": capacity.predicted_low,
            "predicted_high_items_per_s": capacity.predicted_high,
            **({"binds": capacity.binds} if capacity.attainment else {}),
        }  # fmt: skip
    for point in (point for point in case.curve if not is_void(point)):
        yield "curve", {
            "rate_items_per_s": point.rate,
            "source": "real load" if point.measured else "simulated",
            "requests": point.requests,
            "overloaded": point.overloaded,
            **_latency("latency", point.latency_ms),
            **_latency("queue", point.queue_ms),
            **_latency("service", point.service_ms),
            "failed_requests": sum(point.failures.values()) if point.client else None,
            "client_cpus": point.client.cpu if point.client else None,
            "client_lateness_ms": point.client.lateness_ms if point.client else None,
            **_tokens(point.tokens),
        }  # fmt: skip


def _case(case: Case) -> Row:
    plain = "unit role backend layout batch dtype lnc streams timing whole_instance status standing"
    steady = case.memory.get("host", {}).get("steady")
    return {
        **{name: getattr(case, name) for name in plain.split()},
        **({"batch": case.batches} if case.has_parts else {}),
        "options": " ".join(f"{key}={value}" for key, value in case.options.items()),
        "sizes": mix.described(case.sizes) if case.sizes else None,
        "buckets": buckets_of(case) if case.sizes else None,
        "batching": case.batching,
        "padding_percent": None if case.padding is None else 100 * case.padding,
        "positions_per_s": case.positions_per_s.mean if case.positions_per_s else None,
        "trials": len(case.trials),
        **_estimate("throughput", case.throughput),
        "cv_percent": _cv([trial.throughput for trial in case.trials]) if case.throughput else None,
        "solo_items_per_s": case.solo_throughput.mean if case.solo_throughput else None,
        **{
            f"{name}_ratio": estimate.mean if (estimate := getattr(case, name)) else None
            for name in ("efficiency", "relative", "speedup")
        },
        **_latency("latency", case.latency_ms),
        "compile_s": case.artifact.compile_s,
        "first_call_s": case.start_s.get("first_call"),
        "peak_memory_bytes": steady.peak if steady else None,
        "items_per_joule": case.items_per_joule,
        "check": "+".join(model.check.status for model in case.models),
        "server": case.server,
        "in_flight": case.in_flight,
        "failed_percent": None if case.failed_share is None else 100 * case.failed_share,
        "client_cpus": _client_cpus(case.trials),
        "client_bound": is_client_bound(case) if case.server else None,
        "warnings": " ".join(case.caveats + case.warnings),
        "error": case.error,
        **_tokens(case.tokens),
    }


def _tokens(tokens: Tokens | None) -> Row:
    if not tokens:
        return {}
    output = tokens.output_per_second
    return {
        "input_tokens_per_s": tokens.input_per_second.mean,
        "output_tokens_per_s": output.mean if output else None,
        "cached_percent": None if tokens.cached_share is None else 100 * tokens.cached_share,
        **_latency("ttft", tokens.ttft_ms),
        **_latency("tpot", tokens.tpot_ms),
        "longest_gap_ms": tokens.longest_gap_ms.max if tokens.longest_gap_ms else None,
    }


def _client_cpus(trials: list[Trial]) -> float | None:
    used = [trial.client.cpu for trial in trials if trial.client]
    return fmean(used) if used else None


def _part_columns(case: Case, worker: int) -> Row:
    """Return the part that a worker serves, and what its rate counts."""
    if part := case.part_name(worker):
        return {"part": part, "unit": unit_of([case.parts[case.workers[worker].part]])}
    return {"part": "all" if case.shares_workers else None, "unit": case.unit}


def _estimate(name: str, estimate: Estimate | None) -> Row:
    parts = {"": "mean", "_low": "low", "_high": "high"}
    return {
        f"{name}{end}_items_per_s": getattr(estimate, field, None) for end, field in parts.items()
    }


def _latency(name: str, latency: Latency | None) -> Row:
    return {f"{name}_{field}_ms": getattr(latency, field, None) for field in _LATENCIES}


def _cv(rates: Sequence[float]) -> float | None:
    """Return the coefficient of variation across trials."""
    return 100 * deviation(rates) / fmean(rates) if len(rates) > 1 and any(rates) else None

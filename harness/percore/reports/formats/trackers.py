"""The JSON that Bencher and github-action-benchmark read, to follow figures over time."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from percore import text
from percore.errors import UsageError
from percore.instance_types.served import is_users_server
from percore.results.models import Case, Result


def bencher(results: dict[str, Result]) -> bytes:
    """Return Bencher Metric Format. Its built-in `latency` is in nanoseconds."""
    benchmarks = {}
    for name, case in _named_cases(results):
        assert case.throughput
        ends = {"lower_value": case.throughput.low, "upper_value": case.throughput.high}
        interval = {end: value for end, value in ends.items() if value is not None}
        measures = {"throughput": {"value": case.throughput.mean, **interval}}
        for measure, percentile in (("latency", "p50"), ("latency-p99", "p99")):
            if time_ms := getattr(case.latency_ms, percentile, None):
                measures[measure] = {"value": time_ms * 1e6}
        if case.failed_share is not None:
            measures["failed-percent"] = {"value": 100 * case.failed_share}
        for target, rate in _capacities(case):
            measures[f"rate-{target.replace(' ', '-')}"] = {"value": rate}
        benchmarks[name] = measures
    return json.dumps(benchmarks, indent=2).encode()


def github_action(results: dict[str, Result]) -> bytes:
    """Return the list for the tool `customBiggerIsBetter`, which can hold only rates."""
    entries: list[dict[str, Any]] = []
    for name, case in _named_cases(results):
        assert case.throughput
        entries.append({"name": name, "unit": case.unit, "value": case.throughput.mean})
        if case.throughput.high is not None:
            entries[-1]["range"] = f"± {case.throughput.high - case.throughput.mean:.3g}"
        if case.latency_ms and case.latency_ms.p50:
            entries[-1]["extra"] = f"p50 {text.number(case.latency_ms.p50, 3)} ms"
        if case.failed_share:
            entries[-1]["extra"] = f"{entries[-1].get('extra')}; {case.failed_share:.2%} failed"
        entries += [
            {"name": f"{name} within {target}", "unit": case.unit, "value": rate}
            for target, rate in _capacities(case)
        ]
    return json.dumps(entries, indent=2).encode()


def _capacities(case: Case) -> list[tuple[str, float]]:
    """Return the predicted rates, since a proven one depends on the budget too."""
    return [(capacity.target, capacity.limit_rate) for capacity in case.capacity]


def _named_cases(results: dict[str, Result]) -> Iterator[tuple[str, Case]]:
    """Yield each measured case, with a name that does not depend on the run's other cases."""
    files: dict[str, str] = {}
    for file, result in results.items():
        for case in (case for case in result.cases if case.is_reported and case.throughput):
            model, machine = text.without_folders(case.model), result.host.instance_type
            words = [machine, case.side, model, case.backend, case.layout, f"batch {case.batches}"]
            if is_users_server(case):
                options = (f"{key}={value}" for key, value in case.options.items())
                words = [machine, case.side, text.case_name(model, case.layout), *options]
            name = " ".join(filter(None, [*words, f"[{case.id[:6]}]"]))
            if files.setdefault(name, file) != file:
                raise UsageError(f"{files[name]} and {file} both have {name}; give one of them")
            yield name, case

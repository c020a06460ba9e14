"""Checks that a loaded result's fields are consistent, which their types alone do not ensure."""

from __future__ import annotations

from collections.abc import Iterator

from percore.results.figures import Record
from percore.results.models import Case
from percore.results.sizes import Sized


class ReadSettings(Record):
    """The settings that reports read."""

    models: list[str] = []
    option: dict[str, list[str]] = {}
    shape: dict[str, list[int]] = {}
    value: dict[str, list[str]] = {}
    margin: float = 0
    max_wait: float | list[float] = 0
    threads: int = 0


def flaws(case: Case) -> Iterator[str]:
    """Yield the names of the fields whose values no measurement could have given."""
    figures = {name: getattr(case, name) for name in ("throughput", "relative", "speedup")}
    yield from (name for name, figure in figures.items() if figure and figure.mean <= 0)
    if case.batch < 1:
        yield "batch"
    if case.latency_ms and (case.latency_ms.p50 or 0) < 0:
        yield "latency_ms"
    if any((capacity.rate or 0) < 0 for capacity in case.capacity):
        yield "capacity"
    if any(worker.index != index for index, worker in enumerate(case.workers)):
        yield "workers"
    for name in ("workers", "trials"):
        histograms = (record.histogram for record in getattr(case, name) if record.histogram)
        buckets = (bucket for histogram in histograms for bucket in histogram.buckets.items())
        if any(abs(key) > 5000 or calls < 0 for key, calls in buckets):
            yield name
    for sized in (case, *case.parts):
        yield from _flawed_sizes(sized)
    if any(min(part.batch, part.per_request) < 1 for part in case.parts) or (
        case.has_parts and any(not 0 <= worker.part < len(case.parts) for worker in case.workers)
    ):
        yield "parts"
    for number, trial in enumerate(case.trials):
        complete = not case.workers or len(trial.workers) == len(case.workers)
        complete = complete and len(trial.parts) == len(case.parts)
        if trial.throughput <= 0 or (trial.p50_ms or 0) < 0 or not complete:
            yield f"trials.{number}"


def _flawed_sizes(model: Sized) -> Iterator[str]:
    if not (sizes := model.sizes):
        return
    shapes = [*sizes.values, *(model.call_shapes.shapes if model.call_shapes else [])]
    if (
        len(sizes.values) != len(sizes.shares)
        or not sum(sizes.shares) > 0
        or any(len(shape) != len(sizes.dimensions) or min(shape, default=0) < 1 for shape in shapes)
    ):
        yield "sizes"
    if calls := model.call_shapes:
        lengths = {len(calls.shapes), len(calls.of_calls), len(calls.of_items), len(calls.bands)}
        if len(lengths) > 1 or not calls.shapes:
            yield "call_shapes"

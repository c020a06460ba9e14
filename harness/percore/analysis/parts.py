"""The figures of each model in a case that has several, and the rate that they give together."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean

from percore.analysis import by_size, memory
from percore.analysis.latency import latency, pooled
from percore.analysis.statistics import intervals
from percore.results.figures import Histogram
from percore.results.models import Case, CaseWorker, Part, Trial


def summarised(case: Case, index: int, trials: list[Trial], risk: float) -> Part:
    """Return one of a case's parts, with the figures that follow from some trials."""
    part, turns = case.parts[index], [trial.parts[index] for trial in trials]
    throughput = intervals.estimate([turn.throughput for turn in turns], risk)
    pairs = [(turn.throughput, turn.alone_throughput) for turn in turns if turn.alone_throughput]
    logs = [math.log(together / alone) for together, alone in pairs if together]
    workers = _workers_of_part(case, index) if trials else []
    memory_use: memory.Memory = {}
    if trials and trials[0].workers[0].memory and not case.shares_workers:
        for phase in ("load", "steady"):
            processes: list[list[memory.Process]] = [
                [trial.workers[worker.index].memory[phase] for worker in workers]
                for trial in trials
            ]
            memory_use = memory.with_phase(memory_use, phase, processes)
    loaded_bytes = [turn.loaded_bytes or 0 for turn in turns]
    spare = None
    if throughput and not case.shares_workers:
        least = min(
            fmean(trial.parts[number].throughput for trial in trials) / other.per_request
            for number, other in enumerate(case.parts)
        )
        spare = throughput.mean / part.per_request / least - 1
    part = part.model_copy(
        update={
            "throughput": throughput,
            "alone_throughput": intervals.estimate([alone for _, alone in pairs], risk),
            "kept": intervals.ratio(logs, risk) if logs else None,
            "spare": spare,
            "latency_ms": latency(worker.histogram for worker in workers),
            "memory": memory_use,
            "loaded_bytes": round(fmean(loaded_bytes)) if loaded_bytes else None,
            "positions_per_s": by_size.positions_per_s(part, throughput),
            "latency_by_size": by_size.bands(part, workers) if trials else [],
        }
    )
    part.latency_ms = by_size.known_latency(part, part.latency_ms)
    return part


def total_rate(case: Case, rates: Mapping[int, float]) -> float:
    """Return the throughput of some workers, from the rate of each by its index.

    The workers of one part add up. A request needs items of every part, so the part that runs
    out first sets the rate of the whole.
    """
    by_part: dict[int, float] = {}
    for index, rate in rates.items():
        part = case.workers[index].part
        by_part[part] = by_part.get(part, 0.0) + rate
    if not case.divides_workers:
        return min(by_part.values())
    return min(rate / case.parts[part].per_request for part, rate in by_part.items())


def runs_out_first(case: Case) -> Part | None:
    """Return the part that sets the case's rate. Where workers serve every part, none does."""
    measured = [part for part in case.parts if part.throughput and not case.shares_workers]
    return min(measured, key=requests_per_s, default=None)


def unit_of(parts: Iterable[Part]) -> str:
    """Return what some parts' rates count. It is rows where percore had to guess a batch axis."""
    guessed = {"--batch-axis" in " ".join(part.missing_flags) for part in parts}
    return " or ".join("rows/s" if is_guess else "items/s" for is_guess in sorted(guessed))


def requests_per_s(part: Part) -> float:
    """Return a part's throughput in requests per second."""
    return part.throughput.mean / part.per_request if part.throughput else 0.0


def shares_of_time(case: Case) -> list[float | None]:
    """Return the share of their time that shared workers give each part, if that is known.

    Calls too brief to time one by one are taken to cost what they do alone.
    """
    spent = [
        part.latency_ms.mean * part.per_request / part.batch
        for part in case.parts
        if part.latency_ms and part.latency_ms.mean
    ]
    if len(spent) < len(case.parts):
        spent = [part.kept.mean for part in case.parts if part.kept]
    if not case.shares_workers or len(spent) < len(case.parts):
        return [None] * len(case.parts)
    return [time / sum(spent) for time in spent]


def as_case(case: Case, index: int) -> Case:
    """Return a part in the form of a case of its own, for the rules and tables that take one."""
    part, workers = case.parts[index], case.workers_of(index)
    fields = {name: getattr(part, name) for name in Part.model_fields if name in Case.model_fields}
    trials = [
        trial.model_copy(update={"workers": [trial.workers[worker.index] for worker in workers]})
        for trial in case.trials
    ]
    label, unit = f"{case.label}: {part.name}", unit_of([part])
    rest = {"label": label, "unit": unit, "parts": [], "workers": workers, "trials": trials}
    return case.model_copy(update={**fields, **rest, "solo_latency_ms": None, "call_parts_ms": {}})


def by_model(cases: list[Case]) -> list[Case]:
    """Return the cases, with each that has several models replaced by its parts."""
    return [
        model
        for case in cases
        for model in [as_case(case, index) for index in range(len(case.parts))] or [case]
    ]


def remarks(case: Case, about: Callable[[Case], list[str]]) -> list[str]:
    """Call `about` on each of a case's models, and prefix a part's remarks with its name."""
    prefixes = [f"{part.name}: " for part in case.parts] or [""]
    pairs = zip(prefixes, by_model([case]), strict=True)
    return [prefix + remark for prefix, model in pairs for remark in about(model)]


def _workers_of_part(case: Case, index: int) -> list[CaseWorker]:
    """Return a part's workers, with the histograms of only that part's calls."""
    if not case.shares_workers:
        return case.workers_of(index)
    counts = [len(set(part.call_shapes.bands)) if part.call_shapes else 1 for part in case.parts]
    bands = slice(sum(counts[:index]), sum(counts[: index + 1]))
    return [
        worker.model_copy(
            update={
                "band_histograms": worker.band_histograms[bands],
                "histogram": Histogram(**vars(pooled(worker.band_histograms[bands]))),
            }
        )
        for worker in case.workers
    ]

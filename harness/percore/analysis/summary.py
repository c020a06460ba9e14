"""From a case's trials to its figures."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

from percore.analysis import by_size, memory, parts, servers, solo_turns, tokens
from percore.analysis.case_warnings import case_warnings
from percore.analysis.latency import latency
from percore.analysis.statistics import intervals, standing, stopping_rules
from percore.devices.registry import families_of
from percore.results.figures import Estimate
from percore.results.models import Case, CaseWorker, Result, Trial

Fields = dict[str, Any]  # These are new values for some of a case's fields.


def summarise(result: Result, margin: float, adaptive: bool) -> Result:
    """Return a copy of a result, with every figure and standing that follows from its trials.

    `adaptive` says that the run may stop once it is precise enough, which widens the intervals.
    """
    cases = [
        summarised(case, intervals.risk(len(case.trials), adaptive), result.settings)
        for case in result.cases
    ]
    result = result.model_copy(update={"cases": cases})
    round_s = stopping_rules.rounds_s(result) / max(1, result.rounds)
    standings, margins, eliminated = {}, [], set()
    for rivals in result.by_model().values():
        ranking = standing.rank(rivals, margin, adaptive, round_s)
        standings.update(ranking.standings)
        eliminated |= ranking.eliminated
        if ranking.margin_reached is not None:
            margins.append(ranking.margin_reached)
    cases = []
    for case in result.cases:
        fields = vars(standings.get(case.id, standing.Standing()))
        cases.append(case.model_copy(update={**fields, "eliminated": case.id in eliminated}))
    return result.model_copy(update={"cases": cases, "margin_reached": max(margins, default=None)})


def summarised(case: Case, risk: float, settings: Mapping[str, Any] | None = None) -> Case:
    """Return a copy of a case with its own figures, whose intervals miss at that risk."""
    # The trials before a failure stay in the file, but they are a set chosen by survival.
    trials = solo_turns.undisturbed_trials(case) if case.status == "ok" else []
    throughput = intervals.estimate([trial.throughput for trial in trials], risk)
    is_pooled = bool(trials) and not case.has_parts  # Different models' calls are not pooled.
    case = case.model_copy(
        update={
            "throughput": throughput,
            "failed_share": servers.failed_share(trials),
            "tokens": tokens.of_trials(trials, risk),
            "subtotals": _subtotals(case, trials, risk),
            "latency_ms": latency(w.histogram for w in case.workers) if is_pooled else None,
            "parts": [parts.summarised(case, i, trials, risk) for i in range(len(case.parts))],
            "placement": _placement(case) if trials else None,
            "workers": [_summarised_worker(worker, trials, risk) for worker in case.workers],
            "positions_per_s": by_size.positions_per_s(case, throughput),
            "latency_by_size": by_size.bands(case, case.workers) if trials else [],
            **_scaling(case, trials, risk),
            **_costs(case, trials, throughput),
            **_energy(case, trials, throughput),
        }
    )
    case.latency_ms = by_size.known_latency(case, case.latency_ms)
    warnings = case_warnings(case, settings or {}) if trials else []
    return case.model_copy(update={"warnings": warnings})


def _summarised_worker(worker: CaseWorker, trials: list[Trial], risk: float) -> CaseWorker:
    turns = [trial.workers[worker.index] for trial in trials]
    return worker.model_copy(
        update={
            "throughput": intervals.estimate([turn.throughput for turn in turns], risk),
            "solo_throughput": intervals.estimate(_known(w.solo_throughput for w in turns), risk),
            "latency_ms": latency([worker.histogram]) if trials else None,
            "tokens": tokens.of_trials(trials, risk, worker.index),
        }
    )


def _subtotals(case: Case, trials: list[Trial], risk: float) -> dict[str, Estimate] | None:
    """Return the throughput of each kind of core, if there are several."""
    subtotals = {}
    for kind in dict.fromkeys(worker.kind for worker in case.workers):
        indices = [worker.index for worker in case.workers if worker.kind == kind]
        sums = [sum(trial.workers[index].throughput for index in indices) for trial in trials]
        if subtotal := intervals.estimate(sums, risk):
            subtotals[kind] = subtotal
    return subtotals if len(subtotals) > 1 and not case.has_parts else None


def _placement(case: Case) -> str:
    if case.server == "url":
        return "unverified"
    verdicts = {family.placement(case) for family in families_of(case.cores or ["cpu"])}
    if "contradicted" in verdicts:
        return "contradicted"
    return "confirmed" if "confirmed" in verdicts else "unverified"


def _scaling(case: Case, trials: list[Trial], risk: float) -> Fields:
    count = len(case.workers)
    ideals = [(trial, ideal) for trial in trials if (ideal := _ideal(case, trial))]
    per_worker = [ideal / count for _, ideal in ideals]
    # A lone worker takes no solo turn, since all of its time is solo.
    took_turns = count > 1 or case.of
    alone = (worker.solo_histogram if took_turns else worker.histogram for worker in case.workers)
    return {
        "solo_throughput": None if case.divides_workers else intervals.estimate(per_worker, risk),
        "solo_latency_ms": latency(alone) if ideals and not case.has_parts else None,
        "efficiency": intervals.estimate([t.throughput / ideal for t, ideal in ideals], risk),
        "efficiency_estimated": any(
            worker.solo_throughput is None for trial, _ in ideals for worker in trial.workers
        ),
    }


def _ideal(case: Case, trial: Trial) -> float | None:
    """Return the total of the solo rates. A worker with no turn is taken to be like its peers."""
    peers: dict[tuple[int, str], list[int]] = {}
    for worker in case.workers:
        peers.setdefault((worker.part, worker.kind), []).append(worker.index)
    rates = {}
    for indices in peers.values():
        if not (measured := _known(trial.workers[index].solo_throughput for index in indices)):
            return None
        rates.update(dict.fromkeys(indices, fmean(measured)))
    return parts.total_rate(case, rates) if rates else None


def _costs(case: Case, trials: list[Trial], throughput: Estimate | None) -> Fields:
    """Return the time to start, the parts of a call, the memory and the arithmetic."""
    workers = [worker for trial in trials for worker in trial.workers]
    start_s = {
        "import": _known(worker.import_s for worker in workers),
        "load": _known(worker.load_s for worker in workers),
        "first_call": [worker.warmup.first_call_s for worker in workers if worker.warmup],
    }
    profiles = [w.call_parts_ms for w in workers if w.call_parts_ms and not case.has_parts]
    steps = profiles[0] if profiles else {}
    used = case.memory
    for phase in ("load", "steady"):
        if workers and all(phase in worker.memory for worker in workers):
            used = memory.with_phase(
                used, phase, [[worker.memory[phase] for worker in t.workers] for t in trials]
            )
    complexity = case.complexity
    if complexity:
        flops_per_s = throughput.mean / case.batch * complexity.flops if throughput else None
        complexity = complexity.model_copy(update={"flops_per_s": flops_per_s})
    return {
        "start_s": {name: fmean(times) for name, times in start_s.items() if times},
        "call_parts_ms": {step: fmean(profile[step] for profile in profiles) for step in steps},
        "memory": used,
        "complexity": complexity,
    }


def _energy(case: Case, trials: list[Trial], throughput: Estimate | None) -> Fields:
    """Use the whole board's meter if it has one; else the case's devices', or the CPUs'."""
    readings = [trial.sensors.get("together", {}) for trial in trials]
    meters = {"board": ["board"]}
    meters |= {"devices": case.cores} if case.accelerated else {"cpu": ["cpu"]}
    if case.server == "url":  # These meters are on the client's machine.
        meters = {}
    for source, names in meters.items():
        watts = [reading.get(f"{name}.watts") for reading in readings for name in names]
        if throughput and watts and all(watts):
            mean_watts = sum(_known(watts)) / len(trials)
            return {"items_per_joule": throughput.mean / mean_watts, "power_source": source}
    return {"items_per_joule": None, "power_source": None}


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]

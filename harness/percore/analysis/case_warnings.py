"""Signs in a case's own trials that its figures may mislead."""

from __future__ import annotations

from statistics import median

from percore import text
from percore.analysis import by_size, parts, servers, settling
from percore.analysis.findings.host import trends
from percore.devices.registry import families_of
from percore.results.models import Case

# Below the default margin, a resting neighbour cannot change a verdict.
_RESTLESS_CPU = 0.02
# Warm-up's last tenth of a second is a rough figure: on a shared host it is often 20% out.
_FASTER_THAN_WARM = 1.4
# Workers that share a lock warm up unevenly, so the rate must also rise this much within a trial.
_RISING = 1.2


def case_warnings(case: Case) -> list[str]:
    """Return a sentence for each sign that a case's figures may mislead."""
    workers = [worker for trial in case.trials for worker in trial.workers]
    warnings = parts.remarks(case, _runtime_warnings)
    warnings += servers.warnings(case) + by_size.warnings(workers)
    warnings += [warning for model in case.models for warning in by_size.untimed(model)]
    if settling.ended_cold(case):
        warnings.append("The rate was still rising when warm-up ended; give a longer --warmup.")
    elif sped_up(case):
        warnings.append(
            f"It sped up during every trial, and ran {_gain_since_warm_up(case):.1f}x as fast as "
            "at the end of warm-up; give a longer --warmup."
        )
    if gain := case.rest_gain:
        warnings.append(
            f"It runs {gain.rested / gain.sustained:.1f}x as fast just after a rest, as with a "
            "quota that refills or a prefetch queue. Its figures are for unbroken running, with "
            "nothing saved up."
        )
    busy = sorted({worker.core for worker in workers if (worker.resting_cpu or 0) > _RESTLESS_CPU})
    cpus = [cpu for worker in case.workers for cpu in worker.cpus]
    if busy and case.efficiency and len(cpus) > len(set(cpus)):
        warnings.append(f"Workers on {text.listed(busy)} used CPUs that others needed to run solo.")
    return warnings


def sped_up(case: Case) -> bool:
    """Return whether a case was timed before it was warm, and got faster during every trial."""
    was_cold = settling.ended_cold(case) or _gain_since_warm_up(case) > _FASTER_THAN_WARM
    return was_cold and min(trends(case), default=1) > _RISING


def _runtime_warnings(case: Case) -> list[str]:
    warnings: list[str] = list(case.effective.get("warnings", []))
    used = case.effective.get("precision")
    if used and case.dtype and used != case.dtype:
        warnings.append(f"The model is {case.dtype}, and the runtime computes in {used}.")
    if case.effective.get("timing_only"):
        warnings.append("INT8 for timing only: its scales are made up. --inputs calibrates them.")
    for family in families_of(case.cores):
        warnings += family.case_warnings(case)
    return warnings


def _gain_since_warm_up(case: Case) -> float:
    """Return how much faster the case ran than at the end of warm-up.

    It takes the least of any trial, so that one unlucky moment raises no warning.
    """
    gains = [
        [
            worker.throughput
            / case.counted_per_call(worker.index)
            / case.model_of(worker.index).streams
            * worker.warmup.call_s
            for worker in trial.workers
            if worker.warmup and worker.warmup.seconds - worker.warmup.first_call_s > 0.2
        ]
        for trial in case.trials
    ]
    return min((median(of_trial) if of_trial else 0.0 for of_trial in gains), default=0.0)

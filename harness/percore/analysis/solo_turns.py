"""Whether the workers that were timed alone really had their CPUs to themselves."""

from __future__ import annotations

from percore.results.models import Case, Trial

# Below the default margin, a resting neighbour cannot change a verdict.
_BUSY_AT_REST_CPUS = 0.02


def disturbed_by(case: Case) -> list[str]:
    """Return the cores whose resting workers used CPUs that another needed to run alone.

    Only a device's workers can do that, since those on CPUs are frozen while they rest.
    """
    cpus = [cpu for worker in case.workers for cpu in worker.cpus]
    workers = [worker for trial in case.trials for worker in trial.workers]
    took_turns = any(worker.solo_throughput for worker in workers) or (
        case.divides_workers
        and any(part.alone_throughput for trial in case.trials for part in trial.parts)
    )
    if not (case.accelerated and took_turns) or len(cpus) == len(set(cpus)):
        return []
    busy = (worker for worker in workers if (worker.resting_cpu or 0) > _BUSY_AT_REST_CPUS)
    return sorted({worker.core for worker in busy})


def undisturbed_trials(case: Case) -> list[Trial]:
    """Return a case's trials, without their rates alone if resting workers disturbed those."""
    if not disturbed_by(case):
        return case.trials
    trials = [trial.model_copy(deep=True) for trial in case.trials]
    for trial in trials:
        for worker in trial.workers:
            worker.solo_throughput = None
        if case.divides_workers:  # Otherwise no worker rests while a part runs alone.
            for part in trial.parts:
                part.alone_throughput = None
    return trials

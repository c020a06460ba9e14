"""How a search times its cases, and what it takes from each trial."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from percore.analysis.capacity.passing import Target
from percore.analysis.capacity.queueing import Arrivals, QueueModel
from percore.analysis.capacity.search import AIM
from percore.analysis.search.space import Fault
from percore.commands.tune.settings import TuneSettings
from percore.results.models import Case, Screen

_OUT_OF_MEMORY = re.compile(
    r"memory ran out|out of (host |device )?memory|MemoryError|bad_alloc|"
    r"(failed|unable) to allocate|(cannot|can't) allocate",
    re.IGNORECASE,
)
# Shares of the time that the target leaves beside a call. With half of it, a lone item that waits
# in vain for company is still in time.
_WAITS = (0, 0.25, 0.5)
_WORTH_WAITING = 1.03  # Below this gain, a rough simulation cannot tell two waits apart.


@dataclass(frozen=True)
class Windows:
    """The seconds that a trial counts for, in screening and in the final rounds."""

    screening_s: float
    warmup_s: float  # In screening.
    least_final_s: float
    usual_final_s: float

    @classmethod
    def of(cls, settings: TuneSettings, accelerated: bool) -> Windows:
        """Return the windows of a search. An accelerator's clocks need longer to settle."""
        usual_s, _ = settings.default_timing(accelerated)
        own = cls(1.0, 0.5, 2.0, usual_s) if accelerated else cls(0.5, 0.15, 0.6, usual_s)
        if not settings.duration:
            return own
        shortened = min(1.0, settings.duration / own.screening_s)
        return cls(
            shortened * own.screening_s,
            shortened * own.warmup_s,
            settings.duration,
            settings.duration,
        )


def screening_timing(settings: TuneSettings, windows: Windows) -> dict[str, Any]:
    """Return the settings in which a brief trial differs from an ordinary one."""
    warmup = f"{windows.warmup_s:g}s" if settings.warmup == "auto" else settings.warmup
    return {"duration": windows.screening_s, "warmup": warmup, "solo": False}


def final_timing(settings: TuneSettings, duration_s: float | None) -> dict[str, Any]:
    """Return those of a finalist's trial. Service times need an unbroken window, as in `load`."""
    if settings.targets and settings.slice is None:
        return {"duration": duration_s, "slice": 0}
    return {"duration": duration_s}


@dataclass(frozen=True)
class Traffic:
    """The latency target of a search, and how requests arrive."""

    target: Target
    gaps: list[float] | None
    seed: int
    waits: list[float]  # Those that the user gave.

    def predict(self, case: Case, choose_wait: bool) -> None:
        """Give a case's latest trial its `capacity`, and if asked, the case its best wait."""
        trial = case.trials[-1]
        # Each round has other arrivals, so that the intervals include the simulation's own error.
        arrivals = Arrivals(self.seed + trial.round, self.gaps)
        model = QueueModel.of(case.model_copy(update={"trials": [trial]}), 0, arrivals)
        waits = self._waits_for(case, model) if choose_wait else [case.max_wait_s or 0]
        best_wait, best_rate = waits[0], 0.0
        for wait_s in waits:
            waiting = replace(model, rules=replace(model.rules, max_wait=round(wait_s * 1e9)))
            if (rate := waiting.rough_rate(self.target)) > _WORTH_WAITING * best_rate:
                best_wait, best_rate = wait_s, rate
        # As in `load`, the figure is a little below the limit, where real load can confirm it.
        trial.capacity, case.max_wait_s = AIM * best_rate, best_wait

    def _waits_for(self, case: Case, model: QueueModel) -> list[float]:
        if max(own.batch for own in case.models) == 1:
            return [0.0]
        spare_s = max(0, self.target.limit_s - model.floor_s(self.target.percentile))
        return sorted(self.waits or {float(f"{share * spare_s:.2g}") for share in _WAITS})


def screen_of(case: Case, candidate: int, round: int, traffic: Traffic | None) -> Screen:
    """Return what a case's latest brief trial showed, or why it failed."""
    if case.error:
        fault = Fault.MEMORY if _OUT_OF_MEMORY.search(case.error) else Fault.ERROR
        return Screen(candidate=candidate, round=round, fault=fault)
    trial = case.trials[-1]
    ready_s = max(worker.ready_at or 0 for worker in trial.workers) - (trial.started_at or 0)
    calls = [worker.warmup.call_s for worker in trial.workers if worker.warmup]
    # The search allows for the first call, the check and one call of warm-up by itself.
    start_s = max(0.0, ready_s - 3 * median(calls))
    too_slow = traffic and (trial.p50_ms or 0) > traffic.target.limit_s * 1e3
    return Screen(
        candidate=candidate,
        round=round,
        throughput=trial.throughput,
        capacity=trial.capacity,
        fault=Fault.LATENCY if too_slow else None,
        start_s=start_s,
        worker_bytes=max(worker.peak_bytes or 0 for worker in trial.workers),
    )

"""How a search times its cases, and what it takes from each trial."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from statistics import median

from percore.capacity.trial_capacity import TrialLoad
from percore.cases.specs import CaseSpec
from percore.commands.tune import call_costs
from percore.commands.tune.screening.candidates import Fault
from percore.commands.tune.settings import TuneSettings
from percore.results.models import Case, ModelRecord, Screen

OUT_OF_MEMORY = re.compile(
    r"memory ran out|out of (host |device )?memory|MemoryError|bad_alloc|"
    r"(failed|unable) to allocate|(cannot|can't) allocate|no available memory|available KV cache",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Windows:
    """The seconds that a trial counts for, in screening and in the final rounds."""

    screening_s: float
    warmup_s: float  # In screening.
    least_final_s: float
    usual_final_s: float

    @classmethod
    def of(cls, settings: TuneSettings, accelerated: bool, is_server: bool = False) -> Windows:
        """Return the windows of a search. An accelerator's clocks need longer to settle."""
        usual_s, _ = settings.default_timing(accelerated)
        usual = cls(1.0, 0.5, 2.0, usual_s) if accelerated else cls(0.4, 0.05, 1.0, usual_s)
        if is_server:  # It takes so long to start that a brief window would save little.
            usual = replace(usual, screening_s=1.0, warmup_s=1.0, least_final_s=1.5)
        if not (given_s := settings.duration):
            return usual
        shortened = min(1.0, given_s / usual.screening_s)
        return cls(shortened * usual.screening_s, shortened * usual.warmup_s, given_s, given_s)

    def for_screening(self, spec: CaseSpec, settings: TuneSettings) -> CaseSpec:
        """Return a case whose trials are brief, and time no worker alone."""
        # A language model's few trials all give figures that are reported, so it warms up fully.
        is_brief = settings.warmup == "auto" and not settings.generates
        warmup = f"{self.warmup_s:g}s" if is_brief else settings.warmup
        return replace(spec, timing={"duration": self.screening_s, "warmup": warmup, "solo": False})

    def final_s(self, affordable_s: float) -> float:
        """Return the duration of a final trial, given the longest that the budget allows."""
        return min(self.usual_final_s, max(self.least_final_s, round(affordable_s, 1)))


def lone_ms(record: ModelRecord, p50_ms: float | None) -> float:
    """Return the time of a call with no queue. At a server's peak, the median includes one."""
    return float(record.effective.get("lone_request_ms", p50_ms or 0))


def ran_out_of_memory(case: Case) -> bool:
    """Return whether a case failed for lack of memory."""
    return bool(OUT_OF_MEMORY.search(case.error or ""))


def screen_of(case: Case, candidate: int, round: int, traffic: TrialLoad | None) -> Screen:
    """Return what a case's latest brief trial showed, or why it failed."""
    if case.error:
        fault = Fault.MEMORY if ran_out_of_memory(case) else Fault.ERROR
        return Screen(candidate=candidate, round=round, fault=fault)
    trial = case.trials[-1]
    calls = [worker.warmup.call_s for worker in trial.workers if worker.warmup]
    # The search allows for the first call, the check and one call of warm-up by itself.
    # Fresh workers would also have to do any importing that these had done beforehand.
    loading_s = max((worker.import_s or 0) + (worker.load_s or 0) for worker in trial.workers)
    start_s = max(loading_s, trial.ready_s - 3 * median(calls))
    too_slow = traffic and lone_ms(case, trial.p50_ms) > traffic.target.limit_s * 1e3
    return Screen(
        candidate=candidate,
        round=round,
        throughput=trial.throughput,
        capacity=trial.capacity,
        fault=Fault.LATENCY if too_slow else None,
        start_s=start_s,
        warmup_s=call_costs.full_warmup_s(case),
        ceiling=call_costs.ceiling(case),
        worker_bytes=max(worker.peak_bytes or 0 for worker in trial.workers),
    )

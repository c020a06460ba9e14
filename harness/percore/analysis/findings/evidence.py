"""A case's figures, in the forms that the rules ask for."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import chain
from statistics import fmean
from typing import Any

from percore.analysis.statistics.intervals import log_ratios
from percore.results.models import Case, Finding, Result

# Healthy workers on a shared 2-vCPU host average 0.94, and a single short trial can fall to 0.8.
_LOSSY, _LOSSY_IN_EVERY_TRIAL, _LOSSY_IN_ONE_TRIAL = 0.82, 0.9, 0.72


def mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def finding(code: str, message: str, step: str, loss: float | None, **evidence: Any) -> Finding:
    """Build a finding, with its numbers rounded and its loss kept between 0 and 1."""
    numbers = {k: round(v, 4) if isinstance(v, float) else v for k, v in evidence.items()}
    share = None if loss is None else round(min(1.0, max(0.0, loss)), 3)
    return Finding(code=code, message=message, next_step=step, loss=share, evidence=numbers)


class Evidence:
    """One case's figures, with its host and the experiments that were run on it."""

    def __init__(self, case: Case, result: Result) -> None:
        self.case, self.host = case, result.host
        self.settings, self.is_diagnosis = result.settings, result.kind == "diagnose"
        self.experiments = {
            other.experiment: other for other in result.experiments_on(case) if other.throughput
        }
        self.efficiency = case.efficiency.mean if case.efficiency else None
        self.loss = max(0.0, 1 - (self.efficiency or 1))

    @property
    def lossy(self) -> bool:
        """Whether scaling is worse than noise would make it."""
        trials = [
            sum(worker.throughput for worker in alone)
            / sum(worker.solo_throughput or 0 for worker in alone)
            for trial in self.case.trials
            if (alone := [worker for worker in trial.workers if worker.solo_throughput])
        ]
        if self.efficiency is None or not trials:
            return False
        if len(trials) == 1:
            return self.efficiency < _LOSSY_IN_ONE_TRIAL
        return self.efficiency < _LOSSY and max(trials) < _LOSSY_IN_EVERY_TRIAL

    def sensor(self, name: str, turn: str = "together") -> float | None:
        """Return a sensor's mean over the trials, or None if it was not read."""
        return mean(trial.sensors.get(turn, {}).get(name) for trial in self.case.trials)

    def on_cores(self, reading: str, turn: str = "together") -> dict[str, float]:
        """Return a reading for each of the case's cores that has it."""
        readings = {core: self.sensor(f"{core}.{reading}", turn) for core in self.case.cores}
        return {core: value for core, value in readings.items() if value is not None}

    def usage(self, field: str, turn: str = "together", index: int | None = None) -> float | None:
        """Return a field of `Usage` for one worker, or its mean over them all."""
        return mean(
            getattr(worker.usage[turn], field)
            for trial in self.case.trials
            for worker in trial.workers
            if turn in worker.usage and index in (None, worker.index)
        )

    def busy(self, turn: str, index: int | None = None) -> float:
        """Return how many of a worker's threads were running or ready, while it was not held back.

        With no `index`, it is the mean over all the workers.
        """
        ready = (self.usage("cpu", turn, index) or 0) + (self.usage("waiting", turn, index) or 0)
        held = mean(
            worker.held_share
            for trial in self.case.trials
            for worker in trial.workers
            if turn == "together" and index in (None, worker.index)
        )
        return ready / max(1e-9, 1 - (held or 0))

    def gain(self, experiment: str) -> float | None:
        """Return an experiment's throughput over the case's, paired within rounds."""
        if experiment not in self.experiments:
            return None
        gaps = log_ratios(self.experiments[experiment], self.case)
        return math.exp(fmean(gaps)) if gaps else None

    @property
    def loss_is_sleep(self) -> bool:
        """Whether CPU workers scale badly, and sleep for at least half of a call's extra time."""
        if self.case.accelerated or not self.lossy or not self.efficiency:
            return False
        asleep = {}
        for turn, stretch in (("solo", 1), ("together", 1 / self.efficiency)):
            asleep[turn] = max(0, 1 - self.busy(turn)) * stretch  # The unit is a solo call's time.
        return asleep["together"] - asleep["solo"] >= (1 / self.efficiency - 1) / 2

    def _waiting_line(self, kept: float, part: int = 0) -> str | None:
        """Return the line of Python that takes most of a call's extra time together, if one does.

        `kept` is the share of their rate alone that the part's workers keep.
        """
        indices = [worker.index for worker in self.case.workers_of(part)]
        workers = (worker for trial in self.case.trials for worker in trial.workers)
        sampled = [worker.lines for worker in workers if worker.index in indices]
        together = [lines["together"] for lines in sampled if "together" in lines]
        alone = next((lines["solo"] for lines in sampled if "solo" in lines), {})
        growth = {  # The unit is a solo call's time.
            line: fmean(shares.get(line, 0) for shares in together) / kept - alone.get(line, 0)
            for line in chain.from_iterable(together)
        }
        line = max(growth, key=growth.__getitem__, default=None)
        return line if line and growth[line] >= (1 / kept - 1) / 2 else None

    def step_for_waiting(self, kept: float, otherwise: str, part: int = 0) -> str:
        """Name the line where the workers wait, or else return the advice for an unknown one."""
        if kept and (line := self._waiting_line(kept, part)):
            return f"They wait at {line}. Give each worker its own copy of what that line uses."
        if self.experiments or self.case.accelerated or self.case.server:
            return otherwise
        return f"{otherwise} `percore diagnose` with the same options names the line that waits."

    def kept(self, experiment: str) -> float | None:
        """Return the share of its solo rate that a worker kept beside some neighbours."""
        other = self.experiments.get(experiment)
        return other.efficiency.mean if other and other.efficiency else None

    @property
    def slowdown(self) -> float | None:
        """A call's mean time together, over its time alone."""
        together, alone = self.case.latency_ms, self.case.solo_latency_ms
        if together and together.mean and alone and alone.mean:
            return together.mean / alone.mean
        return None

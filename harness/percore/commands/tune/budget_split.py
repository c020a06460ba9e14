"""How a search divides its budget between screening and the fresh rounds of its finalists."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from percore.analysis.statistics.intervals import FEWEST_ROUNDS
from percore.commands.tune.screening.scheduler import Allowance, Screening
from percore.commands.tune.settings import TuneSettings
from percore.commands.tune.trials import Windows

_MOST_FINALISTS = 3
_ACCELERATORS_COMPILE_BUDGET_S = 3600.0
# The shares of the budget by which screening ends, and by which the final rounds do. Under a
# latency target the rest goes to real load.
_SHARES, SHARES_WITH_TARGET = (0.6, 1.0), (0.45, 0.72)
_LEAST_SCREENING = 0.25  # Final rounds of a set-up that nothing was compared with would be a waste.
_SIMULATING_S = 4.0  # Real load loads the model, and simulates the queue before and after.
_LEAST_LOAD_S = 3.0
# Many short trials tell more than a few long ones, since every load of a model differs a little.
_WANTED_ROUNDS = 8
_ROUNDS_FOR_A_RIVAL = 4  # With fewer, another finalist would only widen the intervals.
_LONGER_WARM_UP_S = 0.5  # A final trial warms up until its rate is steady.


@dataclass(frozen=True)
class Budget:
    """The time that a search has, and what is fixed about its final rounds."""

    measuring_s: float
    compiling_s: float
    has_target: bool
    default: int  # This candidate is measured beside the finalists.
    windows: Windows
    rounds: int | None = None

    @classmethod
    def of(cls, settings: TuneSettings, accelerated: bool, default: int) -> Budget:
        """Return the budget that some settings give a search."""
        compiling_s = compile_budget_s(settings, accelerated)
        has_target, windows = bool(settings.targets), Windows.of(settings, accelerated)
        return cls(settings.budget, compiling_s, has_target, default, windows, settings.trials)

    def affordable_compiles(self, costs_s: list[float]) -> int:
        """Return how many of some compiles fit, the quickest first. One is made in any case."""
        fitting = sum(spent_s <= self.compiling_s for spent_s in accumulate(sorted(costs_s)))
        return max(fitting, 1) if costs_s else 0

    @property
    def finals_end_s(self) -> float:
        """The seconds of measuring by which the final rounds end."""
        return min(self._shares[1] * self.measuring_s, self.measuring_s - self._after_finals_s)

    def allowance(self, screening: Screening, measured_s: float, compiled_s: float) -> Allowance:
        """Return what screening may still spend, leaving enough for the least final rounds."""
        usual_s = self._shares[0] * self.measuring_s
        until_s = min(usual_s, self.finals_end_s - self._least_finals_s(screening))
        left_s = max(until_s, _LEAST_SCREENING * self.measuring_s) - measured_s
        compiling_s = self.compiling_s - compiled_s
        if not screening.leaders():
            # Some set-up must be found that runs. The first try is made whatever it costs.
            left_s = self.measuring_s - measured_s
            if not any(screening.space[screen.candidate].choosable for screen in screening.screens):
                left_s = compiling_s = math.inf
        return Allowance(left_s, compiling_s, usual_s, self.compiling_s)

    def least_s(self, screening: Screening, measured_s: float) -> float:
        """Return the least time that the whole search can take, as far as that is known by now."""
        finals_s = self._least_finals_s(screening) + self._after_finals_s
        return max(measured_s, _LEAST_SCREENING * self.measuring_s) + finals_s

    def _least_finals_s(self, screening: Screening) -> float:
        """Return the time of the fewest and shortest final rounds of the leader and the default."""
        # A rival will probably overtake the default, if the space has one.
        rivals = [index for index, _ in screening.leaders()] + list(range(len(screening.space))[:2])
        leader = [index for index in rivals if index != self.default][:1]
        round_s = self._round_s(screening, leader, self.windows.least_final_s)
        return (self.rounds or FEWEST_ROUNDS) * round_s

    def finals(self, screening: Screening, measured_s: float) -> tuple[list[int], float]:
        """Return as many finalists as there is time for, and the duration of each one's trials."""
        left_s, finalists = self.finals_end_s - measured_s, screening.finalists(_MOST_FINALISTS)
        longest_round_s = left_s / (self.rounds or _ROUNDS_FOR_A_RIVAL)
        while len(finalists) > 1:
            if self._round_s(screening, finalists, self.windows.least_final_s) <= longest_round_s:
                break
            finalists.pop()
        spare_s = left_s / (self.rounds or _WANTED_ROUNDS) - self._round_s(screening, finalists, 0)
        duration_s = self.windows.final_s(spare_s / len({*finalists, self.default}))
        # The default competes too, if the user's settings allow it and nothing has ruled it out.
        if self.default in dict(screening.leaders()) and self.default not in finalists:
            finalists.append(self.default)
        return finalists, duration_s

    @property
    def _after_finals_s(self) -> float:
        return _SIMULATING_S + _LEAST_LOAD_S if self.has_target else 0.0

    @property
    def _shares(self) -> tuple[float, float]:
        return SHARES_WITH_TARGET if self.has_target else _SHARES

    def _round_s(self, screening: Screening, finalists: list[int], duration_s: float) -> float:
        """Predict the time of one final round of some finalists and the default."""
        brief_s = screening.trial_s(np.array(sorted({*finalists, self.default})))
        return float((brief_s - screening.window_s + _LONGER_WARM_UP_S + duration_s).sum())


def compile_budget_s(settings: TuneSettings, accelerated: bool) -> float:
    """Return the seconds that a search may spend on compiling."""
    usual_s = _ACCELERATORS_COMPILE_BUDGET_S if accelerated else settings.budget
    return settings.compile_budget or usual_s

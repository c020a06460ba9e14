"""How a search divides its budget between compiling, screening, final rounds and real load."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from percore.analysis.statistics.intervals import FEWEST_ROUNDS
from percore.commands.tune.screening.planned_round import Allowance
from percore.commands.tune.screening.scheduler import RUN_OFF_ROUNDS, Screening
from percore.commands.tune.settings import TuneSettings
from percore.commands.tune.trials import Windows

_MOST_FINALISTS = 3
_ACCELERATORS_COMPILE_BUDGET_S = 3600.0
# The shares of the time for measuring by which screening ends, and by which the final rounds do.
# The rest goes to real load. That only corrects a simulated limit, but it alone can rank servers.
_SHARES, _SHARES_WITH_TARGET, _SHARES_OF_SERVERS = (0.6, 1.0), (0.5, 0.85), (0.25, 0.45)
_SHARES_AFTER_COMPILING = (0.7, 1.0)  # These hold where compiling has had its part of the budget.
_LEAST_SCREENING = 0.25  # Final rounds of a set-up that nothing was compared with would be a waste.
_SIMULATING_S = 4.0  # Real load loads the model, and simulates the queue before and after.
_LEAST_LOAD_S = 3.0
# Many short trials tell more than a few long ones, since every load of a model differs a little.
_WANTED_ROUNDS = 8
_LONGER_WARM_UP_S = 0.5  # A final trial warms up until its rate is steady.
# A default that takes this long to start, and has under this share of the leader's rate, is only
# something to compare with. So its processes stay, and each final round loads its model anew.
_SLOW_START_S, _FAR_BEHIND = 2.5, 0.8
_WARMING_AGAIN = 0.6  # It calls all its shapes in the first of those rounds only.
_OUTSIDE_S, _MOST_OUTSIDE = 2.0, 0.05  # Starting Python and writing the report take this long.


@dataclass(frozen=True)
class Budget:
    """The time that a search has, and what is fixed about its final rounds."""

    measuring_s: float
    compiling_s: float | None  # If it is None, compiling comes out of the time for measuring.
    windows: Windows
    shares: tuple[float, float] = _SHARES
    rounds: int | None = None
    default: int = 0  # This candidate is measured beside the finalists.
    once_s: float = 0  # Each finalist takes this long before its first final round.

    @classmethod
    def of(cls, settings: TuneSettings, accelerated: bool, is_server: bool = False) -> Budget:
        """Return the budget that some settings give a search."""
        compiling_s, shares = settings.compile_budget, _SHARES
        if accelerated and (settings.generates or not is_server):
            compiling_s = compiling_s or _ACCELERATORS_COMPILE_BUDGET_S
        if compiling_s is None and not is_server:
            shares = _SHARES_AFTER_COMPILING
        if settings.targets and (is_server or settings.proves):
            shares = _SHARES_OF_SERVERS if is_server else _SHARES_WITH_TARGET
        windows = Windows.of(settings, accelerated, is_server)
        return cls(settings.budget, compiling_s, windows, shares, settings.trials)

    def after(self, compiled_s: float) -> Budget:
        """Return the budget once so much time has gone on preparing and compiling."""
        if self.compiling_s is not None:
            return replace(self, compiling_s=self.compiling_s - compiled_s)
        outside_s = min(_OUTSIDE_S, _MOST_OUTSIDE * self.measuring_s)
        return replace(self, measuring_s=max(0.01, self.measuring_s - outside_s - compiled_s))

    def affordable_compiles(self, costs_s: list[float]) -> int:
        """Return how many of some compiles fit, the quickest first. One is made in any case."""
        most_s = self.screening_end_s if self.compiling_s is None else self.compiling_s
        fitting = sum(spent_s <= most_s for spent_s in accumulate(sorted(costs_s)))
        return max(fitting, 1) if costs_s else 0

    @property
    def screening_end_s(self) -> float:
        """The seconds of measuring by which screening ends."""
        return self.shares[0] * self.measuring_s

    @property
    def finals_end_s(self) -> float:
        """The seconds of measuring by which the final rounds end."""
        return min(self.shares[1] * self.measuring_s, self.measuring_s - self._after_finals_s)

    def allowance(self, screening: Screening, measured_s: float, compiled_s: float) -> Allowance:
        """Return what screening may still spend, leaving enough for the least final rounds."""
        now = self.after(compiled_s)
        until_s = min(now.screening_end_s, now.finals_end_s - now._least_finals_s(screening))
        if run_off := screening.run_off():
            until_s -= RUN_OFF_ROUNDS * float(screening.trial_s(np.array(run_off)).sum())
        left_s = max(until_s, _LEAST_SCREENING * now.measuring_s) - measured_s
        compiling_s = math.inf if now.compiling_s is None else now.compiling_s
        if not screening.leaders():
            # Some set-up must be found that runs. The first try is made whatever it costs.
            left_s = now.measuring_s - measured_s
            if not any(screening.space[screen.candidate].choosable for screen in screening.screens):
                left_s = compiling_s = math.inf
        is_one = self.compiling_s is None
        return Allowance(left_s, compiling_s, now.screening_end_s, self.compiling_s or 0, is_one)

    def least_s(self, screening: Screening, measured_s: float) -> float:
        """Return the least time for measuring that the search can take, as far as that is known."""
        obvious = screening.obvious()
        obvious_s = float(screening.trial_s(np.array(obvious, np.int64)).sum())
        if self.compiling_s is None:
            for count, index in enumerate(obvious):
                obvious_s += screening.compile_s(np.array([index]), obvious[:count])[0]
        screened_s = max(measured_s + obvious_s, _LEAST_SCREENING * self.measuring_s)
        return screened_s + self._least_finals_s(screening) + self._after_finals_s

    def _least_finals_s(self, screening: Screening) -> float:
        """Return the time of the fewest and shortest final rounds of the leader and the default."""
        # A rival will probably overtake the default, if the space has one.
        rivals = [index for index, _ in screening.leaders()] + list(range(len(screening.space))[:2])
        leader = [index for index in rivals if index != self.default][:1]
        if leader and screening.space[leader[0]].is_lowered:
            leader += screening.finalists(1)
        return self._finals_s(screening, leader, FEWEST_ROUNDS, self.windows.least_final_s)

    def finals(self, screening: Screening, measured_s: float) -> tuple[list[int], float]:
        """Return as many finalists as there is time for, and the duration of each one's trials."""
        left_s, finalists = self.finals_end_s - measured_s, screening.finalists(_MOST_FINALISTS)
        least_s, fewest = self.windows.least_final_s, len(screening.finalists(1))
        while (
            finalists[fewest:]
            and self._finals_s(screening, finalists, FEWEST_ROUNDS, least_s) > left_s
        ):
            finalists.pop()
        spare_s = left_s - self._finals_s(screening, finalists, _WANTED_ROUNDS, 0)
        trials = (self.rounds or _WANTED_ROUNDS) * len({*finalists, self.default})
        duration_s = self.windows.final_s(spare_s / trials)
        # The default competes too, if the user's settings allow it and nothing has ruled it out.
        if self.default in dict(screening.leaders()) and self.default not in finalists:
            finalists.append(self.default)
        return finalists, duration_s

    def keeps_default(self, screening: Screening) -> bool:
        """Return whether the default's processes are to last through the final rounds."""
        rates, default = dict(screening.leaders()), self.default
        is_behind = rates.get(default, math.inf) < _FAR_BEHIND * max(rates.values(), default=0)
        is_slow = screening.start_s(np.array([default]))[0] > _SLOW_START_S
        candidate = screening.space[default]  # A compiler may keep state from the last load.
        is_compiled = any(step.name == "compile" for step in candidate.steps)
        return bool(is_behind and is_slow and candidate.loads and not is_compiled)

    @property
    def _after_finals_s(self) -> float:
        return _SIMULATING_S + _LEAST_LOAD_S if self.shares[1] < 1 else 0.0

    def _finals_s(
        self, screening: Screening, finalists: list[int], rounds: int, duration_s: float
    ) -> float:
        """Predict the time of some finalists' and the default's rounds, unless those are fixed."""
        indices = np.array(sorted({*finalists, self.default}))
        is_fresh = (indices != self.default) | (not self.keeps_default(screening))
        warming_s = np.where(is_fresh, 1, _WARMING_AGAIN) * screening.warming_s(indices)
        overheads_s = is_fresh * screening.start_s(indices) + warming_s
        trials_s = (self.rounds or rounds) * (overheads_s + _LONGER_WARM_UP_S + duration_s)
        return float((trials_s + self.once_s).sum())

"""The candidates that have been chosen for a round of screening, and what they leave to spend."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from percore.commands.tune.screening.candidates import Candidate
from percore.commands.tune.screening.surrogate import Floats, Indices

# The leader is in every round, so that the drift between rounds can be told from a real gain.
ROUND_SIZE = 6
# Within one budget, a set-up that is merely promising may take this share of what is left.
_MOST_OF_THE_REST = 0.25


@dataclass(frozen=True)
class Allowance:
    """The seconds that screening may still spend, of those that it had at first."""

    measuring_s: float
    compiling_s: float
    all_measuring_s: float
    all_compiling_s: float
    is_one_budget: bool = False  # Compiling comes out of the time for measuring.


class PlannedRound:
    """The candidates chosen for a round so far, and what is left to spend."""

    def __init__(
        self,
        space: Sequence[Candidate],
        trial_s: Callable[[Indices, Collection[str]], Floats],
        compile_s: Callable[[Indices, Sequence[int]], Floats],
        allowance: Allowance,
    ) -> None:
        """The functions predict candidates' times, given those that are in the round already."""
        self.indices: list[int] = []
        self.is_one_budget = allowance.is_one_budget
        self._space, self._allowance, self._everyone = space, allowance, np.arange(len(space))
        self._predict_trials, self._predict_compiles = trial_s, compile_s
        self._trial_s, self._compile_s = trial_s(self._everyone, ()), compile_s(self._everyone, ())
        self._measuring_s, self._compiling_s = allowance.measuring_s, allowance.compiling_s

    def seconds(self, index: int) -> float:
        """Return what a candidate would take from the time for measuring."""
        return float(self._spent_s(np.array([index]))[0])

    def can_afford(self, indices: Indices) -> NDArray[np.bool_]:
        """Return whether there is time for each of some candidates."""
        return (self._spent_s(indices) <= self._measuring_s) & self._may_compile(indices)

    def leaves_time_for_others(self, indices: Indices) -> NDArray[np.bool_]:
        """Return whether each of some candidates compiles in a small share of the time left."""
        most_s = _MOST_OF_THE_REST * self._allowance.measuring_s
        is_quick: NDArray[np.bool_] = self._compile_s[indices] <= most_s
        return is_quick | (not self.is_one_budget)

    def cost(self, indices: Indices) -> Floats:
        """Return the share of the budgets that each of some candidates would take."""
        measuring = self._spent_s(indices) / self._allowance.all_measuring_s
        if self.is_one_budget:
            return measuring
        return measuring + self._compile_s[indices] / self._allowance.all_compiling_s

    def take(self, index: int, at_any_cost: bool = False, room: int = ROUND_SIZE) -> bool:
        """Add a candidate if there is room and time for it, and return whether there was.

        Even `at_any_cost`, a budget that is for compiling alone is kept to.
        """
        is_allowed = self._may_compile if at_any_cost else self.can_afford
        if len(self.indices) >= room or not is_allowed(np.array([index]))[0]:
            return False
        self.indices.append(index)
        self._measuring_s -= self.seconds(index)
        self._compiling_s -= self._compile_s[index]
        if self._compile_s[index]:
            self._compile_s = self._predict_compiles(self._everyone, self.indices)
        if self._space[index].loads:
            busy = [self._space[taken].loads for taken in self.indices]
            self._trial_s = self._predict_trials(self._everyone, busy)
        return True

    def _spent_s(self, indices: Indices) -> Floats:
        return self._trial_s[indices] + self.is_one_budget * self._compile_s[indices]

    def _may_compile(self, indices: Indices) -> NDArray[np.bool_]:
        compile_s = self._compile_s[indices]
        allowed: NDArray[np.bool_] = (compile_s == 0) | (compile_s <= self._compiling_s)
        return allowed

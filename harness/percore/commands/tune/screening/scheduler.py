"""Chooses each round of brief trials: those that promise the most gain for the time they cost."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import islice
from statistics import fmean, median

import numpy as np

from percore.commands.tune.screening.candidates import (
    MOST_ERRORS,
    Candidate,
    Fault,
    ruled_out,
    too_padded,
)
from percore.commands.tune.screening.objective import Objective
from percore.commands.tune.screening.planned_round import ROUND_SIZE, Allowance, PlannedRound
from percore.commands.tune.screening.surrogate import Floats, Indices, Surrogate
from percore.results.models import Screen
from percore.targets import Target

# A round also has so many set-ups that no prediction favours, in case the predictions are wrong.
# Each must have its model loaded already, and take at most this share of the time for screening.
_UNFAVOURED, _CHEAP = 5, 0.08
_MOST_REPEATS = 2  # Within one budget, only so many of a round's set-ups may have run before.
_BATCH_STEP = 4  # No batch is tried that is more than this many times the largest so far.
_FLAT = 0.03  # If such a step gains less than this, no larger batch is tried.
_CALLS_BESIDE_WINDOW = 5  # The first call, the check, warm-up, and those at the window's edges.
_USUAL_START_S = 1.0
_RESIDENT_START_S = 0.3  # Workers that have the model loaded only time a few of its sizes.
# So many leaders meet in so many more rounds, while they have this share of the first's rate.
_RUN_OFF, RUN_OFF_ROUNDS, _CLOSE = 3, 2, 0.92
_MAY_GAIN = 0.75  # A set-up with this share of the leader's rate may overtake it with buckets.
_SHORTLIST, _DRAWS = 150, 400
# Screening ends once the best set-up is expected to be no more than this ahead of the leader.
_ENOUGH = 0.002
# Of two batches that serve as much, the smaller has less latency. So a doubling must gain this.
_COST_OF_DOUBLING = 0.003


class Screening:
    """The state of a search. It can be rebuilt from its screens alone."""

    def __init__(
        self,
        space: Sequence[Candidate],
        window_s: float,
        seed: int = 0,
        target: Target | None = None,
        free_bytes: float = math.inf,
    ) -> None:
        """Trials count for `window_s`. With a `target`, the rate that meets it is maximised."""
        self.space, self.screens = space, list[Screen]()
        self.ruled_out: dict[int, str] = {}
        self._ran: set[int] = set()  # These candidates have given a throughput.
        self._too_padded: list[int] = []  # These are tried only if that costs next to nothing.
        self.window_s, self._seed = window_s, seed
        self._free_bytes = free_bytes
        self._surrogate = Surrogate(space)
        self._batches = np.array([candidate.batch for candidate in space])
        self._objective = Objective(space, target)

    def add(self, screens: Sequence[Screen]) -> None:
        """Take in what some trials showed."""
        self.screens += screens
        self.ruled_out = ruled_out(self.space, self.screens, self._free_bytes)
        if timed := [screen for screen in self.screens if screen.throughput]:
            self._ran = {screen.candidate for screen in timed}
            self._surrogate.condition(
                np.array([screen.candidate for screen in timed]),
                np.array([screen.round for screen in timed]),
                np.log([screen.throughput or 0 for screen in timed]),
            )
            self._objective.correct(timed)
        for _, rate in self.leaders()[:1]:
            self._too_padded = too_padded(self.space, self.screens, rate)
        done = {step for screen in self.screens for step in self.space[screen.candidate].steps}
        for index in self._too_padded:
            if any(step.name == "compile" for step in set(self.space[index].steps) - done):
                self.ruled_out.setdefault(index, Fault.PADDING)

    def leaders(self) -> list[tuple[int, float]]:
        """Return the candidates that have run, best first, each with the rate expected of it."""
        usable = np.array(sorted(filter(self._is_open, self._ran)), np.int64)
        if not len(usable):
            return []
        rates = self._objective.log_rates(usable, self._surrogate.predict(usable)[0][:, None])[:, 0]
        order = np.argsort(self._penalties(usable) - rates)
        return [(int(usable[row]), math.exp(rates[row])) for row in order]

    def next_round(self, allowance: Allowance) -> list[int]:
        """Return the candidates to try together next, or none if screening should end."""
        chosen = PlannedRound(self.space, self.trial_s, self.compile_s, allowance)
        leaders, obvious = self.leaders(), self.obvious()
        if leaders and not chosen.take(leaders[0][0], at_any_cost=bool(obvious)):
            return []
        for index in obvious:
            chosen.take(index, at_any_cost=True)
        for index in self.of_untried_runtimes():
            # An optional one waits for the obvious ones, and leaves time for the rest.
            if not obvious and 2 * chosen.seconds(index) <= allowance.measuring_s:
                chosen.take(index)
        for index in self._first_with_buckets() if not obvious else ():
            chosen.take(index)
        if not leaders:  # Nothing usable has run, so there is nothing to predict from.
            for index in sorted(self._within_reach(), key=lambda index: self.space[index].batch):
                if not chosen.indices:
                    chosen.take(int(index))
            return chosen.indices
        working = {self.space[index].runtime for index in self._ran}
        reach = self._within_reach()
        known = [not self.space[i].is_optional or self.space[i].runtime in working for i in reach]
        self._add_most_promising(chosen, reach[np.array(known, bool)])
        if len(chosen.indices) == 1:
            return []
        self._add_cheapest(chosen, _CHEAP * allowance.all_measuring_s)
        return chosen.indices

    def run_off(self) -> list[int]:
        """Return the leaders that are close and still loaded, so that luck does not choose one."""
        leaders = self.leaders()[:_RUN_OFF]
        close = [i for i, rate in leaders if rate > _CLOSE * leaders[0][1] and self.space[i].loads]
        return close if close[1:] else []

    def obvious(self) -> list[int]:
        """Return the candidates that must still be tried before any can be called the best."""
        failed = [self.space[screen.candidate].runtime for screen in self.screens if screen.fault]
        obvious = [
            index
            for index in self.of_untried_runtimes()
            if not self.space[index].is_optional
            and failed.count(self.space[index].runtime) < MOST_ERRORS
        ]
        tried = [*obvious, *(screen.candidate for screen in self.screens)]
        covered = {flag for index in tried for flag in self.space[index].flags}
        flagged = [i for i, other in enumerate(self.space) if other.flags and self._is_open(i)]
        while new := {i: len(set(self.space[i].flags) - covered) for i in flagged}:
            best = max(flagged, key=lambda index: (new[index], -self.space[index].threads))
            if not new[best]:
                break
            obvious.append(best)
            covered.update(self.space[best].flags)
        return obvious + self._larger_original()

    def _larger_original(self) -> list[int]:
        """Return the next batch of the original precision, if it may overtake a lower one."""
        leaders = [index for index, _ in self.leaders()]
        best = next((index for index in leaders if not self.space[index].is_lowered), None)
        if best is None or best == leaders[0] or not self._still_rises(best):
            return []
        original, tried = self.space[best], {screen.candidate for screen in self.screens}
        larger = {
            index: other.batch
            for index, other in enumerate(self.space)
            if other.choices == original.choices
            and original.batch < other.batch <= _BATCH_STEP * original.batch
            and self._is_open(index)
        }
        return [max(larger, key=larger.__getitem__)] if larger and tried.isdisjoint(larger) else []

    def _first_with_buckets(self) -> list[int]:
        """Return the least padded buckets for a close leader whose runtime has had none.

        Fixed shapes can gain more than their padding costs, which no other trial would show.
        """
        screened = (self.space[screen.candidate] for screen in self.screens)
        tried = {candidate.runtime for candidate in screened if candidate.has_buckets}
        leaders = self.leaders()
        for leader in (self.space[i] for i, rate in leaders if rate > _MAY_GAIN * leaders[0][1]):
            filled = {
                index: other.filled
                for index, other in enumerate(self.space)
                if other.has_buckets and other.placement == leader.placement
                if other.runtime not in tried and self._is_open(index)
            }
            if filled:
                return [max(filled, key=filled.__getitem__)]
        return []

    def of_untried_runtimes(self) -> list[int]:
        """Return each runtime's smallest batch with a worker on each core, unless it has run.

        After a failure another batch is preferred, and any set-up of that runtime will do.
        """
        tried = (self.space[screen.candidate] for screen in self.screens if screen.fault)
        failed = {(candidate.runtime, candidate.batch) for candidate in tried}
        ranks: dict[str, list[tuple[bool, int, int, int]]] = {}
        for index, candidate in enumerate(self.space):
            if self._is_open(index):
                has_failed = (candidate.runtime, candidate.batch) in failed
                rank = has_failed, candidate.batch, candidate.threads, index
                ranks.setdefault(candidate.runtime, []).append(rank)
        working = {self.space[index].runtime for index in self._ran}
        settled = working & {runtime for runtime, _ in failed}
        firsts = (min(ranked)[-1] for runtime, ranked in ranks.items() if runtime not in settled)
        return [index for index in firsts if index not in self._ran]

    def leader_still_rises(self) -> bool:
        """Return whether the leader has the largest batch so far, and a larger one may gain."""
        leaders = [self.space[index] for index, _ in self.leaders()]
        if not leaders or leaders[0].batch < max(other.batch for other in leaders):
            return False
        larger = (
            self._is_open(index) and other.batch > leaders[0].batch
            for index, other in enumerate(self.space)
            if other.choices == leaders[0].choices
        )
        return any(larger) and self._still_rises(self.space.index(leaders[0]))

    def finalists(self, most: int) -> list[int]:
        """Return the leader, and after it those that have run and could most plausibly beat it."""
        leaders = np.array([index for index, _ in self.leaders()][:_SHORTLIST], np.int64)
        if not len(leaders):
            return []
        draws = self._draws(leaders)
        chosen, best = [0], draws[0]
        while len(chosen) < most:
            gains = np.maximum(draws - best, 0).mean(axis=1)
            if gains.max() < _ENOUGH / 2:
                break
            chosen.append(int(gains.argmax()))
            best = np.maximum(best, draws[chosen[-1]])
        finalists = [int(leaders[row]) for row in chosen]
        if self.space[finalists[0]].is_lowered:  # Its gain is over the best of the original's.
            originals = (index for index, _ in self.leaders() if not self.space[index].is_lowered)
            finalists[1:1] = islice(originals, 1)
        return list(dict.fromkeys(finalists))

    def trial_s(self, indices: Indices, busy: Collection[str] = ()) -> Floats:
        """Predict how long a brief trial of each of some candidates takes, compiling aside.

        A model that an earlier trial has loaded is not loaded again, unless it is `busy`.
        """
        loaded = {self.space[index].loads for index in self._ran} - {"", *busy}
        is_loaded = [self.space[index].loads in loaded for index in indices]
        start_s = np.where(is_loaded, _RESIDENT_START_S, self.start_s(indices))
        seconds: Floats = start_s + self.window_s + self._calls_s(indices)
        return seconds

    def warming_s(self, indices: Indices) -> Floats:
        """Predict the time that a full trial spends on calls outside its windows."""
        warmups = {screen.candidate: screen.warmup_s for screen in self.screens}
        warmup_s = [warmups.get(index, max(warmups.values(), default=0)) for index in indices]
        seconds: Floats = np.array(warmup_s) + self._calls_s(indices)
        return seconds

    def start_s(self, indices: Indices) -> Floats:
        """Predict how long fresh workers take to start."""
        starts: dict[str, list[float]] = {}
        loaded = set()
        for screen in (screen for screen in self.screens if screen.throughput):
            candidate = self.space[screen.candidate]
            if not candidate.loads or candidate.loads not in loaded:
                starts.setdefault(candidate.runtime, []).append(screen.start_s)
            loaded.add(candidate.loads)
        usual = {runtime: median(times) for runtime, times in starts.items()}
        slowest_s = max(usual.values(), default=_USUAL_START_S)
        guesses = {False: _USUAL_START_S, True: slowest_s}
        candidates = (self.space[index] for index in indices)
        return np.array([usual.get(new.runtime, guesses[new.is_optional]) for new in candidates])

    def _calls_s(self, indices: Indices) -> Floats:
        if not (self._ran and len(indices)):
            return np.zeros(len(indices))
        logs = self._surrogate.predict(indices)[0][:, None]
        return _CALLS_BESIDE_WINDOW * self._objective.call_s(indices, logs)[:, 0]

    def compile_s(self, indices: Indices, also_built: Sequence[int] = ()) -> Floats:
        """Predict the time of the steps that some candidates lack, once `also_built` are built."""
        times: dict[tuple[str, str], list[float]] = {}
        for screen in self.screens:
            for step in self.space[screen.candidate].steps:
                if step.name in screen.step_s:
                    times.setdefault((step.name, step.like), []).append(screen.step_s[step.name])
        usual = {key: fmean(seconds) for key, seconds in times.items()}
        tried = [*also_built, *(screen.candidate for screen in self.screens)]
        done = {step for index in tried for step in self.space[index].steps}

        def lacking_s(index: int) -> float:
            lacking = set(self.space[index].steps) - done
            return sum(usual.get((step.name, step.like), step.guess_s) for step in lacking)

        return np.array([lacking_s(index) for index in indices], float)

    def _is_open(self, index: int) -> bool:
        return self.space[index].choosable and index not in self.ruled_out

    def _within_reach(self) -> Indices:
        """Return the candidates that may be tried now. The batch grows only step by step."""
        open_ = np.array(list(filter(self._is_open, range(len(self.space)))), np.int64)
        limit = largest = max((self.space[index].batch for index in self._ran), default=0)
        at_largest = (index for index in self._ran if self.space[index].batch == largest)
        if not self._ran or any(map(self._still_rises, at_largest)):
            larger = self._batches[open_][self._batches[open_] > largest]
            limit = max(_BATCH_STEP * largest, min(larger, default=0))
        return open_[self._batches[open_] <= limit]

    def _still_rises(self, index: int) -> bool:
        """Return whether a candidate serves more than it would with a much smaller batch."""
        candidate = self.space[index]
        smaller = {
            other_index: other.batch
            for other_index, other in enumerate(self.space)
            if other.choices == candidate.choices and other.batch * _BATCH_STEP <= candidate.batch
        }
        if not smaller:
            return True
        nearest = max(smaller, key=smaller.__getitem__)
        mean, _ = self._surrogate.predict(np.array([index, nearest]))
        return bool(mean[0] - mean[1] > _FLAT)

    def _add_most_promising(self, chosen: PlannedRound, open_: Indices) -> None:
        """Fill a round greedily, by expected improvement for each unit of cost."""
        is_new = ~np.isin(open_, [*chosen.indices, *self._too_padded])
        open_ = open_[is_new & chosen.can_afford(open_) & chosen.leaves_time_for_others(open_)]
        if not len(open_):
            return
        mean, deviation = self._surrogate.predict(open_)
        upper_bounds = self._objective.log_rates(open_, (mean + 2.5 * deviation)[:, None])[:, 0]
        shortlist = open_[np.argsort(-upper_bounds)[:_SHORTLIST]]
        draws = self._draws(np.concatenate([chosen.indices, shortlist]))
        best, draws = draws[: len(chosen.indices)].max(axis=0), draws[len(chosen.indices) :]
        if len(chosen.indices) == 1 and np.maximum(draws.max(axis=0) - best, 0).mean() < _ENOUGH:
            return
        while len(chosen.indices) < ROUND_SIZE:
            gains = np.maximum(draws - best, 0).mean(axis=1) * chosen.can_afford(shortlist)
            if chosen.is_one_budget and len(self._ran & {*chosen.indices}) >= _MOST_REPEATS:
                gains[np.isin(shortlist, list(self._ran))] = 0
            row = int(np.argmax(gains / chosen.cost(shortlist)))
            if not gains[row] or not chosen.take(int(shortlist[row])):
                return
            best = np.maximum(best, draws[row])

    def _add_cheapest(self, chosen: PlannedRound, most_s: float) -> None:
        """Add to a full round the untried candidates that cost next to nothing."""
        loaded = {self.space[index].loads for index in self._ran} - {""}
        largest = 2 * max(self.space[index].batch for index in self._ran)
        open_ = filter(self._is_open, np.flatnonzero(self._batches <= largest).tolist())
        cheap = {index for index in open_ if self.space[index].loads in loaded} - self._ran
        for _ in range(_UNFAVOURED):
            index = min(sorted(cheap - set(chosen.indices)), key=chosen.seconds, default=None)
            if index is not None and chosen.seconds(index) <= most_s:
                chosen.take(index, room=ROUND_SIZE + _UNFAVOURED)

    def _draws(self, indices: Indices) -> Floats:
        """Sample the penalised log rates of some candidates, with a row for each."""
        random = np.random.default_rng([self._seed, len(self.screens)])
        logs = self._surrogate.sample(indices, _DRAWS, random)
        return self._objective.log_rates(indices, logs) - self._penalties(indices)[:, None]

    def _penalties(self, indices: Indices) -> Floats:
        penalties: Floats = _COST_OF_DOUBLING * np.log2(self._batches[indices])
        return penalties

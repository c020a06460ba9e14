"""Whole searches on a made-up host, through the real screening, budgeting and final ranking.

Every trial is off by 5%, however long it is. The host's speed wanders by 5% with a memory of half a
minute, on top of a steady slide. A worker takes a second to start, and five calls go uncounted.
"""

import math
from dataclasses import dataclass
from random import Random
from statistics import fmean

from percore.analysis.statistics import stopping_rules
from percore.commands.tune import finals
from percore.commands.tune.budget_split import Budget
from percore.commands.tune.screening.candidates import Fault
from percore.commands.tune.screening.planned_round import ROUND_SIZE
from percore.commands.tune.screening.scheduler import Screening
from percore.commands.tune.trials import Windows
from percore.results.models import Case, Result, Screen, Search, Trial

NOISE, DRIFT, START_S, WINDOW_S = 0.05, 0.05, 1.0, 0.5


class Host:
    def __init__(self, rates, seed):
        self.space, self.rates = list(rates), list(rates.values())
        self.seconds, self.random = 0.0, Random(seed)
        self._wander, self._slide = self.random.gauss(0, DRIFT), self.random.gauss(0, DRIFT / 300)
        self.speeds = []  # One for each round.

    def trial_s(self, index, window_s):
        candidate, rate = self.space[index], self.rates[index]
        return START_S + (window_s + 5 * candidate.servers * candidate.batch / rate if rate else 0)

    def round(self, indices, window_s):
        """Return the throughput of each, or None where memory ran out. They share the drift."""
        seconds = sum(self.trial_s(index, window_s) for index in indices)
        keep = math.exp(-seconds / 30)
        self._wander = keep * self._wander + self.random.gauss(0, DRIFT * math.sqrt(1 - keep**2))
        self.seconds += seconds
        self.speeds.append(speed := math.exp(self._wander + self._slide * self.seconds))
        noisy = (math.exp(self.random.gauss(-(NOISE**2) / 2, NOISE)) for _ in indices)
        return [
            self.rates[i] and self.rates[i] * speed * n for i, n in zip(indices, noisy, strict=True)
        ]


@dataclass
class Outcome:
    share_of_best: float
    covered: bool  # The pick's interval held its true rate, at the host's speed in those rounds.
    seconds: float


def sweep_s(rates):
    """Return the least that `run` takes over a whole space: three rounds of 3 s, with no solos."""
    host = Host(rates, 0)
    return sum(host.trial_s(i, 3) * (3 if rate else 1) for i, rate in enumerate(host.rates))


def tune(rates, seed, budget_s):
    host = Host(rates, seed)
    screening, budget = Screening(host.space, WINDOW_S, seed), budget_of(budget_s)
    chosen = [budget.default]
    while chosen:
        number, measured = len(host.speeds), host.round(chosen, WINDOW_S)
        screening.add(
            [screen(index, number, rate) for index, rate in zip(chosen, measured, strict=True)]
        )
        chosen = screening.next_round(budget.allowance(screening, host.seconds, 0))
    return final_rounds(host, budget, *budget.finals(screening, host.seconds))


def random_search(rates, seed, budget_s):
    """Screen set-ups at random for as long as `tune` may, and give the best three final rounds."""
    host, budget, seen = Host(rates, seed), budget_of(budget_s), {}
    order = host.random.sample(range(len(rates)), len(rates))
    while order and host.seconds < 0.6 * budget_s:
        chosen, order = order[:ROUND_SIZE], order[ROUND_SIZE:]
        seen.update(zip(chosen, host.round(chosen, WINDOW_S), strict=True))
    return final_rounds(host, budget, sorted(seen, key=lambda i: -(seen[i] or 0))[:3], 1.0)


def budget_of(budget_s):
    return Budget(budget_s, budget_s, Windows(WINDOW_S, 0.15, 0.6, 3))


def screen(index, number, rate):
    fault = None if rate else Fault.MEMORY
    return Screen(candidate=index, round=number, throughput=rate, fault=fault, start_s=START_S)


def final_rounds(host, budget, finalists, duration_s):
    blank = {"model": "m", "backend": "b", "layout": "1x1", "batch": 1, "status": "ok"}
    cases = [Case(id=str(index), **blank) for index in sorted({*finalists, budget.default})]
    search = Search(space=len(host.space), default="0", finalists=list(map(str, finalists)))
    result, round_s = Result(cases=cases, search=search), 0
    while not finals.reason_to_stop(
        result, None, 0.02, host.seconds + round_s <= budget.measuring_s
    ):
        running, began_s = list(filter(stopping_rules.needs_trials, result.cases)), host.seconds
        number = len(host.speeds)
        measured = host.round([int(case.id) for case in running], duration_s + 0.5)
        for case, rate in zip(running, measured, strict=True):
            case.trials.append(Trial(round=number, throughput=rate, workers=[]))
        result, round_s = finals.summarise(result, 0.02, adaptive=True), host.seconds - began_s
    pick, rate = result.pick, host.rates[int(result.pick.id)]
    truth = rate * fmean(host.speeds[trial.round] for trial in pick.trials)
    covered = pick.throughput.low <= truth <= pick.throughput.high
    return Outcome(rate / max(filter(None, host.rates)), covered, host.seconds)

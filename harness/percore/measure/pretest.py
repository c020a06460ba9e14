"""Finds, before a case's first trial, whether its rate depends on how long it has run or rested.

A refilling quota or a prefetch queue runs faster after a rest than it can go on running, so slices,
solo turns and even loading would inflate its rate. A workload that speeds up in a late step looks
steady to warm-up, and would be timed too soon. Savings may outlast the test, so it is made again
after a trial that is much slower than it was.
"""

from __future__ import annotations

import math
from itertools import takewhile
from statistics import fmean
from typing import NamedTuple, Protocol

from percore.analysis.settling import BRIEF_S
from percore.artifacts.prepared import PreparedCase
from percore.host import cgroups
from percore.results.models import Case, RestGain, Result
from percore.settings.table import GENERATING, Settings
from percore.settings.timing import SERVER_START_S
from percore_workers.runtimes import BUILT_IN

_SLICE_S, _REST_S = 0.2, 0.4
_USUAL_S = 3.0  # An unbroken run lasts this long, unless the user gave a duration.
# A run's first pretest lasts up to this many times as long, within this share of the budget.
_LONGER, _SHARE_OF_BUDGET = 8 / 3, 0.25
_SHARE_BEFORE_LOAD = 0.1  # All that is known of a server's limit comes from the time that is left.
# Its rate is taken in pieces of this length, which hold whole periods of most quotas, or in three.
# A piece is never shorter than a call.
_PIECE_S, _FEWEST_PIECES = 1.0, 3
_SLICED = 1.5  # Slices and their rests go on for the time of this many pieces in each comparison.
_STARTING_S = 1.1  # Loading and warming up are guessed to take this long.
_STREAMS_S = 3.0  # So is finding the streams that fill a server.
# A gain is believed once it has reached the first of these in one comparison, the second in two, or
# the third in three. A shared host's speed wanders by up to a fifth, but seldom in step with rests.
_CLEAR_GAINS = (1.5, 1.15, 1.04)
_STEP = 1.2  # A change of rate by this factor is taken to be the workload's, and not the host's.
_DRAINED = 1.1  # A rate this far above the sustained one shows that savings are left.


class Workload(Protocol):
    """All the workers of a case, outside any counted window. Rates are calls per second."""

    @property
    def call_s(self) -> float:
        """The time of a call at the end of warm-up."""

    def run_uncounted(self, seconds: float, pieces: int = 1) -> list[float]:
        """Run for about so long, and return the rate in each piece of that time."""

    def rest(self, seconds: float) -> None:
        """Do nothing for so long."""


class Findings(NamedTuple):
    """What a test showed."""

    sustained: float  # This is the calls per second at the end of the unbroken run.
    cold_s: float  # The workload needed this much more warm-up.
    rest_gain: RestGain | None


def applies_to(case: Case) -> bool:
    """Return whether a case runs the user's code or under a CPU quota, and so may need a pretest.

    A built-in runtime that is given the same graph in every call keeps no such state.
    """
    cpus = {cpu for worker in case.workers for cpu in worker.cpus}
    return (cgroups.cpu_quota() or math.inf) < len(cpus) or any(
        record.backend in ("call", "server")
        or record.backend not in BUILT_IN
        or (record.backend == "torch" and record.model.startswith("torch:"))
        for record in case.models
    )


def is_due(case: Case, result: Result) -> bool:
    """Return whether a case needs a pretest before the next round.

    Experiments and a search's brief trials are many, and nothing is ordered by their figures. So
    they have one only if the pretest of the case that they vary has found something.
    """
    if case.trials or case.error or _has_finding(case) or not applies_to(case):
        return False
    if case.of:
        return any(_has_finding(other) for other in result.cases if other.id == case.of)
    if result.rounds and _is_screening(result):
        return any(_has_finding(other) for other in result.cases if other.model == case.model)
    return True


def comes_first(case: Case) -> bool:
    """Return whether a case's test has workers of its own, before its first trial.

    A language model's server can take minutes to start, so that trial's copies are tested after it.
    """
    return case.api not in GENERATING


def may_follow_trial(case: Case, result: Result) -> bool:
    """Return whether a case is tested after a trial that gives a reason to."""
    return applies_to(case) and not (case.rest_gain or case.of or _is_screening(result))


def has_slowed(prepared: PreparedCase, rate: float) -> bool:
    """Return whether a trial's calls per second suggest that savings have run out.

    Later trials are compared with this one if they do, or if there was nothing to compare it with.
    """
    is_slower = _STEP * rate < prepared.reference_rate
    if is_slower or not prepared.reference_rate:
        prepared.reference_rate = rate
    return is_slower


def unbroken_s(settings: Settings, trial_s: float, is_first: bool, cases: list[Case]) -> float:
    """Return the length of a pretest's unbroken run, or 0 if the run is to have no pretests.

    It follows the length of a trial only if the user chose that. It is long enough to use up the
    largest savings that were found in any of `cases`.
    """
    seconds = trial_s if settings.duration or settings.quick or settings.iterations else _USUAL_S
    if seconds < BRIEF_S and settings.warmup != "auto":
        return 0.0
    is_servers_load = settings.serves_arrivals and any(case.server for case in cases)
    share = _SHARE_BEFORE_LOAD if is_servers_load else _SHARE_OF_BUDGET
    longer_s = min(_LONGER * seconds, share * settings.budget) if is_first else 0
    return max(seconds, longer_s, *(case.rest_gain.drain_s for case in cases if case.rest_gain))


def expected_s(cases: list[Case], settings: Settings, trial_s: float) -> float:
    """Return how long the pretests before the first round should take, if they find nothing.

    That includes finding each server's streams, which also happens only once.
    """
    result = Result(cases=cases)
    due = sum(is_due(case, result) and comes_first(case) for case in cases)
    lengths = [unbroken_s(settings, trial_s, not place, cases) for place in range(due)]
    starting_s = _STARTING_S + SERVER_START_S * any(case.server for case in cases)
    tests_s = sum(starting_s + whole + _SLICED * _piece_s(whole) for whole in lengths if whole)
    return tests_s + _STREAMS_S * sum(bool(case.server) and not case.in_flight for case in cases)


def examine(workload: Workload, seconds: float, in_flight: int = 1) -> Findings:
    """Run a workload unbroken for so many seconds or a few calls, and then after rests.

    It makes `in_flight` calls at once.
    """
    piece_s = max(_piece_s(seconds), workload.call_s)
    pieces = max(_FEWEST_PIECES, round(seconds / piece_s))
    rates = workload.run_uncounted(pieces * piece_s, pieces)
    # Savings that run out near the end lower the last piece only a little.
    starts_to_fall = _CLEAR_GAINS[-1] * rates[-1] < min(rates[:-1])
    if starts_to_fall or max(rates[-2:]) > _STEP * min(rates[-2:]):
        rates += workload.run_uncounted(2 * piece_s, 2)
    sustained = fmean(rates[-2:])
    slow = len(list(takewhile(lambda rate: _STEP * rate < sustained, rates)))
    fast = len(list(takewhile(lambda rate: rate > _DRAINED * sustained, rates)))
    drain_s = (_FEWEST_PIECES + fast) * piece_s
    cold_s = (slow + 1) * piece_s if slow else 0.0  # The step may have come in the next piece.
    # A slice's first call is not counted, so a rest must save up for more than that one. Calls may
    # have slowed since warm-up.
    call_s = max(workload.call_s, in_flight / max(sustained, in_flight / (pieces * piece_s)))
    gain = _rest_gain(workload, sustained, drain_s, piece_s, max(_REST_S, 3 * call_s))
    return Findings(sustained, cold_s, gain)


def drain(workload: Workload, gain: RestGain) -> None:
    """Run until the rate is back at the sustained one.

    A host that has become faster never gets there, so it gives up after twice the usual time.
    """
    drained = min(_DRAINED * gain.sustained, math.sqrt(gain.rested * gain.sustained))
    for _ in range(math.ceil(2 * gain.drain_s / (_SLICE_S + 2 * workload.call_s))):
        if workload.run_uncounted(_SLICE_S)[0] <= drained:
            return


def _piece_s(seconds: float) -> float:
    return min(_PIECE_S, seconds / _FEWEST_PIECES)


def _is_screening(result: Result) -> bool:
    return bool(result.search and not result.search.finalists)


def _has_finding(case: Case) -> bool:
    return bool(case.rest_gain or case.least_warmup_s)


def _rest_gain(
    workload: Workload, sustained: float, drain_s: float, piece_s: float, rest_s: float
) -> RestGain | None:
    """Return the gain from resting, if the slowest rested run beats the fastest unbroken one."""
    rested = math.inf
    for clear_gain in _CLEAR_GAINS:
        rested = min(rested, _rate_after_rests(workload, _SLICED * piece_s, rest_s))
        if not sustained or rested < _CLEAR_GAINS[-1] * sustained:
            break
        gain = RestGain(rested=rested, sustained=sustained, drain_s=drain_s)
        if rested >= clear_gain * sustained:
            return gain
        drain(workload, gain)
        sustained = max(sustained, *workload.run_uncounted(piece_s))
        if rested < _CLEAR_GAINS[-1] * sustained:
            break
    return None


def _rate_after_rests(workload: Workload, seconds: float, rest_s: float) -> float:
    rates = []
    for _ in range(math.ceil(seconds / (rest_s + _SLICE_S))):
        workload.rest(rest_s)
        rates += workload.run_uncounted(_SLICE_S)
    return fmean(rates)

"""The figures and standings of a search, which come from its finalists' fresh rounds alone."""

from __future__ import annotations

from statistics import fmean

from percore.analysis.statistics import intervals, standing
from percore.analysis.summary import summarised
from percore.capacity.answers import miss_bound
from percore.instance_types import strictness
from percore.instance_types.served import generates
from percore.results.figures import Estimate
from percore.results.models import Case, Result, Search

# A trial in which a stall broke the target counts as this share of its peak, since a rate of
# nothing has no logarithm.
_LEAST_SHARE = 0.05
# In percore's server, MiniLM keeps 0.9 of its peak with one thread a worker, and 0.7 with two.
_NEARLY_AS_FAST = 0.85
# On a shared host, rounds of llama-server that were a minute apart differed by up to 9%.
_USUAL_DRIFT = 0.1


def summarise(result: Result, margin: float, adaptive: bool) -> Result:
    """Return a copy of a search's result, with its finalists ranked and the rest `screened`."""
    search = result.search
    assert search
    fresh, cases = fresh_ids(result) if search.finalists else set(), []
    for case in result.cases:
        risk = intervals.risk(len(case.trials), adaptive)
        if case.id in search.finalists:
            # The pick is the luckiest of the finalists, so its interval must hold for any of them.
            risk = min(risk, 0.05 / len(search.finalists))
        cases.append(summarised(case, risk))
    scored = {case.id: _scored(case) for case in cases if case.id in fresh}
    ranking = standing.rank([scored[id] for id in search.finalists], margin, adaptive, 0)
    leader, standings = ranking.leader, ranking.standings
    finalists = [case for case in cases if case.id in search.finalists and not case.error]
    if any(map(loaded_limit, finalists)):
        leader, standings = _ranked_by_load(finalists)
        pick = next(case for case in finalists if case.id == leader)
        for rival in not_beaten(cases, pick, search):
            for id in standings.keys() & {leader, rival.id}:
                standings[id] = standing.Standing(standings[id].relative, "undecided")
    elif any(map(generates, finalists)):  # Their peaks say nothing of their limits.
        leader, standings = None, {}
    elif not result.settings.get("proves", True):  # The pick is proven through a server instead.
        leader = _cheapest_to_serve(finalists, standings, leader)
    ranked = []
    for case in cases:
        update: dict[str, object] = {"standing": "screened"}
        if case.id in fresh:
            rank = standings.get(case.id, standing.Standing())
            speedup = None
            if case.id != search.default and not generates(case):
                speedup = standing.speedup(scored[case.id], scored[search.default], 0.05)
            update = {
                "relative": rank.relative,
                "standing": rank.standing,
                # The gain is measured against the default, so that stays in every round.
                "eliminated": case.id in ranking.eliminated - {search.default},
                "speedup": speedup,
            }
        ranked.append(case.model_copy(update=update))
    return result.model_copy(
        update={
            "cases": ranked,
            "margin_reached": ranking.margin_reached,
            "search": search.model_copy(update={"pick": leader}),
        }
    )


def fresh_ids(result: Result) -> set[str]:
    """Return the finalists, and the default if it is measured beside them.

    A language model's is not, since its start may take many minutes.
    """
    search = result.search
    assert search
    return {*search.finalists, *([] if generates(result.cases[0]) else [search.default])}


def gain(case: Case, baseline: Case) -> Estimate | None:
    """Return one finalist's rate over another's, paired within their rounds."""
    return standing.speedup(_scored(case), _scored(baseline), 0.05)


def loaded_limit(case: Case) -> Estimate | None:
    """Return a server's limit with its interval, if real load has shown it."""
    if not (case.server and case.capacity and (capacity := case.capacity[0]).rate):
        return None
    low, high = capacity.predicted_low, capacity.predicted_high
    return Estimate(mean=capacity.limit_rate, low=low, high=high if low else None)


def limit_range(case: Case) -> tuple[float, float, float]:
    """Return the least that a server's limit may be, its estimate or else 0, and the most."""
    if case.error or not case.throughput:
        return 0, 0, 0
    if limit := loaded_limit(case):
        return limit.low or 0, limit.mean, limit.high or case.throughput.mean
    if any(capacity.searched for capacity in case.capacity):
        return 0, 0, 0
    targets = filter(None, map(strictness.target_of, case.capacity))
    return 0, 0, min([case.throughput.mean, *(miss_bound(case.curve, t) for t in targets)])


def not_beaten(cases: list[Case], pick: Case, search: Search | None) -> list[Case]:
    """Return a server's other set-ups whose limits may be as high as the pick's.

    Each had its load at another time. On a faster host, a limit gains about as many requests a
    second as the peak does.
    """
    gain, least = drift(cases, search), limit_range(pick)[0]
    loaded = (case for case in cases if generates(case) or (case.server and case.capacity))
    return [
        case
        for case in loaded
        if case.id != pick.id and case.throughput and not case.error
        if limit_range(case)[2] + gain * case.throughput.mean > least
    ]


def drift(cases: list[Case], search: Search | None) -> float:
    """Return the share by which the host may have been faster for one set-up than for another.

    It is more than the usual if a set-up's peak moved by more, as from screening to the finals.
    """
    changes = [_USUAL_DRIFT]
    for case in cases:
        peaks = [trial.throughput for trial in case.trials]
        if search and (setup := search.setups.get(case.id)):
            screens = (screen for screen in search.screens if screen.candidate == setup.candidate)
            peaks += [screen.throughput for screen in screens if screen.throughput]
        changes.append(max(peaks, default=1) / min(peaks, default=1) - 1)
    return max(changes)


def _cheapest_to_serve(
    finalists: list[Case], standings: dict[str, standing.Standing], leader: str | None
) -> str | None:
    """Return the finalist with the fewest CPUs in a worker, of those that may equal the leader.

    A server reads each request and writes its answer on one thread, while a worker's others idle.
    """
    close = {}
    for case in finalists:
        rank = standings.get(case.id, standing.Standing())
        share = rank.relative.mean if rank.relative and rank.standing != "slower" else 0
        if share >= _NEARLY_AS_FAST and not (case.server or case.accelerated):
            close[case.id] = max(len(worker.cpus) for worker in case.workers), -share
    return min(close, key=close.__getitem__, default=leader)


def _ranked_by_load(servers: list[Case]) -> tuple[str, dict[str, standing.Standing]]:
    """Return the server with the highest limit, and the standing of each.

    They had their load one after another, so one is slower only if the intervals do not meet.
    """
    limits = {case.id: limit for case in servers if (limit := loaded_limit(case))}
    leader = max(limits, key=lambda id: limits[id].mean)
    least, standings = limits[leader].low or 0, {}
    for case in (case for case in servers if case.id != leader):
        limit = limits.get(case.id)
        bounds = [limit.high if limit else None, case.throughput and case.throughput.high]
        bounds += [capacity.at_most for capacity in case.capacity if not limit]
        is_slower = any(bound and bound < least for bound in bounds)
        relative = Estimate(mean=limit.mean / limits[leader].mean) if limit else None
        standings[case.id] = standing.Standing(relative, "slower" if is_slower else "undecided")
    is_best = all(other.standing == "slower" for other in standings.values())
    standings[leader] = standing.Standing(Estimate(mean=1), "best" if is_best else "undecided")
    return leader, standings


def reason_to_stop(result: Result, fixed: int | None, margin: float, has_time: bool) -> str | None:
    """Return a search's `stopped_by`, or None if its finalists should have another round."""
    assert result.search
    alive = [case for case in result.cases if case.id in result.search.finalists and not case.error]
    if not alive:
        return "failure"
    rounds = max(len(case.trials) for case in alive)
    if fixed:
        return "trials" if rounds >= fixed else None
    if rounds >= intervals.FEWEST_TO_STOP_EARLY and _is_precise(result, margin):
        return "margin"
    return None if has_time or rounds < intervals.FEWEST_ROUNDS else "budget"


def _is_precise(result: Result, margin: float) -> bool:
    """Return whether the pick's rate, and its ratio to each rival, are known within the margin."""
    rate = result.pick.throughput if result.pick else None
    if rate is None or rate.high is None:
        return False
    return max(result.margin_reached or 0, rate.high / rate.mean - 1) <= margin


def mean_rate(case: Case) -> float:
    """Return the mean, over a case's trials, of the rate that the search maximises."""
    return fmean(trial.throughput for trial in _scored(case).trials)


def _scored(case: Case) -> Case:
    """Return a copy of a case whose trials' throughput is the rate that the search maximises.

    A server's queue cannot be simulated, so its trials say only what its peak is.
    """
    if case.server:
        return case
    trials = [
        trial.model_copy(
            update={"throughput": max(trial.capacity, _LEAST_SHARE * trial.throughput)}
        )
        for trial in case.trials
        if trial.capacity is not None
    ]
    return case.model_copy(update={"trials": trials}) if trials else case

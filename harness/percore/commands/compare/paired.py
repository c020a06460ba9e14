"""Old against new, where both were measured in alternation, so that the host's drift cancels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from percore.analysis.statistics import intervals
from percore.commands.compare import change, comparison, hosts, outputs, servers, tails, tokens
from percore.commands.compare.change import RISK, ROUNDING, UNKNOWN, WORSE, Change
from percore.commands.compare.comparison import Comparison, Match
from percore.results.models import Case, Result, Trial
from percore.targets import targets_in

OLD, NEW = "old", "new"
# A run that stops as soon as it can tell looks several times, so each look takes half the risk.
_RISK_OF_EACH_LOOK = RISK / 2


def _pairs(cases: Sequence[Case]) -> list[tuple[Case, Case]]:
    """Return each old case with the new one that has the same settings."""
    old, new = ([case for case in cases if case.side == side] for side in (OLD, NEW))
    return list(zip(old, new, strict=False))


def compare(result: Result) -> Comparison:
    """Return the verdict on a result of the live `compare`."""
    settings, pairs = result.settings, _pairs(result.cases)
    risk = RISK if settings.get("trials") else _RISK_OF_EACH_LOOK
    target = next(map(str, targets_in(settings)), None)
    matches = [_match(old, new, settings["threshold"], risk, target) for old, new in pairs]
    for match, pair in zip(matches, pairs, strict=True):
        for side, case in zip(("OLD", "NEW"), pair, strict=True):
            comparison.check_settled(match, side, case, settings)
    verdicts, unfinished = [match.verdict for match in matches], result.status != "complete"
    before, after = (
        {name: number for pair in pairs for name, number in pair[side].versions.items()}
        for side in (0, 1)
    )
    return Comparison(
        verdict=comparison.overall([*verdicts, UNKNOWN] if unfinished else verdicts),
        threshold=settings["threshold"],
        unfinished=unfinished,
        cases=matches,
        differences=hosts.differences([before], [after]),
        confidence=1 - risk,
        rounds=result.rounds,
        seconds=result.measuring_s,
        machine=hosts.machine_of(result),
    )


def undecided(result: Result) -> list[Case]:
    """Return the cases that need another round. Once any case is worse, none does."""
    pairs = list(zip(_pairs(result.cases), compare(result).cases, strict=True))
    running = [(pair, match) for pair, match in pairs if not any(case.error for case in pair)]
    if result.settings.get("trials") or result.rounds < intervals.FEWEST_TO_STOP_EARLY:
        # Where one side could not be compiled, the verdict depends on whether the other runs.
        broken = [case for pair, _ in pairs if any(side.error for side in pair) for case in pair]
        untried = [case for case in broken if not (case.error or case.trials)]
        return [case for pair, _ in running for case in pair] + untried
    if any(match.verdict == WORSE for _, match in pairs):
        return []
    return [case for pair, match in running if _may_be_decided(match, *pair) for case in pair]


def _may_be_decided(match: Match, old: Case, new: Case) -> bool:
    """Return whether a match is undecided, for a reason that more rounds could remove."""
    if old.server:
        figures = [*match.changes.values(), match.failures]
        is_open = any(figure and figure.verdict == UNKNOWN for figure in figures)
        return is_open and not servers.client_bound([old], [new])
    return match.verdict == UNKNOWN


def _change(
    old: Sequence[float], new: Sequence[float], threshold: float, risk: float, least: float = 0
) -> Change:
    """Return the change in a figure where higher is better, from its value in each round.

    The rounds' ratios are taken to deviate by at least `least`.
    """
    logs = [math.log(after / before) for before, after in zip(old, new, strict=True)]
    gap = fmean(logs)

    def half(more_rounds: int = 0) -> float | None:
        if not logs[1:]:
            return None
        spread = max(least, intervals.deviation(logs))
        return intervals.half_width(spread, len(logs) + more_rounds, risk)

    def verdict(more_rounds: int = 0) -> str:
        return change.verdict_on(gap, half(more_rounds), threshold)

    more = None
    if verdict() == UNKNOWN:
        more = change.fewest_to_decide(verdict) if logs[1:] else intervals.FEWEST_TO_STOP_EARLY - 1
    return Change(
        old=math.exp(fmean(map(math.log, old))),
        new=math.exp(fmean(map(math.log, new))),
        ratio=intervals.ratio_of(gap, half()),
        verdict=verdict(),
        run_noise=0,
        more_trials=more,
    )


def _match(old: Case, new: Case, threshold: float, risk: float, target: str | None) -> Match:
    match = comparison.unmeasured([old], [new])
    match.label = new.label.removeprefix(f"{NEW} ")
    if old.error and old.status == "failed":
        first_line = old.error.partition("\n")[0]
        match.notes.append(f"The old one failed: {first_line}")
        if old.trials:  # It does run, so its failure does not make the new one better.
            match.verdict = UNKNOWN
    if not (old.throughput and new.throughput):
        return match
    trials = list(zip(old.trials, new.trials, strict=True))
    threshold = servers.diluted(threshold, [old], match.notes)

    def change_in(figure: Callable[[Trial], float], least: float = 0) -> Change:
        before, after = ([figure(pair[side]) for pair in trials] for side in (0, 1))
        return _change(before, after, threshold, risk, least)

    match.throughput = change_in(lambda trial: trial.throughput)
    if old.batch != new.batch:
        match.notes.append(
            f"The batch was {old.batch} and is {new.batch}, so calls are not compared."
        )
    elif not servers.unlike_load([old], [new]):
        if all(trial.p50_ms for trial in old.trials + new.trials):
            speed = change_in(lambda trial: 1 / (trial.p50_ms or 1), ROUNDING)
            match.latency_p50_ms = change.inverted(speed)
        for name, medians in tokens.medians_ms([old, new]).items():
            was, now = ([1 / ms for ms in side] for side in medians)
            speed = _change(was, now, threshold, risk, ROUNDING)
            match.token_times_ms[name] = change.inverted(speed)
        comparison.add_tail(match, tails.in_rounds(old, new, threshold, risk), [old], [new])
    rates = [(was.capacity, now.capacity) for was, now in trials if was.capacity and now.capacity]
    if target and rates:
        before, after = zip(*rates, strict=True)
        match.capacity[target] = _change(before, after, threshold, risk)
    comparison.judge(match, [old], [new], threshold)
    if target and len(rates) < len(trials):
        _judge_a_missed_target(match, old, new, target)
    if old.shapes and list(old.shapes.values()) != list(new.shapes.values()):
        match.notes.append("The two models' inputs have different shapes.")
    match.notes += [f"{case.side}: {warning}" for case in (old, new) for warning in case.warnings]
    if not old.server:
        match.outputs = outputs.difference(old.output_sample, new.output_sample)
    return match


def _judge_a_missed_target(match: Match, old: Case, new: Case, target: str) -> None:
    met = [sum(bool(trial.capacity) for trial in case.trials) for case in (old, new)]
    if met == [len(old.trials), 0]:
        match.verdict = WORSE
    elif met[0] > met[1] or (met[0] and not match.capacity):
        match.verdict = comparison.overall([match.verdict, UNKNOWN])
    match.notes.append(
        f"Of {len(old.trials)} rounds, the old one could meet {target} in {met[0]}, and the new "
        f"one in {met[1]}."
    )

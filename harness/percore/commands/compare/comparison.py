"""Matches old cases with new ones, and gives the gate its verdict."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from percore import text
from percore.analysis import parts
from percore.capacity import host_slowdowns
from percore.commands.compare import change, tails
from percore.commands.compare.change import BETTER, SAME, UNKNOWN, WORSE, Change
from percore.commands.compare.outputs import OutputDifference
from percore.errors import UsageError
from percore.instance_types.conditions import like_figures
from percore.results.figures import Record
from percore.results.models import Capacity, Case, Result
from percore.sizes import mix

_HOST = (
    "instance_type", "cpu", "architecture", "online_cpus", "cpu_quota", "devices", "power_mode",
    "kernel",
)  # fmt: skip
_Side = dict[tuple[str, str, str], list[Case]]  # Each `like_figures` key has a case from each file.
_Facts = Sequence[Mapping[str, object]]  # Each file of a side has its own, by their names.


class Match(Record):
    """One case that both sides have, and how it changed."""

    id: str
    model: str
    label: str
    verdict: str
    unit: str = "items/s"
    throughput: Change | None = None
    latency_p50_ms: Change | None = None
    latency_tail_ms: Change | None = None
    tail_percentile: int | None = None
    capacity: dict[str, Change] = {}  # The keys are targets.
    outputs: OutputDifference | None = None
    notes: list[str] = []

    @property
    def name(self) -> str:
        """Its model and its label."""
        return text.case_name(self.model, self.label)

    @property
    def changes(self) -> dict[str, Change]:
        """The changes that it has, by the headings of their measures."""
        measures = {
            self.unit: self.throughput,
            "p50 ms": self.latency_p50_ms,
            f"p{self.tail_percentile} ms": self.latency_tail_ms,
            **{f"{self.unit} within {target}": rate for target, rate in self.capacity.items()},
        }
        return {heading: measure for heading, measure in measures.items() if measure}


class Comparison(Record):
    """Old results against new ones: the overall verdict, and each case's."""

    verdict: str
    threshold: float
    unfinished: bool = False  # A new run was cut short, so it cannot pass.
    cases: list[Match]
    only_old: list[str] = []
    only_new: list[str] = []
    differences: dict[str, tuple[str, str]] = {}  # These are in the host and the versions.
    confidence: float = 0.9  # It is that of the intervals.
    # If both sides were measured in alternation, that took so many rounds and seconds.
    rounds: int | None = None
    seconds: float | None = None
    machine: str | None = None  # The new side was measured on this instance type, or else CPU.


def compare(
    old: list[Result], new: list[Result], threshold: float, run_noise: float | None = None
) -> Comparison:
    """Compare the cases that both sides have. Raise UsageError if they share none."""
    before, after = _by_figure(old), _by_figure(new)
    both = [key for key in before if key in after]
    matches = [_match(before[key], after[key], threshold, run_noise) for key in both]
    only_old, only_new = _unmatched(before, after), _unmatched(after, before)
    if not matches:
        raise UsageError(
            f"no case matches: OLD has {text.listed(only_old) or 'none'}, and NEW has "
            f"{text.listed(only_new) or 'none'}. Cases match by the model's file name, its "
            "shapes or sizes and their settings, so measure both with the same command"
        )
    unfinished = any(result.status != "complete" for result in new)
    verdicts = [match.verdict for match in matches]
    if unfinished or only_old:
        verdicts.append(UNKNOWN)
    return Comparison(
        verdict=overall(verdicts),
        unfinished=unfinished,
        threshold=threshold,
        cases=matches,
        only_old=only_old,
        only_new=only_new,
        differences=differences([*map(_facts, old)], [*map(_facts, new)]),
        machine=new[0].host.instance_type or new[0].host.cpu,
    )


def _by_figure(results: list[Result]) -> _Side:
    side: _Side = {}
    for result in results:
        for case in result.cases:
            if case.is_reported:
                side.setdefault(like_figures(case, result, under_load=True), []).append(case)
    return side


def _unmatched(side: _Side, other_side: _Side) -> list[str]:
    """Name the cases that the other side lacks, with whatever kept them apart."""
    names = []
    for key, (case, *_) in side.items():
        if key in other_side:
            continue
        _, timing, flags = key
        details = [f"{case.backend} {case.layout}", f"batch {case.batches}", flags]
        if case.has_parts:
            details.append(f"per request {'+'.join(str(part.per_request) for part in case.parts)}")
        if case.sizes:
            details += [mix.described(case.sizes), f"buckets {case.bucketing}", case.batching or ""]
        if any(id == case.id and other != timing for id, other, _ in other_side):
            details.append(f"{timing} timing")
        names.append(f"{case.model} ({', '.join(filter(None, details))})")
    return names


def overall(verdicts: list[str]) -> str:
    """Return the worst of some verdicts, where a gain counts for more than no change."""
    return next(verdict for verdict in (WORSE, UNKNOWN, BETTER, SAME) if verdict in verdicts)


def judge(match: Match) -> None:
    """Give a match the worst verdict on its figures. A shorter tail alone is no gain."""
    measures = (match.throughput, match.latency_p50_ms, *match.capacity.values())
    verdicts = [measure.verdict for measure in measures if measure]
    if match.latency_tail_ms and match.latency_tail_ms.verdict != BETTER:
        verdicts.append(match.latency_tail_ms.verdict)
    match.verdict = overall(verdicts)
    if not (match.latency_p50_ms or match.latency_tail_ms or match.capacity):
        _withhold(match, "Latency was not judged; give both sides a target, such as --p99 200ms.")


def _withhold(match: Match, reason: str) -> None:
    """Keep a judged match from passing, since something about it could not be compared."""
    match.verdict = overall([match.verdict, UNKNOWN])
    match.notes.append(reason)


def add_tail(match: Match, changes: dict[int, Change], old: list[Case], new: list[Case]) -> None:
    """Give a match the change in the tail percentile that has the worst verdict.

    Too few calls can show a tail to be worse, but cannot clear it.
    """
    if not changes:
        return
    fewer = min(old, new, key=tails.calls)
    calls, trials = tails.calls(fewer), sum(len(case.trials) for case in fewer)
    if calls < tails.FEWEST_CALLS and all(tail.verdict != WORSE for tail in changes.values()):
        changes[99].verdict = UNKNOWN
        changes[99].more_trials = math.ceil(trials * (tails.FEWEST_CALLS / calls - 1))
        match.notes.append(
            f"Judging p99 takes {tails.FEWEST_CALLS} calls on each side, and one side has {calls}."
        )
    match.tail_percentile = tails.deciding(changes)
    match.latency_tail_ms = changes[match.tail_percentile]


def unmeasured(old: list[Case], new: list[Case]) -> Match:
    """Return a match with no figures yet. If a side has none, it has its verdict and the reason."""
    match = Match(id=old[0].id, model=new[0].model, label=new[0].label, verdict=UNKNOWN)
    match.unit = "requests/s" if new[0].has_parts else match.unit
    broken, sides = [case for case in new if case.error], [_measured(old), _measured(new)]
    if broken and all(case.status == "ok" for case in old):
        match.verdict = WORSE
        first_line = (broken[0].error or "").partition("\n")[0]
        match.notes.append(f"It now fails: {first_line}")
    elif not all(sides):
        if all(case.status == "skipped" and case.error for case in old + new):
            match.verdict = SAME  # The runtime declines this operator, as it did before.
        elif sides[1] and all(case.error for case in old):
            match.verdict = BETTER
        lacking = [name for name, side in zip(("OLD", "NEW"), sides, strict=True) if not side]
        match.notes.append(f"It was not measured in {' or '.join(lacking)}.")
    return match


def _measured(cases: list[Case]) -> list[Case]:
    return [case for case in cases if case.status == "ok" and case.throughput]


def _match(old: list[Case], new: list[Case], threshold: float, noise: float | None) -> Match:
    match, before, after = unmeasured(old, new), _measured(old), _measured(new)
    if match.notes:
        return match
    match.throughput = change.in_throughput(before, after, threshold, noise)
    if all(case.latency_ms and case.latency_ms.p50 for case in before + after):
        match.latency_p50_ms = change.in_latency(before, after, threshold, noise)
    if before[0].has_parts:
        _add_worst_tail_of_parts(match, before, after, threshold, noise)
    else:
        add_tail(match, tails.between_runs(before, after, threshold, noise), before, after)
    if len({case.model_digest for case in before + after}) > 1:
        match.notes.append("The model's content, or its inputs, differ.")
    met = (capacity for case in before for capacity in case.capacity if capacity.rate)
    targets = dict.fromkeys(capacity.target for capacity in met)
    for target in targets:
        limits = [_limits(side, target) for side in (before, after)]
        if all(limits):
            match.capacity[target] = change.in_capacity(limits[0], limits[1], threshold, noise)
    judge(match)
    for target in targets:
        _judge_missing_limits(match, before, after, target)
    for name, side in (("OLD", before), ("NEW", after)):
        if any(host_slowdowns.lasting_factor(case) > 1 for case in side):
            _withhold(
                match,
                f"{name} slowed during its run, and was not seen to recover; measure it again.",
            )
    return match


def _add_worst_tail_of_parts(
    match: Match, old: list[Case], new: list[Case], threshold: float, noise: float | None
) -> None:
    """Judge each model's calls apart, since different models' calls cannot be pooled."""
    judged = []
    for index, part in enumerate(old[0].parts):
        before, after = ([parts.as_case(case, index) for case in side] for side in (old, new))
        of_part = match.model_copy(update={"notes": []})
        add_tail(of_part, tails.between_runs(before, after, threshold, noise), before, after)
        match.notes += [f"{part.name}: {note}" for note in of_part.notes]
        if tail := of_part.latency_tail_ms:
            rank = (WORSE, UNKNOWN, SAME, BETTER).index(tail.verdict)
            judged.append((rank, of_part.tail_percentile, part.name, tail))
    if judged:
        _, match.tail_percentile, name, match.latency_tail_ms = min(judged)
        match.notes.append(f"The tail shown is that of {name}.")


def _capacities(side: list[Case], target: str) -> list[Capacity]:
    return [capacity for case in side for capacity in case.capacity if capacity.target == target]


def _limits(side: list[Case], target: str) -> list[Capacity]:
    """Return the capacities that give a limit, which a pass at a given rate alone does not."""
    met = (capacity for capacity in _capacities(side, target) if capacity.rate)
    return [capacity for capacity in met if capacity.predicted or capacity.searched]


def _judge_missing_limits(match: Match, old: list[Case], new: list[Case], target: str) -> None:
    """Judge a target that an old run met, if a new run missed it or the rates were not compared."""
    before = [bool(capacity.rate) for capacity in _capacities(old, target)]
    after = [bool(capacity.rate) for capacity in _capacities(new, target)]
    if all(before) and after and not any(after):
        match.verdict = WORSE
        match.notes.append(f"It no longer meets {target}.")
    elif not all(after):
        _withhold(
            match,
            f"OLD met {target} in {sum(before)} of {text.counted(len(before), 'run')}, and NEW in "
            f"{sum(after)} of {len(after)}. To decide, measure both under a looser target.",
        )
    elif target not in match.capacity:
        _withhold(match, f"Only one side has a limit for {target}; give both sides that target.")


def _facts(result: Result) -> dict[str, object]:
    return {name: getattr(result.host, name) for name in _HOST} | result.host.versions


def differences(old: _Facts, new: _Facts) -> dict[str, tuple[str, str]]:
    """Return each fact, such as a version, that differs, with its old and new values."""
    differing = {}
    for name in dict.fromkeys(name for facts in [*old, *new] for name in facts):
        before, after = (
            ", ".join(sorted({str(facts.get(name) or "-") for facts in side}))
            for side in (old, new)
        )
        if before != after:
            differing[name] = before, after
    return differing

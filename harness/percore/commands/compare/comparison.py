"""Matches old cases with new ones, and gives the gate its verdict."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from percore import text
from percore.analysis import parts, settling
from percore.analysis.findings.host import lost_to_other_processes
from percore.capacity import host_slowdowns
from percore.cases.labels import setting_words
from percore.commands.compare import change, hosts, servers, tails, tokens
from percore.commands.compare.change import BETTER, SAME, UNKNOWN, WORSE, Change
from percore.commands.compare.outputs import OutputDifference
from percore.errors import UsageError
from percore.instance_types.conditions import like_figures
from percore.instance_types.served import generates, is_users_server
from percore.reports.sections.setup import full_name
from percore.results.figures import Record
from percore.results.models import Capacity, Case, Result
from percore.sizes import mix

_Side = dict[tuple[str, str, str], list[Case]]  # Each `like_figures` key has a case from each file.


def within(target: str) -> str:
    """Return a target as the end of a phrase about a rate."""
    return f"with {target}" if " within " in target else f"within {target}"


class Failures(Record):
    """The share of each side's requests that failed, and the verdict on that."""

    old: float
    new: float
    verdict: str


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
    token_times_ms: dict[str, Change] = {}  # These are the median `TTFT` and `TPOT`.
    capacity: dict[str, Change] = {}  # The keys are targets.
    failures: Failures | None = None  # Only servers have it, and only if any request failed.
    client_bound: bool = False  # percore's client could not fill a side, so its peak is a floor.
    in_flight: int | None = None  # If both are servers and were sent so many requests at a time.
    setup: str = Field(default="", exclude=True)  # It is the label in words.
    of_servers: bool = Field(default=False, exclude=True)
    is_spoilt: bool = Field(default=False, exclude=True)  # More trials would decide nothing.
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
            **{f"median {name} ms": time for name, time in self.token_times_ms.items()},
            **{f"{self.unit} {within(target)}": rate for target, rate in self.capacity.items()},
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
    old: list[Result],
    new: list[Result],
    threshold: float,
    run_noise: float | None = None,
    other_hardware: bool = False,
) -> Comparison:
    """Compare the cases that both sides have. Raise UsageError if they share none."""
    differing = hosts.differences([*map(hosts.facts_of, old)], [*map(hosts.facts_of, new)])
    is_one_server = all(map(_has_one_server, (old, new)))
    before, after = _by_figure(old, is_one_server), _by_figure(new, is_one_server)
    both = [key for key in before if key in after]
    matches = [_match(before[key], after[key], threshold, run_noise) for key in both]
    settings = {id(case): result.settings for result in old + new for case in result.cases}
    for match, key in zip(matches, both, strict=True):
        for name, side in (("OLD", before), ("NEW", after)):
            for case in side[key]:
                check_settled(match, name, case, settings[id(case)])
            if any(map(lost_to_other_processes, side[key])):
                _discard(match, f"Other processes slowed {name}; measure it on an idle machine.")
        if differing.keys() & hosts.HARDWARE and not other_hardware:
            _discard(match, hosts.OTHER_HARDWARE)
    only_old, only_new = _unmatched(before, after), _unmatched(after, before)
    if not matches:
        raise UsageError(
            f"no set-up is in both results: OLD has {text.listed(only_old) or 'none'}, and NEW "
            f"has {text.listed(only_new) or 'none'}. Set-ups match by the model's file name, its "
            "shapes, sizes or requests and their settings, so measure both with the same command"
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
        differences=differing,
        machine=hosts.machine_of(new[0]),
    )


def _has_one_server(results: list[Result]) -> bool:
    cases = [case for result in results for case in result.cases]
    return all(map(is_users_server, cases)) and len({case.model for case in cases}) == 1


def _by_figure(results: list[Result], is_one_server: bool) -> _Side:
    """Group a side's cases. A lone server's command or URL may be the very change to judge."""
    side: _Side = {}
    for result in results:
        for case in result.cases:
            if case.is_reported:
                setup, timing, flags = like_figures(case, result, under_load=True)
                if is_one_server:
                    asked = case.streams if result.settings.get("streams") else None
                    places = case.server, case.layout, case.cores, case.lnc, case.queue
                    setup = str([*places, sorted(case.options.items()), asked])
                side.setdefault((setup, timing, flags), []).append(case)
    return side


def _unmatched(side: _Side, other_side: _Side) -> list[str]:
    """Name the cases that the other side lacks, with whatever kept them apart."""
    names = []
    for key, (case, *_) in side.items():
        if key in other_side:
            continue
        setup, timing, flags = key
        details = [f"{case.backend} {case.layout}", f"batch {case.batches}", flags]
        if is_users_server(case):
            words = setting_words(case)
            details = [words[name] for name in words if name not in ("backend", "batch")] + [flags]
        if case.has_parts:
            details.append(f"per request {'+'.join(str(part.per_request) for part in case.parts)}")
        if case.sizes:
            details += [mix.described(case.sizes), f"buckets {case.bucketing}", case.batching or ""]
        if any(alike == setup and other != timing for alike, other, _ in other_side):
            details.append(f"{timing} timing")
        model = text.without_folders(case.model) if is_users_server(case) else case.model
        names.append(f"{model} ({', '.join(filter(None, details))})")
    return names


def overall(verdicts: list[str]) -> str:
    """Return the worst of some verdicts, where a gain counts for more than no change."""
    return next(verdict for verdict in (WORSE, UNKNOWN, BETTER, SAME) if verdict in verdicts)


def judge(match: Match, old: list[Case], new: list[Case], threshold: float) -> None:
    """Give a match the worst verdict on its figures. A shorter tail alone is no gain."""
    if not servers.unlike_load(old, new):
        match.in_flight = servers.requests_in_flight(new[0]) or None
    if bound := servers.client_bound(old, new):
        match.client_bound = True
        match.notes.append(bound)
        _clear_verdicts(match)
    measures = [match.throughput, match.latency_p50_ms, *match.capacity.values()]
    # A longer wait for the first token can buy a quicker pace, so neither time alone is a gain.
    measures += [time for time in match.token_times_ms.values() if time.verdict != BETTER]
    verdicts = [measure.verdict for measure in measures if measure]
    if match.latency_tail_ms and match.latency_tail_ms.verdict != BETTER:
        verdicts.append(match.latency_tail_ms.verdict)
    if failed := servers.failures(old, new, threshold):
        match.failures = Failures(verdict=failed[0], old=failed[1], new=failed[2])
        verdicts.append(match.failures.verdict)
    match.verdict = overall(verdicts)
    if not (match.latency_p50_ms or match.latency_tail_ms or match.capacity):
        usual = "Latency was not judged; give both sides a target, such as --p99 200ms."
        _withhold(match, servers.unlike_load(old, new) or usual)
    elif generates(new[0]) and not (match.token_times_ms or match.capacity):
        _withhold(match, "Some trials had no whole request, and so no TTFT; raise --duration.")


def check_settled(match: Match, side: str, case: Case, settings: Mapping[str, Any]) -> None:
    """Give no verdict on figures that are the means of a changing rate."""
    if described := settling.proven_change(case, settings):
        _discard(match, f"{side} had not settled: {described}. Give a --warmup, such as 30s.")


def _discard(match: Match, reason: str) -> None:
    """Take back the verdicts on a match's speed, since something besides the change moved that."""
    if match.throughput:
        _clear_verdicts(match)
        match.verdict = match.failures.verdict if match.failures else UNKNOWN
        _withhold(match, reason)


def _clear_verdicts(match: Match) -> None:
    match.is_spoilt = True
    for figure in match.changes.values():
        figure.verdict, figure.more_trials, figure.runs = UNKNOWN, None, None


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
    match.setup = full_name(new[0])
    match.of_servers = is_users_server(new[0])
    match.unit = "requests/s" if new[0].has_parts or match.of_servers else new[0].unit
    broken = [case for case in new if case.error and not settling.is_withheld(case)]
    sides = [_measured(old), _measured(new)]
    named = [("OLD", case) for case in old] + [("NEW", case) for case in new]
    withheld = {name: case.error for name, case in named if settling.is_withheld(case)}
    if broken and all(case.status == "ok" for case in old):
        match.verdict = WORSE
        first_line = (broken[0].error or "").partition("\n")[0]
        match.notes.append(f"It now fails: {first_line}")
    elif withheld:
        match.notes += [f"In {name}, {error}." for name, error in withheld.items()]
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
    threshold = servers.diluted(threshold, before, match.notes)
    match.throughput = change.in_throughput(before, after, threshold, noise)
    is_timed = all(case.latency_ms and case.latency_ms.p50 for case in before + after)
    if is_timed and not servers.unlike_load(before, after):
        match.latency_p50_ms = change.in_latency(before, after, threshold, noise)
        for name, medians in tokens.medians_ms(before + after).items():
            was, now = medians[: len(before)], medians[len(before) :]
            match.token_times_ms[name] = change.in_medians(was, now, threshold, noise)
    # A language model's peak has too few requests for a tail, and its limit judges the slow ones.
    has_limit = all(generates(case) and case.capacity for case in before + after)
    if before[0].has_parts:
        _add_worst_tail_of_parts(match, before, after, threshold, noise)
    elif not (servers.unlike_load(before, after) or has_limit):
        add_tail(match, tails.between_runs(before, after, threshold, noise), before, after)
    if len({case.model_digest for case in before + after}) > 1:
        what = "The model's content, or its inputs,"
        if is_users_server(before[0]):
            what = "The servers' commands, addresses, files or variables"
        match.notes.append(f"{what} differ.")
    met = (capacity for case in before for capacity in case.capacity if capacity.rate)
    targets = dict.fromkeys(capacity.target for capacity in met)
    for target in targets:
        limits = [_limits(side, target) for side in (before, after)]
        if all(limits):
            match.capacity[target] = change.in_capacity(limits[0], limits[1], threshold, noise)
    judge(match, before, after, threshold)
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
    if is_users_server(side[0]):  # What was proven of a server depends on the time that it had.
        return [capacity for capacity in met if capacity.predicted]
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
    elif target not in match.capacity and after and is_users_server(new[0]):
        _withhold(match, f"No load came near one side's limit for {target}, so that is unknown.")
    elif target not in match.capacity:
        _withhold(match, f"Only one side has a limit for {target}; give both sides that target.")

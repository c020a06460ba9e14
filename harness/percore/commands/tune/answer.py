"""The sentences that a search ends with."""

from __future__ import annotations

import shlex

from percore import text
from percore.analysis.servers import at_least
from percore.capacity import sentences
from percore.capacity.trial_capacity import meets_target
from percore.commands.tune import agreement_report, finals, language_model_report, trials
from percore.instance_types.served import generates
from percore.reports.sections import verdict
from percore.reports.sections.setup import described, full_name
from percore.results.models import Capacity, Case, Result
from percore.settings.from_result import settings_of_case
from percore.settings.load import LoadSettings
from percore.settings.table import Settings
from percore.settings.words import words_for
from percore.targets import targets_in

SIMULATED = "These limits come from a simulation. The best set-up was then tested with real load."


def answer(result: Result) -> str:
    """Return the best set-up's rate, what it is, and its gain over the default."""
    pick, target = result.pick, target_of(result)
    if not pick or not pick.throughput or (target and not may_meet_target(pick)):
        return _no_answer(result, target)
    setup = _in_words(pick, result)
    rate = f"gives {at_least(pick)}{text.number(pick.throughput.mean)} {pick.unit} at its peak"
    doubt = verdict.roughness(pick.throughput)
    if target and pick.capacity:
        [capacity] = pick.capacity
        if not capacity.rate:
            return (
                f"{target} was not met under real load by the most promising set-up ({setup}).\n"
                "Give a looser target, or a larger --budget."
            )
        rate = sentences.serves(capacity, pick.unit)
        doubt = f"Its limit is {sentences.limit_in_words(capacity)}."
        if generates(pick):
            doubt = language_model_report.limit_of(pick)
        if generates(pick) and not capacity.confirmed:  # Its `rate` is only the limit's low end.
            rate = (
                f"may serve about {text.number(capacity.limit_rate, 2)} {pick.unit} with {target}"
            )
            doubt += f"\nNo rate is proven. {_how_to_prove(capacity)}"
        if capacity.confirmed and sentences.is_loose(capacity):
            doubt += "\nA larger --budget could prove a higher rate."
        doubt += f"\n{sentences.without_client(pick, capacity)}"
    elif target and result.status == "complete" and result.settings.get("proves", True):
        doubt += f"\nNo time was left to try {target} under real load; give a larger --budget."
    lead = "The best set-up found" if result.status == "complete" else "The best set-up so far"
    if result.search and (untried := result.search.obvious_untried):
        verb = "were" if untried[1:] else "was"
        lead = f"There is no winner, since {text.listed(untried)} {verb} not tried.\n"
        lead += "The fastest of the others"
    others = rivals(result)
    opening = f"{lead} {rate}.\nIt is {setup}."
    if generates(pick):  # The user has come for its settings, such as the number of slots.
        opening = f"{lead} is {setup}.\nIt {rate}."
    lines = [
        opening,
        doubt.strip(),
        _gain(result, pick, target),
        f"{text.counted(len(others), 'other set-up')} may be as good." if others else "",
        agreement_report.sentence(result, pick),
    ]
    return "\n".join(filter(None, lines))


def _how_to_prove(capacity: Capacity) -> str:
    if not capacity.confirm_s:
        return "To prove one, give a larger --budget."
    budget = f"--budget {sentences.budget_to_prove_s(capacity) / 60:.0f}m"
    return f"To prove one, run `percore load` on this set-up with {budget}."


def _in_words(case: Case, result: Result) -> str:
    """Describe a set-up, with its model's file if the search had several."""
    names = text.short_names(
        other.model for other in result.cases if other.has_parts == case.has_parts
    )
    setup = described(case, result)
    return f"{setup}, with {names[case.model]}" if len(names) > 1 else setup


def may_meet_target(case: Case) -> bool:
    """Return whether a case's trials, or for a server its real load, let it meet the target."""
    return meets_target(case) or bool(finals.loaded_limit(case))


def rivals(result: Result) -> list[Case]:
    """Return the finalists that could not be told from the pick."""
    if result.pick and generates(result.pick):
        return finals.not_beaten(result.cases, result.pick, result.search)
    close = (case for case in result.cases if case.standing in ("tied", "undecided"))
    return [case for case in close if case is not result.pick] if result.pick else []


def usable_pick(result: Result) -> Case | None:
    """Return the search's pick, unless it has no rate that meets the target."""
    pick = result.pick
    if not pick or not pick.throughput:
        return None
    is_met = may_meet_target(pick) and all(capacity.rate for capacity in pick.capacity)
    return pick if is_met or not target_of(result) else None


def command_to_repeat(result: Result, pick: Case) -> str:
    """Return the command that measures the pick alone, for long enough to prove its limit."""
    settings = settings_of_case(result, pick)
    for loose in filter(sentences.is_loose, pick.capacity):
        settings["budget"] = sentences.budget_to_prove_s(loose)
    words = words_for(LoadSettings if target_of(result) else Settings, settings)
    return shlex.join(["percore", *words])


def _slowest_call(case: Case) -> float:
    """Return the median call of a case, or of its slowest part; or 0 if it is unknown."""
    calls_ms = (trials.lone_ms(m, m.latency_ms.p50) for m in case.models if m.latency_ms)
    return max(calls_ms, default=0)


def default_of(result: Result) -> Case:
    """Return the case that is the runtime's default."""
    assert result.search
    return next(case for case in result.cases if case.id == result.search.default)


def target_of(result: Result) -> str | None:
    """Return the search's latency target, if it has one."""
    return next(map(str, targets_in(result.settings)), None)


def _no_answer(result: Result, target: str | None) -> str:
    if result.status != "complete":
        return "The search was interrupted before its finalists were measured."
    if target and generates(result.cases[0]):
        return language_model_report.no_answer(result, target)
    measured = (case for case in result.cases if case.role == "measurement")
    timed = [(call_ms, full_name(case)) for case in measured if (call_ms := _slowest_call(case))]
    if not (target and timed):
        return "No set-up could be measured."
    (call_ms, label), default = min(timed), default_of(result)
    line = (
        f"No set-up that was tried meets {target}: the quickest is {label}, whose calls take "
        f"{text.number(call_ms, 3)} ms at the median with no queue at all."
    )
    if default.role != "measurement" and meets_target(default):
        line += f" Your lists leave out {full_name(default)}, which does meet it."
    return f"{line}\nGive a looser target, or try a smaller model or a faster machine."


def _gain(result: Result, pick: Case, target: str | None) -> str:
    """Say how the pick compares with the default."""
    if generates(pick) and pick.capacity:
        return ""
    default = default_of(result)
    what = "the even division" if default.has_parts else "the runtime's default"
    if default.has_parts and (default.shares_workers or result.settings.get("layout")):
        what = "the first set-up"
    if default.server:
        what = "the plainest set-up"
    name = f"{what} ({_in_words(default, result)})"
    if default.server == "url":
        return "A URL has nothing to search."
    if default is pick:
        return f"That is {what}."
    if not (gain := pick.speedup):
        return f"It ran where {name} failed."
    if target and not may_meet_target(default):
        return f"{name[0].upper()}{name[1:]} cannot meet the target."
    # Real load corrects only the pick's limit, and servers' limits are not found side by side.
    basis = "At its peak" if pick.server else "In simulation"
    return f"{verdict.comparison(gain, name, basis if target else '')}."

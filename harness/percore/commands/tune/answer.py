"""The sentences that a search ends with."""

from __future__ import annotations

import shlex

from percore import text
from percore.capacity import sentences
from percore.capacity.trial_capacity import meets_target
from percore.commands.tune import agreement_report, finals, language_model_report, trials
from percore.instance_types.best_case import with_interval
from percore.instance_types.served import generates
from percore.reports.sections import run, verdict
from percore.results.figures import Estimate
from percore.results.models import Case, Result
from percore.settings.from_result import settings_of_case
from percore.settings.load import LoadSettings
from percore.settings.table import Settings
from percore.settings.words import words_for
from percore.targets import targets_in

SIMULATED = "These limits are all simulated alike, before real load corrects that of the best."


def answer(result: Result) -> str:
    """Return the set-up, its rate and its gain over the default, with a line for each."""
    pick, target = result.pick, target_of(result)
    if not pick or not pick.throughput or (target and not may_meet_target(pick)):
        return _no_answer(result, target)
    setup = pick.label
    if pick.max_wait_s:
        setup += f" with a wait of {text.duration(pick.max_wait_s)}"
    rate = f"It gives {_with_interval(pick.throughput, pick.unit)}"
    if target and pick.capacity:
        [capacity] = pick.capacity
        if not capacity.rate:
            return (
                f"{target} was not met under real load by {setup}, the most promising set-up.\n"
                "Give a looser target, or a larger --budget."
            )
        amount = _with_interval(with_interval(pick.throughput, capacity), pick.unit)
        if generates(pick):  # Its rate is the low end of its limit's interval already.
            amount = f"{text.number(capacity.rate, 3)} {pick.unit}"
        within = f"with {target}" if capacity.attainment else f"within {target}"
        rate = f"It should serve {amount} {within}. {sentences.UNPROVEN}"
        if capacity.confirmed:
            amount = f"{text.number(capacity.rate, 3)} {pick.unit}"
            rate = f"It serves at least {amount} {within}, proven by real load"
            if sentences.is_loose(capacity):
                rate += " in the time given"
    elif target:
        rate += " at its peak"
        if result.status == "complete" and result.settings.get("proves", True):
            rate += f". No time was left to try {target} under real load; give a larger --budget"
    lead = "The best set-up found" if result.status == "complete" else "The best set-up so far"
    if result.search and (untried := result.search.obvious_untried):
        verb = "were" if untried[1:] else "was"
        lead = f"There is no winner, since {text.listed(untried)} {verb} not tried.\n"
        lead += "The fastest of the others"
    if others := rivals(result):
        setup += f", though {text.counted(len(others), 'other')} may be as good"
    lines = f"{lead} is {setup}.\n{rate}.\n{_gain(result, pick, target)}."
    return f"{lines}\n{agreement_report.sentence(result, pick)}".rstrip()


def may_meet_target(case: Case) -> bool:
    """Return whether a case's trials, or for a server its real load, let it meet the target."""
    return meets_target(case) or bool(finals.loaded_limit(case))


def rivals(result: Result) -> list[Case]:
    """Return the finalists that could not be told from the pick."""
    if result.pick and generates(result.pick):
        return finals.not_beaten(result.cases, result.pick)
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
    timed = [(call_ms, case.label) for case in measured if (call_ms := _slowest_call(case))]
    if not (target and timed):
        return "No set-up could be measured."
    (call_ms, label), default = min(timed), default_of(result)
    line = (
        f"No set-up that was tried meets {target}: the quickest is {label}, whose calls take "
        f"{text.number(call_ms, 3)} ms at the median with no queue at all."
    )
    if default.role != "measurement" and meets_target(default):
        line += f" Your lists leave out {default.label}, which does meet it."
    return f"{line}\nGive a looser target, or try a smaller model or a faster machine."


def _gain(result: Result, pick: Case, target: str | None) -> str:
    """Say how the pick compares with the default."""
    if generates(pick) and pick.capacity:
        return language_model_report.limit_of(pick)
    default = default_of(result)
    what = "the even division" if default.has_parts else "the runtime's default"
    if default.has_parts and (default.shares_workers or result.settings.get("layout")):
        what = "the first set-up"
    if default.server:
        what = "the plainest set-up"
    name = f"{what} ({default.label})"
    limit = "".join(
        f"Its limit is {sentences.limit_in_words(capacity)}.\n" for capacity in pick.capacity
    )
    if default.server == "url":
        return f"{limit}A URL has nothing to search"
    if default is pick:
        return f"{limit}It is {what}"
    if not (gain := pick.speedup):
        return f"{limit}It ran where {name} failed"
    if target and not may_meet_target(default):
        return f"{limit}{name[0].upper()}{name[1:]} cannot meet the target"
    bounds = f" ({gain.low:.2f} to {gain.high:.2f})" if gain.low and gain.high else ""
    rate, baseline = finals.mean_rate(pick), finals.mean_rate(default)
    doubt = verdict.pairing(gain.mean, rate, baseline)
    if gain.low and gain.low <= 1:
        doubt += ", so it may be no faster"
    if target and pick.server:  # Their limits were not found side by side, as their peaks were.
        return f"{limit}Its peak is {gain.mean:.2f}x{bounds} that of {name}{doubt}"
    if target:  # Real load has corrected only the pick's limit, so that would be no fair ratio.
        return (
            f"{limit}Simulated alike, it serves {gain.mean:.2f}x{bounds} as much as {name}{doubt}"
        )
    return f"That is {gain.mean:.2f}x{bounds} the {text.number(baseline, 4)} of {name}{doubt}"


def _with_interval(rate: Estimate, unit: str) -> str:
    bounds = f" ({run.interval(rate)})" if rate.high else ""
    return f"{text.number(rate.mean)} {unit}{bounds}"

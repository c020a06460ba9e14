"""Matches old cases with new ones, and gives the gate its verdict."""

from __future__ import annotations

from percore import text
from percore.analysis.regression.change import (
    BETTER,
    SAME,
    UNKNOWN,
    WORSE,
    Change,
    in_latency,
    in_throughput,
)
from percore.errors import UsageError
from percore.results.models import Case, Record, Result
from percore.settings.conditions import like_figures
from percore.sizes import mix

_HOST = (
    "instance_type", "cpu", "architecture", "online_cpus", "cpu_quota", "devices", "power_mode",
    "kernel",
)  # fmt: skip
_Side = dict[tuple[str, str, str], list[Case]]  # Each `like_figures` key has a case from each file.


class Match(Record):
    """One case that both sides have, and how it changed."""

    id: str
    model: str
    label: str
    verdict: str
    unit: str = "items/s"
    throughput: Change | None = None
    latency_p50_ms: Change | None = None
    notes: list[str] = []


class Comparison(Record):
    """Old results against new ones: the overall verdict, and each case's."""

    verdict: str
    threshold: float
    unfinished: bool = False  # A new run was cut short, so it cannot pass.
    cases: list[Match]
    only_old: list[str] = []
    only_new: list[str] = []
    differences: dict[str, tuple[str, str]] = {}  # These are in the host and the versions.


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
    if unfinished:
        verdicts.append(UNKNOWN)
    return Comparison(
        verdict=_overall(verdicts),
        unfinished=unfinished,
        threshold=threshold,
        cases=matches,
        only_old=only_old,
        only_new=only_new,
        differences=_differences(old, new),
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
        parts = [f"{case.backend} {case.layout}", f"batch {case.batch}", flags]
        if case.sizes:
            parts += [mix.described(case.sizes), f"buckets {case.bucketing}", case.batching or ""]
        if any(id == case.id and other != timing for id, other, _ in other_side):
            parts.append(f"{timing} timing")
        names.append(f"{case.model} ({', '.join(filter(None, parts))})")
    return names


def _overall(verdicts: list[str]) -> str:
    return next(verdict for verdict in (WORSE, UNKNOWN, BETTER, SAME) if verdict in verdicts)


def _match(old: list[Case], new: list[Case], threshold: float, noise: float | None) -> Match:
    match = Match(id=old[0].id, model=new[0].model, label=new[0].label, verdict=UNKNOWN)
    match.unit = "requests/s" if new[0].parts else match.unit
    before, after = sides = [
        [case for case in side if case.status == "ok" and case.throughput] for side in (old, new)
    ]
    broken = [case for case in new if case.error]
    if broken and all(case.status == "ok" for case in old):
        match.verdict = WORSE
        first_line = (broken[0].error or "").partition("\n")[0]
        match.notes.append(f"It now fails: {first_line}")
        return match
    if not all(sides):
        if all(case.status == "skipped" and case.error for case in old + new):
            match.verdict = SAME  # The runtime declines this operator, as it did before.
        elif after and all(case.error for case in old):
            match.verdict = BETTER
        lacking = [name for name, side in zip(("OLD", "NEW"), sides, strict=True) if not side]
        match.notes.append(f"It was not measured in {' or '.join(lacking)}.")
        return match
    every = before + after
    match.throughput = in_throughput(before, after, threshold, noise)
    if all(case.latency_ms and case.latency_ms.p50 for case in every):
        match.latency_p50_ms = in_latency(before, after, threshold, noise)
    match.verdict = _overall(
        [change.verdict for change in (match.throughput, match.latency_p50_ms) if change]
    )
    if len({case.model_digest for case in every}) > 1:
        match.notes.append("The model's content, or its inputs, differ.")
    met = {capacity.target for case in before for capacity in case.capacity if capacity.rate}
    if lost := met & {
        capacity.target for case in after for capacity in case.capacity if not capacity.rate
    }:
        match.verdict = WORSE
        match.notes.append(f"It no longer meets {text.listed(sorted(lost))}.")
    elif met:
        match.notes.append("The rates that meet its latency targets are not compared.")
    return match


def _differences(old: list[Result], new: list[Result]) -> dict[str, tuple[str, str]]:
    facts = [
        [
            {name: getattr(result.host, name) for name in _HOST} | result.host.versions
            for result in side
        ]
        for side in (old, new)
    ]
    differences = {}
    for name in dict.fromkeys(name for side in facts for of_file in side for name in of_file):
        before, after = (
            ", ".join(sorted({str(of_file.get(name) or "-") for of_file in side})) for side in facts
        )
        if before != after:
            differences[name] = before, after
    return differences

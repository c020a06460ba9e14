"""Which part of a case slows which, and what two workers share that costs them time."""

from __future__ import annotations

import math
from statistics import fmean

from percore import text
from percore.analysis.findings.evidence import Evidence, finding, mean
from percore.analysis.parts import requests_per_s
from percore.analysis.statistics.intervals import log_ratios
from percore.devices.registry import families
from percore.results.models import Case, Finding, Part

PAIR = "2 on "  # The name of an experiment on two workers begins with this.
# On a shared host, a part that nothing disturbs keeps 0.9 of its rate alone or more.
_HURT, _HURT_IN_EVERY_TRIAL, _HURT_IN_ONE_TRIAL = 0.85, 0.92, 0.75
_DIFFERENT = 0.88  # One experiment must give at most this share of another to be told from it.

Cause = tuple[str, str, str]  # It is a finding's code, the cause in words, and the next step.


def beside(part: str, neighbours: str) -> str:
    """Return the name of the experiment that runs one part beside others, or beside other work."""
    return f"{part} beside {neighbours}"


def shared_hardware(evidence: Evidence) -> Finding | None:
    """Report that two workers are slower for sharing something than two that do not."""
    if evidence.case.has_parts or not evidence.lossy or not (pairs := _pair_extremes(evidence)):
        return None
    slow, fast, ratio = pairs
    return finding(
        "shared_hardware",
        f"Two workers {slow} gave {ratio:.0%} of what two gave {fast}.",
        "Leave the workers that share it out with --cores, or make them one with more threads.",
        min(evidence.loss, 1 - ratio),
        ratio=ratio,
    )


def interference(evidence: Evidence) -> list[Finding]:
    """Return a finding for each part that is slower beside the others than alone."""
    case, findings = evidence.case, []
    if case.shares_workers:  # Its parts take turns on purpose.
        return []
    for index, part in enumerate(case.parts):
        if (kept := _kept_if_hurt(case, index)) is None:
            continue
        culprits = _culprits(evidence, index)
        code, cause, step = _cause(evidence, index, culprits, kept)
        names = [case.parts[other].name for other in culprits]
        message = f"{part.name} keeps {kept:.0%} of its rate beside {text.listed(names)}: {cause}."
        findings.append(
            finding(
                code, message, step, _loss(case, part), part=part.name, hurt_by=names, kept=kept
            )
        )
    return findings


def _kept_if_hurt(case: Case, index: int) -> float | None:
    """Return the share of its rate alone that a part keeps, if the loss is beyond noise."""
    turns = [trial.parts[index] for trial in case.trials]
    shares = [turn.throughput / turn.alone_throughput for turn in turns if turn.alone_throughput]
    if not shares:
        return None
    limit = _HURT if shares[1:] else _HURT_IN_ONE_TRIAL
    return fmean(shares) if fmean(shares) < limit and max(shares) < _HURT_IN_EVERY_TRIAL else None


def _loss(case: Case, slowed: Part) -> float:
    """Return the share of the case's rate that is lost because one part is slowed."""
    least_alone = min(
        part.alone_throughput.mean / part.per_request
        for part in case.parts
        if part.alone_throughput
    )
    return max(0.0, 1 - requests_per_s(slowed) / least_alone)


def _culprits(evidence: Evidence, index: int) -> list[int]:
    """Return the parts that slow this one on their own, or all the others if that is not known."""
    parts = evidence.case.parts
    others = [other for other in range(len(parts)) if other != index]
    culprits = []
    for other in others:
        first, second = sorted([index, other])
        pair = evidence.experiments.get(beside(parts[first].name, parts[second].name))
        if pair and _kept_if_hurt(pair, [first, second].index(index)) is not None:
            culprits.append(other)
    return culprits or others


def _cause(evidence: Evidence, index: int, culprits: list[int], kept: float) -> Cause:
    case, part = evidence.case, evidence.case.parts[index]
    # A part that waits for a shared CPU is not asleep, but only some kernels tell the two apart.
    sleeps = _sleeps_more(evidence, index, kept)
    surely_sleeps = sleeps and evidence.usage("waiting") is not None
    for other in culprits:
        if (shared := sorted(_cores(case, index) & _cores(case, other))) and not surely_sleeps:
            step = "Give each model cores of its own, or have every worker serve both in turn."
            return "shared_cores", f"they share {text.listed(shared)}", step
        for family in families().values():
            if collision := family.collision(part, case.parts[other]):
                return collision
    if sleeps:
        cause = "they take turns at a shared resource, and it spends the extra time asleep"
        step = "Look for a lock, a file, a socket or a device that both use."
        return "serialized", cause, evidence.step_for_waiting(kept, step, index)
    if pairs := _pair_extremes(evidence, part.name):
        cause = f"a worker of each {pairs[0]} gave {pairs[2]:.0%} of what they gave {pairs[1]}"
        return "shared_hardware", cause, "Keep the two models apart with --cores A+B."
    computing, streaming = (
        evidence.kept(beside(part.name, work)) for work in ("compute", "memory traffic")
    )
    if computing and streaming and streaming < _DIFFERENT * computing:
        cause = (
            f"they share memory bandwidth or a cache. A worker kept {computing:.0%} of its rate "
            f"beside neighbours that only compute, and {streaming:.0%} beside ones that stream "
            "memory"
        )
        return "memory_bound", cause, "Move less data: a narrower --dtype, or a larger --batch."
    if not evidence.experiments:
        step = "Run `percore diagnose` with the same options."
        return "interference", "the cause is not known", step
    step = "Check `percore doctor` for unread sensors; heat or a power limit would do this."
    return "interference", "no experiment shows why", step


def _cores(case: Case, index: int) -> set[str]:
    """Return a part's devices, and the CPUs that it computes on."""
    cores: set[str] = set()
    for worker in case.workers_of(index):
        on_cpus = worker.core.startswith("cpu")
        devices = worker.devices or [worker.core]
        cores.update([f"cpu:{cpu}" for cpu in worker.cpus] if on_cpus else devices)
    return cores


def _sleeps_more(evidence: Evidence, index: int, kept: float) -> bool:
    """Return whether a part on CPUs spends at least half of its calls' extra time asleep."""
    workers = evidence.case.workers_of(index)
    if not workers[0].core.startswith("cpu"):
        return False

    def asleep(turn: str) -> float:
        busy = mean(evidence.busy(turn, worker.index) for worker in workers)
        return max(0, 1 - (busy or 0))

    return asleep("together") / kept - asleep("alone") >= (1 / kept - 1) / 2


def _pair_extremes(evidence: Evidence, part: str = "") -> tuple[str, str, float] | None:
    """Return where two workers are slowest and where fastest, and the ratio, if it is clear."""
    pairs = {
        name[2:]: case
        for name, case in evidence.experiments.items()
        if name
        and name.startswith(PAIR)
        and (not part or part in (model.name for model in case.parts))
    }
    if len(pairs) < 2:
        return None
    rates = {name: fmean(trial.throughput for trial in pairs[name].trials) for name in pairs}
    slow, *_, fast = sorted(rates, key=rates.__getitem__)
    gaps = log_ratios(pairs[slow], pairs[fast])
    if not gaps or max(gaps) >= 0 or math.exp(fmean(gaps)) > _DIFFERENT:
        return None
    return slow, fast, math.exp(fmean(gaps))

"""Which case of a result is deployed, and the settings that give that case again."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from percore import text
from percore.capacity.trial_capacity import meets_target
from percore.errors import UsageError, unknown
from percore.instance_types import strictness
from percore.reports.sections.setup import with_names
from percore.results.models import Case, Result
from percore.settings import table
from percore.settings.from_result import settings_to_sweep
from percore.settings.load import LoadSettings
from percore.settings.policy import Policy
from percore.settings.table import INCIDENTAL
from percore.settings.toml_file import beside
from percore.targets import PERCENTILES, Target, TokenTarget, targets_in

# These say only how the case was timed.
_TIMING = (
    "duration", "iterations", "trials", "budget", "quick", "slice", "solo", "recompile", "rate",
    "nvtx", "queue", "request", *INCIDENTAL,
)  # fmt: skip
_NOT_RANKED = ("tied", "undecided")


@dataclass(frozen=True)
class DeploySettings(LoadSettings):
    """The settings of the case that is deployed, and of the load that verifies it."""

    kind: ClassVar[str] = "deploy"
    # The result has settled the sizes, and --out names the server's folder.
    policy: ClassVar[Policy] = Policy(notes_chosen_sizes=False, result_flag="--save", serves=True)
    lacks: ClassVar[tuple[str, ...]] = ("resume", "overwrite", "report")

    headroom: float = 0  # The rate to prove is the limit less this share. It has no flag.

    @property
    def offers_rates(self) -> bool:
        return False

    @property
    def has_load(self) -> bool:
        return True


def choose(result: Result, name: str | None) -> tuple[Case, list[str]]:
    """Return the case with that label or id, or else the best, and any warnings about it."""
    if not result.usable_for_planning:
        raise UsageError(
            f"a result of `{result.kind}` has no set-up; give one of run, tune or load"
        )
    case = _named(result, name) if name else _best(result)
    if result.deployed:  # It is the result of --verify, which also has the case without its server.
        if case.error:
            raise UsageError(f"its server failed verification: {case.error.splitlines()[0]}")
        bare = next(other for other in result.cases if other.of == case.id)
        measurement = {"role": "measurement", "of": None, "experiment": None}
        return bare.model_copy(update=measurement), []
    if case.error or not case.throughput:
        cause = (case.error or "it was never measured").partition("\n")[0]
        raise UsageError(f"{case.label} cannot be deployed, as it has no rate: {cause}")
    warnings = [] if result.status == "complete" else ["The result is of an unfinished run."]
    rivals = next(cases for cases in result.by_model().values() if case in cases)
    ties = [rival.label for rival in rivals if rival.standing in _NOT_RANKED and rival != case]
    if case.standing in _NOT_RANKED and ties and not case.capacity:
        state = "tied with" if case.standing == "tied" else "not shown to be faster than"
        warnings.append(f"{case.label} is {state} {text.listed(ties)}; --case chooses another.")
    if result.search and (untried := result.search.obvious_untried) and not name:
        raise UsageError(
            f"the search named no winner, since it did not try {text.listed(untried)}; give tune a "
            f"larger budget, or deploy its leader anyway with --case {case.id}"
        )
    if case.standing == "screened":
        warnings.append(f"{case.label} was measured only briefly, so its rate is rough.")
    return case, warnings


def settings_of(result: Result, case: Case, file: str | None) -> dict[str, Any]:
    """Return the parsed settings that give a case, with their paths as seen from here."""
    stored = settings_to_sweep(result, case)
    known = {field.name for field in fields(DeploySettings)} - set(_TIMING)
    if case.server:  # For the user's own server, the requests are the measured work.
        known.add("request")
    folder = os.path.relpath(os.path.join(os.path.dirname(file), result.folder)) if file else ""
    given = {
        name: beside(folder, name, value, DeploySettings) if value else value
        for name, value in stored.items()
        if name in known and value is not None
    }
    return given | {"instance_type": result.host.instance_type}


def targets_met(case: Case, settings: dict[str, Any], p99: str | None) -> dict[str, Any]:
    """Return the latency targets to verify, or refuse a case that is known to miss its own.

    Several limits for one percentile are alternatives, and those that it missed are left out.
    """
    targets = {f"p{n}": settings.get(f"p{n}") or [] for n in PERCENTILES}
    targets |= table.parse({"p99": p99}, DeploySettings)
    for name, limits_s in targets.items():
        percentile = int(name[1:])
        targets[name] = [s for s in limits_s if not _misses(case, Target(percentile, s), settings)]
        if limits_s and not targets[name]:
            raise UsageError(
                f"{case.label} cannot be deployed, as it missed "
                f"{Target(percentile, max(limits_s))}; measure again with a looser target or a "
                "faster set-up, or give a looser --p99 with --verify"
            )
    asked = [target for target in targets_in(settings) if isinstance(target, TokenTarget)]
    missed = [strictness.target_of(c) for c in case.capacity if c.searched and not c.rate]
    if asked and all(any(strictness.implies(t, other) for other in missed) for t in asked):
        raise UsageError(
            f"{case.label} cannot be deployed, as no rate had {asked[-1]}; measure again with a "
            "looser target or a faster set-up"
        )
    return targets


def _misses(case: Case, target: Target, settings: dict[str, Any]) -> bool:
    """Return whether a case was found to miss this target, or a looser one, at every rate."""
    missed = [
        Target(capacity.percentile, capacity.limit_ms / 1e3)
        for capacity in case.capacity
        if not capacity.rate and capacity.percentile and capacity.limit_ms
    ]
    # Before any real load, a search has only each trial's simulation.
    if any(trial.capacity is not None for trial in case.trials) and not meets_target(case):
        missed += targets_in(settings)
    return any(
        other.percentile == target.percentile and other.limit_s >= round(target.limit_s, 9)
        for other in missed
    )


def _named(result: Result, name: str) -> Case:
    cases = [case for case in result.cases if case.role == "measurement"]
    in_reports = {case.id: case.label for case in with_names(result).cases}
    matches = [
        case
        for case in cases
        if name in (case.label, text.case_name(case.model, case.label), in_reports[case.id])
    ]
    # A verified case also goes by the id that it had when it was deployed.
    other_id = result.deployed.case if result.deployed else ""
    matches = matches or [
        case for case in cases if len(name) >= 4 and (case.id.startswith(name) or other_id == name)
    ]
    if not matches:
        raise unknown("--case", name, [case.label for case in cases])
    if matches[1:]:
        choices = [f"{case.id} ({case.model})" for case in matches]
        raise UsageError(f"--case {name} could be {text.listed(choices, last='or')}; give the id")
    return matches[0]


def _best(result: Result) -> Case:
    if result.pick:
        return result.pick
    if len(groups := result.by_model()) != 1:
        choices = [f"{cases[0].id} ({model})" for model, cases in groups.items()]
        raise UsageError(f"choose a model with --case, such as {text.listed(choices, last='or')}")
    [cases] = groups.values()

    def merit(case: Case) -> tuple[bool, float, float]:
        """Rank by whether a latency target is proven, by the rate within it, then by the peak."""
        rate = case.relative or case.throughput
        capacities = [(capacity.confirmed, capacity.rate or 0) for capacity in case.capacity]
        proven, within = min(capacities, default=(False, 0))
        return proven, within, rate.mean if rate and case.is_reported else 0

    return max(cases, key=merit)

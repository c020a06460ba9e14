"""The commands that turn a floor, or a result that gives no count, into an order."""

from __future__ import annotations

import shlex
from typing import Any

from percore.instance_types.obstacles import deploy_command
from percore.instance_types.pooling import MeasuredCase
from percore.reports.sections.next_steps import new_folder
from percore.results.models import Result
from percore.settings.from_result import command_to_measure, settings_to_sweep, words_to_verify
from percore.settings.load import LoadSettings
from percore.settings.words import words_for
from percore.sizes.batching import ARRIVAL, BY_SIZE
from percore.targets import PERCENTILES, USUAL_ATTAINMENT, Target, TokenTarget, targets_in

_FIRST_BUDGET_S = 600.0
# A run for a new latency target does not take these settings from the earlier run.
_TIMING = "duration iterations trials margin budget quick slice solo recompile keep_samples rate"


def can_verify(result: Result, targets: list[Target]) -> bool:
    """Return whether `deploy` would verify these targets. All but a p99 come from the result."""
    known = set(map(str, targets_in(result.settings)))
    return all(_p99([target]) or str(target) in known for target in targets)


def command_to_order(measured: MeasuredCase, targets: list[Target]) -> str:
    """Return the `deploy` command that verifies a case, or the measurement that must come first."""
    changes: dict[str, Any] = {"random_weights": False} if measured.case.random_weights else {}
    if any(record.batching == BY_SIZE and record.batch > 1 for record in measured.case.models):
        changes["batching"] = [ARRIVAL]
    if changes:
        settings = measured.result.settings
        parts = [
            {name: value for name, value in part.items() if name not in changes}
            for part in settings.get("parts") or []
        ]
        # A search takes only one target, and a plain run takes none.
        if len(targets) == 1 or (targets and not measured.result.search):
            changes |= _target_settings(targets)
        return command_to_measure(measured.result, {**settings, **changes, "parts": parts})
    if not can_verify(measured.result, targets):
        return load_command(measured.result, targets)
    flags = ["--case", measured.case.id, *_latency_flags(measured.result, targets)]
    return deploy_command(measured.file, new_folder(), *flags)


def load_command(result: Result, targets: list[Target], budget_s: float = _FIRST_BUDGET_S) -> str:
    """Return the command that would find the capacities of a result's cases under some limits.

    It repeats the whole sweep, since the split with the best peak need not have the best latency.
    """
    # `deploy` has a flag only for p99, so `load` must first find any other percentile.
    if result.deployed and can_verify(result, targets):
        flags = ["--budget", f"{budget_s / 60:g}m", *_latency_flags(result, targets)]
        return shlex.join(["percore", *words_to_verify(result.deployed), *flags])
    settings = settings_to_sweep(result) | dict.fromkeys(_TIMING.split())
    settings |= _target_settings(targets)
    settings.setdefault("models", list(dict.fromkeys(case.model for case in result.cases)))
    settings |= {"budget": budget_s, "instance_type": result.host.instance_type}
    return shlex.join(["percore", *words_for(LoadSettings, settings)])


def _target_settings(targets: list[Target]) -> dict[str, Any]:
    """Return the settings that give these latency targets, and no others."""
    settings: dict[str, Any] = {f"p{n}": [] for n in PERCENTILES}
    settings |= {"ttft": [], "tpot": [], "attainment": USUAL_ATTAINMENT}
    for target in targets:
        if isinstance(target, TokenTarget):
            settings |= {name: [limit_s] for name, limit_s in target.limits_s.items()}
            settings["attainment"] = target.attainment
        else:
            settings[f"p{target.percentile}"] = [target.limit_s]
    return settings


def _latency_flags(result: Result, targets: list[Target]) -> list[str]:
    """Return the flags that `deploy --verify` needs for these targets."""
    return _p99(targets) + (["--side-by-side"] if result.settings.get("side_by_side") else [])


def _p99(targets: list[Target]) -> list[str]:
    for target in targets:
        if target.percentile == 99 and not isinstance(target, TokenTarget):
            return ["--p99", f"{target.limit_s * 1e3:g}ms"]
    return []

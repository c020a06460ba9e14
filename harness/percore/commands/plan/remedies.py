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
from percore.targets import PERCENTILES, targets_in

_FIRST_BUDGET_S = 600.0
# A run for a new latency target does not take these settings from the earlier run.
_TIMING = "duration iterations trials margin budget quick slice solo recompile keep_samples rate"


def can_verify(result: Result, limits_ms: dict[int, float]) -> bool:
    """Return whether `deploy` would verify these limits. It takes all but a p99 from the result."""
    known = {
        (target.percentile, round(target.limit_s * 1e3, 6))
        for target in targets_in(result.settings)
    }
    return all(limit[0] == 99 or limit in known for limit in limits_ms.items())


def command_to_order(measured: MeasuredCase, limits_ms: dict[int, float]) -> str:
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
        if len(limits_ms) == 1 or (limits_ms and not measured.result.search):
            changes |= _target_settings(limits_ms)
        return command_to_measure(measured.result, {**settings, **changes, "parts": parts})
    if not can_verify(measured.result, limits_ms):
        return load_command(measured.result, limits_ms)
    return deploy_command(measured.file, new_folder(), "--case", measured.case.id, *_p99(limits_ms))


def load_command(
    result: Result, limits_ms: dict[int, float], budget_s: float = _FIRST_BUDGET_S
) -> str:
    """Return the command that would find the capacities of a result's cases under some limits.

    It repeats the whole sweep, since the split with the best peak need not have the best latency.
    """
    # `deploy` has a flag only for p99, so `load` must first find any other percentile.
    if result.deployed and can_verify(result, limits_ms):
        budget = ["--budget", f"{budget_s / 60:g}m"]
        return shlex.join(["percore", *words_to_verify(result.deployed), *budget, *_p99(limits_ms)])
    settings = settings_to_sweep(result) | dict.fromkeys(_TIMING.split())
    settings |= _target_settings(limits_ms)
    settings.setdefault("models", list(dict.fromkeys(case.model for case in result.cases)))
    settings |= {"budget": budget_s, "instance_type": result.host.instance_type}
    return shlex.join(["percore", *words_for(LoadSettings, settings)])


def _target_settings(limits_ms: dict[int, float]) -> dict[str, list[float]]:
    """Return the settings that give these latency targets, and no others."""
    return {f"p{n}": [limits_ms[n] / 1e3] if n in limits_ms else [] for n in PERCENTILES}


def _p99(limits_ms: dict[int, float]) -> list[str]:
    return ["--p99", f"{limits_ms[99]:g}ms"] if 99 in limits_ms else []

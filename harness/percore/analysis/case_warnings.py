"""What a case's own trials show about the conditions that its figures hold for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from percore import text
from percore.analysis import by_size, parts, servers, settling, solo_turns
from percore.devices.registry import families_of
from percore.results.models import Case


def case_warnings(case: Case, settings: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each condition that a reader of a case's figures must know."""
    warnings = parts.remarks(case, _runtime_warnings)
    warnings += servers.warnings(case)
    warnings += [warning for model in case.models for warning in by_size.untimed(model)]
    if (sign := settling.cold_start(case)) and settling.is_reported(case, settings):
        warnings.append(
            f"It was not yet warm: {sign}. For the settled rate, give a longer --warmup."
        )
    if gain := case.rest_gain:
        warnings.append(
            f"It runs {gain.rested / gain.sustained - 1:.0%} faster just after a rest, as with a "
            "power limit, a quota that refills or a prefetch queue. Its figures are for unbroken "
            "running, with nothing saved up."
        )
    if busy := solo_turns.disturbed_by(case):
        warnings.append(
            f"Resting workers on {text.listed(busy)} kept shared CPUs busy, so none could be "
            "timed alone, and the efficiency is unknown. For that, run no more workers than CPUs."
        )
    return warnings


def _runtime_warnings(case: Case) -> list[str]:
    warnings: list[str] = list(case.effective.get("warnings", []))
    used = case.effective.get("precision")
    if used and case.dtype and used != case.dtype:
        warnings.append(f"The model is {case.dtype}, and the runtime computes in {used}.")
    if case.effective.get("timing_only"):
        warnings.append(
            "INT8 for timing only: its scales are made up, so it cannot be deployed. --inputs "
            "calibrates them."
        )
    for family in families_of(case.cores):
        warnings += family.case_warnings(case)
    return warnings

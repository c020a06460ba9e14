"""The settings and the commands that measure a saved result's cases again."""

from __future__ import annotations

import shlex
from typing import Any

from percore import text
from percore.results.models import Case, Deployed, Result
from percore.results.sizes import Sized
from percore.settings.load import LoadSettings, TargetSettings
from percore.settings.parts import IN_STEP, overlaid
from percore.settings.table import Effect, Settings
from percore.settings.words import as_argument, words_for
from percore.targets import PERCENTILES, targets_in

# The command that repeats a case has every setting that changes its figure and is not the case's
# own, and also these, which say what the work is, where it runs and how it is checked.
_ALSO_CARRIED_OVER = (
    "shape", "batch_axis", "sizes", "check", "reference", "skip_output", "oversubscribe", "python",
    "ready", "instance_type", "ttft", "tpot", "attainment", "side_by_side",
    *(f"p{percentile}" for percentile in PERCENTILES),
)  # fmt: skip


def buckets_of(sized: Sized) -> str:
    """Return the buckets as they would be typed."""
    return "/".join(map(text.shape, sized.bucket_shapes)) or "none"


def settings_of_case(result: Result, case: Case) -> dict[str, Any]:
    """Return the settings with which `run`, or `load`, measures one case of a search."""
    assert result.search
    settings: dict[str, Any] = {
        name: result.settings.get(name)
        for name, setting in TargetSettings.offered().items()
        if name in _ALSO_CARRIED_OVER or setting.metadata["effect"] in (Effect.FIGURE, Effect.WORK)
    }
    settings |= {**result.search.setups[case.id].settings, "max_wait": case.max_wait_s}
    if case.has_parts:
        settings["parts"] = overlaid(result.settings.get("parts"), settings["parts"], IN_STEP)
        shared = ("models", "together", "per_request", "option", "compiler_args")
        settings |= {name: result.settings.get(name) for name in shared}
    return {**settings, "buckets": [buckets_of(case)]} if case.buckets else settings


def settings_to_sweep(result: Result, case: Case | None = None) -> dict[str, Any]:
    """Return the settings that repeat a result; for a search, those of `case` or of its pick."""
    if not result.search:
        return dict(result.settings)
    if case:  # Its id depends on how its buckets were asked for.
        buckets = {"buckets": [case.bucketing]} if case.bucketing else {}
        return settings_of_case(result, case) | buckets
    shown = result.pick or next(iter(result.cases), None)
    return settings_of_case(result, shown) if shown else {}


def command_to_measure(result: Result, settings: dict[str, Any]) -> str:
    """Return the command that made a result, with other settings."""
    takes_targets = bool(targets_in(settings)) if result.deployed else "arrivals" in settings
    if "arrivals" in settings:  # A command that takes a target keeps its samples unasked.
        settings = {**settings, "keep_samples": False}
    if result.deployed:  # Only its server took those.
        settings = {**settings, "request": None}
    sweep, *flags = words_for(LoadSettings if takes_targets else Settings, settings)
    # `deploy` can only repeat the case that it was given.
    return shlex.join(["percore", sweep if result.deployed else result.kind, *flags])


def words_to_verify(deployed: Deployed) -> list[str]:
    """Return the words after `percore` that measure a deployed folder's server again."""
    file, folder = map(as_argument, (deployed.result or "RESULT", deployed.folder))
    flags = ["--case", deployed.case]
    if deployed.target not in ("local", "litserve"):  # An earlier release called it the latter.
        flags += ["--for", deployed.target]
    flags += ["--request", as_argument(deployed.request)] if deployed.request else []
    return ["deploy", file, *flags, "--out", folder, "--verify"]

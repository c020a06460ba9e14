"""Fits several parts into one worker process, or says why they cannot share one."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

from percore.artifacts.prepared import PreparedCalls, PreparedPart
from percore.sizes.padding import ONE_SHAPE

_OWN_WORKERS = "give each model its own workers, with + in --layout or --cores"


def fit(parts: list[PreparedPart]) -> None:
    """Set parts up to take turns in one worker. If two conflict, set the first part's error."""
    for part in parts:
        part.calls = part.calls or PreparedCalls(ONE_SHAPE, serves=False)
    for first, second in combinations(parts, 2):
        if (conflict := _conflict(first, second)) and not parts[0].error:
            names = f"{first.spec.name} and {second.spec.name}"
            parts[0].error = f"one worker cannot serve both {names}, as {conflict}; {_OWN_WORKERS}"


def _conflict(first: PreparedPart, second: PreparedPart) -> str | None:
    """Return why two parts cannot run in one process, or None if they can."""
    if len({part.spec.backend.plugin for part in (first, second)} - {None}) > 1:
        return "they need different plug-ins"
    if any(part.task.options.get("cast") == "autocast" for part in (first, second)):
        return "autocast would apply to both"
    # A compiler's cache may differ: the first model then only compiles again as it loads.
    place = first.spec.placement.places[0]
    first_values, second_values = (
        part.environment(place, replace(part.task_for(place), artifact=""))
        for part in (first, second)
    )
    differing = [
        name for name, value in first_values.items() if second_values.get(name, value) != value
    ]
    return f"they need different values of {differing[0]}" if differing else None

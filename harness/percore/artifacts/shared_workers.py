"""Fits several parts into one worker process, or says why they cannot share one."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

from percore.artifacts.prepared import PreparedCalls, PreparedPart
from percore.sizes.padding import ONE_SHAPE

_OWN_WORKERS = "give each model its own workers, with + in --layout or --cores"


def fit(parts: list[PreparedPart]) -> None:
    """Give each part calls that can be interleaved; or give the first an error."""
    for part in parts:
        part.calls = part.calls or PreparedCalls(ONE_SHAPE, serves=False)
    for first, second in combinations(parts, 2):
        if (conflict := _conflict(first, second)) and not parts[0].error:
            names = f"{first.spec.name} and {second.spec.name}"
            parts[0].error = f"one worker cannot serve both {names}, as {conflict}; {_OWN_WORKERS}"


def _conflict(first: PreparedPart, second: PreparedPart) -> str | None:
    """Return what the two would need to differ in, though it holds for a whole process."""
    if len({part.spec.backend.plugin for part in (first, second)} - {None}) > 1:
        return "they need different plug-ins"
    if any(part.task.options.get("cast") == "autocast" for part in (first, second)):
        return "autocast would apply to both"
    # A compiler's cache may differ: the first model then only compiles again as it loads.
    place = first.spec.placement.places[0]
    own, other = (
        part.environment(place, replace(part.task_for(place), artifact=""))
        for part in (first, second)
    )
    differing = [name for name in own if other.get(name, own[name]) != own[name]]
    return f"they need different values of {differing[0]}" if differing else None

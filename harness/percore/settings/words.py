"""Settings, as the words of a command."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from percore import text
from percore.settings.parts import IN_STEP, SINGLE, joined
from percore.settings.table import Settings, flag


def words_for(kind: type[Settings], settings: dict[str, Any]) -> list[str]:
    """Return the words that follow `percore`. Settings at their defaults are left out."""
    words, settings = [kind.kind.replace("_", "-")], _fill_parts(settings)
    defaults = kind()
    for name, setting in kind.offered().items():
        value, form = settings.get(name), setting.metadata["form"]
        if value in (None, []) or value == getattr(defaults, name):
            continue
        if name == "models":
            words += map(as_argument, value)
        elif not form:
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += _with_flag(name, _typed(value, form))
    return words + _of_parts(kind, settings.get("parts") or [])


def as_argument(file: str) -> str:
    """Return a file's name in a form that cannot be taken for a flag."""
    return f"./{file}" if file.startswith("-") else file


def _fill_parts(settings: dict[str, Any]) -> dict[str, Any]:
    """Copy a single-valued setting into every part, if any part has a value of its own for it."""
    parts = settings.get("parts") or []
    names = {name for part in parts for name in part if name in SINGLE}
    usual = {name: getattr(Settings(), name) for name in names & {"per_request"}}
    usual |= {name: settings[name] for name in names if settings.get(name) is not None}
    rest = {name: value for name, value in settings.items() if name not in names}
    return {**rest, "parts": [usual | part for part in parts]}


def _of_parts(kind: type[Settings], parts: list[dict[str, Any]]) -> list[str]:
    """Return the flags that join a value for each model with `+`."""
    words: list[str] = []
    for name, setting in kind.offered().items():
        form = setting.metadata["form"]
        if name in IN_STEP:
            entries = [
                "+".join("" if value is None else str(value) for value in entry)
                for entry in joined(Settings(parts=parts), name)
                if {*entry} != {1} or name not in ("per_core", "streams")
            ]
            entries = [",".join(entries)] if entries and name != "cores" else entries
        else:
            by_part = [_typed(part[name], form) if name in part else [] for part in parts]
            entries = list(map("+".join, zip_longest(*by_part, fillvalue="")))
        words += _with_flag(name, entries)
    return words


def _with_flag(name: str, values: list[str]) -> Iterator[str]:
    """Yield a setting's flag before each value, joined to one that looks like a flag itself."""
    for value in values:
        yield from [f"{flag(name)}={value}"] if value.startswith("-") else [flag(name), value]


def _typed(value: Any, form: str) -> list[str]:
    """Return a value for each time that the flag is given."""
    if isinstance(value, dict):
        join = text.shape if "1x128" in form else ",".join
        return [f"{key}={join(members)}" for key, members in value.items()]
    if isinstance(value, list):
        words = [word for member in value for word in _typed(member, form)]
        return [",".join(words)] if form.endswith(",..") else words
    if isinstance(value, float) and form.startswith("TIME"):
        if not value:
            return ["off"]
        if value % 60 == 0:
            return [f"{value / 60:.10g}m"]
        size, unit = (1, "s") if value >= 1 else (1e-3, "ms")
        return [f"{value / size:.10g}{unit}"]
    if isinstance(value, float):
        return [f"{value * 100:g}%" if form == "PERCENT" else f"{value:.10g}"]
    return [str(value)]

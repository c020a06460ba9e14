"""`experiment.toml`: the same settings as the flags, with a list of models."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from percore.errors import UsageError
from percore.inputs import typed_text
from percore.settings import table
from percore_workers.protocol import Refusal
from percore_workers.sources import source_for

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_DISPLACES = {
    "duration": ("iterations",),
    "iterations": ("duration", "slice"),
    "quick": ("duration", "iterations", "trials"),
}


def parsed(typed: dict[str, Any], kind: type[table.Settings]) -> dict[str, Any]:
    """Parse settings, on top of those of an experiment file if one stands for the models."""
    given = table.parse(typed, kind)
    models = given.get("models", [])
    if not any(model.lower().endswith(".toml") for model in models):
        return given
    if len(models) > 1:
        raise UsageError("give one experiment file and no other model; list the models inside it")
    stored = read(models[0], kind)
    flags = {name: value for name, value in given.items() if name != "models"}
    displaced = {other for name in flags for other in _DISPLACES.get(name, ())}
    stored = {name: value for name, value in stored.items() if name not in displaced}
    for name in {"option", "shape", "value"} & set(flags):
        flags[name] = {**stored.get(name, {}), **flags[name]}
    return {**stored, **flags}


def read(path: str, kind: type[table.Settings] = table.Settings) -> dict[str, Any]:
    """Return the parsed settings of an experiment file."""
    try:
        return _parse(typed_text.read(path), path, kind)
    except RecursionError:
        raise UsageError(
            f"{path} nests its lists or tables too deeply; a setting is one value or a plain list"
        ) from None


def _parse(text: str, path: str, kind: type[table.Settings]) -> dict[str, Any]:
    try:
        stored = tomllib.loads(text)
    except ValueError as error:  # Its own error, or Python's for a number of thousands of digits.
        raise UsageError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, as in "
            'duration = "3s", and a path with backslashes needs single ones'
        ) from None
    settings: dict[str, Any] = {}
    for key, value in stored.items():
        try:
            name, setting = table.parse_one(key, value, kind)
            if name in settings:
                raise UsageError(f"'{name}' is set twice")
            settings[name] = beside(os.path.dirname(path), name, setting, kind)
        except (UsageError, Refusal) as error:
            raise UsageError(f"{path}, line {_line_of(key, text)}: {error}") from None
    if not settings.get("models"):
        raise UsageError(f'{path} names no model; begin it with models = ["resnet50"]')
    return settings


def _line_of(key: str, text: str) -> int:
    match = re.search(rf"^[ \t\[\"']*{re.escape(key)}[ \t\"']*[=.\]]", text, re.MULTILINE)
    return text.count("\n", 0, match.start() if match else 0) + 1


def beside(folder: str, name: str, value: Any, kind: type[table.Settings]) -> Any:
    """Return a setting's value, with its paths taken as relative to `folder`."""

    def moved(path: str) -> str:
        return os.path.normpath(os.path.join(folder, path))

    if name == "models":
        return [
            source.at(moved(source.path)) if source.path else source.model
            for source in map(source_for, value)
        ]
    if name == "reference":
        return beside(folder, "models", [value], kind)[0]
    if name in ("report", "send"):
        return list(map(moved, value))
    if name == "out" or (name == "python" and os.sep in value):
        return moved(value)
    return kind.with_paths({name: value}, moved)[name]

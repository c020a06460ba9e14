"""`experiment.toml`: the same settings as the flags, with a list of models."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from percore.errors import UsageError
from percore.readers import typed_text
from percore.settings import parts, secrets, table
from percore_workers.protocol import Refusal
from percore_workers.sources import source_for
from percore_workers.sources.servers import ServerCommand, ServerUrl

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
    """Parse settings, on top of those of an experiment file if one stands for the models.

    Any secrets are replaced by references.
    """
    given = _with_experiment_file(typed, kind)
    if given.get("trace") and given.get("arrivals", given["trace"]) != given["trace"]:
        raise UsageError(
            "--trace gives the arrivals, so leave out --arrivals. To take only its lengths, give "
            "--sizes prompt_tokens=FILE#COLUMN and --sizes output_tokens=FILE#COLUMN"
        )
    return secrets.hidden(kind.with_defaults(given))


def is_experiment_file(model: str) -> bool:
    """Return whether a MODEL names an experiment file. A server's command may end as one does."""
    is_server = ServerCommand.matches(model) or ServerUrl.matches(model)
    return model.lower().endswith(".toml") and not is_server


def _with_experiment_file(typed: dict[str, Any], kind: type[table.Settings]) -> dict[str, Any]:
    models = _parse_only(typed, "models", kind) or []
    if not any(map(is_experiment_file, models)):
        return _parse_flags(typed, kind)
    if len(models) > 1:
        raise UsageError("give one experiment file and no other model; list the models inside it")
    stored = read(models[0], kind)
    flags = {key: value for key, value in typed.items() if table.name_of(key) != "models"}
    if stored.get("together") or _is_together(flags, kind):
        flags = parts.parse(flags, kind, len(stored["models"]))
        stored = _override_parts(flags, stored)
    else:
        flags = _parse_flags(flags, kind)
    displaced = {other for name in flags for other in _DISPLACES.get(name, ())}
    stored = {name: value for name, value in stored.items() if name not in displaced}
    for name in {"option", "shape", "value"} & set(flags):
        flags[name] = {**stored.get(name, {}), **flags[name]}
    return {**stored, **flags}


def _parse_only(typed: dict[str, Any], name: str, kind: type[table.Settings]) -> Any:
    """Parse only the setting of that name, under any of its spellings."""
    given = {key: value for key, value in typed.items() if table.name_of(key) == name}
    return table.parse(given, kind).get(name)


def _is_together(typed: dict[str, Any], kind: type[table.Settings]) -> bool:
    has_tables = any(table.name_of(key) == "parts" and value for key, value in typed.items())
    return "together" in kind.offered() and bool(has_tables or _parse_only(typed, "together", kind))


def _parse_flags(typed: dict[str, Any], kind: type[table.Settings]) -> dict[str, Any]:
    if _is_together(typed, kind):
        return parts.parse(typed, kind)
    parts.refuse_joined(typed)
    return table.parse(typed, kind)


def _override_parts(flags: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Merge a file's parts into `flags`, which win. Return the file's settings that remain."""
    typed = flags["parts"] or [{} for _ in stored["models"]]
    names = {*flags, *(name for part in typed for name in part)} & set(parts.IN_STEP)
    flags["parts"] = parts.overlaid(stored.get("parts"), typed, {*names, *flags})
    return {name: value for name, value in stored.items() if name not in names}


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
    folder = os.path.dirname(path)
    settings: dict[str, Any] = {}
    if _is_together(stored, kind):
        try:
            for name, setting in parts.parse(stored, kind).items():
                settings[name] = beside(folder, name, setting, kind)
        except (UsageError, Refusal) as error:
            raise UsageError(f"{path}: {error}") from None
        stored = {}
    for key, value in stored.items():
        try:
            name, setting = table.parse_one(key, value, kind)
            if name in settings:
                raise UsageError(f"'{name}' is set twice")
            settings[name] = beside(folder, name, setting, kind)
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
    if name == "parts":
        return [{key: beside(folder, key, part[key], kind) for key in part} for part in value]
    if name == "reference":
        return beside(folder, "models", [value], kind)[0]
    if name in ("report", "send"):
        return list(map(moved, value))
    if name == "out" or (name.endswith("python") and os.sep in value):
        return moved(value)
    return kind.with_paths({name: value}, moved)[name]

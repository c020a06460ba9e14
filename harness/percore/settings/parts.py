"""The settings that differ between the models of `--together`.

They are typed with `+` between the models' values, or as a table for each part. Either way they end
up in `Settings.parts`, with a dict for each model. A setting whose list multiplies into cases has a
list in each dict, and the lists go in step: `--batch 1+8,2+16` is `[1, 2]` and `[8, 16]`. None in
such a list is the default. A layout or cores without `+` stays among the run's own settings.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

from percore import text
from percore.errors import UsageError
from percore.settings import table, values
from percore.settings.table import Settings, flag

S = TypeVar("S", bound=Settings)

PLACING = ("layout", "cores")
IN_STEP = (*PLACING, "backend", "per_core", "streams", "batch", "dtype", "buckets", "batching")
_KEYED = ("option", "shape", "value", "sizes")
SINGLE = ("per_request", "inputs", "batch_axis", "reference", "compiler_args", "python")
PER_PART = (*IN_STEP, *_KEYED, *SINGLE, "skip_output")


def parse(given: Mapping[str, Any], kind: type[Settings], count: int = 0) -> dict[str, Any]:
    """Parse the settings of a run of several models: `count`, or else as many as they name."""
    typed = {table.name_of(key): value for key, value in given.items() if value is not None}
    tables = typed.pop("parts", None)
    parsed = table.parse({name: typed[name] for name in typed if name not in PER_PART}, kind)
    if "models" in typed:  # One model may be named twice, which the usual list would drop.
        listed = values.as_list(typed["models"])
        parsed["models"] = [values.checked("MODEL", values.path, model) for model in listed]
    part_tables = _tables(tables, parsed, kind) if tables else []
    parts: list[dict[str, Any]] = [{} for _ in range(count or len(parsed.get("models", [])))]
    for name in (name for name in typed if name in PER_PART):
        if unjoined := _split(name, typed[name], parts, kind):
            parsed |= table.parse({name: unjoined[0] if name in SINGLE else unjoined}, kind)
    for name in set(IN_STEP) & set(chain(*part_tables)):
        for part in parts:  # What is outside the tables is for the parts that do not say.
            part.setdefault(name, [None] if name == "layout" else parsed.get(name, [None]))
        parsed.pop(name, None)
    for part, part_table in zip(parts, part_tables, strict=False):
        part.update(part_table)
    return {**parsed, "together": True, "parts": parts if any(parts) else []}


def of_model(settings: S, index: int) -> S:
    """Return the settings of one model, without those whose lists go in step."""
    part = settings.parts[index] if settings.parts else {}
    overrides = {name: value for name, value in part.items() if name not in IN_STEP}
    for name in set(overrides) & {"option", "shape", "value"}:
        overrides[name] = getattr(settings, name) | overrides[name]
    return replace(settings, **overrides, models=[settings.models[index]], parts=[])


def overlaid(
    old: list[dict[str, Any]] | None, new: list[dict[str, Any]], dropped: Collection[str]
) -> list[dict[str, Any]]:
    """Return each part's `new` settings on top of its `old` ones, less those that are `dropped`."""
    return [
        {name: value for name, value in part.items() if name not in dropped} | override
        for part, override in zip(old or [{}] * len(new), new, strict=True)
    ]


def joined(settings: Settings, name: str) -> list[tuple[Any, ...]]:
    """Return the entries of a setting that have a value, or None, for each model."""
    lists = [part.get(name) or [] for part in settings.parts]
    if not any(map(any, lists)):
        return []
    lengths = list(map(len, lists))
    if any(1 < length < max(lengths) for length in lengths):
        raise UsageError(
            f"the parts list {text.listed(list(map(str, lengths)))} values of {name}; the lists "
            "are paired in order, so give each part the same number, or only one"
        )
    columns = (column if column[1:] else (column or [None]) * max(lengths) for column in lists)
    return list(zip(*columns, strict=True))


def refuse_joined(given: Mapping[str, Any]) -> None:
    """Raise UsageError if values are joined by `+`, which only `--together` allows."""
    for key, value in given.items():
        if table.name_of(key) in (*IN_STEP, "per_request") and "+" in str(value):
            raise UsageError(
                f"{flag(table.name_of(key))}: + joins a value for each of several models; "
                "add --together"
            )


def _tables(tables: Any, parsed: dict[str, Any], kind: type[Settings]) -> list[dict[str, Any]]:
    """Parse a table for each part, and put their models among the settings."""
    if not isinstance(tables, list | tuple) or not all(
        isinstance(part, Mapping) for part in tables
    ):
        raise UsageError("write each part as a table that begins with [[part]]")
    parts = [table.parse(part, kind) for part in tables]
    named = [part.pop("models", []) for part in parts]
    models = [names[0] for names in named if len(names) == 1]
    if len(models or parsed.get("models", [])) != len(parts) or (any(named) and "models" in parsed):
        raise UsageError('name one model in each part, as in model = "x.onnx", and none outside')
    for name in (name for part in parts for name in part if name not in PER_PART):
        raise UsageError(f"'{name}' is the same for all the parts; set it above the first [[part]]")
    parsed["models"] = models or parsed["models"]
    return parts


def _split(name: str, value: Any, parts: list[dict[str, Any]], kind: type[Settings]) -> list[Any]:
    """Add a setting's joined entries to the parts, and return the others."""
    unjoined = []
    for entry in _entries(name, value):
        can_join = isinstance(entry, str) and not os.path.exists(entry)
        pieces = entry.split("+") if can_join else [entry]
        if len(pieces) == 1 or (name == "compiler_args" and len(pieces) != len(parts)):
            unjoined.append(entry)
            continue
        if len(pieces) != len(parts):
            raise UsageError(
                f"{flag(name)} {entry} joins {len(pieces)} values with +, and there "
                f"{'is' if len(parts) == 1 else 'are'} {text.counted(len(parts), 'MODEL')}"
            )
        for part, piece in zip(parts, _with_keys(name, pieces), strict=True):
            _add(part, name, table.parse_one(name, piece, kind)[1] if piece.strip() else None)
    return unjoined


def _entries(name: str, value: Any) -> list[Any]:
    if isinstance(value, Mapping):  # Its values may be joined too.
        if name == "sizes":
            return list(table.parse_one(name, value)[1])
        mark = "x" if name == "shape" else ","
        return [
            f"{key}={mark.join(map(values.word, values.as_list(given)))}"
            for key, given in values.pairs(value, "")
        ]
    entries = values.as_list(value)
    if name in SINGLE and len(entries) > 1:
        return ["+".join(map(values.word, entries))]
    if name not in IN_STEP or name == "cores":
        return entries
    return [
        piece
        for entry in entries
        for piece in (filter(str.strip, entry.split(",")) if isinstance(entry, str) else [entry])
    ]


def _with_keys(name: str, pieces: list[str]) -> list[str]:
    """Give the first piece's key to those that have none: `length=16+128` sets it for both."""
    key, equals, _ = pieces[0].partition("=")
    if name not in _KEYED or not equals:
        return pieces
    return [
        piece
        if "=" in piece or not piece.strip() or piece.lower().endswith(".csv")
        else f"{key}={piece}"
        for piece in pieces
    ]


def _add(part: dict[str, Any], name: str, parsed: Any) -> None:
    if name in IN_STEP:
        part.setdefault(name, []).append(parsed[0] if parsed else None)
    elif isinstance(parsed, dict):
        part[name] = part.get(name, {}) | parsed
    elif isinstance(parsed, list):
        part[name] = part.get(name, []) + parsed
    elif parsed is not None:
        part[name] = parsed

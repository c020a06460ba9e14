"""The backends on offer: percore's own, and those of other installed packages."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from importlib.metadata import entry_points

from percore.cases.specs import Registered
from percore.devices.registry import families
from percore.errors import UsageError, unknown
from percore_workers.runtimes import BUILT_IN, backend_at
from percore_workers.runtimes.base import Backend


def addresses() -> dict[str, str]:
    """Return each backend's `module:Class`, by name. A plug-in cannot replace a built-in one."""
    folders = tuple((path, os.stat(path).st_mtime_ns) for path in sys.path if os.path.isdir(path))
    outside = _plug_ins(folders)
    return BUILT_IN | {name: value for name, value in outside.items() if name not in BUILT_IN}


@lru_cache(maxsize=1)
def _plug_ins(folders: object) -> dict[str, str]:
    """Read every installed package's metadata, again only if the folders on the path change."""
    return {entry.name.lower(): entry.value for entry in entry_points(group="percore.backends")}


def find(name: str) -> Registered:
    """Import the backend of that name, or raise UsageError."""
    known = addresses()
    if name not in known:
        raise unknown("backend", name, known)
    address = known[name]
    about, plugin = _import(name, address), None
    if name not in BUILT_IN:
        package = sys.modules[address.partition(":")[0].partition(".")[0]]
        plugin = package.__file__
        if plugin and hasattr(package, "__path__"):
            plugin = os.path.dirname(plugin)
    adopting = [kind for kind, family in families().items() if name in family.backends]
    usable = tuple(dict.fromkeys([*about.kinds, *adopting]))
    return Registered(name, address, about, plugin, usable)


def _import(name: str, address: str) -> Backend:
    try:
        return backend_at(address)
    except Exception as error:
        raise UsageError(
            f"the backend '{name}' ({address}) does not import: {error}; "
            "reinstall or remove its package"
        ) from error


def option_help() -> list[str]:
    """Return the lines of help for every backend's keys of `--option`."""
    lines = []
    for name, address in addresses().items():
        try:
            options = _import(name, address).options
        except UsageError:
            continue  # `doctor` reports it.
        for key, option in options.items():
            choices = "|".join(option.choices) or "TEXT"
            lines += [f"{name}.{key}={choices} ({option.default or 'unset'})", f"    {option.help}"]
    return lines

"""The commands on offer. Shared code reaches a command only through here."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from percore.commands.base import MeasuringCommand

# In the order of the help. Those that measure save their names as the `kind` of a result.
MEASURING = ("run", "tune", "diagnose", "load", "compare", "ops")
OTHERS = ("plan", "deploy", "report", "doctor", "check_hardware", "cache")
_SAVING = (*MEASURING, "deploy")  # The last has flags of its own, but can save a result too.


def cli_function(name: str) -> Callable[..., None]:
    """Return the function that typer makes into the command of that name."""
    function: Callable[..., None] = pkgutil.resolve_name(f"percore.commands.{name}.cli:{name}")
    return function


def measuring(kind: str) -> type[MeasuringCommand[Any]]:
    """Return the command that makes results of that kind.

    A kind from a later release gets the first command, whose report suits any cases.
    """
    name = kind if kind in _SAVING else MEASURING[0]
    command: type[MeasuringCommand[Any]] = pkgutil.resolve_name(
        f"percore.commands.{name}.command:{name.title().replace('_', '')}"
    )
    return command

"""The rule for operators that an accelerator's runtime leaves to the CPU."""

from __future__ import annotations

from typing import Any

from percore_workers.protocol import Fallback
from percore_workers.runtimes.base import Option, Task

OPTION = Option("off", "on a device: allow operators to run on the CPU", ("on", "off"), False)


def advice(backend: str) -> str:
    """Return the words that tell a user how to allow operators on the CPU."""
    return f"to time it so, add --option {backend}.cpu_fallback=on"


def describe(operators: list[str], task: Task, backend: str) -> dict[str, Any]:
    """Return the fields of `Runner.describe` that report operators which ran on the CPU.

    Raises Fallback if there are any, unless the user has allowed them.
    """
    if not operators:
        return {"cpu_operators": []}
    names = ", ".join(operators)
    if task.options["cpu_fallback"] == "off":
        raise Fallback(f"these operators ran on the CPU: {names}; {advice(backend)}")
    return {
        "cpu_operators": operators,
        "providers": [task.kind, "cpu"],
        "warnings": [f"These operators ran on the CPU, and are part of the time: {names}."],
    }

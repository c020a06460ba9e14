"""What the making of cases may ask of the machine that they are for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from percore.cases.specs import Registered
from percore.devices.inventory import Inventory
from percore.host.cpu import Topology
from percore_workers.sources.base import Source


@dataclass(frozen=True)
class Machine:
    """Its cores, and the questions that take a child process to answer."""

    topology: Topology
    inventory: Inventory
    fetch: Callable[[Source], Source]  # Replaces a name on a hub by the file that it means.
    is_installed: Callable[[Registered], bool]  # For the workers' interpreter.

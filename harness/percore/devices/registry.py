"""The device families on offer: percore's own, and those of other installed packages."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points

from percore.devices.family import Family
from percore.errors import UsageError
from percore.host.places import family_of

# Findings of equal cost are listed in this order, so the most specific causes come first.
BUILT_IN = {
    "dla": "percore.devices.dla.family:Dla",
    "cuda": "percore.devices.cuda.family:Cuda",
    "neuron": "percore.devices.neuron.family:Neuron",
    "npu": "percore.devices.ascend.family:Ascend",
    "cpu": "percore.devices.cpu.family:Cpu",
}


@cache
def families() -> dict[str, Family]:
    """Return every family, by its name."""
    known: dict[str, Family] = {
        name: pkgutil.resolve_name(address)() for name, address in BUILT_IN.items()
    }
    for entry_point in entry_points(group="percore.devices"):
        try:
            family = entry_point.load()()
        except Exception as error:
            raise UsageError(
                f"the device family '{entry_point.name}' ({entry_point.value}) does not import: "
                f"{error}; reinstall or remove its package"
            ) from error
        known.setdefault(family.name, family)
    return known


def families_of(cores: Iterable[str]) -> list[Family]:
    """Return the families of some cores, leaving out any that is not installed here."""
    names = set(map(family_of, cores))
    return [family for name, family in families().items() if name in names]

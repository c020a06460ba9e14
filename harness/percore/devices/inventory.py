"""The accelerators of this machine. Each vendor's tool is asked only when needed, and once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import cache

from percore.devices.accelerator import Accelerator, Discovery
from percore.devices.registry import families
from percore.errors import UsageError
from percore.host import sysfs
from percore.host.places import Device

# How many cores of a family a backend's runtime sees: None if it cannot tell. Raises UsageError,
# with what to install, if the runtime cannot use that family at all.
Count = Callable[[str, str], int | None]


def accelerators() -> dict[str, Accelerator]:
    """Return the families of accelerators, by name, whether or not this machine has any."""
    return {name: family for name, family in families().items() if isinstance(family, Accelerator)}


class Inventory:
    """Finds cores, and remembers them. Without `count`, no runtime is asked."""

    def __init__(self, count: Count = lambda backend, family: None) -> None:
        self._count = cache(count)
        self._discoveries: dict[tuple[str, int | None, int | None], Discovery] = {}

    def find(self, name: str, backend: str = "", lnc: int | None = None) -> Discovery:
        """Return the cores of a family that a backend can use, or raise UsageError."""
        family = accelerators()[name]
        counted = self._counted(family, backend) if family.asks_runtime else None
        lnc = lnc or min(family.core_sizes, default=None)
        if (name, counted, lnc) not in self._discoveries:
            self._discoveries[name, counted, lnc] = family.discover(counted, lnc)
        return self._discoveries[name, counted, lnc]

    def present(self) -> list[Device]:
        """Return the cores of every family."""
        devices = []
        for name in accelerators():
            with contextlib.suppress(UsageError):
                devices += self.find(name).devices
        return devices

    def problems(self) -> list[str]:
        """Say why no core was found, for each family whose device files are here."""
        problems = []
        for name, family in accelerators().items():
            try:
                if family.has_device_files():
                    self.find(name)
            except UsageError as error:
                problems.append(f"There are {name} device files, but {error}.")
        return problems

    @property
    def instance_type(self) -> str | None:
        """The instance's type, if a tool that has been asked so far knew it."""
        types = (discovery.instance_type for discovery in self._discoveries.values())
        return next(filter(None, types), None)

    def _counted(self, family: Accelerator, backend: str) -> int | None:
        if family.counting_backend:
            return self._count(family.counting_backend, family.name)
        try:
            return self._count(backend, family.name)
        except UsageError as lacking:
            # Installing the runtime would not help if the device is absent too.
            try:
                family.discover(None, None)
            except UsageError as absent:
                raise UsageError(f"{absent}.\nAlso, {lacking}") from None
            raise


def power_mode() -> str | None:
    """Return the board's power mode, if it has one."""
    return next(filter(None, (family.power_mode() for family in families().values())), None)


def inherited_variables() -> list[str]:
    """Return the names of the variables that decide which cores are found."""
    return sorted({name for family in families().values() for name in family.variables})


def driver_versions() -> dict[str, str]:
    """Return the first line of the version file of each driver that is installed."""
    versions = {}
    for family in families().values():
        for name, path in family.driver_files.items():
            if content := sysfs.read(sysfs.ROOT / path):
                versions[name] = content.splitlines()[0]
    return versions

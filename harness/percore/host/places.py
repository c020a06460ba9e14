"""Devices, and the core, CPUs and environment that each worker is given."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

MOST_WORKERS = 1024


def family_of(core: str) -> str:
    """Return the name of a core's device family: `cpu` for `cpu:3`."""
    return core.partition(":")[0]


def index_of(core: str) -> int:
    """Return a core's number within its family: 3 for `cpu:3`."""
    return int(core.partition(":")[2])


@dataclass(frozen=True)
class Device:
    """One core of an accelerator, as its family discovered it."""

    family: str
    index: int
    target: str  # What artifacts are built for, such as a model of chip.
    # The variables that pin a worker to it. None removes a variable.
    environment: Mapping[str, str | None] = field(default_factory=dict)
    near: tuple[int, ...] = ()  # The CPUs closest to it.
    occupies: tuple[str, ...] = ()  # The hardware that a run locks, if the core's name is not it.
    exclusive: bool = False  # It can have only one owner at a time.
    caveat: str | None = None

    @property
    def core(self) -> str:
        """Its name, as `--cores` takes it."""
        return f"{self.family}:{self.index}"

    @property
    def cores(self) -> tuple[str, ...]:
        """Its name alone, so that a sensor can take a device or a `Place`."""
        return (self.core,)


@dataclass(frozen=True)
class Place:
    """Where one worker runs."""

    core: str  # Such as cpu:0. A worker with several is named after its first.
    kind: str  # Places of one kind should run at one speed.
    cpus: list[int]
    threads: int
    # Set in the worker's environment at spawn. None removes a variable.
    environment: dict[str, str | None] = field(default_factory=dict)
    target: str = ""  # Places with one target share an artifact.
    occupies: tuple[str, ...] = ()  # The hardware that a run locks, apart from CPUs.
    exclusive: bool = False  # Its core can have only one owner at a time.
    # If set, the worker only disturbs the others with this kind of work, and is not counted.
    neighbour: str | None = None
    devices: tuple[str, ...] = ()  # The names of all its cores, unless they are CPUs.
    device_ids: str = ""  # The same cores as the vendor's variable names them, joined by commas.

    @property
    def family(self) -> str:
        """The name of its core's device family."""
        return family_of(self.core)

    @property
    def cores(self) -> tuple[str, ...]:
        """Its devices, or the name of its group of CPUs."""
        return self.devices or (self.core,)


@dataclass(frozen=True)
class Placement:
    """Where a group of workers runs."""

    layout: str
    places: list[Place]
    whole_instance: bool
    lnc: int | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def counted(self) -> list[Place]:
        """The places whose work counts. Neighbours come last, so these keep their indices."""
        return [place for place in self.places if not place.neighbour]

    @property
    def accelerated(self) -> bool:
        """Whether the workers run on an accelerator."""
        return self.places[0].family != "cpu"

    @property
    def width(self) -> int:
        """The T of `WxT`: how many devices each worker has, or on CPUs how many threads."""
        return len(self.places[0].devices) or self.places[0].threads

    @property
    def layout_setting(self) -> list[str]:
        """The value of `--layout` that gives it, or none if it is named for its devices."""
        return re.findall(r"^\d+x\d+", self.layout)

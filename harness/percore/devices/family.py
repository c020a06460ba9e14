"""The interface of a device family, which holds all that percore knows about one kind of core.

Most families subclass `Accelerator`, and must write only `discover`. A family holds no state, and
imports no vendor's library until it is needed, since every run asks every family a few questions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from functools import partial

    from percore.analysis.findings.evidence import Evidence
    from percore.artifacts.prepared import PreparedPart
    from percore.cases.specs import PartSpec
    from percore.host.cpu import Topology
    from percore.host.outcome import Outcome
    from percore.host.places import Device, Place, Placement
    from percore.results.models import Case, Finding, Part
    from percore.settings.table import Settings
    from percore_workers.runtimes.base import Backend


@dataclass(frozen=True)
class Discovery:
    """The cores of one family that are within reach."""

    devices: list[Device]
    whole: bool = True  # None of the instance's cores is out of reach.
    core_sizes: tuple[int, ...] = ()  # Those of the family's that this machine offers.
    instance_type: str | None = None  # If the vendor's tool knows it.


class CoreFinder(Protocol):
    """The part of `Inventory` that a family may use."""

    def find(self, name: str, backend: str = "", lnc: int | None = None) -> Discovery:
        """Return the cores of a family that a backend can use, or raise UsageError."""


@dataclass(frozen=True)
class CoreRequest:
    """The cores that a case asks for, and the machine to find them on."""

    cores: dict[str, list[int] | None]  # By family: the numbers asked for, or None for all.
    backend: str
    settings: Settings
    topology: Topology
    inventory: CoreFinder
    every_layout: bool = False  # With no `--layout`, workers of several devices are wanted too.


@dataclass(frozen=True)
class Experiment:
    """A variation of a case, which `diagnose` measures beside it to tell two causes apart."""

    name: str
    places: list[Place] | None = None  # None keeps the case's own.
    options: dict[str, str] = field(default_factory=dict)  # The backend's options that change.
    streams: int | None = None
    details: dict[str, Any] = field(default_factory=dict)  # Added to the backend's `Task.details`.
    timing: dict[str, Any] = field(default_factory=lambda: {"solo": False})  # Changed settings.


@dataclass(frozen=True)
class ContainerNeeds:
    """What a container must be given, so that its workers reach their devices."""

    resources: dict[str, int] = field(default_factory=dict)  # These are Kubernetes' own.
    runtime_class: str | None = None
    compose: dict[str, Any] = field(default_factory=dict)  # These keys go into the service.
    environment: dict[str, str] = field(default_factory=dict)  # The container's own variables.


class Family:
    """A kind of core. Every member but `name` and `placements` has a default that does nothing."""

    name = ""  # As in `--cores NAME:0`, in lower-case letters.
    title = ""  # As a sentence would name it.

    # Discovery and pinning.

    # The backends that can use it, beyond those whose own `kinds` name it.
    backends: tuple[str, ...] = ("call", "server")
    works_with: tuple[str, ...] = ()  # The families whose cores can be in one case with its own.
    core_sizes: tuple[int, ...] = ()  # The values of `--lnc`, if its physical cores can be joined.
    pinning_variable: str | None = None  # The one that chooses a process's cores.
    ray_resource: str | None = None  # What Ray calls its cores.

    def placements(self, request: CoreRequest) -> list[Placement]:
        """Return each way of placing workers that the request asks for, or raise UsageError."""
        raise NotImplementedError

    def default_layouts(self, topology: Topology) -> list[str]:
        """Return the values of `--layout` that are tried if none is given, for `doctor` to list."""
        return []

    # The values that `tune` tries, unless it is given others.
    streams_to_tune: tuple[int, ...] = (1,)
    largest_batch_to_tune = 256

    def untuned(self, request: CoreRequest) -> dict[str, Any]:
        """Return the settings for one worker with the runtime's default placement."""
        return {}

    # Sensors.

    def sensors(self, cpus: list[int], devices: Sequence[Device | Place]) -> list[partial[Any]]:
        """Return a constructor of each `Sensor` to read while these CPUs and devices work.

        `devices` holds those of this family, and may be empty: a board's sensors matter even to
        a run on its CPUs.
        """
        return []

    def power_mode(self) -> str | None:
        """Return the name of the board's power mode, if it has such a thing."""
        return None

    def host_warnings(self, topology: Topology) -> list[str]:
        """Return what `doctor` should warn of, because it would spoil a measurement."""
        return []

    # Verifying placement. From here to the reports, methods see only a result, which may have
    # been saved on another machine.

    def placement(self, case: Case) -> str | None:
        """Return whether a case's workers ran on its cores of this family.

        The answer is `confirmed` or `contradicted`, or None if nothing that was read can tell.
        """
        return None

    def misplacement(
        self, case: Case, worked: list[dict[str, bool]], effective: Mapping[str, Any]
    ) -> str | None:
        """Return the error for a trial that ran on another kind of core than was asked for.

        `worked` has what the sensors said of each window, and `effective` what the runtime said.
        Every family is asked about every trial.
        """
        return None

    # Experiments and findings.

    # Each rule sees every case, since the families of one board disturb each other.
    rules: tuple[Callable[[Evidence], Finding | None], ...] = ()
    shares_host_memory = False  # If so, `diagnose` runs a worker beside memory traffic.
    enqueue_may_block = False  # If so, a slow enqueue is no sign that the host is the limit.
    # For `diagnose --watch`: how a program of the user's own can choose a core. Without it, work
    # on only one core is no finding.
    pinning_advice: str | None = None
    idle_state = "idle"  # What the vendor calls a core that does no work.
    used_singly = True  # One process on one of several cores is usually meant.

    def relation(self, first: Place, second: Place, topology: Topology) -> str | None:
        """Name what two workers share, such as "2 on one NUMA node", for an experiment of pairs."""
        return None

    def experiments(self, spec: PartSpec) -> Iterable[Experiment]:
        """Return this family's own experiments for a case that uses it."""
        return ()

    def collision(self, hurt: Part, other: Part) -> tuple[str, str, str] | None:
        """Explain why a part is slower beside another, if this family can.

        The answer is a finding's code, the cause in words, and the next step.
        """
        return None

    def case_warnings(self, case: Case) -> list[str]:
        """Return the signs that a measured case's figures may mislead."""
        return []

    # Reports. Every family is asked about every case on an accelerator.

    def report_columns(self, case: Case) -> dict[str, str]:
        """Return more cells for the case's row in the table of devices, by their headings."""
        return {}

    def report_notes(self, case: Case) -> list[str]:
        """Return remarks to go under that table."""
        return []

    # `deploy`.

    def container_needs(self, places: Sequence[Place]) -> ContainerNeeds | None:
        """Return what a container needs for workers in these places, or None if that is unknown."""
        return None

    def portable(self, place: Place) -> Place:
        """Return a place with its devices named as any machine of the same type would know them."""
        return place

    def triton_instance(self, place: Place, rank: int) -> str | None:
        """Return the fields of an instance group that put one of Triton's own backends there.

        `rank` is the device's place among those of this family that the case uses.
        """
        return None

    # `check-hardware`.

    variables: tuple[str, ...] = ()  # The inherited ones that decide which cores are found.
    driver_files: Mapping[str, str] = {}  # The file that holds each driver's version, by its name.
    check_model = "check-net"

    def check_settings(self, name: str, backend: Backend, cpus: int) -> dict[str, Any]:
        """Return the settings that its brief run needs with that backend."""
        return {}

    def vendor_checks(self, part: PreparedPart, place: Place, rate: float) -> dict[str, Outcome]:
        """Compare a worker's solo rate, in calls per second, with the vendor's own tools."""
        return {}

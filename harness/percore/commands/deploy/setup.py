"""A measured case that has been prepared again, with all that its folder is written from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from percore.artifacts.prepared import PreparedCase
from percore.commands.deploy.replicas import Replicas
from percore.commands.deploy.served_model import ServedModel
from percore.devices.family import Family
from percore.devices.registry import families
from percore.errors import UsageError
from percore.host.cpu import Topology
from percore.host.places import Place, index_of
from percore.results.models import Case, Result
from percore_workers.deployed.manifest import Limits

LOOPBACK = "127.0.0.1"


@dataclass
class DeployedSetup:
    """All that the files of a folder are written from."""

    result: Result
    case: Case  # This is its record in the result.
    prepared: PreparedCase
    models: list[ServedModel]
    written_for: dict[str, Any]  # The folder records these flags, for a later --verify.
    topology: Topology
    max_wait_s: float
    limits: Limits
    host: str  # The server listens at this address and port.
    port: int
    image: str | None
    replicas: Replicas | None
    zones: int
    notes: list[str]
    in_container: bool = False  # Its devices are then numbered by whatever starts it.

    @property
    def python(self) -> str:
        """The workers' interpreter."""
        return self.prepared.parts[0].runtime.python

    @property
    def python_version(self) -> str:
        """That interpreter's version, such as 3.11."""
        return ".".join(self.prepared.parts[0].runtime.versions["python"].split(".")[:2])

    @property
    def name(self) -> str:
        """The name of the service."""
        return "-".join(model.name for model in self.models)[:50].rstrip("-")

    @property
    def places(self) -> list[Place]:
        """The place of each worker."""
        return [worker.place for worker in self.prepared.workers]

    @property
    def worker_cpus(self) -> set[int]:
        """The CPUs that the workers are pinned to."""
        return {cpu for place in self.places for cpu in place.cpus}

    @cached_property
    def cpus(self) -> list[int]:
        """The CPUs that the server must be given: the workers', with their hardware threads.

        Another program on such a thread would slow the worker beside it.
        """
        used = self.topology.only(self.worker_cpus)
        return sorted({n for cpu in used.cpus for n in cpu.siblings} & set(self.topology.numbers))

    def places_by_family(self) -> list[tuple[Family, list[Place]]]:
        """Return each device family that the case uses, with its workers' places."""
        by_name: dict[str, list[Place]] = {}
        for place in self.places:
            by_name.setdefault(place.family, []).append(place)
        return [(families()[name], places) for name, places in by_name.items()]

    def ranks_of(self, place: Place) -> list[int]:
        """Return the positions of a worker's devices among those of their family in the case."""
        alike = (other for other in self.places if other.family == place.family)
        cores = {core for other in alike for core in other.devices or [other.core]}
        return [sorted(cores, key=index_of).index(core) for core in place.devices or [place.core]]

    def device_lists(self, portable: bool) -> dict[str, str]:
        """Return the variables that list the measured devices, in the order of their ranks.

        A whole GPU's UUID is not `portable` to another machine, but its number is.
        """
        variables = {}
        for family, places in self.places_by_family():
            ids = {
                index_of(core): str(index_of(core)) if portable and name[:4] == "GPU-" else name
                for place in places
                for core, name in zip(place.devices, place.device_ids.split(","), strict=False)
            }
            if family.pinning_variable:
                variables[family.pinning_variable] = ",".join(ids[n] for n in sorted(ids))
        return variables

    def refusal(self, cause: str) -> UsageError:
        """Return the error for a case that cannot be deployed."""
        return UsageError(f"{self.case.label} cannot be deployed: {cause}")

"""A measured case that has been prepared again, with all that its folder is written from."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Listening:
    """Where the server listens."""

    host: str
    port: int


@dataclass
class DeployedSetup:
    """All that the files of a folder are written from."""

    result: Result
    case: Case  # This is its record in the result.
    prepared: PreparedCase
    models: list[ServedModel]
    written_for: dict[str, Any]  # A folder records this, to be known again.
    topology: Topology
    max_wait_s: float
    listening: Listening
    image: str | None = None
    order: Replicas | None = None
    zones: int = 1
    notes: list[str] = field(default_factory=list)

    @cached_property
    def names(self) -> list[str]:
        """A name for each model, which is safe in a path, a URL, a unit and a Kubernetes label."""
        each = [_safe(part.name) for part in self.case.parts] or [_safe(self.case.model)]
        return [f"{name}-{n}" if each.count(name) > 1 else name for n, name in enumerate(each, 1)]

    @property
    def name(self) -> str:
        """The name of the service."""
        return "-".join(self.names)[:50].rstrip("-")

    @property
    def places(self) -> list[Place]:
        """The place of each worker."""
        return [worker.place for worker in self.prepared.workers]

    @cached_property
    def cpus(self) -> list[int]:
        """The CPUs that the server must be given: the workers', with their hardware threads.

        Another program on such a thread would slow the worker beside it.
        """
        used = self.topology.only({cpu for place in self.places for cpu in place.cpus})
        return sorted({n for cpu in used.cpus for n in cpu.siblings} & set(self.topology.numbers))

    def path_of(self, model: int) -> str:
        """Return the path that a model's requests are posted to."""
        has_own_queue = self.case.divides_workers
        return f"/predict/{self.names[model]}" if has_own_queue else "/predict"

    def places_by_family(self) -> list[tuple[Family, list[Place]]]:
        """Return each device family that the case uses, with its workers' places."""
        names = dict.fromkeys(place.family for place in self.places)
        return [(families()[n], [own for own in self.places if own.family == n]) for n in names]

    def rank_of(self, place: Place) -> int:
        """Return a device's place among those of its family that the case uses."""
        cores = {own.core for own in self.places if own.family == place.family}
        return sorted(cores, key=index_of).index(place.core)

    def refusal(self, cause: str) -> UsageError:
        """Return the error for a case that cannot be deployed."""
        return UsageError(f"{self.case.label} cannot be deployed: {cause}")


def _safe(model: str) -> str:
    end = re.split("[:/]", re.sub(r":(onnx/)?model\.onnx$|\.\w+$", "", model))[-1]
    name = re.sub("[^a-z0-9]+", "-", end.lower())[:40].strip("-")
    return name if name[:1].isalpha() else f"model-{name}".rstrip("-")

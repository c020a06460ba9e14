"""A measured case that has been prepared again, and what no server could carry over from it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property

from percore.analysis.sizing.models import Option
from percore.artifacts.prepared import PreparedCase, PreparedPart
from percore.devices.family import Family
from percore.devices.registry import families
from percore.errors import UsageError
from percore.hardware.cpu import Topology
from percore.hardware.places import Place, index_of
from percore.results.models import Case, Part, Result
from percore.sizes.batching import BY_SIZE
from percore_workers.inputs import feeds


@dataclass(frozen=True)
class Listening:
    """Where the server listens."""

    host: str
    port: int


@dataclass
class Setup:
    """All that the files of a folder are written from."""

    result: Result
    case: Case  # This is its record in the result.
    prepared: PreparedCase
    topology: Topology
    max_wait_s: float
    listening: Listening
    image: str | None = None
    order: Option | None = None
    zones: int = 1
    notes: list[str] = field(default_factory=list)

    @cached_property
    def names(self) -> list[str]:
        """A name for each model, which is safe in a path, a URL, a unit and a Kubernetes label."""
        each = [_safe(own.name if isinstance(own, Part) else own.model) for own in self.case.models]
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
        has_own_queue = self.case.parts and not self.case.shares_workers
        return f"/predict/{self.names[model]}" if has_own_queue else "/predict"

    def places_by_family(self) -> list[tuple[Family, list[Place]]]:
        """Return each device family that the case uses, with its workers' places."""
        names = dict.fromkeys(place.family for place in self.places)
        return [(families()[n], [own for own in self.places if own.family == n]) for n in names]

    def rank_of(self, place: Place) -> int:
        """Return a device's place among those of its family that the case uses."""
        cores = {own.core for own in self.places if own.family == place.family}
        return sorted(cores, key=index_of).index(place.core)

    def refuse_what_no_server_can_do(self) -> None:
        """Raise UsageError for a setting that would otherwise be dropped."""
        if self.case.random_weights:
            raise self.refusal("its weights are made up; measure it without --random-weights")
        for part in self.prepared.parts:
            if cause := self._obstacle(part):
                raise self.refusal(cause)

    def refusal(self, cause: str) -> UsageError:
        """Return the error for a case that cannot be deployed."""
        return UsageError(f"{self.case.label} cannot be deployed: {cause}")

    def _obstacle(self, part: PreparedPart) -> str | None:
        spec, batch, other = part.spec, part.task.batch, "choose another with --case"
        for place in part.targets:
            if cause := spec.backend.about.why_not_served(part.task_for(place)):
                return cause
        if spec.sizes and spec.batching == BY_SIZE and batch > 1:
            return f"no target forms batches by size; measure with --batching arrival, or {other}"
        if self.case.shares_workers and batch > spec.per_request:
            return (
                f"a worker that serves several models batches only within a request, and "
                f"{spec.name} has batch {batch} for {spec.per_request} a request; {other}"
            )
        if part.task.inputs and batch > 1 and not part.model.batch_axes:
            return "its inputs have no batch axis; measure it with --batch-axis INPUT:N"
        if batch > 1 and (output := _output_of_the_whole_batch(part)):
            return f"its output '{output}' has no row for each item; measure it with --batch 1"
        if part.runtime.python != self.prepared.parts[0].runtime.python:
            return "its parts have different values of --python, and a server has one interpreter"
        return None


def _output_of_the_whole_batch(part: PreparedPart) -> str | None:
    """Return an output that could not be divided among the requests of a batch, if there is one."""
    if not part.reference:
        return None
    saved = feeds.load(part.reference["file"])
    whole = (name for name in part.reference["outputs"] if name not in part.reference["axes"])
    return next((n for n in whole if n in saved and part.task.batch not in saved[n].shape), None)


def _safe(model: str) -> str:
    end = re.split("[:/]", re.sub(r":(onnx/)?model\.onnx$|\.\w+$", "", model))[-1]
    name = re.sub("[^a-z0-9]+", "-", end.lower())[:40].strip("-")
    return name if name[:1].isalpha() else f"model-{name}".rstrip("-")

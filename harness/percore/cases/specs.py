"""A case as it was asked for, before any model has been read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from percore.host.places import Place, Placement
from percore.results.sizes import Sizes
from percore.settings.table import Settings
from percore.sizes.batching import ARRIVAL
from percore_workers.runtimes.base import Backend
from percore_workers.sources.base import Source


@dataclass(frozen=True)
class Registered:
    """A backend, with the name and the address that it is registered under."""

    name: str
    address: str  # module:Class
    about: Backend  # For its attributes. Only children call its methods.
    plugin: str | None  # Where its package lies, for an interpreter that has not installed it.
    families: tuple[str, ...]  # The device families that it can use, the default one first.


@dataclass(frozen=True)
class PartSpec:
    """One model, and the group of workers that runs it. A None is filled in from the model."""

    source: Source
    title: str
    name: str  # The model without its folders, so that ids match between machines.
    backend: Registered
    cores: str
    placement: Placement
    batch: int | None
    dtype: str | None
    streams: int
    options: dict[str, str]  # Every key of the backend.
    details: dict[str, Any] = field(default_factory=dict)  # Added to `Task.details`.
    sizes: Sizes | None = None  # Real inputs may give them later.
    bucketing: str | None = None  # An entry of `--buckets`.
    batching: str = ARRIVAL
    settings: Settings | None = None  # Those of its own model, if the run has several together.

    @property
    def per_request(self) -> int:
        """The items of its model that one request needs."""
        return self.settings.per_request if self.settings else 1

    @property
    def changed_options(self) -> dict[str, str]:
        """The options that are not at their defaults."""
        known = self.backend.about.options
        return {key: value for key, value in self.options.items() if value != known[key].default}

    @property
    def format(self) -> str | None:
        """The format in which the model is handed to the backend, if they share one."""
        shared = (name for name in self.backend.about.formats if name in self.source.formats)
        return next(shared, None)

    @property
    def needs_export(self) -> bool:
        """Whether the model must be exported to ONNX for its backend."""
        return self.format == "onnx" != self.source.formats[0]


@dataclass(frozen=True)
class CaseSpec:
    """The parts that run at once, behind one barrier. One model is the case of one part."""

    parts: list[PartSpec]
    # If it is a variation of another case: what it tries, and the timing settings that differ.
    experiment: str | None = None
    timing: dict[str, Any] = field(default_factory=dict)
    shares_workers: bool = False  # The parts have one placement, whose workers serve them in turn.
    # These fields of its record set it apart from a case that is otherwise the same.
    marks: dict[str, str] = field(default_factory=dict)

    @property
    def places(self) -> list[Place]:
        """The place of every worker, part by part."""
        parts = self.parts[:1] if self.shares_workers else self.parts
        return [place for part in parts for place in part.placement.places]

    @property
    def accelerated(self) -> bool:
        """Whether any part runs on an accelerator."""
        return any(part.placement.accelerated for part in self.parts)

"""Cases and their parts, ready to compile and run."""

from __future__ import annotations

import shlex
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

from percore import text
from percore.artifacts.interpreters import Probed
from percore.cases.specs import CaseSpec, PartSpec
from percore.errors import UsageError
from percore.host.places import Place
from percore.host.process import ChildFailed
from percore.results.models import Case
from percore.results.sizes import BucketChoice, CallShapes
from percore.settings.policy import Policy
from percore.settings.sizes import MOST_BUCKETS
from percore.settings.timing import Timing
from percore.sizes.batching import ARRIVAL
from percore_workers.inputs.declared import Axis
from percore_workers.inputs.request import ModelFacts
from percore_workers.messages import CallsSetup, CheckAgainst, ShapesEffort, WorkerSetup
from percore_workers.runtimes.base import ShapeSupport, Task, Worker
from percore_workers.sources.base import stamp

REAL_INPUTS = "--inputs FILE"
_NEIGHBOUR = "percore_workers.runtimes.neighbours:Neighbour"


@dataclass(frozen=True)
class Identity:
    """A model's digest, and the state of its files when it was read."""

    digest: str  # Of the model's content, and of the inputs and values that the user gave.
    stamps: dict[str, list[int]]

    def changed_file(self) -> str | None:
        """Return one of the model's files that has changed since, if any has."""
        for path, before in self.stamps.items():
            if not Path(path).exists() or stamp(path) != before:
                return path
        return None

    def check_unchanged(self) -> None:
        """Refuse a changed file, whose artifact would be cached under the old file's digest."""
        if path := self.changed_file():
            raise UsageError(
                f"{path} changed while it was being read; run again once it is written"
            )


@dataclass(kw_only=True)
class PreparedModel(ModelFacts):
    """What the job `prepare` found of a model, with the folder of the files that it wrote."""

    folder: Path
    padded_to: str | None = None  # The rows of --inputs keep their padding, up to this DIM=N.

    @property
    def missing_flags(self) -> list[str]:
        """The flags that would replace guesses, other than of sizes, that affect its rate."""
        flags = [shlex.join(["--value", f"{name}=N"]) for name in self.sets_work]
        if self.needs_real:
            flags.append(f"{REAL_INPUTS} (with real {text.listed(self.needs_real, 6)})")
        if self.batch_guessed and self.batch_axis:
            axis = ":".join(map(str, self.batch_axis))
            flags.append(f"--batch-axis {shlex.quote(axis)} (or none)")
        if self.padded_to:
            shape = shlex.join(["--shape", self.padded_to])
            flags.append(f"{shape} if requests come padded to that, or else unpadded --inputs")
        return flags


@dataclass
class PreparedCalls:
    """The shapes and inputs of a part's calls, if they are not all the same."""

    shapes: CallShapes
    serves: bool  # An open loop will follow.
    feeds: str | None = None  # The folder that holds their inputs.
    support: ShapeSupport = "any"
    # The part as it is at smaller shapes: all of them, or if it takes any, only the smallest.
    others: list[PreparedPart] = field(default_factory=list)
    buckets: list[list[int]] = field(default_factory=list)
    to_choose: int = 0  # If not 0, `buckets` holds candidates, and this many will be chosen.
    seconds: list[float] = field(default_factory=list)  # Each candidate's, if known without timing.
    choice: BucketChoice | None = None
    padding: float | None = None
    caveats: list[str] = field(default_factory=list)


@dataclass
class PreparedPart:
    """One model of a case, with all that its workers need in order to load it."""

    spec: PartSpec
    model: PreparedModel
    identity: Identity
    runtime: Probed
    exporter: Probed | None  # The interpreter that exports it to ONNX, if one must.
    task: Task
    reference: CheckAgainst | None = None  # What workers check their outputs against.
    error: str | None = None  # Why it cannot run.
    artifacts: dict[str, str] = field(default_factory=dict)  # Folders, by target.
    calls: PreparedCalls | None = None
    # A search tries its model at many batches or sizes, so what suits them all is worth making.
    is_one_of_many: bool = False
    shares_artifact: bool = False  # One artifact, loaded once, runs it and all those others.

    @property
    def mixed_batch(self) -> int:
        """The number of items of any size in a call, which is padded to the longest of them."""
        return self.model.batch if self.spec.batching == ARRIVAL else 1

    @property
    def pads(self) -> bool:
        """Whether some of its items are padded, to a bucket or to a longer item of their batch."""
        if not (self.calls and self.spec.sizes and self.spec.source.takes_inputs):
            return False
        if self.calls.to_choose:
            return len(self.spec.sizes.values) > self.calls.to_choose
        return bool(self.calls.padding)

    @property
    def compiled_parts(self) -> list[PreparedPart]:
        """The part at each shape that has artifacts of its own."""
        return [*self.calls.others, self] if self.calls and self.calls.support == "each" else [self]

    @property
    def varying_axes(self) -> list[Axis]:
        """The axes of its inputs whose sizes differ between its calls."""
        others = self.calls.others if self.calls else []
        return [
            (name, axis)
            for name, sizes in self.model.shapes.items()
            for axis, size in enumerate(sizes)
            if any(other.model.shapes[name][axis] != size for other in others)
        ]

    @property
    def targets(self) -> list[Place]:
        """One place for each artifact that it needs: two models of device cannot share one."""
        first: dict[str, Place] = {}
        for place in self.spec.placement.counted:
            first.setdefault(place.target, place)
        return list(first.values())

    def task_for(self, place: Place) -> Task:
        """Return the task as a worker on that place sees it."""
        return replace(
            self.task,
            threads=place.threads,
            artifact=self.artifacts.get(place.target),
            kind=place.family,
            target=place.target,
        )

    def calls_for(self, place: Place) -> CallsSetup | None:
        """Return what a worker on that place needs in order to make the part's calls."""
        if not (calls := self.calls):
            return None
        return CallsSetup(
            dimensions=self.spec.sizes.dimensions if self.spec.sizes else [],
            shapes=calls.shapes.shapes,
            shares=calls.shapes.of_calls,
            bands=calls.shapes.bands,
            feeds=calls.feeds,
            others=[
                {"task": asdict(other.task_for(place)), "check": other.reference}
                for other in calls.others
            ],
            loads_each=calls.support == "each",
            covers_all=len(calls.shapes.shapes) <= MOST_BUCKETS or calls.support != "any",
            serves=calls.serves,
            pads_batches=bool(self.shares_artifact and self.exporter)
            and not set(map(tuple, self.model.batch_axes)) <= set(self.task.dynamic_axes),
        )

    def environment(self, place: Place, task: Task | None = None) -> dict[str, str | None]:
        """Return the variables of a child that compiles for that place, or runs on it."""
        return self.spec.backend.about.environment(task or self.task_for(place)) | place.environment


@dataclass(frozen=True)
class PreparedWorker:
    """One worker of a case."""

    part: PreparedPart
    index: int  # Within its part.
    slots: range  # Those of its streams, among all the streams of the case.
    more: tuple[PreparedPart, ...] = ()  # It serves these parts too, in turn.

    @property
    def parts(self) -> list[PreparedPart]:
        """The parts whose models it loads."""
        return [self.part] if self.place.neighbour else [self.part, *self.more]

    @property
    def environment(self) -> dict[str, str | None]:
        """The variables of its process."""
        variables: dict[str, str | None] = {}
        for part in self.parts:
            variables |= part.environment(self.place)
        return variables

    @property
    def place(self) -> Place:
        """Where this worker runs."""
        return self.part.spec.placement.places[self.index]

    @property
    def setup(self) -> WorkerSetup:
        """What a child needs in order to load as this worker."""
        return self.setup_of(self.part)

    def setup_of(self, part: PreparedPart) -> WorkerSetup:
        """Return what it needs in order to load one of its parts."""
        place = self.place
        count, task = len(part.spec.placement.counted), part.task_for(place)
        worker = Worker(
            self.index, count, task.batch, place.core, place.cpus, place.threads, [*place.devices]
        )
        setup = WorkerSetup(
            backend=part.spec.backend.address,
            plugin=part.spec.backend.plugin,
            cpus=place.cpus,
            task=asdict(task),
            worker=asdict(worker),
            check=part.reference,
            calls=part.calls_for(place),
        )
        if place.neighbour:
            task = replace(task, details={"work": place.neighbour}, sizes={})
            setup.update(
                {"backend": _NEIGHBOUR, "task": asdict(task), "check": None, "calls": None}
            )
        return setup


@dataclass
class PreparedCase:
    """A case's parts, and its record in the result."""

    spec: CaseSpec
    parts: list[PreparedPart]
    timing: Timing
    case: Case
    shapes_effort: ShapesEffort = "full"  # A search spends less on warming up shapes.
    keeps_processes: bool = False  # Each trial loads its model in the processes of the last.
    reference_rate: float = 0  # A trial with far fewer calls per second is followed by a pretest.
    cache_gain: float = 0  # Once tested, its server is so many times as quick with a repeated body.

    @property
    def name(self) -> str:
        """The case's model and label, for progress lines."""
        return text.case_name(" + ".join(part.name for part in self.spec.parts), self.case.label)

    @cached_property
    def workers(self) -> list[PreparedWorker]:
        """Every worker, part by part. Any that are not counted come last."""
        workers, first_slot = [], 0
        more = tuple(self.parts[1:]) if self.spec.shares_workers else ()
        for part in self.parts[: len(self.parts) - len(more)]:
            for index in range(len(part.spec.placement.places)):
                slots = range(first_slot, first_slot + part.spec.streams)
                workers.append(PreparedWorker(part, index, slots, more))
                first_slot = slots.stop
        return workers

    @property
    def exclusive(self) -> bool:
        """Whether some of its cores can have only one owner, so no other case can be loaded."""
        if self.spec.accelerated and self.parts[0].spec.source.server:
            return True  # It cannot be stopped while it rests, and may take all the memory.
        backends = (part.backend.about for part in self.spec.parts)
        return any(about.exclusive for about in backends) or any(
            place.exclusive for place in self.spec.places
        )

    def drop(self, failure: ChildFailed, policy: Policy) -> None:
        """Mark the case as failed, or as skipped if its backend declined it and is allowed to."""
        early = failure.phase in ("compiling", "loading")
        declined = early and failure.kind in ("refusal", "exception")
        if declined and (policy.skips_declined or self.case.of):
            self.case.status, self.case.error = "skipped", failure.cause
            return
        log = f"{failure.cause}\n{failure.long_log}"
        explanations = (part.backend.about.explain(log) for part in self.spec.parts)
        self.case.status = "failed"
        self.case.error = failure.told(next(filter(None, explanations), None))

"""Defines what a backend is.

The coordinator imports a backend's module, for its attributes and its first few methods. So a
backend imports its runtime inside the others, never at the top.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any, Callable, Literal


@dataclass(frozen=True)
class Option:
    """A setting given as `--option BACKEND.KEY=VALUE`. With no `choices`, any text is taken."""

    default: str
    help: str
    choices: tuple[str, ...] = ()
    compiled_in: bool = True  # If true, another value needs another artifact.


COPIES = Option("on", "on a device: time the copies to and from it", ("on", "off"), False)


# How a backend serves several shapes: with one artifact that takes `any` shape, with one that is
# compiled for the `listed` shapes, or with an artifact for `each` shape.
ShapeSupport = Literal["any", "listed", "each"]


@dataclass(frozen=True)
class Worker:
    """One worker's place in its trial. A `call:` function receives this."""

    index: int
    count: int
    batch: int
    core: str
    cpus: list[int]
    threads: int
    devices: list[str] = field(default_factory=list)  # All its cores, unless they are CPUs.


@dataclass(frozen=True)
class Task:
    """One case, as a backend sees it."""

    model: str  # The model's file.
    inputs: str | None  # This file holds the inputs, which `feed` reads.
    artifact: str | None  # The folder that `compile` fills and `load` reads.
    batch: int
    dtype: str | None
    threads: int
    streams: int = 1
    lnc: int | None = None
    options: dict[str, str] = field(default_factory=dict)
    compiler_args: str | None = None
    details: dict[str, Any] = field(default_factory=dict)  # Whatever else the source found.
    source: str = ""  # This is MODEL, as `percore_workers.sources.source_for` takes it.
    random_weights: bool = False
    real_inputs: str | None = None  # The user's own file, with all its rows.
    kind: str = "cpu"  # This is the kind of core, such as `cpu` or `cuda`.
    target: str = ""  # This names the kind of core and the model of device.
    # These two folders are set only while compiling. `work` is kept with the log, and `shared`
    # serves every compile for the target.
    work: str | None = None
    shared: str | None = None
    sizes: dict[str, int] = field(default_factory=dict)  # With sizes, those of `inputs`.
    # If one artifact serves several shapes: the axes that vary, each as an input's name and an
    # index; and if it is compiled for listed shapes, a file like `inputs` for each of the others.
    dynamic_axes: list[tuple[str, int]] = field(default_factory=list)
    other_inputs: list[str] = field(default_factory=list)

    def feed(self) -> dict[str, Any]:
        """Return the inputs of one call by name, as numpy arrays."""
        from percore_workers.inputs import feeds  # The coordinator's help must not import numpy.

        return feeds.load(self.inputs)

    @property
    def converted(self) -> bool:
        """Whether `dtype` differs from the model's own type."""
        return self.dtype != self.details.get("dtype")


@dataclass(frozen=True)
class TritonModel:
    """How one of Triton's own backends runs a task as it was measured."""

    backend: str
    file: str
    file_name: str  # Triton looks for the file under this name.
    batches: bool  # The file takes any number of items along its first axis.
    parameters: dict[str, str] = field(default_factory=dict)
    more_config: str = ""  # These lines go into `config.pbtxt` as they are.


class Stopwatch:
    """Times a compile, from when it is made or was last restarted."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        """Start again from zero."""
        self._began = time.monotonic()

    def seconds(self) -> float:
        """Return the time since the last start."""
        return time.monotonic() - self._began


class Runner:
    """A loaded model. `call` and `wait` are asked once per stream, on that stream's thread."""

    takes_fewer_items = False  # `call_on` may be given a batch that is not full.
    compiles_each_shape = True  # The first call of a shape may be slow, so warm-up calls them all.

    def call(self, stream: int) -> Callable[[], object]:
        """Return the function that runs one batch."""
        raise NotImplementedError

    def call_on(self, stream: int, feed: dict[str, Any]) -> Callable[[], object] | None:
        """Return the function that runs other inputs than the task's, or None if none can.

        It is asked after `call`, on the same thread, and `wait` must serve its calls too. The feed
        has the task's shapes, unless the backend's `shape_support` allows others. Without it, a
        case fails if `--inputs` holds several batches, or if `--sizes` needs a mask for padding.
        """
        return None

    def wait(self, stream: int) -> Callable[[], object] | None:
        """Return the function that blocks until a call's work is finished.

        Only a `call` that merely queues its work needs one. Otherwise return None.
        """
        return None

    def outputs(self, stream: int) -> dict[str, Any] | str:
        """Make one call, and return its outputs as numpy arrays by name; or say why not."""
        return "the backend does not return its outputs"

    def outputs_on(self, stream: int, feed: dict[str, Any]) -> dict[str, Any] | str:
        """Make one call on a feed of another shape, and return its outputs or say why not."""
        return "the backend does not return its outputs for other shapes"

    def describe(self) -> dict[str, Any]:
        """Return the effective settings: `threads`, `precision`, `providers`, `kernels` etc.

        `rounding` is the coarsest precision that any step may use, if that is not `precision`.
        `warnings` is a list of sentences to show beside the case's figures.
        """
        return {}

    def profile(self, stream: int) -> dict[str, float]:
        """Make one call, and return its seconds on the `device`, in `copies` and to `enqueue`."""
        return {}

    def warmed(self) -> None:
        """Do whatever must come after warm-up and before timing."""

    def release(self, stream: int) -> None:
        """Undo what `call` set up, on the same thread."""

    def close(self) -> None:
        """Release the device."""


class Backend:
    """An inference runtime: what it can run, and how to compile and load a model for it.

    A subclass needs `formats` and `load`. Compiling and loading happen in different processes, so
    `compile` can pass things on only through `task.artifact`.
    """

    formats: tuple[str, ...] = ()  # The model formats that it runs, the preferred one first.
    kinds: tuple[str, ...] = ("cpu",)  # The kinds of core that it runs on.
    options: dict[str, Option] = {}
    dtypes: tuple[str, ...] = ()  # The types that it can convert a model to.
    exclusive = False  # A core has one owner, so two cases are never loaded together.
    spans_devices = False  # One worker can use several devices, so it takes `--layout` on them.
    compiles = True
    compiles_per_threads = False  # If true, an artifact is specialised to a number of threads.
    takes_compiler_args = False
    # A runtime may read zeros beyond a table. With this, it can compile an artifact that raises
    # instead, and does so if `Task.details` has `checks_indices`.
    can_add_index_checks = False
    largest_integer: int | None = None  # Its arithmetic on larger inputs may not be exact.
    usual_compile_s = 2.0  # A guess, for planning until a compile has been timed.
    install = ""  # The command that installs its runtime.
    also_needs: tuple[str, ...] = ()  # A server needs these packages, beyond those of `probe`.

    def __init__(self) -> None:
        self.stopwatch = Stopwatch()  # `compile` may restart it, to leave out loading the model.

    def default_dtype(self, model_dtype: str | None, kinds: set[str]) -> str | None:
        """Return the type to run in without `--dtype`, given the model's own and the cores."""
        return model_dtype

    def conversions(self, model_dtype: str | None) -> tuple[str, ...]:
        """Return the types that a model of `model_dtype` can be converted to."""
        return self.dtypes

    def options_to_tune(self, threads: int, shapes: dict[str, list[int]]) -> dict[str, list[str]]:
        """Return the values that `tune` should try, for the options that could matter to a worker.

        An option that changes the outputs, or the form of the inputs, is not one of them.
        """
        return {}

    def shape_support(self, task: Task, padded: bool, versions: dict[str, str]) -> ShapeSupport:
        """Say how several shapes are served, with or without padding to buckets.

        Any answer but `each` needs `Runner.call_on`. `versions` are those that `probe` found.
        """
        return "each"

    def validate(self, task: Task) -> None:
        """Raise Refusal if the task cannot work, before anything is compiled."""

    def environment(self, task: Task) -> dict[str, str | None]:
        """Return the variables for the children that compile and load. None removes one."""
        return {}

    def compile_variables(self, task: Task) -> dict[str, str]:
        """Return the inherited variables that could change an artifact. They key the cache."""
        return {}

    def explain(self, log: str) -> str | None:
        """Return the cause and the next step in plain words, if a failed child's log shows them."""
        return None

    def loads_model_file(self, task: Task) -> bool:
        """Return whether `load` reads `task.model` too, once the artifact has been compiled."""
        return True

    def why_not_served(self, task: Task) -> str | None:
        """Return why a server could not give real outputs at the rate measured for a task."""
        if task.kind != "cpu" and task.options.get("copies") == "off":
            return "it was measured with copies=off, and a server must copy"
        return None

    def for_triton(self, task: Task) -> TritonModel | None:
        """Return how Triton runs a task itself. With None, its Python backend calls `load`."""
        return None

    # Only children call the methods from here on.

    def cores(self, kind: str) -> int | None:
        """Return how many devices of a kind the runtime sees, or None if it cannot tell.

        Raise Refusal if it can use none.
        """
        return None

    def lacking_dtypes(self) -> list[str]:
        """Return those of `dtypes` that this machine cannot compute in."""
        return []

    def device_bytes(self) -> int | None:
        """Return the device memory that this process holds now, or None if that is unknown.

        It is called from a thread of its own.
        """
        return None

    def probe(self) -> dict[str, Any]:
        """Import the runtime, or raise ImportError.

        Returns `versions` (by package; they key the cache) and, optionally, `choices`: the
        values that this installation supports for an option.
        """
        return {"versions": {}}

    def compile(self, task: Task) -> None:
        """Fill `task.artifact`. The folder is moved afterwards, so store no path to it."""

    def load(self, task: Task, worker: Worker) -> Runner:
        """Load the model in a worker that is already pinned, and return its runner."""
        raise NotImplementedError

"""`deployment.json`, which says what each worker of a deployed folder loads, and where it runs."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from percore_workers.inputs.declared import Axis
    from percore_workers.inputs.padding import Padding
    from percore_workers.inputs.shapes import Shapes

FILE = "deployment.json"
FOLDER = "${FOLDER}"  # A path in the file begins with this, which stands for the folder itself.
# If this variable names a folder, each worker leaves a file there that says how it runs.
REPORTS = "PERCORE_WORKER_REPORTS"


class FixedCall(TypedDict):
    """The shapes of the inputs of a measured call, and which of the model's tasks runs it."""

    shapes: Shapes
    task: int


class LengthEntry(TypedDict):
    """A dimension that may differ between requests."""

    name: str
    axes: list[Axis]
    least: int
    most: int | None  # With None, the runtime itself raises beyond any limit.


class Requests(TypedDict):
    """The requests that a model takes, and the calls that answer them."""

    lengths: list[LengthEntry]  # Any other axis but the batch must have its measured size.
    ranges: dict[str, tuple[int, int]]  # Each of these inputs has a least and a greatest value.
    fixed_calls: list[FixedCall]  # The smallest is first.
    takes_any_length: bool  # The last task runs whatever no fixed call holds.
    padding: Padding | None  # With None, only items of one shape share a call.
    outputs: list[str]  # If they are listed, a runtime's other names for them are left out.
    output_axes: dict[str, int]  # These are the outputs' batch axes, where they are known.
    single_items: bool  # The outputs of several items cannot be told apart.
    warms_up: bool  # The model runs on the tasks' inputs, which are made up.


class ModelEntry(TypedDict):
    """One model, and how its requests are batched and padded."""

    name: str  # It has only lower-case letters, digits and hyphens.
    path: str  # Its requests are posted here.
    batch: int
    max_wait_s: float
    backend: str
    plugin: str | None
    tasks: dict[str, list[dict[str, Any]]]  # For each target, it has the task of each artifact.
    requests: Requests | None  # A `call:` workload has none, and is given the sizes of a bucket.
    buckets: list[dict[str, int]]


class WorkerEntry(TypedDict):
    """One worker process."""

    models: list[int]
    index: int  # These two are within its part.
    count: int
    core: str
    target: str
    cpus: list[int]  # Each is a place in the sorted list of the CPUs that the server is given.
    threads: int
    streams: int
    environment: dict[str, str | None]
    # This variable of `environment` chooses its device. If the server inherits a list in it, the
    # number is a place in that list.
    device_variable: str | None


class Manifest(TypedDict):
    """The whole file."""

    case_id: str
    written_for: dict[str, Any]  # It has the model's digest, and the flags that shaped the folder.
    host: str
    port: int
    models: list[ModelEntry]
    workers: list[WorkerEntry]


def read(folder: str) -> Manifest:
    """Return a folder's manifest, with its paths made absolute."""
    with open(os.path.join(folder, FILE), encoding="utf-8") as file:
        quoted = json.dumps(os.path.abspath(folder))[1:-1]
        manifest: Manifest = json.loads(file.read().replace(FOLDER, quoted))
    return manifest

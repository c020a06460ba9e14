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
HANDLER = "handler.py"
PREDICT, EMBEDDINGS, RERANK = "/predict", "/v1/embeddings", "/rerank"
DRAIN_S = 25  # After SIGTERM, the requests in flight have this long to end.


class FixedCall(TypedDict):
    """The shapes of the inputs of a measured call, and which of the model's tasks runs it."""

    shapes: Shapes
    task: int


class LengthEntry(TypedDict):
    """A dimension that may differ between requests."""

    name: str
    axes: list[Axis]
    least: int
    most: int | None  # With None, the fixed calls bound it.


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


class Step(TypedDict):
    """A step after pooling: `normalize`, or a dense layer that is named for its activation."""

    name: str
    file: str | None  # A dense layer has its `weight` and `bias` here.


class Processing(TypedDict):
    """The steps before and after an `hf:` model, as its own files give them."""

    takes: str  # It is text, image or audio.
    folder: str  # This holds the tokenizer, which knows its own truncation, or the processor.
    prompt: str  # It goes before each text.
    output: str | None  # This one gives the labels or the embedding. With None, all are returned.
    labels: list[str]  # Only a classifier has any.
    activation: str  # It turns a classifier's logits into scores.
    pooling: list[str]
    steps: list[Step]
    vector: str  # The answer gives the pooled vector this name.


class ModelEntry(TypedDict):
    """One model, and how its requests are batched and padded."""

    name: str  # It has only lower-case letters, digits and hyphens.
    routes: list[str]  # It also answers at /predict/NAME.
    processing: Processing | None
    most_items: int  # A request may have this many.
    call_s: float  # A call was measured to take this long.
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
    devices: list[str]
    target: str
    cpus: list[int]  # Each is a place in the sorted list of the CPUs that the server is given.
    threads: int
    streams: int
    environment: dict[str, str | None]
    # This variable of `environment` chooses its devices. Its numbers are places in the list that
    # the server has in the same variable.
    device_variable: str | None


class Limits(TypedDict):
    """What the server refuses."""

    body_bytes: int
    queue_s: float  # A request that would wait longer for a worker is refused.
    timeout_s: float  # A worker whose call takes longer has hung.


class Manifest(TypedDict):
    """The whole file."""

    case_id: str
    written_for: dict[str, Any]  # It has the model's digest, and the flags that shaped the folder.
    host: str
    port: int
    limits: Limits
    devices: dict[str, str]  # These variables list the measured devices, unless they are inherited.
    models: list[ModelEntry]
    workers: list[WorkerEntry]


def read(folder: str) -> Manifest:
    """Return a folder's manifest, with its paths made absolute."""
    with open(os.path.join(folder, FILE), encoding="utf-8") as file:
        quoted = json.dumps(os.path.abspath(folder))[1:-1]
        manifest: Manifest = json.loads(file.read().replace(FOLDER, quoted))
    return manifest

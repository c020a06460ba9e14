"""`deployment.json`, which says what each worker of a deployed folder loads, and where it runs."""

from __future__ import annotations

import json
import os
from typing import Any, Dict, List, TypedDict

FILE = "deployment.json"
FOLDER = "${FOLDER}"  # A path in the file begins with this, which stands for the folder itself.
# If this variable names a folder, each worker leaves a file there that says how it runs.
REPORTS = "PERCORE_WORKER_REPORTS"

Shapes = Dict[str, List[int]]


class ModelEntry(TypedDict):
    """One model, and how its requests are batched and padded."""

    name: str  # It has only lower-case letters, digits and hyphens.
    path: str  # Its requests are posted here.
    batch: int
    max_wait_s: float
    backend: str
    plugin: str | None
    # For each target: the task of each artifact. There is one, or one for each of `padded_to`.
    tasks: dict[str, list[dict[str, Any]]]
    # The shapes of the inputs that a call is padded to, smallest first. With none, it is padded
    # only to its longest item if `varies`, and must otherwise have the measured shapes.
    padded_to: list[Shapes]
    varies: bool
    free_axes: list[tuple[str, int]]  # A request may be shorter only on these axes of its inputs.
    buckets: list[dict[str, int]]  # The same, as the sizes that a `call:` workload is given.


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
    host: str
    port: int
    models: list[ModelEntry]
    workers: list[WorkerEntry]


def read(folder: str) -> Manifest:
    """Return a folder's manifest, with its paths made whole."""
    with open(os.path.join(folder, FILE), encoding="utf-8") as file:
        quoted = json.dumps(os.path.abspath(folder))[1:-1]
        manifest: Manifest = json.loads(file.read().replace(FOLDER, quoted))
    return manifest

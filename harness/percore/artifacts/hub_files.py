"""Turns a name on a model hub into a local ONNX file: the job `locate`."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from percore import text
from percore.artifacts.cache import Cache, digest
from percore.errors import UsageError
from percore.host.jobs import Job, Jobs
from percore.host.process import ChildFailed
from percore.progress import Progress
from percore_workers.messages import LocateReply, LocateRequest
from percore_workers.sources.base import Source
from percore_workers.sources.hub import FetchedOnnx


def fetched(
    source: Source, random_weights: bool, progress: Progress, announce: bool = True
) -> Source:
    """Return the ONNX file that a source stands for, or else the source itself.

    With `announce`, it says which file it chose if there were others.
    """
    if not source.needs_locating(random_weights):
        return source
    progress.status(f"fetching {source.model}")
    request = LocateRequest(job="locate", model=source.model)
    try:
        with Jobs(sorted(os.sched_getaffinity(0)), progress) as jobs:
            file = jobs.run(Job(source.model, sys.executable, request), LocateReply)
    except ChildFailed as failure:
        raise UsageError(failure.cause if failure.kind == "refusal" else str(failure)) from None
    if not file:
        return source
    if announce and file["others"]:
        progress.note(
            f"using {file['title']}; in place of that file's name you can write "
            f"{text.listed(file['others'], 8)}"
        )
    path = Path(file["path"])
    if file["weights"]:
        path = _copy_into_cache(path, file["weights"], file["title"])
    return FetchedOnnx(str(path), file["title"])


def _copy_into_cache(model: Path, weights: list[str], title: str) -> Path:
    """Copy a model with its weights. The hub's client leaves links, which runtimes don't follow."""
    originals = {name: (model.parent / name).resolve() for name in [model.name, *weights]}

    def copy(folder: Path) -> dict[str, object]:
        for name, original in originals.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, folder / name)
        return {}

    cache = Cache()
    with cache.in_use():
        key = digest({name: str(original) for name, original in originals.items()})
        return cache.get_or_make(key, title, copy).folder / model.name

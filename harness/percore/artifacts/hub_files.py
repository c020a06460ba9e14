"""Turns a name on a model hub into a local ONNX file: the job `locate`."""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path

from percore import text
from percore.artifacts.cache import Cache, digest
from percore.errors import UsageError
from percore.host.jobs import Job, Jobs
from percore.host.process import ChildFailed
from percore.progress import Progress
from percore_workers.messages import ListFilesReply, ListFilesRequest, LocateReply, LocateRequest
from percore_workers.sources.base import Source
from percore_workers.sources.hub import FetchedOnnx

# Exporters add one of these to the name of a model's file when they lower its precision.
_LOWER = r"[._-](quantized|quant|[qu]*int[48]|q[48]|bnb4|b?fp?16)[\w.-]*\.onnx"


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
            f"Measuring {file['title']}. The repository also has {text.listed(file['others'], 8)}; "
            f"to use another, write {file['title'].rpartition(':')[0]}:{file['others'][0]}"
        )
    path = Path(file["path"])
    if file["weights"]:
        path = _copy_into_cache(path, file["weights"], file["title"])
    return FetchedOnnx(str(path), file["title"])


def lower_precisions(source: Source, progress: Progress) -> list[str]:
    """Return, each as a MODEL, the files of a repository that are a model in lower precisions."""
    if not source.tokenizer:
        return []
    request = ListFilesRequest(job="list_files", repository=source.tokenizer)
    try:
        with Jobs(sorted(os.sched_getaffinity(0)), progress) as jobs:
            files = jobs.run(Job(source.title, sys.executable, request), ListFilesReply)["files"]
    except ChildFailed as failure:
        raise UsageError(failure.cause) from None
    stem = "(onnx/)?model"
    if isinstance(source, FetchedOnnx):
        stem = re.escape(source.title.rpartition(":")[2].removesuffix(".onnx"))
    names = sorted(name for name in files if re.fullmatch(stem + _LOWER, name))
    return [f"hf:{source.tokenizer}:{name}" for name in names]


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

"""The command that every node runs, and the local files that must travel with it."""

from __future__ import annotations

import glob
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from percore.artifacts.cache import digest, file_digest
from percore.errors import UsageError
from percore.host.jobs import Job, Jobs
from percore.host.process import ChildFailed
from percore.progress import Progress
from percore.settings.input_files import named_paths
from percore.settings.table import INCIDENTAL, Settings
from percore.settings.words import words_for
from percore_workers.inputs.request import Request
from percore_workers.messages import IdentifyReply, IdentifyRequest
from percore_workers.protocol import Refusal
from percore_workers.sources import source_for
from percore_workers.sources.base import Source
from percore_workers.sources.python_file import with_neighbours


@dataclass(frozen=True)
class JobBundle:
    """A command and its files, as they are sent to every node."""

    words: list[str]
    files: dict[str, str]  # The keys are their names on a node.
    folder: str  # The command runs here, among them.
    digest: str


def pack(given: dict[str, Any], kind: type[Settings], progress: Progress) -> JobBundle:
    """Gather the files that the settings name, and rewrite the command for their new places."""
    try:
        sources = [source_for(model) for model in given.get("models", [])]
        tables = [given, *given.get("parts", [])]
        references = [source_for(table["reference"]) for table in tables if table.get("reference")]
    except Refusal as error:
        raise UsageError(str(error)) from None
    named = named_paths(given, kind)
    with Jobs(sorted(os.sched_getaffinity(0)), progress) as jobs:
        paths = [path for source in sources + references for path in _files_of(source, jobs)]
    paths += [file for path in named for file in _files_under(path)]
    # The files keep their relative paths, so that imports and external weights are still found.
    sent = [file for path in given.get("send", []) for file in _files_under(path)]
    paths += sent
    folders = [os.path.dirname(path) for path in paths]
    folders += [os.path.dirname(os.path.abspath(path)) for path in named]
    if sent:
        folders.append(os.getcwd())
    root = os.path.commonpath(folders or ["/"])
    start = os.getcwd() if sent else root

    def on_node(path: str) -> str:
        return os.path.relpath(path, start)

    def moved(source: Source) -> str:
        return source.at(on_node(source.path)) if source.path else source.model

    settings = {name: value for name, value in given.items() if name not in INCIDENTAL}
    settings.pop("instance_type", None)
    settings["models"] = list(map(moved, sources))
    settings["parts"] = [dict(part) for part in given.get("parts", [])]
    for table in (settings, *settings["parts"]):
        if table.get("reference"):
            table["reference"] = moved(source_for(table["reference"]))
    settings = kind.with_paths(settings, lambda path: os.path.join(".", on_node(path)))
    files = {os.path.relpath(path, root): path for path in paths}
    try:
        contents = {name: file_digest(Path(path)) for name, path in files.items()}
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from error
    words = words_for(kind, settings | {"timeout": given.get("timeout")})
    experiment = digest(words_for(kind, settings), contents)
    return JobBundle(words, files, os.path.relpath(start, root), experiment)


def _files_of(source: Source, jobs: Jobs) -> list[str]:
    if not source.path:
        return []
    paths = glob.glob(glob.escape(source.path).replace("{lnc}", "[12]")) or [source.path]
    files = [file for path in paths for file in _files_under(path)]
    if source.path.endswith(".py"):
        return with_neighbours(files[0])
    if source.path.lower().endswith(".onnx"):  # Its weights may be in other files.
        request = IdentifyRequest(job="identify", model=source.model, request=asdict(Request()))
        try:
            files += jobs.run(Job(source.title, sys.executable, request), IdentifyReply)["stamps"]
        except ChildFailed as failure:
            raise UsageError(failure.cause) from None
    return files


def _files_under(path: str) -> list[str]:
    if not os.path.exists(path):
        raise UsageError(f"cannot read {path}: there is no such file; check the path")
    files = sorted(Path(path).rglob("*")) if os.path.isdir(path) else [Path(path)]
    return [os.path.abspath(file) for file in files if file.is_file() and file.suffix != ".pyc"]

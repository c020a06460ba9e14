"""The command that every node runs, and the local files that must travel with it."""

from __future__ import annotations

import glob
import os
import re
import sys
from copy import copy
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from percore.artifacts.cache import digest, file_digest
from percore.errors import UsageError
from percore.host.jobs import Job, Jobs
from percore.host.process import ChildFailed
from percore.progress import Progress
from percore.settings.input_files import named_paths
from percore.settings.secrets import Secrets
from percore.settings.table import INCIDENTAL, Settings
from percore.settings.words import words_for
from percore_workers.inputs.request import Request
from percore_workers.messages import IdentifyReply, IdentifyRequest
from percore_workers.protocol import Refusal
from percore_workers.sources import source_for
from percore_workers.sources.base import Source
from percore_workers.sources.python_file import with_neighbours
from percore_workers.sources.servers import ServerCommand, ServerUrl


@dataclass(frozen=True)
class JobBundle:
    """A command and its files, as they are sent to every node."""

    words: list[str]
    files: dict[str, str]  # The keys are their names on a node.
    folder: str  # The command runs here, among them.
    digest: str
    environment: dict[str, str] = field(repr=False)  # It holds the secrets.


def pack(given: dict[str, Any], kind: type[Settings], progress: Progress) -> JobBundle:
    """Gather the files that the settings name, and rewrite the command for their new places."""
    try:
        sources = [source_for(model) for model in given.get("models", [])]
        tables = [given, *given.get("parts", [])]
        references = [source_for(table["reference"]) for table in tables if table.get("reference")]
    except Refusal as error:
        raise UsageError(str(error)) from None
    _refuse_remote_urls(sources)
    named = named_paths(given, kind)
    with Jobs(sorted(os.sched_getaffinity(0)), progress) as jobs:
        paths = [path for source in sources + references for path in _files_of(source, jobs)]
    paths += [file for path in named for file in _files_under(path)]
    # The files keep their relative paths, so that imports and external weights are still found.
    sent = [file for path in given.get("send", []) for file in _files_under(path)]
    commands = [source for source in sources if isinstance(source, ServerCommand)]
    served = [file for source in commands for file in _named_by(source, given.get("option", {}))]
    sent += map(os.path.abspath, served)
    paths += sent
    folders = [os.path.dirname(path) for path in paths]
    folders += [os.path.dirname(os.path.abspath(path)) for path in named]
    if sent:
        folders.append(os.getcwd())
    root = os.path.commonpath(folders or ["/"])
    start = os.getcwd() if sent else root

    def on_node(path: str) -> str:
        return os.path.relpath(path, start)

    def within(words: str) -> str:
        """Return a command's words or an option's value, with its absolute paths as on a node."""
        for path in filter(os.path.isabs, served):
            moved_to = os.path.join(".", on_node(path)).replace("\\", "\\\\")
            words = re.sub(rf"(?<![^\s=:'\"]){re.escape(path)}(?![^\s'\"])", moved_to, words)
        return words

    def moved(source: Source) -> str:
        return source.at(on_node(source.path)) if source.path else within(source.model)

    settings = {name: value for name, value in given.items() if name not in INCIDENTAL}
    settings.pop("instance_type", None)
    settings["models"] = list(map(moved, sources))
    options = given.get("option", {})
    settings["option"] = {key: list(map(within, values)) for key, values in options.items()}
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
    secrets: Secrets = given.get("secrets") or Secrets()
    experiment = digest(words_for(kind, settings), contents, *secrets.settings_in(" ".join(words)))
    folder = os.path.relpath(start, root)
    return JobBundle(words, files, folder, experiment, secrets.for_a_node(words))


def _refuse_remote_urls(sources: list[Source]) -> None:
    """Refuse a URL that all the nodes would load at once, each taking its share for the whole."""
    for source in sources:
        if isinstance(source, ServerUrl) and not source.is_local:
            raise UsageError(
                f"with --ray, every node would load {source.origin} at once, and none would see "
                "its rate. Leave out --ray; or for a server on each node, give http://127.0.0.1:PORT"
            )


def _named_by(source: ServerCommand, options: dict[str, list[str]]) -> list[str]:
    """Return the code and weights that a command names, with any values of its options."""
    names = [name for name in sorted(source.placeholders) if f"server.{name}" in options]
    files = []
    for values in product(*(options[f"server.{name}"] for name in names)):
        filled = copy(source)
        filled.words = [*source.variables.values(), *source.words]
        for name, value in zip(names, values, strict=True):
            filled.words = [word.replace(f"{{{name}}}", value) for word in filled.words]
        files += filled.files
    return list(dict.fromkeys(files))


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

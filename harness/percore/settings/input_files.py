"""The files and folders that a run reads, which none of its outputs may replace."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from percore.settings.table import Settings
from percore_workers.protocol import Refusal
from percore_workers.sources import source_for
from percore_workers.sources.servers import ServerCommand


def named_paths(given: dict[str, Any], kind: type[Settings]) -> list[str]:
    """Return the paths in some settings, other than those of the models and of `--send`."""
    paths = []

    def collect(path: str) -> str:
        paths.append(path)
        return path

    kind.with_paths(given, collect)
    return paths


def input_paths(settings: Settings) -> list[str]:
    """Return the paths that some settings give the run to read. Not all of them need exist."""
    paths = settings.send + named_paths(vars(settings), type(settings))
    references = [settings.reference, *(part.get("reference") for part in settings.parts)]
    for model in filter(None, [*settings.models, *references]):
        with suppress(Refusal):  # A MODEL of no known form is refused where it is prepared.
            if isinstance(source := source_for(model), ServerCommand):
                paths += source.files
            else:  # A name such as `hf:FOLDER` has no path, but may be a local repository.
                paths += [source.path] if source.path else model.split(":")[1:2]
    return paths

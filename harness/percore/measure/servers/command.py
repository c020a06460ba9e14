"""Fills in a server's command for one copy."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence

from percore import text
from percore.host.places import Place
from percore_workers.sources.servers import PLACEHOLDER, PORTS, ServerCommand


def filled(
    source: ServerCommand,
    index: int,
    place: Place,
    ports: Sequence[int],
    options: Mapping[str, str],
) -> tuple[dict[str, str], list[str]]:
    """Return a copy's variables and words. References to secrets stay as they are."""
    values = {
        **options,
        **dict(zip(PORTS, ports, strict=False)),
        "index": index,
        "threads": place.threads,
        "cpus": text.ranges(place.cpus),
        "devices": len(place.devices),
        "device_ids": place.device_ids,
    }

    def fill(word: str) -> str:
        return PLACEHOLDER.sub(lambda found: str(values.get(found[1].lower(), found[0])), word)

    variables = {name: fill(value) for name, value in source.variables.items()}
    return variables, list(map(fill, source.words))


def search_path(python: str | None) -> str:
    """Return the PATH of a copy: that of `--python`, then the user's own, then percore's."""
    folders = [os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)]
    if python and os.sep in python:
        folders.insert(0, os.path.dirname(os.path.abspath(python)))
    return os.pathsep.join(folders)

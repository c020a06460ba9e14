"""What a folder's deployment.json says: each copy's command, variables, CPUs and ports."""

from __future__ import annotations

import os
from typing import Any, TypedDict

from percore.artifacts.prepared import PreparedCase, PreparedWorker
from percore.devices.registry import families
from percore.host.cpu import Topology
from percore.host.process import usual_variables
from percore.measure.servers import command
from percore.measure.servers.copies import free_ports, ready_statuses
from percore.results.models import Case
from percore.settings.secrets import REFERENCE
from percore.settings.table import Settings
from percore_workers.sources.servers import PORTS, ServerCommand

_STOP_S = 30
_SLOWER_START = 5  # On a new machine, a copy may also have to download or compile its model.


class CopyEntry(TypedDict):
    """One copy. Its texts may refer to secrets, and a variable that is None is removed."""

    cpus: list[int]
    ports: list[int]
    command: list[str]
    environment: dict[str, str | None]


class ReadyCheck(TypedDict):
    """The GET that shows whether a copy can take requests."""

    path: str
    headers: dict[str, str]
    statuses: list[int]


class Description(TypedDict):
    """All that `launcher` reads."""

    case_id: str
    written_for: dict[str, Any]  # A later --verify must be given the same flags.
    host: str
    port: int
    working_folder: str
    path: str  # The copies' programs are looked for in these folders first.
    secrets: list[str]  # These are the names of the variables that must be set.
    ready: ReadyCheck
    limits: dict[str, float]
    siblings: list[int]  # These CPUs are on the copies' physical cores.
    copies: list[CopyEntry]


def describe(
    recorded: Case,
    prepared: PreparedCase,
    settings: Settings,
    topology: Topology,
    written_for: dict[str, Any],
    secrets: list[str],
) -> Description:
    """Describe a case's copies as they are started from this folder, on ports that are free."""
    workers, spec = prepared.workers, prepared.parts[0].spec
    ports = free_ports(len(PORTS) * len(workers))
    used = topology.only({cpu for worker in workers for cpu in worker.place.cpus})
    load_s = recorded.start_s.get("load", 0)
    pairs = (header.partition(": ") for header in settings.header)
    return Description(
        case_id=recorded.id,
        written_for=written_for,
        host=written_for["--host"],
        port=written_for["--port"],
        working_folder=os.getcwd(),
        path=command.search_path((spec.settings or settings).python),
        secrets=secrets,
        ready=ReadyCheck(
            path=settings.ready or "/health",
            headers={name.lower(): value for name, _, value in pairs},
            statuses=list(ready_statuses(settings.ready)),
        ),
        limits={"start_s": round(max(settings.timeout, _SLOWER_START * load_s)), "stop_s": _STOP_S},
        siblings=sorted({number for cpu in used.cpus for number in cpu.siblings}),
        copies=[copy_entry(worker, ports[worker.index :: len(workers)]) for worker in workers],
    )


def secret_names(recorded: Case, settings: Settings) -> list[str]:
    """Return the variables that the copies and their check need, or raise UsageError for one unset.

    A reference inside a shell's script that has no value here is the script's own.
    """
    source = ServerCommand(recorded.model)
    values = [header.partition(": ")[2] for header in settings.header]
    others = [*source.variables.values(), *values, settings.ready or ""]
    for text in [*source.words, *others]:
        settings.secrets.revealed(text, may_be_script=text not in others)
    names = {name for text in [*source.words, *others] for name in REFERENCE.findall(text)}
    return sorted(names & set(os.environ))


def copy_entry(worker: PreparedWorker, ports: list[int]) -> CopyEntry:
    """Return a worker's copy, with its devices named as on any machine of the type."""
    place, spec = families()[worker.place.family].portable(worker.place), worker.part.spec
    assert isinstance(spec.source, ServerCommand)
    variables, words = command.filled(spec.source, worker.index, place, ports, spec.options)
    count = max(n for n, name in enumerate(PORTS, 1) if name in spec.source.placeholders)
    return CopyEntry(
        cpus=place.cpus,
        ports=ports[:count],
        command=words,
        environment={**usual_variables(place.threads), **place.environment, **variables},
    )

"""Gets two servers ready for a live comparison: refuses an unsound one, and loads both alike."""

from __future__ import annotations

import os
import shlex
import shutil
from contextlib import closing
from statistics import fmean

from percore.artifacts.prepared import PreparedCase
from percore.cases.expansion import checked_source
from percore.commands.compare.servers import requests_in_flight
from percore.commands.compare.settings import CompareSettings
from percore.errors import UsageError
from percore.host.process import ChildFailed
from percore.measure.measurement import Measurement
from percore.measure.pools import new_pool
from percore.measure.servers.command import search_path
from percore.measure.worker_pool import WorkerPool
from percore.settings.load import LoadSettings
from percore.settings.secrets import REFERENCE
from percore.settings.table import INCIDENTAL
from percore.settings.words import words_for
from percore_workers.sources.servers import ServerCommand

# These have other defaults in `load`, where they time only the peak that comes before the search.
_TIMING = ("budget", "trials", "duration", "iterations", "slice", "quick", "keep_samples")
_PROBE_S = 0.5
_HANDICAPPED = 0.9  # A server that keeps less of its rate than this is hurt by the other's load.


def check(settings: CompareSettings) -> None:
    """Refuse a comparison of servers that could pass without having compared anything."""
    sources = [checked_source(model) for model in settings.models]
    if not any(source.server for source in sources):
        return
    if not all(source.server for source in sources):
        raise UsageError("a server is compared only with another server; give two, or two models")
    is_upgrade = len(set(settings.models)) == 1 and (settings.old_python or settings.new_python)
    if is_upgrade and isinstance(sources[0], ServerCommand):
        _check_interpreters(sources[0], settings)
    if settings.targets:
        raise UsageError(_load_commands(settings))


def _check_interpreters(source: ServerCommand, settings: CompareSettings) -> None:
    """Refuse a command that would run the same Python on both sides."""
    pythons = (python or settings.python for python in (settings.old_python, settings.new_python))
    old, new = (shutil.which(source.words[0], path=search_path(python)) for python in pythons)
    if old and old == new and _names_its_python(old):
        raise UsageError(
            f"both sides would run {old}, whatever --new-python says. Begin the command with a "
            "bare name that is in each interpreter's folder, as in 'server:python -m uvicorn ...'"
        )


def _names_its_python(program: str) -> bool:
    """Return whether a program is a Python interpreter, or a script that is tied to one."""
    with open(program, "rb") as file:
        first_line = file.readline(512)
    if first_line.startswith(b"#!"):
        program = os.fsdecode([*first_line[2:].split(), b""][0])
    return os.path.basename(program).startswith("python")


def _load_commands(settings: CompareSettings) -> str:
    """Say how to compare two servers under a latency target."""
    shared = vars(settings) | dict.fromkeys([*INCIDENTAL, *_TIMING])
    sides = [
        ("old.json", settings.models[0], settings.old_python),
        ("new.json", settings.models[-1], settings.new_python),
    ]
    commands = []
    for file, model, python in sides:
        own = {"models": [model], "python": python or settings.python, "out": file}
        commands.append(shlex.join(["percore", *words_for(LoadSettings, shared | own)]))
    commands.append(f"percore compare old.json new.json --threshold {100 * settings.threshold:g}%")
    names = ", ".join(dict.fromkeys(REFERENCE.findall(" ".join(commands))))
    return (
        "a server's rate within a latency target comes only from a search with real load. Leave "
        f"out the target to compare the peaks, or{f' set {names}, and' if names else ''} run:\n  "
        + "\n  ".join(commands)
    )


def load_alike(run: Measurement, old: PreparedCase, new: PreparedCase) -> None:
    """Give two servers the same number of requests in flight, which is enough to fill either.

    The old one keeps its own number if the new one's would slow it, and so hide a loss.
    """
    if old.case.in_flight and new.case.in_flight:
        return
    for prepared in (new, old):
        if old.case.error or new.case.error:
            return
        run.progress.status(f"finding the load that fills {prepared.name}")
        with closing(new_pool(run, prepared)) as pool:
            try:
                pool.start()
                most = max(requests_in_flight(old.case), requests_in_flight(new.case))
                copies = max(len(old.case.workers), len(new.case.workers))
                total = -(-most // copies) * copies
                if prepared is old and not _keeps_its_rate(pool, total // len(old.case.workers)):
                    return
            except ChildFailed as failure:
                prepared.drop(failure, run.settings.policy)
                return
    for case in (old.case, new.case):
        case.in_flight = total // len(case.workers)


def _keeps_its_rate(pool: WorkerPool, in_flight: int) -> bool:
    """Return whether a started server is as fast with that many in flight as with its own."""
    case = pool.prepared.case
    own = case.in_flight or 1
    if in_flight == own:
        return True
    rates: dict[int, list[float]] = {own: [], in_flight: []}
    for count in (own, in_flight, in_flight, own):
        case.in_flight = count
        rates[count] += pool.run_uncounted(_PROBE_S)
    return fmean(rates[in_flight]) >= _HANDICAPPED * fmean(rates[own])

"""Finds the Python interpreter that runs a backend, and the versions of its packages."""

from __future__ import annotations

import os
import shutil
import sys
from dataclasses import dataclass, field

from percore.cases.specs import Registered
from percore.errors import UsageError
from percore.host.jobs import Job, Jobs
from percore.host.process import ChildFailed
from percore_workers.messages import ProbeReply, ProbeRequest


@dataclass(frozen=True)
class Probed:
    """The versions, options and cores that one interpreter reports for a backend."""

    python: str
    versions: dict[str, str] = field(default_factory=dict)
    choices: dict[str, list[str]] = field(default_factory=dict)
    missing: str | None = None  # Why the backend does not import.
    cores: int | None = None  # How many it sees of the kind that was asked about.
    lacking_dtypes: list[str] = field(default_factory=list)


def probe(
    backend: Registered, asked: str | None, jobs: Jobs, timeout_s: float, family: str | None = None
) -> Probed:
    """Ask an interpreter what it has for a backend, and how many cores of a family it sees.

    Unless one is `asked` for, try percore's own interpreter, and then the active environment's.
    """
    request = ProbeRequest(
        job="probe", backend=backend.address, plugin=backend.plugin, family=family
    )
    lacking = []
    for python in [_locate(asked)] if asked else _candidates():
        # Counting a family's cores may open a device, so such a child does nothing more.
        key = None if family else probe_key(python, backend.name)
        job = Job(python, python, request, timeout_s, reuse_key=key)
        try:
            probed = Probed(python, **jobs.run(job, ProbeReply))
        except ChildFailed as failure:
            cause = "\n".join([failure.cause, *failure.log.splitlines()[-3:]])
            if asked and not failure.started:
                raise UsageError(
                    f"--python: {python} does not run as Python 3.8 or later: {cause}"
                ) from None
            probed = Probed(python, {"python": ""}, missing=cause)
        if not probed.missing:
            return probed
        lacking.append(probed)
    return lacking[0]


def probe_key(python: str, backend: str) -> tuple[str, ...]:
    """Return the `reuse_key` of a child that has done nothing but import a backend's runtime."""
    return "probe", python, backend.removesuffix("-compile")  # That one imports only torch.


def _locate(asked: str) -> str:
    """Return an interpreter's absolute path.

    A symlink is kept: resolved, it would lead out of its virtual environment.
    """
    path = shutil.which(os.path.join(asked, "bin/python") if os.path.isdir(asked) else asked)
    if path is None:
        raise UsageError(f"{asked} is not a program; give the path of a Python interpreter")
    return os.path.abspath(path)


def _candidates() -> list[str]:
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    active = [os.path.join(prefix, "bin/python") for prefix in prefixes if prefix != sys.prefix]
    return [sys.executable, *filter(os.path.isfile, active)]


def absent(probed: Probed, name: str, install: str) -> UsageError:
    """Return the error for an interpreter that cannot use `name`, with how to put it right."""
    message = f"{probed.python} cannot use {name}: {probed.missing}"
    if len(probed.versions) > 1:  # It imports, so the cause says what else it lacks.
        return UsageError(message)
    return UsageError(
        f"{message}\n"
        f"Name another interpreter with --python, or install it: {install or 'see its manual'}"
    )

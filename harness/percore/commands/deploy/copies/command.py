"""What `percore deploy` does differently for a server of the user's own."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from percore import text
from percore.commands.deploy.copies import description, files, launcher
from percore.commands.deploy.copies.description import Description
from percore.commands.deploy.copies.verifier import CopiesVerifier
from percore.commands.deploy.new_folder import new_folder
from percore.commands.deploy.recorded_case import DeploySettings
from percore.errors import UsageError
from percore.host.cpu import Topology
from percore.measure.measurement import Measurement
from percore.measure.open_loop import arrival_gaps
from percore.results.models import Case, Result
from percore_workers.deployed import manifest

_TARGETS = ("local", "systemd")


def check_flags(case: Case, target: str, verify: bool, has_request: bool) -> None:
    """Refuse what cannot be done for a server of the user's own."""
    if case.server == "url":
        raise UsageError(
            "a URL's server is running already, and percore does not know how to start it; give "
            "this result to `percore plan`, or measure the server as server:COMMAND"
        )
    if target not in _TARGETS:
        raise UsageError(
            f"--for {target} needs an image of your server, and percore knows only its command; "
            f"give --for {text.listed(_TARGETS, last='or')}"
        )
    if has_request:
        raise UsageError(
            "your server is verified with the requests that it was measured with; leave out "
            "--request, or measure it again with those"
        )
    if verify and not launcher.find_proxy():
        raise UsageError(launcher.NO_PROXY)


def other_working_folder(result: Result, file: str | None) -> str | None:
    """Return the folder in which a result's copies ran, unless that is the current one."""
    folder = os.path.realpath(os.path.join(os.path.dirname(file), result.folder) if file else ".")
    if not os.path.isdir(folder):
        raise UsageError(
            f"the server was measured in {folder}, which does not exist; put {file} back where it "
            "was saved"
        )
    return None if os.path.samefile(folder, ".") else folder


@contextmanager
def working_in(folder: str) -> Iterator[None]:
    """Change the current folder for a block. Any word of a command may be a path within it."""
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


@dataclass
class Copies:
    """The copies of a recorded case, which is being prepared again."""

    source: Result
    recorded: Case
    settings: DeploySettings
    topology: Topology

    def __post_init__(self) -> None:
        self._secrets = description.secret_names(self.recorded, self.settings)

    def write(
        self, run: Measurement, folder: str, written_for: dict[str, Any], notes: list[str]
    ) -> str:
        """Write the folder, add to `notes`, and return the commands that start it."""
        described = description.describe(
            self.recorded, run.cases[0], self.settings, self.topology, written_for, self._secrets
        )
        if (then := self.source.host.cpu) != run.result.host.cpu:
            notes.append(f"It was measured on {then}, and this machine has {run.result.host.cpu}.")
        notes.extend(_requirements(described))
        with new_folder(folder) as new:
            start = files.write(described, self.recorded, self.source.host, notes, folder, new)
        return start

    def verify(self, run: Measurement, folder: str, settings: DeploySettings) -> None:
        """Measure the folder as it is, and mark the result complete."""
        written = json.loads(Path(folder, manifest.FILE).read_bytes())
        verifier = CopiesVerifier(run, settings, self.topology, self.recorded)
        verifier.verify(folder, written, arrival_gaps(settings, run.progress))


def _requirements(described: Description) -> Iterator[str]:
    """Yield what the folder needs in order to start, and refuse a program that is gone."""
    first = described["copies"][0]
    program, path = first["command"][0], first["environment"].get("PATH") or described["path"]
    if "${" not in program + path and not shutil.which(program, path=path):
        raise UsageError(f"cannot find {program}; deploy from the environment that measured it")
    if not launcher.find_proxy():
        yield launcher.NO_PROXY
    if secrets := described["secrets"]:
        yield f"It needs {text.listed(secrets)} in its environment, as the folder holds no secret."
    if any("MIG-" in (value or "") for value in first["environment"].values()):
        yield "It names this machine's MIG slices. For another machine, deploy it there."

"""The server that every target but Triton starts, and the packages that it needs."""

from __future__ import annotations

import json
import re
import subprocess
from pathlib import Path

from percore.commands.deploy import package_files
from percore.commands.deploy.model_files import Packer
from percore.commands.deploy.setup import DeployedSetup
from percore.errors import UsageError
from percore_workers.deployed import manifest
from percore_workers.deployed.manifest import Manifest

INSTALL = "pip install -r requirements.txt"
_SERVER = '''"""Serves the set-up that percore measured. See README.md."""

import os

from percore_workers.deployed.server import main

if __name__ == "__main__":
    main(os.path.dirname(os.path.abspath(__file__)))
'''
_HANDLER = '''"""What happens before and after the model. Edit it to suit your clients.

Both run in the pinned workers, for every request but {"inputs": {NAME: ARRAY}}, which goes straight
to the model. `model` has a `name`, and the steps that the model's own files describe, if any.
"""


def preprocess(request, model):
    """Return the model's inputs: arrays by name, with their batch axis; or a list of such sets.

    `request` is the body's JSON object, or else its bytes. Any exception gives the client a 400.
    """
    return model.preprocess(request)


def postprocess(outputs, inputs, request, model):
    """Return the answer, which may hold arrays. For a list of `inputs`, `outputs` is a list too."""
    return model.postprocess(outputs, inputs)
'''
_ALWAYS = ["aiohttp>=3.10", "numpy", "orjson>=3.9", "prometheus-client"]
_FOR_REQUESTS = {
    "text": ["tokenizers"],
    "image": ["transformers", "pillow"],
    "audio": ["transformers", "soundfile", "soxr"],
}
_VERSIONS = """
import importlib.metadata, json, re
found = {re.sub("[_.]", "-", d.metadata["Name"] or "").lower(): d.version
         for d in reversed(list(importlib.metadata.distributions()))}
print(json.dumps(found))
"""


def local(setup: DeployedSetup, folder: Path) -> str:
    """Write the server, and return the commands that start it, as the other writers do too."""
    deployment = Packer(setup, folder).pack([True] * len(setup.models), with_processing=True)
    (folder / "server.py").write_text(_SERVER)
    (folder / manifest.HANDLER).write_text(_HANDLER)
    backends = [model["backend"].partition(":")[0] for model in deployment["models"]]
    package_files.copy_imported(["percore_workers.deployed.worker", *backends], folder)
    (folder / "requirements.txt").write_text("\n".join(_requirements(setup, deployment)) + "\n")
    if setup.case.accelerated:
        setup.notes.append("Start it in the vendor's environment, which has the runtime.")
    return f"{INSTALL}\npython server.py"


def check_installed(setup: DeployedSetup, deployment: Manifest) -> None:
    """Refuse to start a server whose interpreter lacks a package."""
    check_packages(setup.python, _kinds(deployment))


def check_packages(python: str, kinds: set[str]) -> None:
    """Refuse an interpreter that could not serve requests of these kinds, such as text."""
    installed = _installed(python)
    if missing := [name for name in map(_name, _for_serving(kinds)) if name not in installed]:
        raise UsageError(f"the server needs more: {python} -m pip install {' '.join(missing)}")


def _requirements(setup: DeployedSetup, deployment: Manifest) -> list[str]:
    """Pin each package to the version that the workers' interpreter has, if it has one."""
    parts, wanted = setup.prepared.parts, _for_serving(_kinds(deployment))
    wanted += [package for part in parts for package in part.spec.backend.about.also_needs]
    if any(part.spec.format == "torch" and not part.spec.source.path for part in parts):
        wanted.append("transformers")  # It builds the model.
    installed = _installed(setup.python)
    if not setup.case.accelerated:  # A vendor's runtime does not come from pip's index.
        runtimes = {name: v for part in parts for name, v in part.runtime.versions.items()}
        wanted += sorted(set(runtimes) - {"python"})
        installed = runtimes | installed
    lines = {
        f"{_name(line)}=={installed[_name(line)]}" if _name(line) in installed else line
        for line in wanted
    }
    # torch's default build is for GPUs: it is gigabytes larger, and is not what was measured.
    builds = re.findall(r"^torch==.*\+(\w+)$", "\n".join(lines), re.MULTILINE)
    indexes = [f"--extra-index-url https://download.pytorch.org/whl/{build}" for build in builds]
    return [*indexes, *sorted(lines)]


def _kinds(deployment: Manifest) -> set[str]:
    return {model["processing"]["takes"] for model in deployment["models"] if model["processing"]}


def _for_serving(kinds: set[str]) -> list[str]:
    return [*_ALWAYS, *(package for kind in sorted(kinds) for package in _FOR_REQUESTS[kind])]


def _name(requirement: str) -> str:
    return requirement.partition(">")[0]


def _installed(python: str) -> dict[str, str]:
    printed = subprocess.run([python, "-c", _VERSIONS], capture_output=True, check=True).stdout
    versions: dict[str, str] = json.loads(printed.splitlines()[-1])
    return versions

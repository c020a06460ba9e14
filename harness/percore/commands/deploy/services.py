"""The systemd unit and the Compose service that start the server, and its container's image."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Any

import yaml

from percore import text
from percore.artifacts.cache import digest
from percore.commands.deploy import server_files
from percore.commands.deploy.server_files import INSTALL
from percore.commands.deploy.setup import DeployedSetup
from percore.devices.family import ContainerNeeds
from percore_workers.deployed.manifest import DRAIN_S

LONGEST_START_S = 600
USER_ID = 10001


def systemd(setup: DeployedSetup, folder: Path) -> str:
    """Write the server, and a unit that starts it from a folder under /opt."""
    server_files.local(setup, folder)
    name, user, home = setup.name, setup.name[:30], f"/opt/{setup.name}"
    python = f"{home}/.venv/bin/python"
    install = f"sudo python{setup.python_version} -m venv .venv && sudo .venv/bin/{INSTALL}"
    if setup.case.accelerated:  # A new environment would not see the vendor's packages.
        python = os.path.abspath(setup.python)
        install = f"sudo {shlex.quote(python)} -m {INSTALL}"
        setup.notes.append(f"The user {user} must be allowed to open the devices.")
    service = [
        f"WorkingDirectory={home}",
        f'Environment="PATH={os.path.dirname(python)}:/usr/local/bin:/usr/bin:/bin"',
        f"ExecStart=/usr/bin/env {os.path.basename(python)} {home}/server.py",
        f"CPUAffinity={text.ranges(setup.cpus)}",
        f"User={user}",
    ]
    write_unit(folder, name, service)
    return (
        f"sudo useradd --system {user}\n"
        f"sudo cp -r . {home} && cd {home}\n{install}\n"
        f"sudo chown -R {user} . && sudo systemctl enable --now {home}/{name}.service"
    )


def write_unit(folder: Path, name: str, service: list[str]) -> None:
    """Write a systemd unit for a server that stops its own workers, with these further settings."""
    head = ["[Unit]", f"Description={name}, as percore measured it", "After=network.target"]
    body = ["[Service]", *service, "KillMode=mixed", "Restart=on-failure"]
    lines = [*head, "", *body, "", "[Install]", "WantedBy=multi-user.target"]
    (folder / f"{name}.service").write_text("\n".join(lines) + "\n")


def compose(setup: DeployedSetup, folder: Path) -> str:
    """Write the server, its Dockerfile, and a Compose file."""
    service: dict[str, Any] = {
        "build": ".",
        "image": image_of(setup),
        "cpuset": text.ranges(setup.cpus),
        "network_mode": "host",  # So the server's own address says who can reach it.
        "restart": "unless-stopped",
        "stop_grace_period": f"{DRAIN_S + 5}s",
        "healthcheck": {
            "test": ["CMD", *probe_command(setup, "/health")],
            "interval": "10s",
            "start_period": f"{LONGEST_START_S}s",
        },
    }
    for need in write_container(setup, folder):
        variables = service.get("environment", {}) | need.compose.get("environment", {})
        service |= need.compose
        if variables := variables | need.environment:
            service["environment"] = variables
    write_yaml(folder / "compose.yaml", [{"services": {setup.name: service}}])
    return f"docker compose build{base_flag(setup)}\ndocker compose up --detach"


def probe_command(setup: DeployedSetup, path: str) -> list[str]:
    """Return a command that, inside the container, fails unless a page answers."""
    url = f"http://localhost:{setup.port}{path}"
    return ["python3", "-c", f"import urllib.request as r; r.urlopen('{url}')"]


def base_flag(setup: DeployedSetup) -> str:
    """Return the flag that a build needs for its base image, if it has no default."""
    return " --build-arg BASE=YOUR_VENDORS_IMAGE" if setup.case.accelerated else ""


def version_of(setup: DeployedSetup) -> str:
    """Return a name that changes with the set-up, with the weights and with the limits."""
    return digest(setup.case.id, setup.written_for, setup.limits)[:12]


def image_of(setup: DeployedSetup) -> str:
    """Return the image's name. Unless the user gave a tag, a retrained model gets a new one."""
    name = setup.image or setup.name
    return name if ":" in name.rpartition("/")[2] else f"{name}:{version_of(setup)}"


def write_container(setup: DeployedSetup, folder: Path) -> list[ContainerNeeds]:
    """Write the server and its Dockerfile, and return what each family's devices need."""
    needs = []
    for family, places in setup.places_by_family():
        if not (need := family.container_needs(places)):
            raise setup.refusal(
                f"no container is known for these {family.title} cores; use --for systemd"
            )
        needs.append(need)
    setup.in_container = True
    server_files.local(setup, folder)
    lines = [
        "ARG BASE" if setup.case.accelerated else f"ARG BASE=python:{setup.python_version}-slim",
        "FROM ${BASE}",
    ]
    if any(part.spec.backend.name == "torch-compile" for part in setup.prepared.parts):
        # It runs the compiler even to look in its cache.
        lines.append("RUN apt-get update && apt-get install --yes --no-install-recommends g++")
    lines += [
        "WORKDIR /app",
        "COPY requirements.txt .",
        f"RUN python3 -m {INSTALL} --no-cache-dir",
        f"COPY --chown={USER_ID} . .",
        f"USER {USER_ID}",
        "ENV HOME=/tmp USER=server",  # Some libraries look for these, and that user has neither.
        'ENTRYPOINT ["python3", "server.py"]',
    ]
    (folder / "Dockerfile").write_text("\n".join(lines) + "\n")
    if setup.case.accelerated:
        setup.notes.append(f"The container's user, {USER_ID}, must be allowed to open the devices.")
    return needs


def write_yaml(file: Path, documents: list[dict[str, Any]]) -> None:
    """Write some documents, with their keys in the given order."""
    file.write_text(yaml.safe_dump_all(documents, sort_keys=False))

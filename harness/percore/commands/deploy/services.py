"""The LitServe server, and the unit, the service or the Deployment that starts it."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

import yaml

from percore import text
from percore.commands.deploy.model_files import Packer
from percore.commands.deploy.replicas import Replicas
from percore.commands.deploy.setup import DeployedSetup
from percore.devices.family import ContainerNeeds

LITSERVE = "litserve==0.2.19"  # The server's loop uses parts of it that may not last.
LOOPBACK = "127.0.0.1"
_SERVER = '''"""Serves the set-up that percore measured. See README.md."""

import os

from percore_workers.deployed.lit_server import main

if __name__ == "__main__":
    main(os.path.dirname(os.path.abspath(__file__)))
'''
_INSTALL = "pip install -r requirements.txt"
_SERVER_BYTES = 150 * 2**20  # LitServe takes about this much in each process.
_LONGEST_START_S = 600
_RATE_METRIC = "http_requests_per_second"


def litserve(setup: DeployedSetup, folder: Path) -> str:
    """Write the server, and return the commands that start it, as the other writers do too."""
    Packer(setup, folder).pack([True] * len(setup.models))
    (folder / "server.py").write_text(_SERVER)
    parts, versions = setup.prepared.parts, {}
    if setup.case.accelerated:
        setup.notes.append("Start it in the vendor's environment, which has the runtime.")
    else:
        versions = {name: v for part in parts for name, v in part.runtime.versions.items()}
    versions.pop("python", None)
    pins = [f"{name}=={number.partition('+')[0]}" for name, number in sorted(versions.items())]
    if any(part.spec.format == "torch" and not part.spec.source.path for part in parts):
        pins.append("transformers")  # It builds a model from the hub.
    pins += sorted({package for part in parts for package in part.spec.backend.about.also_needs})
    (folder / "requirements.txt").write_text("\n".join([LITSERVE, "numpy", *pins]) + "\n")
    return f"{_INSTALL}\npython server.py"


def systemd(setup: DeployedSetup, folder: Path) -> str:
    """Write the server, and a unit that starts it from a folder under /opt."""
    litserve(setup, folder)
    name, user, home = setup.name, setup.name[:30], f"/opt/{setup.name}"
    unit = [
        "[Unit]",
        f"Description={name}, as percore measured it",
        "After=network.target",
        "",
        "[Service]",
        f"WorkingDirectory={home}",
        f"Environment=PATH={home}/.venv/bin:/usr/local/bin:/usr/bin:/bin",
        f"ExecStart=/usr/bin/env python3 {home}/server.py",
        f"CPUAffinity={text.ranges(setup.cpus)}",
        f"User={user}",
        "Restart=on-failure",
        "",
        "[Install]",
        "WantedBy=multi-user.target",
    ]
    (folder / f"{name}.service").write_text("\n".join(unit) + "\n")
    if setup.case.accelerated:
        setup.notes.append(f"The user {user} must be allowed to open the devices.")
    return (
        f"sudo useradd --system {user}\n"
        f"sudo cp -r . {home} && cd {home}\n"
        f"sudo python3 -m venv --system-site-packages .venv && sudo .venv/bin/{_INSTALL}\n"
        f"sudo chown -R {user} . && sudo systemctl enable --now {home}/{name}.service"
    )


def compose(setup: DeployedSetup, folder: Path) -> str:
    """Write the server, its Dockerfile, and a Compose file."""
    service = {
        "build": ".",
        "image": _image(setup),
        "cpuset": text.ranges(setup.cpus),
        "network_mode": "host",  # So the server's own address says who can reach it.
        "restart": "unless-stopped",
    }
    for need in _write_container(setup, folder):
        service |= need.compose
    _write_yaml(folder / "compose.yaml", [{"services": {setup.name: service}}])
    return f"docker compose build{_base_flag(setup)}\ndocker compose up --detach"


def kubernetes(setup: DeployedSetup, folder: Path) -> str:
    """Write the server, its Dockerfile, and a Deployment whose pods have whole CPUs."""
    needs, name = _write_container(setup, folder), setup.name
    pod: dict[str, Any] = {"containers": [_container(setup, needs)]}
    for runtime_class in filter(None, (need.runtime_class for need in needs)):
        pod["runtimeClassName"] = runtime_class
    # Another label, such as `mine`, is the user's own, and no node would have it.
    instance_type = setup.result.host.instance_type or ""
    if re.fullmatch(r"[a-z0-9-]+\.[a-z0-9-]+", instance_type):
        pod["nodeSelector"] = {"node.kubernetes.io/instance-type": instance_type}
    if setup.zones > 1:
        spread = {
            "maxSkew": 1,
            "topologyKey": "topology.kubernetes.io/zone",
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": name}},
        }
        pod["topologySpreadConstraints"] = [spread]
    spec = {
        "replicas": setup.replicas.instances if setup.replicas else 1,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
    }
    objects = [_object("apps/v1", "Deployment", name, spec)]
    if setup.replicas and setup.replicas.timeline:
        objects.append(_autoscaler(setup, setup.replicas))
    if setup.host == LOOPBACK:
        setup.notes.append("Only its own pod can reach it. For a Service, give --host 0.0.0.0.")
    else:
        service = {"selector": {"app": name}, "ports": [{"port": setup.port}]}
        objects.append(_object("v1", "Service", name, service))
    _write_yaml(folder / "kubernetes.yaml", objects)
    setup.notes.append("Pods get CPUs of their own only under the kubelet's static CPU policy.")
    if len(setup.cpus) == setup.result.host.online_cpus:
        setup.notes.append(
            "A pod asks for every CPU of this machine, and the kubelet keeps some for itself. Use "
            "a larger node, or measure on fewer CPUs with --cores."
        )
    image = _image(setup)
    build = f"docker build{_base_flag(setup)} --tag {image} . && docker push {image}"
    return f"{build}\nkubectl apply -f kubernetes.yaml"


def _base_flag(setup: DeployedSetup) -> str:
    return " --build-arg BASE=YOUR_VENDORS_IMAGE" if setup.case.accelerated else ""


def _image(setup: DeployedSetup) -> str:
    return setup.image or f"{setup.name}:{setup.case.id}"


def _write_container(setup: DeployedSetup, folder: Path) -> list[ContainerNeeds]:
    """Write the server and its Dockerfile, and return what each family's devices need."""
    needs = []
    for family, places in setup.places_by_family():
        if not (need := family.container_needs(places)):
            raise setup.refusal(
                f"no container is known for {family.title} cores; use --for systemd"
            )
        needs.append(need)
    litserve(setup, folder)
    python = ".".join(setup.prepared.parts[0].runtime.versions["python"].split(".")[:2])
    lines = [
        "ARG BASE" if setup.case.accelerated else f"ARG BASE=python:{python}-slim",
        "FROM ${BASE}",
        "WORKDIR /app",
        "COPY requirements.txt .",
        f"RUN python3 -m {_INSTALL} --no-cache-dir",
        "COPY . .",
        'ENTRYPOINT ["python3", "server.py"]',
    ]
    (folder / "Dockerfile").write_text("\n".join(lines) + "\n")
    return needs


def _container(setup: DeployedSetup, needs: list[ContainerNeeds]) -> dict[str, Any]:
    host = setup.case.memory.get("host", {})
    measured = max((use.peak or 0 for phase, use in host.items() if phase != "compile"), default=0)
    measured *= max(  # A model may be loaded once more, for other lengths.
        math.ceil(len(model.artifacts) / len(model.part.compiled_parts)) for model in setup.models
    )
    mebibytes = math.ceil((1.5 * measured + _SERVER_BYTES * (len(setup.places) + 3)) / 2**20)
    resources: dict[str, Any] = {"cpu": str(len(setup.cpus)), "memory": f"{mebibytes}Mi"}
    for need in needs:
        resources |= {name: str(count) for name, count in need.resources.items()}
    # The kubelet cannot reach the pod's loopback address, so the probe runs inside.
    url = f"http://localhost:{setup.port}/health"
    probe = ["python3", "-c", f"import urllib.request as r; r.urlopen('{url}')"]
    return {
        "name": setup.name,
        "image": _image(setup),
        "ports": [{"containerPort": setup.port}],
        # Only whole CPUs, with requests equal to limits, are given to one pod alone.
        "resources": {"requests": resources, "limits": dict(resources)},
        "startupProbe": {
            "exec": {"command": probe},
            "periodSeconds": 5,
            "timeoutSeconds": 5,
            "failureThreshold": _LONGEST_START_S // 5,
        },
    }


def _autoscaler(setup: DeployedSetup, replicas: Replicas) -> dict[str, Any]:
    """Return the autoscaler of a plan for traffic that rises and falls."""
    # Only workers of one thread on CPUs use a CPU exactly when they are busy.
    if setup.case.accelerated or setup.case.has_parts or setup.places[0].threads > 1:
        rate = f"{math.floor(1000 * (replicas.autoscaler_target or 0))}m"
        target = {"type": "AverageValue", "averageValue": rate}
        metric = {"type": "Pods", "pods": {"metric": {"name": _RATE_METRIC}, "target": target}}
        setup.notes.append(
            f"The autoscaler needs each pod's {_RATE_METRIC}, from your metrics adapter."
        )
    else:
        used = len(setup.worker_cpus) / len(setup.cpus)
        percent = max(1, math.floor(100 * used * (replicas.busy_share or 0)))
        share = {"type": "Utilization", "averageUtilization": percent}
        metric = {"type": "Resource", "resource": {"name": "cpu", "target": share}}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": setup.name},
        "minReplicas": replicas.min_instances,
        "maxReplicas": replicas.instances,
        "metrics": [metric],
    }
    return _object("autoscaling/v2", "HorizontalPodAutoscaler", setup.name, spec)


def _object(version: str, kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _write_yaml(file: Path, documents: list[dict[str, Any]]) -> None:
    file.write_text(yaml.safe_dump_all(documents, sort_keys=False))

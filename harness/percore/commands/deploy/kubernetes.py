"""The Deployment, the Service and the autoscaler that run the server in Kubernetes."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

from percore.commands.deploy import services
from percore.commands.deploy.replicas import Replicas
from percore.commands.deploy.setup import LOOPBACK, DeployedSetup
from percore.devices.family import ContainerNeeds
from percore_workers.deployed.manifest import DRAIN_S

_FRONT_END_BYTES = 400 * 2**20  # Most of this is for the bodies in its queue.
_WORKER_BYTES = 300 * 2**20  # A worker takes this for its processor and for ordinary requests.
_LARGEST_REQUEST_BYTES = 700 * 2**20  # An image of the most pixels allowed takes this to process.
_ENDPOINT_REMOVAL_S = 5  # A pod is still sent requests for a moment after it is told to stop.
_RATE_METRIC = "percore_requests_per_second"
_ADAPTER_FILE = "prometheus-adapter.yaml"


def write(setup: DeployedSetup, folder: Path) -> str:
    """Write the server, its Dockerfile and its objects. Return the commands that apply them."""
    name, replicas = setup.name, setup.replicas
    scrape = {"scrape": "true", "port": str(setup.port)}
    annotations = {f"prometheus.io/{key}": value for key, value in scrape.items()}
    # A new model then starts a rollout, even under a tag that the user gives again.
    annotations["percore/version"] = services.version_of(setup)
    template = {
        "metadata": {"labels": {"app": name}, "annotations": annotations},
        "spec": _pod(setup, services.write_container(setup, folder)),
    }
    spec: dict[str, Any] = {"selector": {"matchLabels": {"app": name}}, "template": template}
    objects = [_object("apps/v1", "Deployment", name, spec)]
    if replicas and replicas.timeline:  # With `replicas` too, each `apply` would overrule it.
        objects.append(_autoscaler(setup, replicas, folder))
    else:
        spec["replicas"] = replicas.instances if replicas else 1
    if replicas and (replicas.min_instances or replicas.instances) > 1:
        # Up to three replicas, the default waits for a spare node.
        spec["strategy"] = {"rollingUpdate": {"maxUnavailable": 1}}
    if setup.host == LOOPBACK:
        setup.notes.append("Only its own pod can reach it. For a Service, leave out --host.")
    else:
        service = {"type": "ClusterIP", "selector": {"app": name}, "ports": [{"port": setup.port}]}
        objects.append(_object("v1", "Service", name, service))
    services.write_yaml(folder / "kubernetes.yaml", objects)
    image = services.image_of(setup)
    build = f"docker build{services.base_flag(setup)} --tag {image} ."
    if not setup.image:
        setup.notes.append(
            "Its image names no registry, so only a local cluster can run it. For any other, "
            "give --image REGISTRY/NAME."
        )
    push = f" && docker push {image}" if setup.image else ""
    return f"{build}{push}\nkubectl apply -f kubernetes.yaml"


def _node_type(setup: DeployedSetup) -> str | None:
    # Another label, such as `mine`, is the user's own, and no node would have it.
    label = setup.result.host.instance_type or ""
    return label if re.fullmatch(r"[a-z0-9-]+\.[a-z0-9-]+", label) else None


def _fills_its_node(setup: DeployedSetup) -> bool:
    return bool(_node_type(setup)) and len(setup.cpus) == setup.result.host.online_cpus


def _requested_cpus(setup: DeployedSetup) -> float:
    """Return a pod's request. No node gives all its CPUs, as the kubelet and daemons take some."""
    count = len(setup.cpus)
    return round(count - max(0.6, 0.1 * count), 1) if _fills_its_node(setup) else count


def _pod(setup: DeployedSetup, needs: list[ContainerNeeds]) -> dict[str, Any]:
    others = {"labelSelector": {"matchLabels": {"app": setup.name}}}
    pod: dict[str, Any] = {
        "containers": [_container(setup, needs)],
        "securityContext": {"runAsNonRoot": True, "runAsUser": services.USER_ID},
        "terminationGracePeriodSeconds": _ENDPOINT_REMOVAL_S + DRAIN_S + 5,
    }
    for runtime_class in filter(None, (need.runtime_class for need in needs)):
        pod["runtimeClassName"] = runtime_class
    if node_type := _node_type(setup):
        pod["nodeSelector"] = {"node.kubernetes.io/instance-type": node_type}
    if _fills_its_node(setup):
        apart = [{**others, "topologyKey": "kubernetes.io/hostname"}]
        pod["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}
        }
        setup.notes.append(
            f"Each pod uses a whole {node_type}, so keep other work off those nodes."
        )
    else:
        setup.notes.append(
            f"A pod needs a node with more than {len(setup.cpus)} CPUs. Its workers are pinned "
            "only under the kubelet's static CPU policy, which gives it CPUs of its own."
        )
    if setup.zones > 1:
        zones = {"topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
        pod["topologySpreadConstraints"] = [{"maxSkew": 1, **zones, **others}]
    return pod


def _container(setup: DeployedSetup, needs: list[ContainerNeeds]) -> dict[str, Any]:
    # Only whole CPUs, with requests equal to limits, are given to one pod alone.
    limits = {"cpu": f"{_requested_cpus(setup):g}", "memory": f"{_mebibytes(setup)}Mi"}
    for need in needs:
        limits |= {name: str(count) for name, count in need.resources.items()}
    requests = dict(limits)
    if _fills_its_node(setup):
        del limits["cpu"]
    starts = {"periodSeconds": 5, "failureThreshold": services.LONGEST_START_S // 5}
    container = {
        "name": setup.name,
        "image": services.image_of(setup),
        "ports": [{"containerPort": setup.port}],
        "resources": {"requests": requests, "limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False},
        "startupProbe": _probe(setup, "/health") | starts,
        "readinessProbe": _probe(setup, "/health") | {"periodSeconds": 5},
        # The server restarts its own workers, so this asks only whether it answers at all.
        "livenessProbe": _probe(setup, "/metrics"),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_ENDPOINT_REMOVAL_S)]}}},
    }
    if container["image"] == setup.image:  # A node may have an older image under the same tag.
        container["imagePullPolicy"] = "Always"
    if variables := [item for need in needs for item in need.environment.items()]:
        container["env"] = [{"name": name, "value": value} for name, value in variables]
    return container


def _mebibytes(setup: DeployedSetup) -> int:
    host = setup.case.memory.get("host", {})
    measured = max((use.peak or 0 for phase, use in host.items() if phase != "compile"), default=0)
    measured *= max(  # A model may be loaded once more, for other lengths.
        math.ceil(len(model.artifacts) / len(model.part.compiled_parts)) for model in setup.models
    )
    total = 1.5 * measured + _FRONT_END_BYTES + _WORKER_BYTES * len(setup.places)
    return math.ceil((total + _LARGEST_REQUEST_BYTES) / 2**20)


def _probe(setup: DeployedSetup, path: str) -> dict[str, Any]:
    if setup.host == LOOPBACK:  # The kubelet cannot reach that address.
        return {"exec": {"command": services.probe_command(setup, path)}, "timeoutSeconds": 5}
    return {"httpGet": {"path": path, "port": setup.port}, "timeoutSeconds": 5}


def _autoscaler(setup: DeployedSetup, replicas: Replicas, folder: Path) -> dict[str, Any]:
    """Return the autoscaler of a plan for traffic that rises and falls."""
    # Only workers of one thread on CPUs use a CPU exactly when they are busy.
    if setup.case.accelerated or setup.case.has_parts or setup.places[0].threads > 1:
        rate = f"{math.floor(1000 * (replicas.autoscaler_target or 0))}m"
        target = {"type": "AverageValue", "averageValue": rate}
        metric = {"type": "Pods", "pods": {"metric": {"name": _RATE_METRIC}, "target": target}}
        _write_adapter_rule(setup, folder)
    else:
        used = len(setup.worker_cpus) / _requested_cpus(setup)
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


def _write_adapter_rule(setup: DeployedSetup, folder: Path) -> None:
    """Write the rule that gives a pod's rate in the plan's unit, from the first model's items."""
    first = setup.models[0]
    series, model = "percore_batch_size_sum", f'model="{first.name}"'
    rate = f"sum(rate({series}{{<<.LabelMatchers>>,{model}}}[1m])) by (<<.GroupBy>>)"
    rule = {
        "seriesQuery": f'{series}{{namespace!="",pod!="",{model}}}',
        "resources": {"overrides": {name: {"resource": name} for name in ("namespace", "pod")}},
        "name": {"matches": f"^{series}$", "as": _RATE_METRIC},
        "metricsQuery": f"{rate} / {first.part.spec.per_request}",
    }
    services.write_yaml(folder / _ADAPTER_FILE, [{"rules": {"custom": [rule]}}])
    setup.notes.append(
        f"The autoscaler needs Prometheus, and the rule in {_ADAPTER_FILE}: add that to the values "
        "of prometheus-adapter's Helm chart."
    )


def _object(version: str, kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}

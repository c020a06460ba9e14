"""The only module that speaks to Ray. It connects to a cluster, and never starts one."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from percore import text
from percore.devices.registry import families
from percore.errors import UsageError
from percore.fleet import agent

# A node is reserved whole, so these are taken too, although percore has no family for them.
_OTHER_RESOURCES = ("TPU", "HPU")
_TYPE_LABELS = ("instance-type", "instance_type", "node.kubernetes.io/instance-type")
# Ray would otherwise set threads and devices for the actor, and its children would inherit them.
_NO_OVERRIDES = {"RAY_NUM_THREADS_ENV_VARS": "", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}


class NodeFailed(Exception):
    """A node could not finish its run. The text says why."""


@dataclass(frozen=True)
class ClusterNode:
    """A live node, as Ray describes it."""

    id: str
    labels: dict[str, str]
    resources: dict[str, float]

    @property
    def label(self) -> str | None:
        """Its instance type, if one of its labels gives that."""
        return next(filter(None, map(self.labels.get, _TYPE_LABELS)), None)

    def matches(self, choice: str) -> bool:
        """Return whether it fits a `--node`, which is `LABEL=VALUE,..` or a resource's name."""
        key, equals, values = (part.strip() for part in choice.partition("="))
        if equals:
            return self.labels.get(key) in [value.strip() for value in values.split(",")]
        return self.resources.get(key, 0) > 0


@contextlib.contextmanager
def connected(address: str) -> Iterator[list[ClusterNode]]:
    """Connect to a running cluster, and yield its live nodes."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    _check_reachable(address)
    try:
        import ray
    except ImportError:
        raise UsageError(
            "--ray needs the extra ray: pip install ray, at the cluster's version"
        ) from None
    with contextlib.ExitStack() as undo:
        undo.enter_context(contextlib.redirect_stdout(sys.stderr))  # Ray prints a node's death.
        if ray.is_initialized() and address != "auto":
            raise UsageError(
                "this program is connected to Ray already; give ray='auto' to use that"
            )
        if not ray.is_initialized():
            if address == "auto" and os.environ.get("RAY_ADDRESS") == "local":
                raise UsageError("RAY_ADDRESS=local would start a cluster; give --ray HOST:PORT")
            on_term = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
            except Exception as error:  # Ray raises many kinds, for versions, tokens and sockets.
                raise UsageError(f"cannot connect to Ray at {address}: {error}") from None
            undo.callback(ray.shutdown)
            if on_term and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_term)  # Ray's own handler exits at once.
        ray.cloudpickle.register_pickle_by_value(agent)
        yield [
            ClusterNode(node["NodeID"], node.get("Labels") or {}, node["Resources"])
            for node in ray.nodes()
            if node["Alive"]
        ]


def _check_reachable(address: str) -> None:
    """Raise UsageError unless something listens at the address.

    Ray would go on trying for minutes; and given `local`, it would start a cluster.
    """
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port or parts.scheme not in ("", "ray"):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise UsageError(
            f"--ray {address}: give a running cluster, as HOST:6379, ray://HOST:10001 or auto"
        ) from None
    except OSError as error:
        raise UsageError(
            f"cannot reach Ray at {address}: {error.strerror or error}; check `ray status`"
        ) from None


class ReservedNode:
    """An agent on a node, which reserves all of that node's resources. Always call `close`."""

    def __init__(self, machine: ClusterNode, timeout_s: float, stopping: threading.Event) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self._ray, self._timeout_s, self._stopping = ray, timeout_s, stopping
        self._answering = False
        names, variables = list(_OTHER_RESOURCES), dict(_NO_OVERRIDES)
        for family in families().values():
            if family.ray_resource:
                names.append(family.ray_resource)
            if family.pinning_variable:
                variables[f"RAY_EXPERIMENTAL_NOSET_{family.pinning_variable}"] = "1"
        held = {name: machine.resources[name] for name in names if machine.resources.get(name)}
        actor_class = ray.remote(agent.Agent).options(
            num_cpus=held.pop("CPU"),
            num_gpus=held.pop("GPU", 0),
            resources=held,
            max_restarts=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(machine.id, soft=False),
            runtime_env={"env_vars": variables},
        )
        self._actor = actor_class.remote()

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of the node's agent, and return its answer. Raises NodeFailed."""
        ray, until = self._ray, time.monotonic() + self._timeout_s
        try:
            call = getattr(self._actor, method).remote(*arguments)
            while not ray.wait([call], timeout=0.5)[0]:
                if time.monotonic() > until:
                    self._answering = False
                    state = "stayed busy" if method == "ready" else "gave no answer"
                    waited = text.duration(self._timeout_s)
                    raise NodeFailed(f"it {state} for {waited} (--node-timeout)")
                if self._stopping.is_set():
                    break
            if self._stopping.is_set():
                raise NodeFailed("it was interrupted")
            self._answering = True
            return ray.get(call)
        except ray.exceptions.RayTaskError as error:
            raise NodeFailed(f"it could not start percore: {error.cause}") from None
        except (ray.exceptions.RayError, ConnectionError) as error:
            self._answering = False
            raise NodeFailed(f"it died, or left the cluster ({type(error).__name__})") from None

    def close(self) -> None:
        """Stop the agent, and give the node back."""
        with contextlib.suppress(self._ray.exceptions.RayError, ConnectionError):
            if self._answering:
                self._ray.wait([self._actor.stop.remote()], timeout=30)
            self._ray.kill(self._actor)

"""`percore doctor`: cores, backends, and what would spoil a measurement."""

from __future__ import annotations

import contextlib
import os

from percore.artifacts import interpreters
from percore.artifacts.cache import Cache
from percore.cases import backends
from percore.devices.inventory import Inventory, accelerators
from percore.devices.registry import families
from percore.errors import UsageError
from percore.host import cpu
from percore.host import description as host
from percore.host.jobs import Jobs
from percore.measure.sampler import SensorSampler
from percore.progress import Progress
from percore.results.figures import Record
from percore.results.models import Host


class BackendState(Record):
    """Whether a backend can be used here, and if not, why."""

    name: str
    available: bool
    python: str | None = None
    versions: dict[str, str] = {}
    choices: dict[str, list[str]] = {}
    problem: str | None = None
    install: str | None = None
    cannot_use: dict[str, str] = {}  # Why not, for each kind of device that is here.


class Checkup(Record):
    """All that `doctor` found out about this machine."""

    host: Host
    cores: list[str]
    layouts: list[str]
    backends: list[BackendState]
    cache: str
    warnings: list[str]
    sensors: list[str]
    sensors_needing_root: list[str]


def doctor(python: str | os.PathLike[str] | None = None) -> Checkup:
    """Look at this machine, and at the interpreter that the workers would use."""
    topology = cpu.discover()
    warnings = [
        warning for family in families().values() for warning in family.host_warnings(topology)
    ]
    asked = os.fspath(python) if python else None
    inventory = Inventory()
    devices = inventory.present()
    warnings += inventory.problems()
    warnings += dict.fromkeys(device.caveat for device in devices if device.caveat)
    with contextlib.closing(SensorSampler(topology.numbers, devices)) as sampler:
        sensors, forbidden = sampler.survey()
    warnings += [f"The sensor {name} failed: {error}" for name, error in sampler.failures.items()]
    present = {device.family for device in devices if accelerators()[device.family].asks_runtime}
    states = [_probe(name, asked, topology.numbers, present) for name in backends.addresses()]
    return Checkup(
        host=host.describe(topology).model_copy(update={"fingerprint": None, "boot": None}),
        cores=[f"cpu:{number}" for number in topology.numbers]
        + [device.core for device in devices],
        layouts=families()["cpu"].default_layouts(topology),
        backends=states,
        cache=str(Cache().root),
        warnings=warnings,
        sensors=sensors,
        sensors_needing_root=forbidden,
    )


def _probe(name: str, python: str | None, cpus: list[int], present: set[str]) -> BackendState:
    try:
        backend = backends.find(name)
    except UsageError as error:
        return BackendState(name=name, available=False, problem=str(error))
    with Jobs(cpus, Progress()) as jobs:
        probed = interpreters.probe(backend, python, jobs, timeout_s=120)
        usable = [] if probed.missing else sorted(present & set(backend.families))
        tried = {
            family: interpreters.probe(backend, python, jobs, 120, family) for family in usable
        }
    return BackendState(
        name=name,
        available=not probed.missing,
        python=probed.python,
        versions=probed.versions,
        choices=probed.choices,
        problem=probed.missing,
        cannot_use={family: probe.missing for family, probe in tried.items() if probe.missing},
        install=backend.about.install if probed.missing else None,
    )

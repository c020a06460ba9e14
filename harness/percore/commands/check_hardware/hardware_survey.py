"""The first step of `check-hardware`: run discovery and the sensors, with no workers."""

from __future__ import annotations

import os
import time
import traceback
from collections.abc import Sequence
from contextlib import closing

from percore.commands.check_hardware.models import Cores, Survey
from percore.devices import inventory
from percore.devices.inventory import Inventory
from percore.errors import UsageError
from percore.host import capture, cpu, description, sysfs
from percore.host.capture import Capture
from percore.host.sensor import Readings
from percore.measure.sampler import SensorSampler

# The slowest monitor prints once a second, and its first record is not used.
_MONITOR_WAIT_S = 4


def survey(cpus: list[int]) -> Survey:
    """Find the devices and read their sensors, recording all that is read on the way."""
    with capture.recording() as raw:
        raw.variables = {
            name: os.environ[name] for name in inventory.inherited_variables() if name in os.environ
        }
        try:
            conclusions = _inspect(cpus, raw)
        except Exception as error:  # The capture then holds the output that caused it.
            conclusions = Survey(crash=f"{error!r}\n{traceback.format_exc()}")
    conclusions.capture = raw
    return conclusions


def _inspect(cpus: list[int], raw: Capture) -> Survey:
    drivers = inventory.driver_versions()
    host = description.describe(cpu.discover(sysfs.ROOT, cpus), root=sysfs.ROOT)
    machine = Inventory()
    devices = _discover(machine)
    with closing(SensorSampler(cpus, machine.present())) as sampler:
        readings = _read_sensors(sampler, raw)
        needing_root = sampler.forbidden()
    return Survey(
        instance_type=host.instance_type or machine.instance_type,
        power_mode=inventory.power_mode(),
        drivers=drivers,
        devices=devices,
        readings=readings,
        needing_root=needing_root,
    )


def _discover(machine: Inventory) -> dict[str, Cores]:
    devices = {}
    for name, family in inventory.accelerators().items():
        try:
            sizes: Sequence[int | None] = machine.find(name).core_sizes or [None]
            for lnc in sizes:
                discovery = machine.find(name, lnc=lnc)
                devices[f"{name} LNC={lnc}" if lnc else name] = Cores(
                    cores=[device.core for device in discovery.devices],
                    whole_instance=discovery.whole,
                )
        except UsageError as error:
            devices[name] = Cores(error=str(error), has_device_files=family.has_device_files())
    return devices


def _read_sensors(sampler: SensorSampler, raw: Capture) -> Readings:
    """Sample the sensors until every monitor that was started has printed a line."""
    deadline = time.monotonic() + _MONITOR_WAIT_S
    readings = sampler.sample(every_sensor=True)
    while not all(monitor.stdout for monitor in raw.monitors) and time.monotonic() < deadline:
        time.sleep(0.1)
        readings |= sampler.sample(every_sensor=True)
    return readings

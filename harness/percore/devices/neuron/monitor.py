"""The load of each Neuron core, from `neuron-monitor`."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from percore.devices.neuron import discovery
from percore.host.places import Place
from percore.host.sensor import Readings, Sensor
from percore.host.sysfs import parse_ranges
from percore.host.tools import Monitor

_MONITORED = {
    "period": "1s",
    "neuron_runtimes": [{"tag_filter": ".*", "metrics": [{"type": "neuroncore_counters"}]}],
}
_TAG = discovery.TAG_PREFIX + r"(\d{1,4}(-\d{1,4})?)"
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


def parse_neuron_monitor(line: str, lnc: int | None = None) -> Readings:
    """Return each core's load from one record, leaving out any entry that is malformed.

    Every process lists every core, so only a load shows which process owns one. A record that
    numbers the cores at another LNC than `lnc` gives nothing.
    """
    readings: Readings = {}
    with suppress(*_MALFORMED):
        record = json.loads(line)
        hardware = record.get("neuron_hardware_info") or {}
        if lnc and (hardware.get("logical_neuroncore_config") or lnc) != lnc:
            return {}
        for runtime in record["neuron_runtime_data"]:
            own_cores = _tagged_cores(runtime)
            for number, load in _core_loads(runtime).items():
                name = f"neuron:{number}"
                readings[f"{name}.load"] = readings.get(f"{name}.load", 0) + load
                if number in own_cores:  # A worker may have a process for each of its cores.
                    readings[f"{name}.own_load"] = readings.get(f"{name}.own_load", 0) + load
    return readings


def _tagged_cores(runtime: Any) -> set[str]:
    """Return the numbers of the cores that percore gave a process, if it is a worker's."""
    with suppress(*_MALFORMED):
        if span := re.fullmatch(_TAG, runtime["neuron_runtime_tag"]):
            return set(map(str, parse_ranges(span[1])))
    return set()


def _core_loads(runtime: Any) -> dict[str, float]:
    """Return the load that one process put on each core."""
    loads = {}
    with suppress(*_MALFORMED):
        counters = runtime["report"]["neuroncore_counters"]
        if counters.get("period", 1) < 0.1:
            return {}  # The first record covers almost no time.
        for number, core in counters["neuroncores_in_use"].items():
            with suppress(*_MALFORMED):
                loads[number] = core["neuroncore_utilization"] / 100
    return loads


class NeuronMonitor(Sensor):
    """Reads each core's load from a `neuron-monitor` that runs beside the workers."""

    def __init__(self) -> None:
        self._config = tempfile.NamedTemporaryFile("w", suffix=".json")  # noqa: SIM115
        json.dump(_MONITORED, self._config)
        self._config.flush()
        self._lnc: int | None = None  # Until a trial sets it, the monitor inherits its LNC.
        self._monitor = self._start()

    def prepare(self, places: Sequence[Place]) -> None:
        """Run the monitor at these workers' LNC, because it numbers the cores by its own."""
        on_neuron = next((place for place in places if place.family == "neuron"), None)
        if on_neuron and (lnc := int(on_neuron.environment[discovery.LNC] or 1)) != self._lnc:
            self._monitor.close()
            self._lnc = lnc
            self._monitor = self._start()

    def begin(self) -> None:
        # A record is a mean over the period before it, so the next one still covers earlier work.
        self._monitor.discard(upcoming=1)

    def gauges(self) -> Readings:
        return parse_neuron_monitor(self._monitor.newest() or "", self._lnc)

    def close(self) -> None:
        self._monitor.close()
        self._config.close()

    def _start(self) -> Monitor:
        variables = discovery.tool_variables(self._lnc) if self._lnc else {}
        return Monitor(["neuron-monitor", "-c", self._config.name], discovery.TOOLS, **variables)

"""Discrete NVIDIA GPUs, through NVML (the extra `nvml`). It creates no CUDA context."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from percore.host import capture
from percore.host.sensor import Readings, Sensor, known

_HEAT = 0x20 | 0x40  # Software and hardware thermal slowdown.
_POWER = 0x4 | 0x80  # The power cap, and the power brake.


class Nvml(Sensor):
    """Reads each GPU's load, clocks, heat and power. Without NVML it gives no readings."""

    def __init__(self, uuids: dict[str, str]) -> None:
        self._nvml: Any = None
        self._gpus: dict[str, _Gpu] = {}
        with contextlib.suppress(Exception):  # No package, or no driver: all is unknown.
            import pynvml

            pynvml.nvmlInit()
            self._nvml = pynvml
            for core, uuid in uuids.items():
                with contextlib.suppress(pynvml.NVMLError):
                    self._gpus[core] = _Gpu(pynvml, uuid)

    def gauges(self) -> Readings:
        return {
            f"{core}.{name}": value
            for core, gpu in self._gpus.items()
            for name, value in gpu.readings().items()
        }

    def close(self) -> None:
        if self._nvml:
            self._nvml.nvmlShutdown()


class _Gpu:
    def __init__(self, nvml: Any, uuid: str) -> None:
        self._nvml, self._uuid, self._handle = nvml, uuid, nvml.nvmlDeviceGetHandleByUUID(uuid)

    def readings(self) -> Readings:
        """Return the readings that the GPU gives. A MIG slice gives few."""
        percent = self._ask("UtilizationRates", number=lambda rates: rates.gpu)
        milliwatts = self._ask("PowerUsage")
        reasons = self._ask("CurrentClocksEventReasons")
        if reasons is None:  # Drivers before 535 have only the older name.
            reasons = self._ask("CurrentClocksThrottleReasons")
        return known(
            {
                "load": None if percent is None else percent / 100,
                "mhz": self._ask("ClockInfo", self._nvml.NVML_CLOCK_SM),
                "max_mhz": self._ask("MaxClockInfo", self._nvml.NVML_CLOCK_SM),
                "celsius": self._ask("Temperature", self._nvml.NVML_TEMPERATURE_GPU),
                "watts": None if milliwatts is None else milliwatts / 1000,
                "processes": self._ask("ComputeRunningProcesses", number=len),
                "slowed_by_heat": None if reasons is None else bool(reasons & _HEAT),
                "slowed_by_power": None if reasons is None else bool(reasons & _POWER),
            }
        )

    def _ask(self, what: str, *arguments: int, number: Callable[[Any], int] = int) -> int | None:
        """Return a number from one of NVML's answers, or None if the package or driver has none."""
        function = f"nvmlDeviceGet{what}"
        answer: int | str
        try:
            answer = number(getattr(self._nvml, function)(self._handle, *arguments))
        except (AttributeError, self._nvml.NVMLError) as error:
            answer = str(error)
        if recording := capture.current():
            recording.queries[f"{function} {self._uuid}"] = answer
        return None if isinstance(answer, str) else answer

"""Which of a Jetson's DLAs worked, from the kernel's power management."""

from __future__ import annotations

from dataclasses import dataclass

from percore.devices.cuda import jetson
from percore.host.sensor import Readings, Sensor
from percore.host.sysfs import read, read_int

# The driver keeps a DLA powered for 500 ms after its last job, so that much time may be left over
# from earlier work. A DLA that worked in a turn and then was suspended has a second or more.
_LEFT_OVER_MS = 750


@dataclass(frozen=True)
class _State:
    active: bool
    active_ms: int | None  # The time that it has been powered since the board started.


class DlaPower(Sensor):
    """Reads whether each DLA is powered, and for how long it has been."""

    def __init__(self) -> None:
        self._folders = jetson.dla_folders()
        self._at_start: dict[str, _State] = {}

    def begin(self) -> None:
        self._at_start = self._states()

    def gauges(self) -> Readings:
        return {f"{core}.powered": float(state.active) for core, state in self._states().items()}

    def worked(self) -> dict[str, bool]:
        """Return whether each DLA worked in this turn.

        Its state now cannot tell: a worker may rest for a whole call while its peer finishes.
        """
        worked = {}
        for core, now in self._states().items():
            start = self._at_start.get(core)
            if now.active:
                worked[core] = True
            elif start and start.active_ms is not None and now.active_ms is not None:
                left_over_ms = _LEFT_OVER_MS if start.active else 0
                worked[core] = now.active_ms - start.active_ms > left_over_ms
        return worked

    def _states(self) -> dict[str, _State]:
        states = {}
        for core, folder in self._folders.items():
            status = read(folder / "power/runtime_status")
            if status in ("active", "resuming", "suspending", "suspended"):
                active_ms = read_int(folder / "power/runtime_active_time")
                states[core] = _State(status != "suspended", active_ms)
        return states

"""The interface of a sensor, which reads load, clocks, heat or power during a trial."""

from __future__ import annotations

from collections.abc import Sequence

from percore.host.places import Place

# By name, such as `cpu:0.busy` or `board.watts`. Loads and flags run from 0 to 1.
Readings = dict[str, float]


class Sensor:
    """A source of readings. Every method has a default that does nothing."""

    def prepare(self, places: Sequence[Place]) -> None:
        """Get ready for a trial whose workers are about to load on these places."""

    def begin(self) -> None:
        """Take note that a turn starts, so that nothing from before it is reported."""

    def counters(self) -> Readings:
        """Return running totals, read at a turn's edges.

        Each is reported as its growth per second.
        """
        return {}

    def gauges(self) -> Readings:
        """Return levels, read now and then during a turn. Each is reported as its mean."""
        return {}

    def worked(self) -> dict[str, bool]:
        """Return whether each core worked since `begin`, leaving out those that cannot be told."""
        return {}

    def forbidden(self) -> list[str]:
        """Return the names of the readings that exist, but that only root may read."""
        return []

    def close(self) -> None:
        """Release whatever it holds, such as a process."""


def known(readings: dict[str, float | None]) -> Readings:
    """Return the readings that are not None."""
    return {name: float(value) for name, value in readings.items() if value is not None}

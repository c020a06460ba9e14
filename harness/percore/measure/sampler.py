"""All the sensors of a run, read slowly enough to leave the workers alone."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean

from percore.devices.registry import families
from percore.host import capture
from percore.host.places import Device, Place
from percore.host.sensor import Readings, Sensor

# Sampling may take this share of the time, which leaves the coordinator well under 1% of a core.
_SHARE = 0.003


@dataclass
class SensorWindow:
    """The sensors' readings during one turn."""

    seconds: float = 0.0
    rates: Readings = field(default_factory=dict)
    samples: list[tuple[float, Readings]] = field(default_factory=list)  # By the monotonic clock.
    worked: dict[str, bool] = field(default_factory=dict)  # By core, where a sensor can tell.


class SensorSampler:
    """Samples every sensor. A sensor that fails gives no reading, and never ends a run."""

    def __init__(self, cpus: list[int], devices: Sequence[Device | Place]) -> None:
        self.failures: dict[str, str] = {}  # The first error of each sensor, by its name.
        self._sensors: list[Sensor] = []
        for name, family in families().items():
            with self._guard(type(family)):
                family_devices = [device for device in devices if device.family == name]
                for constructor in family.sensors(cpus, family_devices):
                    with self._guard(constructor.func):
                        self._sensors.append(constructor())
        self._due = dict.fromkeys(self._sensors, 0.0)
        self._took_s = dict.fromkeys(self._sensors, 0.0)  # How long each one's last read took.
        self.begin()

    def prepare(self, places: Sequence[Place]) -> None:
        """Tell the sensors where the next trial's workers will run."""
        self._for_each_sensor(lambda sensor: sensor.prepare(places))

    def begin(self) -> None:
        """Start a window, forgetting the readings of the one before."""
        self._for_each_sensor(lambda sensor: sensor.begin())
        self._before, self._began = self._counters(), time.monotonic()
        self._window = SensorWindow()

    def sample(self, every_sensor: bool = False) -> Readings:
        """Read the sensors that are due. The slower a sensor is, the less often it is due."""
        readings: Readings = {}
        for sensor, due in self._due.items():
            if (began := time.monotonic()) >= due or every_sensor:
                with self._guard(type(sensor)):
                    readings |= _finite(sensor.gauges())
                # A read that was preempted says nothing of the sensor, so it takes two slow ones.
                took_s = time.monotonic() - began
                cost_s, self._took_s[sensor] = min(took_s, self._took_s[sensor]), took_s
                self._due[sensor] = began + cost_s / _SHARE
        samples = self._window.samples
        if readings:
            samples.append((time.monotonic(), readings))
        if len(samples) > 256:  # Memory must not grow with the duration.
            samples[:] = [
                (earlier[0], means([earlier[1], later[1]]))
                for earlier, later in zip(samples[::2], samples[1::2], strict=False)
            ]
        return readings

    def end(self) -> SensorWindow:
        """Return the readings since `begin`."""
        window, seconds, after = self._window, time.monotonic() - self._began, self._counters()
        window.seconds = seconds
        window.rates = {
            name: (after[name] - before) / seconds
            for name, before in self._before.items()
            if name in after
        }
        self._for_each_sensor(lambda sensor: window.worked.update(sensor.worked()))
        return window

    def survey(self) -> tuple[list[str], list[str]]:
        """Return the kinds of reading that there are, and those that need root."""
        names = {re.sub(r":\d+", "", name) for name in {**self._counters(), **self.sample()}}
        return sorted(names), self.forbidden()

    def forbidden(self) -> list[str]:
        """Return the kinds of reading that only root may take."""
        forbidden: list[str] = []
        self._for_each_sensor(lambda sensor: forbidden.extend(sensor.forbidden()))
        return forbidden

    def close(self) -> None:
        """Close every sensor."""
        self._for_each_sensor(lambda sensor: sensor.close())

    def _counters(self) -> Readings:
        readings: Readings = {}
        self._for_each_sensor(lambda sensor: readings.update(_finite(sensor.counters())))
        return readings

    def _for_each_sensor(self, action: Callable[[Sensor], None]) -> None:
        for sensor in self._sensors:
            with self._guard(type(sensor)):
                action(sensor)

    @contextmanager
    def _guard(self, sensor_type: Callable[..., object]) -> Iterator[None]:
        """Note a sensor's error and carry on. Every call to a sensor goes through this."""
        try:
            yield
        except Exception as error:
            self.failures.setdefault(sensor_type.__name__, f"{type(error).__name__}: {error}")
            if raw := capture.current():
                raw.sensor_errors.update(self.failures)


def _finite(readings: Readings) -> Readings:
    """Drop NaN and infinity, which a result file cannot hold."""
    return {name: value for name, value in readings.items() if math.isfinite(value)}


def means(samples: Iterable[Readings]) -> Readings:
    """Return the mean of each reading, over the samples that have it."""
    values: dict[str, list[float]] = {}
    for sample in samples:
        for name, value in sample.items():
            values.setdefault(name, []).append(value)
    return {name: fmean(levels) for name, levels in values.items()}


def summary(windows: list[SensorWindow]) -> Readings:
    """Return each gauge's mean and each counter's rate over some windows, to four digits."""
    averages = means(readings for window in windows for _, readings in window.samples)
    for name in {name for window in windows for name in window.rates}:
        having = [window for window in windows if name in window.rates]
        grown = sum(window.rates[name] * window.seconds for window in having)
        averages[name] = grown / sum(window.seconds for window in having)
    return {name: float(f"{value:.4g}") for name, value in sorted(averages.items())}

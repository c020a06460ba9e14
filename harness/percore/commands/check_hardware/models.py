"""The file that `percore check-hardware` writes."""

from __future__ import annotations

from percore.host.capture import Capture
from percore.host.outcome import Outcome
from percore.results.figures import Record
from percore.results.models import Case, Host


class Attempt(Record):
    """One backend on one set of cores."""

    backend: str
    cores: str
    skipped: str | None = None
    checks: dict[str, Outcome] = {}
    case: Case | None = None
    capture: Capture = Capture()  # It leaves out files that read as they did in the survey.

    @property
    def failed(self) -> bool:
        """Whether any of its checks failed."""
        return any(outcome.status == "failed" for outcome in self.checks.values())


class Cores(Record):
    """The cores that discovery found in one family of devices, or its error."""

    cores: list[str] = []
    whole_instance: bool | None = None
    error: str | None = None
    has_device_files: bool = False  # If so, an error is a fault and not just absent hardware.


class Survey(Record):
    """What percore concluded about the idle machine, and the capture that it concluded it from."""

    instance_type: str | None = None
    power_mode: str | None = None
    drivers: dict[str, str] = {}  # Their versions.
    devices: dict[str, Cores] = {}  # By family, and by LNC too where it has that.
    readings: dict[str, float] = {}
    needing_root: list[str] = []
    crash: str | None = None
    capture: Capture = Capture()


class HardwareCheck(Record):
    """The whole report: the host, the survey of it, and every attempt."""

    host: Host
    python: str | None = None  # The version that ran percore. The workers' is in `host.versions`.
    seconds: float
    survey: Survey = Survey()
    attempts: list[Attempt]
    interrupted: bool = False  # If so, the backends after the last attempt were not tried.

    @property
    def failed(self) -> bool:
        """Whether any check of any attempt failed."""
        return any(attempt.failed for attempt in self.attempts)

"""Tries each backend on each family of cores, and gathers the outcomes."""

from __future__ import annotations

import platform
import time
import traceback
from typing import Any

from percore.cases import backends
from percore.cases.specs import Registered
from percore.commands.check_hardware.checks import run_checks
from percore.commands.check_hardware.hardware_survey import survey
from percore.commands.check_hardware.models import Attempt, HardwareCheck
from percore.commands.check_hardware.redaction import redacted
from percore.commands.common.base import MeasuringCommand
from percore.devices.registry import families
from percore.errors import UsageError
from percore.host import capture, cpu, description
from percore.host.capture import Capture
from percore.host.outcome import Outcome
from percore.measure.session import Session
from percore.progress import Progress
from percore.settings.table import parse
from percore_workers.sources import check_net

# For each compile, and for each worker to load.
DEFAULT_TIMEOUT_S = 300.0
# No attempt starts after this, so that the whole usually stays under five minutes.
_LAST_START_S = 210
_MOST_RETRIES = 4
_BRIEF = {"trials": 1, "duration": 1, "warmup": "300ms", "slice": "off"}


def check_hardware(
    python: str | None, only: list[str], progress: Progress, timeout_s: float = DEFAULT_TIMEOUT_S
) -> HardwareCheck:
    """Try the backends in `only`, or all of them. The report names no user and no machine."""
    chosen = [
        backends.find(name)
        for name in only or backends.addresses()
        if name not in ("call", "server")
    ]
    checker = _HardwareChecker(python, timeout_s, progress)
    try:
        for family in families():  # Accelerators come first there, and they are the least tried.
            checker.try_family(family, [each for each in chosen if family in each.families])
    except KeyboardInterrupt:  # The checks that have finished are still worth reporting.
        return redacted(checker.report(), python).model_copy(update={"interrupted": True})
    return redacted(checker.report(), python)


class _HardwareChecker:
    """Builds the report step by step. A step that crashes is recorded as failed."""

    def __init__(self, python: str | None, timeout_s: float, progress: Progress) -> None:
        """Survey the machine, and record what fails in that."""
        self._python, self._timeout_s, self._progress = python, timeout_s, progress
        self._began, self._host = time.monotonic(), description.describe(cpu.discover())
        self._attempts: list[Attempt] = []
        progress.status("looking at the devices and their sensors")
        self._survey = survey(self._host.usable_cpus)
        if self._survey.crash:
            self._fail("all", "discovery", self._survey.crash)
        for family, cores in self._survey.devices.items():
            if cores.error and cores.has_device_files:
                self._fail(family, "discovery", cores.error)
        for sensor, error in self._survey.capture.sensor_errors.items():
            self._fail("all", "sensors", f"{sensor}: {error}")

    def try_family(self, family: str, candidates: list[Registered]) -> None:
        """Try each backend on the first two cores of a family."""
        # Of a family's lists this takes the first, whose first two numbers exist at every LNC.
        lists = (c.cores for name, c in self._survey.devices.items() if name.split()[0] == family)
        # Two cores show whether placement works, and 128 would take too long to load.
        cores = ",".join(next(lists, [])[:2])
        first = len(self._attempts)
        for backend in candidates:
            with capture.recording() as raw:
                tried = self._try_with_retries(backend, family, cores)
            tried[0].capture = _changes(raw, self._survey.capture)
            for sensor, error in raw.sensor_errors.items():
                tried[0].checks["sensors"] = Outcome(status="failed", detail=f"{sensor}: {error}")
            for attempt in tried:
                if attempt.checks:
                    outcome = "FAILED" if attempt.failed else "no check failed"
                    self._progress.note(f"{attempt.backend} on {attempt.cores}: {outcome}")
            self._attempts += tried
        attempts = self._attempts[first:]
        if cores and attempts and all(attempt.skipped for attempt in attempts):
            self._fail(family, "run", "it is here, and no backend could use it")

    def report(self) -> HardwareCheck:
        """Return all that has been recorded so far."""
        return HardwareCheck(
            host=self._host,
            python=platform.python_version(),
            seconds=time.monotonic() - self._began,
            survey=self._survey,
            attempts=self._attempts,
        )

    def _try_with_retries(self, backend: Registered, family: str, cores: str) -> list[Attempt]:
        """Try a backend, and again while two of its rates disagree."""
        tried = self._try_backend(backend, family, cores)
        for _ in range(_MOST_RETRIES):
            if not any(check.is_disagreement for each in tried for check in each.checks.values()):
                break
            retries = self._try_backend(backend, family, cores)
            for attempt, retry in zip(tried, retries, strict=False):
                for name, outcome in attempt.checks.items():
                    attempt.checks[name] = outcome.after_retry(retry.checks.get(name))
        return tried

    def _try_backend(self, backend: Registered, family: str, cores: str) -> list[Attempt]:
        """Return an attempt for each case that ran, or one that says why none did."""
        name, timeout_s = backend.name, self._timeout_s
        try:
            if time.monotonic() > self._began + _LAST_START_S:
                raise UsageError(f"time ran out; try it alone, with --backend {name}")
            settings = _settings(backend, family, len(self._host.usable_cpus))
            settings |= {"python": self._python, "timeout": timeout_s, "cores": cores or family}
            session = Session(MeasuringCommand, parse(settings), self._progress)
            self._host.versions.update(session.run(timeout_s).host.versions)
            return [
                Attempt(
                    backend=name,
                    cores=prepared.case.label,
                    case=prepared.case,
                    checks=run_checks(prepared, self._progress, timeout_s),
                )
                for prepared in session.cases
            ]
        except UsageError as error:
            return [Attempt(backend=name, cores=family, skipped=str(error))]
        except Exception as error:
            crash = Outcome(status="failed", detail=f"{error!r}\n{traceback.format_exc()}")
            return [Attempt(backend=name, cores=family, checks={"run": crash})]

    def _fail(self, cores: str, check: str, detail: str) -> None:
        failure = Outcome(status="failed", detail=detail)
        self._attempts.append(Attempt(backend="any", cores=cores, checks={check: failure}))


def _settings(backend: Registered, name: str, cpus: int) -> dict[str, Any]:
    """Return the settings of a brief run of the built-in model on the family of that name."""
    family = families()[name]
    model = family.check_model if "onnx" in backend.about.formats else check_net.AS_TORCH
    family_settings = family.check_settings(backend.name, backend.about, cpus)
    return {**_BRIEF, "backend": backend.name, "models": model, **family_settings}


def _changes(later: Capture, first: Capture) -> Capture:
    """Return a capture without the files and paths that an earlier one already holds."""
    files = {path: text for path, text in later.files.items() if first.files.get(path) != text}
    paths = sorted(set(later.paths) - set(first.paths))
    return later.model_copy(update={"files": files, "paths": paths})

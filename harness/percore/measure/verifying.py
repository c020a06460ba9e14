"""What can spoil a trial although no worker has failed."""

from __future__ import annotations

from percore.devices.registry import families
from percore.measure.worker_pool import WorkerPool
from percore.results.models import Check


class InvalidTrial(Exception):
    """A trial's figures would be wrong. Its text is the case's error."""


def check_files(pool: WorkerPool) -> None:
    """Refuse to start a pool if one of its models has changed since it was prepared."""
    for part in pool.prepared.parts:
        if path := part.identity.changed_file():
            raise InvalidTrial(f"{path} changed during the run, so its trials would not be alike")


def check_outputs(pool: WorkerPool) -> None:
    """Keep the worst of a started pool's output checks in its case, and refuse a failed one."""
    case = pool.prepared.case
    for child, start in zip(pool.children, pool.starts, strict=True):
        for check in (Check(**report) for report in start.ready["checks"]):
            before = case.check.relative_error
            if check.status == "failed" or before is None or (check.relative_error or 0) > before:
                case.check = check
            if check.status == "failed":
                raise InvalidTrial(
                    f"{child.name} failed the output check: {check.reason}. If that output's order "
                    "is unstable, leave it out with --skip-output; to time it anyway, --no-check"
                )


def check_placement(pool: WorkerPool) -> None:
    """Refuse a finished pool that ran on another kind of core than was asked for."""
    worked = [window.worked for window in pool.windows if window.solo is None]
    effective = pool.starts[0].ready["effective"]
    for family in families().values():
        if error := family.misplacement(pool.prepared.case, worked, effective):
            raise InvalidTrial(error)

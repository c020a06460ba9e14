"""Checks for faults that make a trial invalid although no worker has failed."""

from __future__ import annotations

from percore.analysis import parts
from percore.devices.registry import families
from percore.measure.records import models_of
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
    for record, _, reports in models_of(pool):
        for child, model in reports:
            for check in (Check(**report) for report in model["checks"]):
                before = record.check.relative_error
                is_worse = before is None or (check.relative_error or 0) > before
                if is_worse or check.status == "failed":
                    record.check = check
                if check.status == "failed":
                    which = f" of {record.model}" if case.has_parts else ""
                    raise InvalidTrial(
                        f"{child.name} failed the output check{which}: {check.reason}. If that "
                        "output's order is unstable, leave it out with --skip-output; to time it "
                        "anyway, --no-check"
                    )


def check_placement(pool: WorkerPool) -> None:
    """Refuse a finished pool that ran on another kind of core than was asked for."""
    case = pool.prepared.case
    for _, part, reports in models_of(pool):
        # The sensors say which cores worked, and not for whom, so a part is judged alone.
        worked = [
            window.worked for window in pool.windows if window.solo is None and window.part == part
        ]
        judged = case if part is None else parts.as_case(case, part)
        for family in families().values():
            if error := family.misplacement(judged, worked, reports[0][1]["effective"]):
                raise InvalidTrial(error)

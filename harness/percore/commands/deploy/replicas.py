"""Reads the replicas that Kubernetes needs from the plan that `--plan` gives."""

from __future__ import annotations

import os

from pydantic import ValidationError

from percore import text
from percore.artifacts.case_record import marked
from percore.errors import UsageError
from percore.readers import typed_text
from percore.results.figures import Record
from percore.results.models import Case


class Replicas(Record):
    """The fields of a plan's option that size a Deployment and its autoscaler."""

    case_id: str
    setup: str
    server: str | None = None
    instances: int
    min_instances: int | None = None
    min_without_schedule: int | None = None
    autoscaler_target: float | None = None
    busy_share: float | None = None
    timeline: list[tuple[float, float, float]] = []


class _PlannedDemand(Record):
    target: float
    zones: int = 1


class _Plan(Record):
    demand: _PlannedDemand
    options: list[Replicas] = []


def replicas_for(
    given: Record | str | os.PathLike[str], case: Case, server: str
) -> tuple[Replicas, int]:
    """Return the replicas that a plan gives this case's server, and the plan's number of zones."""
    if isinstance(given, Record):
        content = given.model_dump_json()
    else:
        content = typed_text.read(os.fspath(given))
    try:
        plan = _Plan.model_validate_json(content)
    except ValidationError:
        raise UsageError(f"{given} is not a plan; save what `percore plan --json` prints") from None
    ids = case.id, marked(case, {"server": server}).id
    for option in (option for option in plan.options if option.case_id in ids):
        if not option.server:
            raise UsageError(
                "the plan is only a floor, as its rate was measured without a server, so it has "
                "too few replicas; plan on the result of `percore deploy --verify --save`"
            )
        if (option.min_without_schedule or 0) > (option.min_instances or 0):
            option.min_instances = option.min_without_schedule  # Its autoscaler has no schedule.
        return option, plan.demand.zones
    planned = text.listed([option.setup for option in plan.options]) or "nothing"
    raise UsageError(
        f"the plan is for {planned}, and not {case.label}; choose the planned set-up with --case"
    )

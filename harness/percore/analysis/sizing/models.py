"""What a plan asks and answers. Rates are items per second."""

from __future__ import annotations

from percore.results.models import Estimate, Record


class Demand(Record):
    """The traffic to be served, and the margins to keep."""

    target: float  # It is in requests per second.
    items_per_request: float = 1
    headroom: float = 0.2
    spares: int = 0
    limits_ms: dict[int, float] = {}  # The keys are percentiles.

    @property
    def items_per_s(self) -> float:
        """The target in items per second."""
        return self.target * self.items_per_request


class Option(Record):
    """One instance type, at its best case."""

    instance_type: str
    instances: int
    instances_low: int | None = None  # They follow `rate`'s interval, and are null without a bound.
    instances_high: int | None = None
    price_per_hour: float | None = None
    cost_per_hour: float | None = None
    cost_per_month: float | None = None
    cost_per_million: float | None = None
    utilisation: float  # It is a share of `rate`, with the spares serving too.
    rate: Estimate  # It is for one instance.
    # It is sustained or sliced for a peak, and confirmed or predicted under a latency target.
    basis: str
    machines: int  # This many files were pooled.
    case_id: str
    backend: str
    layout: str
    batch: int
    dtype: str | None
    lnc: int | None
    setup: str
    # Where the order is by a proven rate: the predicted one, the order that this would allow, and
    # the command that should prove nearly as much.
    predicted_rate: float | None = None
    predicted_instances: int | None = None
    command_to_prove: str | None = None
    warnings: list[str] = []


class Unranked(Record):
    """An instance type that could not be ranked, and why."""

    instance_type: str
    reason: str
    command: str | None = None  # Running this would rank it.


class Order(Record):
    """A plan's answer: how many instances of each type would meet the demand."""

    demand: Demand
    model: str
    unit: str = "items/s"  # Models that run together are counted in requests.
    currency: str = ""
    options: list[Option] = []  # The cheapest is first. Those without a price come last, by count.
    unranked: list[Unranked] = []
    notes: list[str] = []
    # For models that run together: the order for each of them on instances of its own.
    separate: list[Order] = []

"""What a plan asks and answers. Rates are items per second."""

from __future__ import annotations

from pydantic import Field

from percore.results.figures import Estimate, Record
from percore.results.models import Point
from percore.targets import USUAL_ATTAINMENT, Target, TokenTarget

# These are the terms on which cloud instances are sold.
ON_DEMAND, RESERVED, SPOT = TERMS = ("on_demand", "reserved", "spot")
SLOW_BOOT_S = 300
HOURS_A_MONTH = 730


class TrafficSummary(Record):
    """Demand that rises and falls, in requests per second."""

    reading: str  # This says how its file was read.
    step_s: float
    span_s: float
    mean: float
    highest_mean: float | None = None  # If the peak is a burst's, the busiest step averages this.


class PlanSource(Record):
    """A result that a plan rests on."""

    file: str
    instance_type: str | None
    created: str | None


class Demand(Record):
    """The traffic to be served, and the margins to keep."""

    target: float  # It is in requests per second. With `traffic`, it is the peak.
    items_per_request: float = 1
    headroom: float = 0.2
    spares: int = 0
    limits_ms: dict[int, float] = {}  # The keys are percentiles.
    traffic: TrafficSummary | None = None
    zones: int = 1  # With more than one, the rest must do when any one is lost.
    start_time_s: float = 0  # A machine takes this long to boot.
    knows_start_time: bool = False  # Otherwise the hours and the costs are the least possible.
    spot_share: float = 0
    # This share of a language model's requests must be within both of these limits.
    attainment: float | None = None
    ttft_ms: float | None = None
    tpot_ms: float | None = None

    @property
    def token_target(self) -> TokenTarget | None:
        """The target for a language model's tokens, if there is one."""
        ttft_s, tpot_s = (ms and ms / 1e3 for ms in (self.ttft_ms, self.tpot_ms))
        attainment = self.attainment or USUAL_ATTAINMENT
        return TokenTarget.of(ttft_s, tpot_s, attainment) if ttft_s or tpot_s else None

    @property
    def targets(self) -> list[Target]:
        """All the latency targets that must be met."""
        latencies = [Target(percentile, ms / 1e3) for percentile, ms in self.limits_ms.items()]
        return [self.token_target, *latencies] if self.token_target else latencies

    @property
    def items_per_s(self) -> float:
        """The target in items per second."""
        return self.target * self.items_per_request

    @property
    def is_grouped(self) -> bool:
        """Whether a latency limit is on requests of several items, which wait for their last."""
        return bool(self.targets) and self.items_per_request > 1


class InstanceOption(Record):
    """One instance type, at its best case."""

    instance_type: str
    instances: int  # It is the peak.
    # They follow `limit`'s interval, and are null without a bound.
    instances_low: int | None = None
    instances_high: int | None = None
    # If other processes disturbed the measurement, as few as this could do without those.
    instances_if_idle: int | None = None
    # If percore's client on the server's CPUs raised the count by a tenth, this many could do.
    instances_without_client: int | None = None
    price_per_hour: float | None = None
    cost_per_hour: float | None = None
    cost_per_month: float | None = None
    cost_per_million: float | None = None
    # A language model's whole cost is put on its `output` tokens, or for embeddings its `input`.
    priced_tokens: str | None = None
    tokens_per_request: float | None = None
    cost_per_million_tokens: float | None = None
    min_instances: int | None = None
    # If traffic rises faster than an autoscaler can follow, this is the least that it may run.
    min_without_schedule: int | None = None
    instance_hours_per_day: float | None = None
    cost_per_day: float | None = None
    # With no start time, it is the cost after a boot of `SLOW_BOOT_S`, if that is over 1% more.
    cost_per_day_with_boot: float | None = None
    fixed_cost_per_day: float | None = None  # The peak fleet would cost this, running all day.
    prices: dict[str, float] = {}  # They are for an hour, by their term.
    reserved_instances: int = 0
    spot_hours_per_day: float = 0
    start_s: float | None = None  # An instance takes this long to boot, load and warm up.
    # An autoscaler should hold each instance at this many requests a second, and its workers are
    # then busy for this share of the time.
    autoscaler_target: float | None = None
    busy_share: float | None = None
    memory_bytes: int | None = None
    # With traffic, each is an hour, the demand, and what the fleet can serve, in requests a second.
    timeline: list[tuple[float, float, float]] = []
    utilisation: float  # It is a share of `limit`, with the spares serving too.
    rate: Estimate  # It is for one instance: its peak, or under a latency target what was proven.
    limit: Estimate | None = None  # It is the highest rate that meets the target, or the peak.
    # Each instance is sent this at the peak: the limit less the headroom, or the proven rate if
    # that is lower. It is null for a floor, and unless real load has met it.
    operating_rate: float | None = None
    operating_point: Point | None = None  # It is the real load at that rate, or just above it.
    # It is sustained or sliced for a peak, and confirmed or predicted under a latency target.
    basis: str
    machines: int  # The rate rests on this many machines. Reruns on one count once.
    files: int | None = None
    case_id: str
    backend: str
    layout: str
    batch: int
    dtype: str | None
    lnc: int | None
    setup: str
    file: str | None = None  # This result holds the case. It is the first, if several were pooled.
    shapes: dict[str, list[int]] = {}  # These are of the inputs, unless they had a mix of sizes.
    server: str | None = None  # The rate was measured through this.
    folder: str | None = None  # `deploy` wrote that server here.
    # A server lowers the rate, so without one there is only a floor, and not an order.
    is_floor: bool = False
    # It has the floor's counts and costs. They are for the most that the model could serve without
    # a server, which is its predicted limit or its peak, where those above are for `rate`.
    floor: InstanceOption | None = None
    command_to_order: str | None = None  # For a floor, this is the next step towards an order.
    order_on: str | None = None  # It must run on this hardware, if the type has several kinds.
    # Where the order is by a proven rate: the limit, the order if the proof reached that less the
    # headroom, and the command that should prove so much.
    predicted_rate: float | None = None
    predicted_instances: int | None = None
    predicted_cost_per_month: float | None = None
    command_to_prove: str | None = None
    warnings: list[str] = []


class Unranked(Record):
    """An instance type that could not be ranked, and why."""

    instance_type: str
    reason: str
    command: str | None = None  # Running this would rank it.
    run_on: str | None = None  # It must run on this hardware, if the type has several kinds.
    remedy: str | None = None  # Where no one command would, this says what to do.


class Order(Record):
    """A plan's answer: how many instances of each type would meet the demand."""

    demand: Demand
    model: str
    unit: str = "items/s"  # Models that run together are counted in requests.
    currency: str = ""
    # The cheapest is first, by its floor if it has one. Those without a price come last, by count.
    options: list[InstanceOption] = []
    unranked: list[Unranked] = []
    notes: list[str] = []
    created: str | None = None
    command: str | None = None
    sources: list[PlanSource] = []
    # For models that run together: the order for each of them on instances of its own.
    separate: list[Order] = []
    # A report names each machine that has no instance type by its hardware, in place of its label.
    machine_names: dict[str, str] = Field(default={}, exclude=True)

    @property
    def generates(self) -> bool:
        """Whether it is for a server that generates tokens."""
        return any(option.priced_tokens == "output" for option in self.options)

    def at_floors(self) -> Order:
        """Return a copy in which each option that has a floor is replaced by it."""
        options = [option.floor or option for option in self.options]
        separate = [order.at_floors() for order in self.separate]
        return self.model_copy(update={"options": options, "separate": separate})

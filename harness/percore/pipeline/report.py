"""The report of `percore plan MODEL`: the terminal's answer, and a page that stands alone."""

from __future__ import annotations

import math
import os
import shlex
from dataclasses import dataclass

from percore import text
from percore.commands.plan import order_report, wording
from percore.commands.plan.order import HOURS_A_MONTH, InstanceOption
from percore.commands.plan.order_report import OrderReport
from percore.commands.plan.wording import with_currency
from percore.pipeline import charts
from percore.pipeline.folder import PAGE, SERVER
from percore.pipeline.measured_order import Measured, MeasuredOrder
from percore.reports.charts.shapes import Chart
from percore.reports.document import (
    Block,
    Heading,
    Log,
    Page,
    Paragraph,
    Table,
    answer_of,
    as_details,
    with_data,
)
from percore.reports.sections.remarks import note

_ARRIVALS = {"poisson": "at random (Poisson)", "constant": "evenly spaced"}


@dataclass
class MeasuredOrderReport(OrderReport):
    """The order and its cost first, and then what they rest on."""

    order: MeasuredOrder

    def blocks(self) -> list[Block]:
        order, measured = self.order, self.order.measured
        if not (order.options and measured):
            return [answer_of(self._no_order())]
        [best] = order.options
        details = [*self._fleet(best), self._facts(best, measured), *self._left_out(best)]
        return [
            self._answer(best, measured),
            *as_details(details),
            *_warnings(best),
            *map(note, measured.not_tried),
        ]

    def next_step(self) -> list[Block]:
        order = self.order
        if not order.options:
            [unranked] = order.unranked
            return [Paragraph(f"Next, {unranked.remedy or 'mend that, and repeat the command'}.")]
        [best], lines = order.options, []
        if wording.disturbance(best):
            lines.append("To measure again, repeat the command with --overwrite.")
        elif saving := self._saving(best):
            budget = f"{max(10, math.ceil(3 * order.budget_s / 60))}m"
            lines.append(f"{saving} To try, repeat the command with --budget {budget}.")
        if best.cost_per_hour is None:
            lines.append("For the cost, repeat the command with this machine's hourly --price.")
        lines.append(
            f"{os.path.join(order.folder, PAGE)} is the page to pass on. To start the server on "
            "each instance (add --host 0.0.0.0 for a load balancer to reach it):"
        )
        folder = shlex.quote(os.path.join(order.folder, SERVER))
        is_ours = order.measured and not order.measured.is_users_server
        install = "pip install -r requirements.txt && " if is_ours else ""
        return [*map(Paragraph, lines), Log(f"cd {folder} && {install}python server.py")]

    def headline(self) -> Chart | None:
        return charts.latency(self.order)

    def page(self) -> Page:
        order, measured = self.order, self.order.measured
        title = f"Instances to order for {text.model_title(self._model)}"
        if not (order.options and measured):
            return Page(
                title, [("", self._no_order())], [*with_data([self.headline()]), *self.next_step()]
            )
        [best] = order.options
        fleet = [*with_data(charts.of_the_day(order, best)), *self._fleet(best)]
        body: list[Block | Chart] = [
            *_warnings(best),
            *([Heading("The fleet and its cost"), *fleet] if fleet else []),
            Heading("What one instance serves"),
            *with_data([self.headline()]),
            Paragraph(self._saving(best)),
            Heading("What was measured"),
            self._facts(best, measured),
            *self._left_out(best),
            Paragraph(f"Planned on {(order.created or '')[:10]}, with this command:", "aside"),
            Log(order.command or ""),
        ]
        shown = [block for block in body if block != Paragraph("")]
        return Page(title, [("", self._answer(best, measured).text)], shown)

    @property
    def _model(self) -> str:
        """The model's name, without the sizes that an order adds to it."""
        return self.order.model.partition(" at ")[0]

    def _no_order(self) -> str:
        return f"There is no order: {self.order.unranked[0].reason.rstrip('.')}."

    def _answer(self, best: InstanceOption, measured: Measured) -> Paragraph:
        order, demand = self.order, self.order.demand
        fleet = f"{wording.lead(best)} {best.instances:,} x {best.instance_type}"
        if is_scaled := best.min_instances not in (None, best.instances):
            fleet += f" for the peak, scaling down to {best.min_instances:,}"
        cost = ""
        if best.cost_per_month is not None:
            day = wording.daily(order, best)
            is_autoscaled = is_scaled and not wording.needs_schedule(order, best)
            scaled = "With autoscaling, that" if is_autoscaled else "That"
            cost = f"{scaled} costs {day}, or {wording.monthly(order, best)}."
        [target] = demand.targets
        within = f"{target.percentile}% of them within {target.limit_s * 1e3:g} ms"
        if demand.token_target:
            within = str(target).replace("%", "% of them", 1)
        margins = [f"one of {demand.zones} zones lost"] if demand.zones > 1 else []
        margins += [text.counted(demand.spares, "spare")] if demand.spares else []
        peak = f"{'a peak of ' if demand.traffic else ''}{text.amount(demand.target, 4)} requests/s"
        return answer_of(
            f"{fleet}.",
            cost,
            wording.boot_cost(order, best),
            f"That serves {peak}, {within}{f', with {text.listed(margins)}' if margins else ''}.",
            wording.bursts(order),
            f"Each runs {measured.setup}.",
            wording.token_cost(order, best),
            _operating_rate(best, None if demand.token_target else target.percentile),
            _limit(best),
            self._default(best, measured),
            wording.why_at_most(best),
        )

    def _default(self, best: InstanceOption, measured: Measured) -> str:
        """Say what the same demand would take without the search."""
        # A busy machine does not slow all set-ups alike.
        if best.instances_if_idle or not (default := measured.default):
            return ""
        what = "The plainest set-up" if measured.is_users_server else "The runtime's default set-up"
        if default.is_chosen:
            return f"{what} is this one; the search found none better."
        what += f" ({default.setup})"
        if not default.instances:
            return f"{what} {default.obstacle}." if default.obstacle else ""
        if default.may_be_as_good:
            return f"{what} may do as well, as far as this run can tell."
        line = f"{what} would take an estimated {text.counted(default.instances, 'instance')}"
        if default.cost_per_month is not None:
            line += f", and {with_currency(self.order, default.cost_per_month)} a month"
        return f"{line}."

    def _saving(self, best: InstanceOption) -> str:
        """Say what a longer verification could save, if the time ended before its proof did."""
        if not best.command_to_prove or (best.predicted_instances or math.inf) >= best.instances:
            return ""
        line = f"A longer measurement may show that {best.predicted_instances:,} will do"
        if best.cost_per_month and best.predicted_cost_per_month:
            saving = best.cost_per_month - best.predicted_cost_per_month
            line += f", which would save {with_currency(self.order, saving)} a month"
        return f"{line}."

    def _fleet(self, best: InstanceOption) -> list[Block]:
        """Return how the cost adds up, and how to run the fleet."""
        order = self.order
        amounts = {
            "an instance-hour, on demand": best.price_per_hour,
            "a day": best.cost_per_day,
            f"a month of {HOURS_A_MONTH} hours": best.cost_per_month,
            "a million requests": best.cost_per_million,
            f"a million {best.priced_tokens} tokens": best.cost_per_million_tokens,
        }
        rows = [[name, with_currency(order, cost)] for name, cost in amounts.items() if cost]
        title = (
            "With no time to boot, the cost of" if best.cost_per_day_with_boot else "The cost of"
        )
        costs = [Table(["", ""], rows, title=title)] if rows else []
        return [*costs, *order_report.how_to_run(order, best)]

    def _facts(self, best: InstanceOption, measured: Measured) -> Table:
        host = measured.host
        cpus = text.counted(len(host.usable_cpus), "CPU")
        if host.physical_cores:
            cpus += f" on {text.counted(host.physical_cores, 'physical core')}"
        quota = f"a quota of {host.cpu_quota:g} CPUs" if host.cpu_quota else None
        hardware = [*host.devices, host.cpu or host.architecture, cpus, quota]
        hardware.append(f"{text.size(host.memory_bytes)} of memory")
        arrivals = _ARRIVALS.get(measured.arrivals, f"as in {os.path.basename(measured.arrivals)}")
        server = "the server that percore wrote, which is the one to ship"
        if measured.is_users_server:
            server = "pinned copies of your own, behind HAProxy"
        elif measured.is_checked:
            server += "; its outputs match the model's own"
        bound = "at least " if measured.peak_is_a_bound else ""
        peak = measured.peak and bound + text.number(measured.peak.mean, 3)
        setup = f"{measured.setup}: the best of {measured.tried:,} that were tried"
        if measured.rivals:
            setup += f", though {text.counted(measured.rivals, 'other')} may be as good"
        facts = {
            "Instance type": best.instance_type,
            "Machine": ", ".join(filter(None, hardware)),
            "Model": self._model if measured.is_users_server else text.model_title(self._model),
            "Requests": f"{measured.requests}; sent over HTTP, {arrivals}",
            "Set-up": setup,
            "Server": server,
            "Top speed": peak and f"{peak} requests/s for one instance, at any latency",
            "Memory in use": best.memory_bytes and text.size(best.memory_bytes),
            "Software": ", ".join(f"{name} {version}" for name, version in host.versions.items()),
            "Date": (measured.created or "")[:10],
        }
        return Table(["", ""], [[name, fact] for name, fact in facts.items() if fact], 2)

    def _left_out(self, best: InstanceOption) -> list[Block]:
        traffic = self.order.demand.traffic
        notes = [traffic.reading] if traffic else []
        notes += ["One machine was measured, and others of its type can differ.", *self.order.notes]
        notes += [warning for warning in best.warnings if _needs_no_action(warning)]
        return [Paragraph(line, "aside") for line in notes]


def _warnings(best: InstanceOption) -> list[Block]:
    return [note(warning) for warning in best.warnings if not _needs_no_action(warning)]


def _needs_no_action(warning: str) -> bool:
    # A fleet runs well under its peak, so a few failures there do not matter.
    return note(warning).detail or warning.startswith("At peak load, 0.")


def _operating_rate(best: InstanceOption, percentile: int | None) -> str:
    """Say what each instance is sent, and the latency that real load had there."""
    rate = text.rounded_down(best.operating_rate)
    line = f"Each is sent at most {rate} requests/s"
    if not (point := best.operating_point):
        return f"{line}, which real load has proven."
    tried = text.rounded_down(point.rate)
    where = "at that rate" if tried == rate else f"at {tried}/s"
    sent = text.counted(point.requests, "request")
    sent += f" in {text.duration(point.seconds)}" if point.seconds else ""
    if percentile and (latency_ms := getattr(point.latency_ms, f"p{percentile}", None)):
        latency = text.number(latency_ms, 3)
        return f"{line}. In a test {where}, p{percentile} was {latency} ms ({sent})."
    return f"{line}. In a test {where}, {max(point.late.values(), default=0):,} were late ({sent})."


def _limit(best: InstanceOption) -> str:
    if not (best.limit and best.operating_rate):
        return ""
    limit = best.limit
    low, mean, high = (text.number(rate, 3) for rate in (limit.low, limit.mean, limit.high))
    bounds = f" (between {low} and {high})" if limit.low and limit.high else ""
    headroom = 1 - best.operating_rate / limit.mean
    return f"Its limit is about {mean} requests/s{bounds}, which leaves {headroom:.0%} spare."

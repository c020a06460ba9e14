"""What to say about `percore load`."""

from __future__ import annotations

from percore import text
from percore.analysis import parts, servers
from percore.capacity import host_slowdowns, sentences
from percore.capacity.answers import Answer, best_capacities
from percore.capacity.stations import stations_of
from percore.instance_types.strictness import is_too_slow_alone
from percore.reports.document import Block, Heading, Paragraph, Table, as_details
from percore.reports.sections import preamble, remarks, run, sizes, together, tokens
from percore.reports.sections.real_load import real_load_table
from percore.reports.sections.setup import named
from percore.results.models import Capacity, Case, Point, Result

_PATTERNS = {"poisson": "at random (Poisson)", "constant": "at even intervals"}
_LOOSEN = "Give a looser target, or try more threads for each worker, or a smaller --batch."
_LOOSEN_FOR_A_SERVER = "Give a looser target, or try more CPUs for each copy."


def describe(result: Result) -> list[Block]:
    """Return each model's real load, capacities, warnings and answers."""
    blocks = preamble.context(result)
    wait_s = result.settings.get("max_wait") or 0
    for model, cases in result.by_model().items():
        pattern = result.settings.get("arrivals", "poisson")
        how = f"Requests arrive {_PATTERNS.get(pattern, f'as in {pattern}')}"
        if result.settings.get("queue") == ["per-worker"]:
            how += ", dealt in turn to a queue for each worker"
        if any(case.batch > 1 for case in parts.by_model(cases)):
            waits = f"waits up to {text.duration(wait_s)}" if wait_s else "never waits to fill"
            how += f"; a batch {waits}, and {_if_not_full(cases)}"
        blocks += [Heading(model, cases), *preamble.models_run(cases, counts=False)]
        blocks.append(Paragraph(f"{how}.", "aside"))
        tables = [table for table in (_capacities(cases), real_load_table(cases)) if table.rows]
        first, others = tables[:1], tables[1:]
        blocks += [*first, *as_details(others)]
        blocks += tokens.under_load(cases) + as_details(tokens.at_peak(cases))
        blocks += as_details(
            together.describe(cases)
            + sizes.describe(parts.by_model(cases), "Sizes and padding, with full batches")
            + sizes.request_latencies(cases)
        )
        blocks += remarks.describe(cases) + _waiting_warnings(cases, wait_s) + _too_brief(cases)
        blocks += _server_warnings(cases)
        blocks += [Paragraph(line, "answer") for line in verdicts(cases, sentences.races(result))]
    return blocks


def _if_not_full(cases: list[Case]) -> str:
    """Say whether a batch that is not full runs padded, or at its real size."""
    batched, padded = [], []
    for case in (case for case in cases if case.trials):
        model_costs = (costs for station in stations_of(case) for costs in station.costs)
        for part, costs in zip(parts.by_model([case]), model_costs, strict=True):
            if part.batch > 1:
                batched.append(part.label)
            if part.batch > 1 and len(costs.counts) == 1:
                padded.append(part.label)
    if len(padded) == len(batched):
        return "runs padded if not full"
    return "runs at its real size if not full" + (
        f", except in {text.listed(padded)}" if padded else ""
    )


def verdicts(cases: list[Case], races: int) -> list[str]:
    """Return a verdict for each target, or without targets, on the highest rate served."""
    if answers := best_capacities(cases):
        possible = {
            capacity.target for case in cases for capacity in case.capacity if capacity.rate
        }
        shares = races * len(possible)
        lines = [_verdict(case, capacity, shares) for case, capacity in answers]
        return [*lines, *_between_queues(answers)]
    loads = [(point, case) for case in cases for point in case.curve if point.measured]
    served = [(point, point.latency_ms, case) for point, case in loads if point.latency_ms]
    brief = [point.settle_s for point, _ in loads if point.settle_s and _served_any(point)]
    if brief and not served:
        return [f"The load was too brief to tell; give --duration {min(brief):.0f}s."]
    if not served:
        tried = any(point.overloaded for case in cases for point in case.curve)
        if not tried and any(case.server and case.throughput for case in cases):
            return ["The time ran out before any real load, so give a longer --budget."]
        return ["Every rate tried was an overload." if tried else "No load was served."]
    point, latency, case = max(served, key=lambda load: (load[0].rate, -(load[1].mean or 0)))
    rate = f"{text.number(point.rate, 3)} {case.unit}"
    p50 = f"a p50 of {text.number(latency.p50, 3)} ms"
    if point.tokens and (ttft := point.tokens.ttft_ms) and (tpot := point.tokens.tpot_ms):
        first_ms, later_ms = (text.number(times.p50, 3) for times in (ttft, tpot))
        p50 = f"a median TTFT of {first_ms} ms and TPOT of {later_ms} ms"
    if failed := sum(point.failures.values()):
        share = text.number(100 * failed / point.requests, 2)
        return [f"At {rate}, {case.label} failed {share}% of them, and the rest had {p50}."]
    return [f"{case.label} kept up with {rate}, at {p50}."]


def _served_any(point: Point) -> bool:
    return point.requests > sum(point.failures.values())


def _verdict(case: Case, best: Capacity, shares: int) -> str:
    target = best.target
    if not best.rate:
        if failing := sentences.failures_alone(case, best):
            if not best.searched:  # It may be refusing load that a lower rate would not bring.
                return (
                    f"{target} was not met by {case.label}: {failing}.\n"
                    "Try a lower --rate, or a longer --budget."
                )
            return (
                f"{target} cannot be met by {case.label}: {failing}.\n"
                "Mend the server, or give a target for a lower percentile."
            )
        loosen = _LOOSEN_FOR_A_SERVER if case.server else _LOOSEN
        floor = f"{case.label} takes {text.number(best.floor_ms, 3)} ms with no queue at all"
        if best.attainment:
            floor = f"a lone request to {case.label} has {sentences.lone_tokens(best)}"
        if is_too_slow_alone(best):
            return f"{target} cannot be met, since {floor}.\n{loosen}"
        if not best.searched:
            longer = ", or a longer --budget" if case.server else ""
            return f"{target} was not met at any rate tried; {floor}.\nTry a lower --rate{longer}."
        if best.attainment:
            missed = f"{target} was missed at every rate tried, though {floor}."
            return f"{missed} {sentences.what_binds(best)}".strip() + f"\n{loosen}"
        return f"{target} cannot be met at any useful rate, since {floor}.\n{loosen}"
    line = f"{named(case)} {sentences.serves(best, case.unit)}."
    if length := case.lengths.get("output_tokens"):
        line += f"\nThat is {text.number(best.rate * length, 3)} output tokens/s."
    limit = proof = ""
    if best.predicted:
        failed = f", and {text.number(best.at_most, 3)} missed the target" if best.at_most else ""
        limit = f"Its limit is {sentences.limit_in_words(best)}{failed}."
    if (
        best.confirm_s
        and best.predicted
        and sentences.is_loose(best)
        and (best.searched or not best.confirmed)
    ):
        what = "a rate close to it" if best.confirmed else text.number(best.rate, 3)
        proof = (
            f"To prove {what}, give --budget {sentences.budget_to_prove_s(best, shares) / 60:.0f}m."
        )
    more = sentences.without_client(case, best), sentences.what_binds(best)
    return "\n".join(filter(None, [line, f"{limit} {proof}".strip(), *more]))


def _between_queues(answers: list[Answer]) -> list[str]:
    """Compare the kinds of queue by their limits, since a proof depends on the time given."""
    limits: dict[str, list[str]] = {}
    for case, capacity in answers:
        if capacity.predicted:
            queue = "a queue for each worker" if case.queue else "a shared queue"
            rate = text.number(capacity.predicted, 3)
            if capacity.predicted_low:
                ends = capacity.predicted_low, capacity.predicted_high
                rate += f" ({' to '.join(text.number(end, 3) for end in ends)})"
            limits.setdefault(capacity.target, []).append(f"{rate} {case.unit} with {queue}")
    return [
        f"Within {target}, the predicted limits are {text.listed(rates)}."
        for target, rates in limits.items()
        if len(rates) > 1
    ]


def _capacities(cases: list[Case]) -> Table:
    rows = []
    for case in cases:
        peak = estimate.mean if (estimate := host_slowdowns.current_peak(case)) else None
        if case.server and peak and not case.curve:
            rows.append([case.label, "", "", "no load", "", text.number(peak, 3), ""])
        for capacity in case.capacity:
            # A file from before there were brackets has only the rate.
            at_least = capacity.rate if capacity.confirmed else None
            predicted = capacity.predicted or (None if capacity.confirmed else capacity.rate)
            figures = [
                text.number(rate, 3) for rate in (at_least, predicted, capacity.at_most, peak)
            ]
            figures[3] = servers.at_least(case) + figures[3] if peak else figures[3]
            figures[1] = figures[1] if predicted or at_least else "none"
            if capacity.predicted_low:
                low, high = capacity.predicted_low, capacity.predicted_high
                figures[1] += f" ({text.number(low, 3)}-{text.number(high, 3)})"
            rows.append([case.label, capacity.target, *figures, text.number(capacity.floor_ms, 3)])
    proven = f"proven {run.unit_of(cases)}"
    header = ["set-up", "target", proven, "limit", "fails at", "peak", "ms if no queue"]
    meanings = {
        proven: "the highest rate at which real load met the target",
        "limit": "an estimate of the highest rate that would meet it",
        "fails at": "the lowest rate at which real load missed it",
        "peak": "the rate when latency does not matter",
    }
    return Table(header, rows, 2, "Rates within the target", meanings).without_empty_columns()


def _waiting_warnings(cases: list[Case], wait_s: float) -> list[Block]:
    return [
        Paragraph(
            f"{case.label}: at lower rates, batches wait longer to fill and miss "
            f"{capacity.target}; lower --max-wait.",
            "warning",
        )
        for case in cases
        for capacity in case.capacity
        if case.batch > 1 and _missed_by_waiting(capacity, wait_s)
    ]


def _server_warnings(cases: list[Case]) -> list[Block]:
    lines = []
    for case in (case for case in cases if case.server):
        said = sentences.client_fell_behind(case)
        for capacity in case.capacity:
            if capacity.rate and (capacity.floor_ms or 0) > (capacity.limit_ms or 0):
                said.append(
                    f"a lone request takes {text.number(capacity.floor_ms, 3)} ms, so lower rates "
                    f"miss {capacity.target}. Shorten the server's wait for a batch to fill."
                )
        if servers.is_client_bound(case) and case.curve:
            said.append("the client could not fill it, so its limit may be higher.")
        lines += [f"{case.label}: {sentence}" for sentence in said]
    return [Paragraph(line, "warning") for line in lines]


def _missed_by_waiting(capacity: Capacity, wait_s: float) -> bool:
    """Return whether a call alone meets the limit, but not after the longest wait for a batch."""
    floor_ms, limit_ms = capacity.floor_ms or 0, capacity.limit_ms or 0
    return floor_ms < limit_ms < wait_s * 1e3 + floor_ms


def _too_brief(cases: list[Case]) -> list[Block]:
    """Name the duration for each given rate that has no latency, unless the verdict will."""
    points = [point for case in cases for point in case.curve if point.measured]
    if not any(point.latency_ms or point.outcomes for point in points):
        return []
    return [
        Paragraph(
            f"{case.label}: the load at {text.number(point.rate, 3)}/s was too brief to give a "
            f"latency; give --duration {point.settle_s:.0f}s.",
            "warning",
        )
        for case in cases
        if not any(capacity.searched for capacity in case.capacity)
        for point in case.curve
        if point.settle_s
    ]

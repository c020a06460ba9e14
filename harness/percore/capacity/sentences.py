"""The sentences about a capacity that `load`, `tune` and `plan` share."""

from __future__ import annotations

import math
from collections import Counter
from statistics import median, median_low

from percore import text
from percore.analysis import servers, tokens
from percore.capacity import host_slowdowns
from percore.capacity.next_rate import AIM, FIRST_PROOF
from percore.results.models import Capacity, Case, Point, Result

_STARTING_S = 45  # The closed loop and a first window come before the proof.
_MEASURE_AGAIN = "If the host was only disturbed, measure again."
_BINDS = {
    "ttft": "At higher rates, requests wait too long for their first token (TTFT).",
    "tpot": "At higher rates, requests slow each other, and later tokens come too late (TPOT).",
    "peak": "No request was late even near the peak rate, so the peak is the limit.",
    "failures": "At higher rates, too many requests fail.",
}


def serves(capacity: Capacity, unit: str) -> str:
    """Return the words after a set-up's name that give its rate under a target, and its proof."""
    within = "with" if capacity.attainment else "within"
    rate = f"{text.number(capacity.rate, 3)} {unit} {within} {capacity.target}"
    if capacity.confirmed:
        return f"serves at least {rate}, proven by real load"
    return f"should serve {rate}, but that is not proven"


def is_loose(capacity: Capacity) -> bool:
    """Return whether more real load could prove a rate that is clearly higher."""
    proven = capacity.rate if capacity.confirmed else None
    return falls_short(proven or 0, capacity.limit_rate, 0)


def falls_short(proven: float, limit: float, headroom: float) -> bool:
    """Return whether a proof is clearly under a limit less its headroom, and could be higher."""
    return proven < 0.96 * min(AIM, 1 - headroom) * limit


def budget_to_prove_s(capacity: Capacity, shares: int = 1) -> float:
    """Return a `--budget`, in whole minutes, that should prove nearly the predicted rate.

    The budget is divided into `shares`, one for each target of each set of rival cases.
    """
    return 60.0 * math.ceil(shares * ((capacity.confirm_s or 0) / FIRST_PROOF + _STARTING_S) / 60)


def races(result: Result) -> int:
    """Return how many sets of rival cases share a result's budget: one for each model and queue."""
    return sum(len({case.queue for case in cases}) for cases in result.by_model().values())


def is_set_aside(point: Point) -> bool:
    """Return whether a rate's real load was left out as a passing disturbance."""
    return "set aside" in point.outcomes.values()


def without_unsettled_latency(point: Point) -> Point:
    """Return a point without its latency if its load was too brief: a queue starts out empty."""
    if not point.settle_s:
        return point
    times = dict.fromkeys(("latency_ms", "queue_ms"))
    point = point.model_copy(update={"tokens": tokens.without_times(point.tokens)})
    return point.model_copy(update={**times, "latency_intervals_ms": {}, "band_latency_ms": []})


def is_void(point: Point) -> bool:
    """Return whether the client fell behind in a point's load, which so says nothing."""
    return point.measured and not point.requests


def limit_in_words(capacity: Capacity) -> str:
    """Return a limit with any range, as in `estimated at 76 (72 to 80)`."""
    limit, low, high = (
        text.number(rate, 3)
        for rate in (capacity.predicted, capacity.predicted_low, capacity.predicted_high)
    )
    if not (capacity.predicted_low and capacity.predicted_high):
        return f"predicted at {limit}"
    if capacity.predicted_high > 2 * capacity.predicted_low:
        return f"estimated only roughly, at {limit}"
    return f"estimated at {limit} ({low} to {high})"


def without_client(case: Case, capacity: Capacity) -> str:
    """Return a line on how far the client may have lowered a limit, if it shared the CPUs."""
    if not capacity.predicted or (share := servers.client_share(case)) <= servers.NOTICEABLE:
        return ""
    gain = servers.gain_without(share)
    return f"With percore's client on another machine, the limit may be {gain - 1:.0%} higher."


def what_binds(capacity: Capacity) -> str:
    """Say what a language model's requests miss first as the rate rises, or return nothing."""
    return _BINDS.get(capacity.binds or "", "")


def lone_tokens(capacity: Capacity) -> str:
    """Return the times of a lone request, as in `TTFT 40.0 ms and TPOT 12.0 ms`."""
    times = {"TTFT": capacity.lone_ttft_ms, "TPOT": capacity.lone_tpot_ms}
    return text.listed(
        [f"{name} {text.number(ms, 3)} ms" for name, ms in times.items() if ms] or ["no answer"]
    )


def failures_alone(case: Case, capacity: Capacity) -> str:
    """Say that a server's failures miss a target even under light load, or return nothing."""
    points = [point for point in case.curve if point.measured and point.requests]
    light = [point for point in points if point.rate <= 3 * points[0].rate and not point.overloaded]
    failures = sum((Counter(point.failures) for point in light), Counter[str]())
    share = failures.total() / max(1, sum(point.requests for point in light))
    if share <= (allowed := 1 - (capacity.attainment or (capacity.percentile or 0) / 100)):
        return ""
    causes = text.listed([cause for cause, _ in failures.most_common()])
    return (
        f"{text.number(100 * share, 2)}% of its requests failed ({causes}) even at the lowest "
        f"rates tried. A failed request is late, and only {round(100 * allowed, 6):g}% may be"
    )


def client_fell_behind(case: Case) -> list[str]:
    """Return a warning if the client could not send a rate above all those that it did."""
    sent = max((point.rate for point in case.curve if point.measured and point.requests), default=0)
    if not (void := [point.rate for point in case.curve if is_void(point) and point.rate > sent]):
        return []
    return [
        f"percore's client fell behind its schedule at {text.number(min(void), 3)}/s, so no rate "
        f"above {text.number(sent, 3)} was tested. Leave a CPU free for it."
    ]


def is_outdated(point: Point) -> bool:
    """Return whether a rate's real load came before a lasting slowdown, and no longer counts."""
    return set(point.outcomes.values()) == {"outdated"}


def host_change(case: Case) -> list[str]:
    """Return a warning if the time of a call changed during a case's trials or real load."""
    if last := host_slowdowns.slowed_trials(case):
        earlier = [trial.throughput for trial in case.trials[: -len(last)]]
        return [
            f"The rate fell from {text.number(median(earlier), 3)} to "
            f"{text.number(median_low(last), 3)}/s, and had not recovered when the trials ended. "
            f"`plan` uses the lower rate. {_MEASURE_AGAIN}"
        ]
    if not (change := case.host_change):
        return []
    seconds = text.duration(change.seconds)
    then, usual = (f"{text.number(ms, 3)} ms" for ms in (change.call_ms, change.usual_call_ms))
    if change.kind == "under load":
        return [
            f"Calls took {then} under real load, and {usual} when the peak was measured. Either "
            "the host changed, or a call's time depends on how busy the other workers are."
        ]
    if change.kind == "lasting":
        speed = change.usual_call_ms / change.call_ms if change.call_ms else 1
        slower = f", to {speed:.0%} of its speed" if speed < 0.95 else ""
        return [
            f"The {'server' if case.server else 'model'} slowed{slower}, and had not recovered "
            f"when the load ended. The figures are for the slower speed. {_MEASURE_AGAIN}"
        ]
    what = f"The host changed: for {seconds}, calls took {then} where they usually took {usual}."
    if change.call_ms <= 1.05 * change.usual_call_ms:
        what = f"For {seconds}, far more requests were late than predicted, as after a stall."
    if change.kind == "set aside":
        aside = [point for point in case.curve if is_set_aside(point)]
        if rates := [text.number(point.rate, 3) for point in aside if point.overloaded]:
            what += f" It could not keep up with {text.listed(rates, last='or')}/s then."
        if not change.recovered:
            return [
                f"{what} An earlier release left that time out without seeing the host recover, so "
                "its rates may be too high, and `plan` assumes that it lasted. Measure again."
            ]
        return [f"{what} It then recovered, so the figures leave out that time."]
    return [f"{what} The figures include that time. {_MEASURE_AGAIN}"]

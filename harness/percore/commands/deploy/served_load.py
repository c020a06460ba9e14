"""What every `--verify` measures of a folder that is running: its peak, and its capacity."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from percore import text
from percore.analysis import servers
from percore.analysis.findings.host import beside_a_deployed_server
from percore.analysis.statistics import intervals
from percore.capacity.costs import Times
from percore.capacity.queue_model import Arrivals
from percore.capacity.replies import Replies
from percore.capacity.server_search import ServerSearch
from percore.capacity.steps import rounded_rate
from percore.commands.deploy.recorded_case import DeploySettings
from percore.commands.deploy.server import ServerFailed
from percore.instance_types.served import items_per_request
from percore.measure.measurement import Measurement
from percore.measure.sampler import SensorSampler
from percore.measure.servers.load_client import ClosedWindow, LoadClient
from percore.measure.servers.process_tree import ProcessTree
from percore.results.models import Case, Trial, TrialPart

ROUNDS = 3
_USUAL_WITHOUT_A_TARGET_S = 10.0  # The open loop then only shows the latency at one rate.
_SHARE_WITHOUT_A_TARGET = 0.7
_LEAST_LOAD_S = 3.0
# With this much time, the peak is measured again within that share of it.
_TO_REPEAT_S, _BEFORE_REPEATING = 90.0, 0.15
_CLEARLY_HIGHER = 1.1  # A limit is rarely within a tenth of the peak, so less cannot hide it.


class Offer(Protocol):
    """Sends a server requests at some times. With a trace, `rows` says which each one is."""

    def __call__(self, arrivals: Times, limit_s: float, *, rows: Times | None) -> Replies: ...


def peak_window(
    client: LoadClient, in_flight: int, seconds: float, cpus: Collection[int]
) -> ClosedWindow:
    """Load a server flat out, and note the share of its `cpus` that it lost to other processes."""
    ours = ProcessTree(os.getpid())
    with closing(SensorSampler(list(cpus), [])) as sampler:
        before = ours.counters()
        window = client.peak(in_flight, seconds)
        after, readings = ours.counters(), sampler.end().rates
    used, waiting = (
        (after[name] - before[name]) / (after["wall"] - before["wall"])
        for name in ("cpu", "waiting")
    )
    others = sum(readings.get(f"cpu:{number}.busy", 0) for number in cpus) - used
    # What they took is a loss only as far as the server was waiting for a CPU.
    lost = round(max(0, min(others, waiting)) / len(cpus), 3)
    use = window.client.model_copy(update={"server_waiting": round(waiting, 3)})
    return replace(window, lost_to_others=lost, client=use)


def add_trial(case: Case, window: ClosedWindow) -> None:
    """Record a window of the closed loop, or raise ServerFailed if nothing in it succeeded."""
    rate, inside = window.rate, window.inside
    if not rate:
        raise ServerFailed(f"under load it failed every request: {window.log.failures}")
    parts = [TrialPart(throughput=rate * part.per_request) for part in case.parts]
    trial = Trial(round=len(case.trials), throughput=rate, workers=[], parts=parts)
    trial.requests, trial.failures, trial.client = len(inside), inside.failures, window.client
    trial.lost_to_others = window.lost_to_others
    case.trials.append(trial)
    case.failed_share = servers.failed_share(case.trials)
    case.throughput = intervals.estimate([trial.throughput for trial in case.trials], 0.05)


def compare_peaks(served: Case, bare: Case) -> None:
    """Record the ratio of the peaks round by round, and any failures or limits of the client."""
    pairs = zip(served.trials, bare.trials, strict=True)
    size = items_per_request(served)
    log_ratios = [math.log(size * via.throughput / direct.throughput) for via, direct in pairs]
    served.speedup, served.memory = intervals.ratio(log_ratios, 0.05), bare.memory
    served.caveats += servers.warnings(served)
    if servers.is_client_bound(served):
        served.caveats.append(
            "percore's client could send no faster, so the server's peak may be higher."
        )


def offer_load(
    run: Measurement,
    settings: DeploySettings,
    served: Case,
    offer: Offer,
    gaps: list[float] | None,
    flat_out: Callable[[], ClosedWindow] | None = None,
) -> None:
    """Find a case's capacity under each target, in what is left of the budget.

    No limit is sought above the peak, so `flat_out` measures that again a little later.
    """
    assert served.throughput
    peak, targets = served.throughput.mean, settings.targets
    server = _Target(run, offer, settings.budget)
    arrivals = Arrivals(settings.seed, gaps, bool(settings.trace))
    new_search = partial(
        ServerSearch, server, targets=targets, arrivals=arrivals, headroom=settings.headroom
    )
    search = new_search(peak)
    # If starting has used up the budget, a target must still not be called missed untried.
    until = max(settings.budget - 2, run.elapsed_s + _LEAST_LOAD_S * len(targets))
    if flat_out and targets and not served.rest_gain and until > run.elapsed_s + _TO_REPEAT_S:
        search.spot_check(targets[0], run.elapsed_s + _BEFORE_REPEATING * (until - run.elapsed_s))
        if _has_higher_peak(served, flat_out):
            server.say("its peak was measured in a slow period, so the search starts again")
            search = new_search(served.throughput.mean)
    search.needs_proof = True
    for index, target in enumerate(targets):
        share = run.elapsed_s + (until - run.elapsed_s) / (len(targets) - index)
        search.narrow(target, share)
        if not search.predicted(target) and search.may_meet(target):  # Nor after one bad window.
            search.spot_check(target, run.elapsed_s + 2 * _LEAST_LOAD_S)
    if not targets:
        rate, left_s = rounded_rate(_SHARE_WITHOUT_A_TARGET * peak), max(1, until - run.elapsed_s)
        seconds = min(_USUAL_WITHOUT_A_TARGET_S, left_s)
        if seconds < (settling_s := search.settling_s(rate)) <= left_s:
            seconds = settling_s
        search.try_rate(rate, seconds, whole=True)
    if targets or search.steps:  # A late client does not spoil the peak.
        search.record(served)


def _has_higher_peak(served: Case, flat_out: Callable[[], ClosedWindow]) -> bool:
    """Measure a case's peak again, and replace its trials if they were clearly too slow."""
    assert served.throughput
    windows = [flat_out() for _ in range(ROUNDS)]
    if min(window.rate for window in windows) <= _CLEARLY_HIGHER * served.throughput.mean:
        return False
    served.trials = []
    for window in windows:
        add_trial(served, window)
    return True


def conclude(
    run: Measurement, served: Case, bare: Case, without: str, failure: Exception | None
) -> None:
    """Save the complete result: the served case, and beside it the one `without` something."""
    served.status = "failed" if failure else "ok"
    if failure:
        served.error, served.throughput, served.capacity, served.curve = str(failure), None, [], []
    elif disturbed := beside_a_deployed_server(served):
        served.findings = [disturbed]
    experiment = {"role": "experiment", "of": served.id, "experiment": without}
    run.result.cases = [served, bare.model_copy(update=experiment)]
    run.result.status, run.result.measuring_s = "complete", run.elapsed_s
    run.save()


@dataclass
class _Target:
    """The server, as the search's `ServerTarget`."""

    run: Measurement
    send: Offer
    budget_s: float

    def now(self) -> float:
        return self.run.elapsed_s

    def say(self, line: str) -> None:
        self.run.progress.detail(f"the server: {line}")

    def offer(self, arrivals: Times, limit_s: float, rows: Times | None = None) -> Replies:
        left_s = max(int(arrivals.max(initial=0)) / 1e9, self.budget_s - self.run.elapsed_s)
        self.run.progress.status(f"sending {text.counted(len(arrivals), 'request')}", left_s)
        return self.send(arrivals, limit_s, rows=rows)

"""Shares out the time for real load among the cases and the targets, and records what it shows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from percore.artifacts import token_traffic
from percore.artifacts.prepared import PreparedCase
from percore.capacity.answers import miss_bound
from percore.capacity.next_rate import AIM
from percore.capacity.queue_model import Arrivals, QueueModel
from percore.capacity.rate_search import RateSearch
from percore.capacity.search import Search
from percore.capacity.server_search import ServerSearch
from percore.capacity.void_windows import ClientTooSlow
from percore.host.process import ChildFailed
from percore.measure import load_workers
from percore.measure.load_workers import Loadable, Server, Workers
from percore.measure.measurement import Measurement
from percore.progress import Progress
from percore.readers import arrivals, typed_text
from percore.settings.load import LoadSettings, TargetSettings
from percore.targets import Target, TokenTarget

# Real load has moved predictions by about a tenth, so a case that is further behind cannot win.
_CAN_WIN = 0.87
_SPOT_CHECKS = 0.2  # They take at most this share of a target's time.
# These two replace those for servers, of which only real load gives a prediction.
_SERVER_CAN_WIN, _SERVER_SPOT_CHECKS = 0.7, 0.4
SPOT_CHECK_S = 20.0  # A rate that the budget cannot decide gets only this much real load.
LEAST_S = 2.0  # A rate that was asked for gets this much, however little budget is left.
_LEAST_SERVER_S = 6.0  # The best server gets this much, since nothing else gives it a limit.
_SIMULATIONS = 1500  # Each takes this part of the budget at most. A search makes about a hundred.
_SURVEYED_RATES = 3
_ENDING_S = 0.7  # The last requests are served, and the workers finish.


@dataclass(eq=False)
class _Job:
    prepared: PreparedCase
    workers: Loadable
    search: Search[Any]

    @property
    def is_server(self) -> bool:
        return bool(self.prepared.case.server)


def measure(
    run: Measurement, cases: list[PreparedCase], settings: LoadSettings, gaps: list[float] | None
) -> None:
    """Find the capacities of some of a run's cases, and mark the result complete."""
    # A case that has a curve was finished before an interruption.
    waiting = [
        prepared for prepared in cases if prepared.case.throughput and not prepared.case.curve
    ]
    with ExitStack() as stack:
        loop = _OpenLoop(run, settings, gaps)
        for prepared in waiting:
            stack.callback(loop.add(prepared, len(waiting)).workers.close)
        loop.measure()
    run.result.status = "complete"
    run.save()


def measure_started(
    run: Measurement,
    prepared: PreparedCase,
    server: Server,
    settings: LoadSettings,
    gaps: list[float] | None,
    to_beat: float | None = None,
) -> None:
    """Find the capacities of a server that is running, and stop it.

    With the rate of a rival `to_beat`, or 0 if there is none yet, the limit is only placed roughly.
    """
    loop = _OpenLoop(run, settings, gaps)
    job = loop.add(prepared, 1, server)
    if to_beat is None:
        loop.measure()
    else:
        loop.survey(job, to_beat)


class _OpenLoop:
    def __init__(self, run: Measurement, settings: LoadSettings, gaps: list[float] | None) -> None:
        self._run, self._settings, self._gaps = run, settings, gaps
        self._arrivals = Arrivals(settings.seed, gaps, bool(settings.trace))
        self._targets = settings.targets
        self._jobs: list[_Job] = []
        self._loaded: _Job | None = None
        self._until = settings.budget - _ENDING_S

    def add(self, prepared: PreparedCase, cases: int, started: Server | None = None) -> _Job:
        """Predict a case's capacities, and keep some time for the simulations at the end."""
        run, case, began = self._run, prepared.case, self._run.elapsed_s
        assert case.throughput
        if case.server:
            server, alone_s = (
                started or Server(run, prepared),
                case.effective["lone_request_ms"] / 1e3,
            )
            peak, targets = case.throughput.mean, self._targets
            limits = ServerSearch(server, peak, targets, self._arrivals, alone_s)
            self._jobs.append(_Job(prepared, server, limits))
            return self._jobs[-1]
        run.progress.status(f"simulating the queue of {prepared.name}")
        model = QueueModel.of(case, self._settings.max_wait, self._arrivals)
        model = load_workers.affordable(model, self._settings.budget / _SIMULATIONS / cases**0.5)
        workers = Workers(run, prepared, model)
        search = RateSearch(model, workers, case.throughput.mean, self._targets)
        for target in self._targets:
            search.predicted(target)
        self._until -= (run.elapsed_s - began) / 2
        self._jobs.append(_Job(prepared, workers, search))
        return self._jobs[-1]

    def measure(self) -> None:
        """Offer the rates that were given, or else search for each target's."""
        gaps = self._gaps
        if self._settings.offers_rates:
            self.offer(sorted(self._settings.rate) or [len(gaps or []) / sum(gaps or [1])])
        else:
            self.search()
        self.share_slowdowns()

    def survey(self, job: _Job, to_beat: float) -> None:
        """Place one case's limit roughly, or show that it is under a rival's.

        No rate may take all the time, as it may be far off. While it is not known whether the case
        can win, it gets up to as much time again.
        """
        search, [target], whole_s = job.search, self._targets, self._left_s
        assert isinstance(search, ServerSearch)
        search.first_rate = to_beat or math.inf
        with self._serving(job):
            for part in range(1 - _SURVEYED_RATES, 1 + _SURVEYED_RATES):
                is_open = search.may_meet(target) and not search.predicted(target)
                if miss_bound(search.points(), target) < to_beat or (part > 0 and not is_open):
                    break
                search.spot_check(target, self._until + part * whole_s / _SURVEYED_RATES)
        self._record(job)

    def search(self) -> None:
        """Give each target of each group of rivals an equal share of the time that is left."""
        groups: dict[tuple[str, str | None], list[_Job]] = {}
        for job in self._jobs:
            case = job.prepared.case
            model = "" if self._settings.same_model else case.model
            groups.setdefault((model, case.queue), []).append(job)
        for index, rivals in enumerate(groups.values()):
            until = self._run.elapsed_s + self._left_s / (len(groups) - index)
            # A target that cannot be met comes first, and so leaves its share to the others. What
            # the last one leaves goes back to the earlier ones.
            ordered = sorted(
                self._targets, key=lambda target: any(job.search.may_meet(target) for job in rivals)
            )
            for targets in (ordered, ordered[:-1]):
                for done, target in enumerate(targets):
                    share_s = max(0.0, until - self._run.elapsed_s) / (len(targets) - done)
                    self._search_rivals(rivals, target, self._run.elapsed_s + share_s)
            for job in rivals:
                self._record(job)

    def offer(self, rates: list[float]) -> None:
        """Offer each case each rate, for `--duration` or for as long as deciding takes."""
        shares, duration = len(self._jobs) * len(rates), self._settings.duration
        for job in self._jobs:
            with self._serving(job):
                job.workers.load()
                for rate in rates:
                    shares -= 1
                    seconds = duration or self._time_for(job.search, rate, shares)
                    job.search.try_rate(rate, seconds, whole=bool(duration))
            self._record(job)

    def share_slowdowns(self) -> None:
        """Lower the capacities of the cases that had no load after the host slowed for good."""
        slowed = [job.search for job in self._jobs if job.search.slowed_by > 1]
        for job in self._jobs:
            changes = [job.search.adopt_slowdown(search) for search in slowed]
            if any(changes):
                self._record(job)

    @property
    def _left_s(self) -> float:
        return max(0.0, self._until - self._run.elapsed_s)

    def _time_for(self, search: Search[Any], rate: float, later: int) -> float:
        """Return the seconds to give a rate, keeping enough to spot-check each `later` rate."""
        needed_s, settling_s = search.needed_s(rate), 1.01 * search.settling_s(rate)
        share_s = self._left_s / (later + 1)
        spot_check_s = min(SPOT_CHECK_S, share_s)
        most_s = self._left_s - later * spot_check_s
        if spot_check_s < settling_s <= share_s:  # That decides no target, but gives a latency.
            spot_check_s = settling_s
        seconds = most_s if needed_s < 1.5 * most_s else spot_check_s
        if not self._targets:
            seconds = min(seconds, max(SPOT_CHECK_S, 1.01 * needed_s))
        return max(LEAST_S, seconds)

    def _search_rivals(self, rivals: list[_Job], target: Target, until: float) -> None:
        """Spot-check the cases that may win, then search each one's rate, from the best down."""

        def ranked() -> list[_Job]:
            alive = [job for job in rivals if not job.prepared.case.error]
            return sorted(alive, key=lambda job: -job.search.rank(target))

        for job, seconds in self._spot_checks(ranked(), target, until):
            with self._serving(job):
                if job.search.may_meet(target) and self._has_time(job, until):
                    job.workers.load()
                    job.search.spot_check(target, min(until, self._run.elapsed_s + seconds))
        proven = 0.0
        # A server's rank is only a guess until it has had load.
        for job in sorted(ranked(), key=lambda job: job.is_server and not job.search.steps):
            seconds = until - self._run.elapsed_s - job.workers.loading_s
            aim = job.search.next_aim(target, seconds)
            is_ahead = (job.search.bracket(target).at_least or 0) >= proven
            may_win = aim and aim.to_pass and aim.rate > proven
            if job.is_server:
                may_win = AIM * job.search.rank(target) > proven
            if aim and (is_ahead or may_win):
                with self._serving(job):
                    job.workers.load()
                    job.search.narrow(target, until)
            proven = max(proven, job.search.bracket(target).at_least or 0)
        for best in ranked()[:1]:
            if best.is_server and not best.search.steps and best.search.may_meet(target):
                with self._serving(best):
                    best.workers.load()
                    best.search.spot_check(target, self._run.elapsed_s + _LEAST_SERVER_S)

    def _spot_checks(
        self, ranked: list[_Job], target: Target, until: float
    ) -> list[tuple[_Job, float]]:
        """Return the cases that may win and have had no load, with the most seconds for each.

        The best comes last, so that its workers stay loaded.
        """
        can_win, share = _CAN_WIN, _SPOT_CHECKS
        if any(job.is_server for job in ranked):
            can_win, share = _SERVER_CAN_WIN, _SERVER_SPOT_CHECKS
        if isinstance(target, TokenTarget):  # Under a tight TPOT, the lowest peak may well win.
            can_win = 0
        rates = {job: job.search.rank(target) for job in ranked}
        close = [job for job in ranked if rates[job] >= can_win * rates[ranked[0]]]
        seconds = share * (until - self._run.elapsed_s)
        while close[1:] and sum(job.workers.loading_s + LEAST_S for job in close[1:]) > seconds:
            close.pop()
        seconds -= sum(job.workers.loading_s for job in close[1:])
        each_s = max(LEAST_S, seconds / max(1, len(close) - 1))
        untried = [job for job in reversed(close) if not job.search.steps]
        return [(job, SPOT_CHECK_S if job is ranked[0] else each_s) for job in untried]

    def _has_time(self, job: _Job, until: float) -> bool:
        """Return whether loading a case's workers would leave time for some load."""
        return self._run.elapsed_s + job.workers.loading_s + 1 < until

    @contextmanager
    def _serving(self, job: _Job) -> Iterator[None]:
        """Release any other case's workers. If this case's fail, it fails, and the others go on."""
        if (other := self._loaded) and other is not job:
            with self._serving(other):
                other.workers.release()
        self._loaded = job
        try:
            yield
        except ChildFailed as failure:
            job.workers.close()
            job.prepared.drop(failure, self._settings.policy)
            self._run.analyse(adaptive=False)

    def _record(self, job: _Job) -> None:
        with self._serving(job):
            job.workers.release()
        if not (case := job.prepared.case).error:
            try:
                job.search.record(case)
            except ClientTooSlow as failure:
                case.status, case.error = "failed", str(failure)
                self._run.analyse(adaptive=False)
        self._run.result.measuring_s = self._run.elapsed_s
        self._run.save()


def arrival_gaps(settings: TargetSettings, progress: Progress) -> list[float] | None:
    """Return the seconds between arrivals, to be repeated and scaled to each rate.

    None stands for Poisson arrivals.
    """
    if settings.trace:
        requests = token_traffic.trace_of(settings)
        progress.note(requests.description)
        return requests.gaps
    if (pattern := settings.arrivals) == "poisson":
        return None
    if pattern == "constant":
        return [1.0]
    content = typed_text.read(pattern)
    trace = arrivals.read(content, pattern, settings.arrivals_unit, settings.date_order)
    progress.note(trace.description)
    return trace.gaps

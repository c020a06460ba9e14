"""Measures a language model's server from one start: first its peak, and then real load.

Such a server can take many minutes to start. So that time is left out of the time for measuring,
as compiling is, and the copies stay running until everything about them has been measured.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from percore.analysis.statistics.intervals import FEWEST_ROUNDS
from percore.artifacts.prepared import PreparedCase
from percore.host.process import ChildFailed
from percore.measure import open_loop, pretest, records
from percore.measure.load_workers import Server
from percore.measure.measurement import Measurement
from percore.measure.round import InvalidTrial, check_placement
from percore.measure.servers.server_pool import ServerPool
from percore.results.models import Case
from percore.settings.load import LoadSettings

_TOLERATED = 1.1  # A smaller overrun of the budget is not worth a note.
# A case's load is worth little unless it lasts as long as this many lone requests in a row.
_LEAST_REQUESTS, _LEAST_LOAD_S = 30, 8.0
_PEAK_SHARE = 0.2  # No more trials begin once they would end after this share of a case's time.
_REQUESTS_IN_A_TRIAL = 2  # A trial lasts at least as long as so many requests in a row.


class StartedServer(Server):
    """Copies that are started once."""

    start_s = 0.0  # They took this long to give their first answers, or to fail.

    def start(self) -> None:
        """Start and warm up the copies. The run's clock stands still until they answer."""
        began = time.monotonic()
        try:
            self.load()
        finally:
            starts = self._pool.starts if self._pool else []
            answered = (s.loaded_at + s.ready["warmup"]["first_call_s"] for s in starts)
            self.start_s = max(answered, default=time.monotonic()) - began
            self._run.starting_s += self.start_s

    def measure_peak(self, share_s: float, trials: int | None = None) -> None:
        """Replace the case's trials by so many windows at the peak.

        By default there are as many as its share of the time allows, and at least one. They start
        afresh after a much slower one, as when a credit ran out.
        """
        run, pool, prepared = self._run, self._pool, self._prepared
        assert isinstance(pool, ServerPool)
        records.forget_trials(prepared.case)
        prepared.case.timing = "sustained"
        seconds = max(pool.timing.duration_s, _REQUESTS_IN_A_TRIAL * pool.call_s)
        until = run.elapsed_s + _PEAK_SHARE * share_s
        while (number := len(prepared.case.trials)) < (trials or FEWEST_ROUNDS):
            began_s, pool.windows = run.elapsed_s, []
            run.progress.status(f"the peak of {prepared.name}")
            pool.take_turn(None, seconds, stretch=False)
            if pretest.has_slowed(prepared, pool.calls_per_s):
                records.forget_trials(prepared.case)
                continue
            pool.report()
            check_placement(pool)
            records.add_trial(pool, number, run.origin)
            run.result.rounds = max(run.result.rounds, number + 1)
            if not trials and 2 * run.elapsed_s - began_s > until:
                break
        run.analyse(adaptive=False)


@dataclass
class SingleStarts:
    """Starts one case's server at a time, and sends it load within the budget of `settings`."""

    run: Measurement
    settings: Callable[[], LoadSettings]  # Starting a server may come out of their budget.
    gaps: list[float] | None
    on_start: Callable[[float], None] = lambda seconds: None
    _has_overrun: bool = False

    def measure(self, cases: list[PreparedCase], to_beat: float | None = None) -> None:
        """Give each case an equal share of the time, since a longer load raises an estimate."""
        run = self.run
        waiting = [p for p in cases if not (p.case.error or p.case.curve)]
        for done, prepared in enumerate(waiting):
            began_s = run.elapsed_s
            with self.supervised(prepared) as server:
                self.start(server)
                settings = self.settings()
                share_s = max(0, settings.budget - began_s) / (len(waiting) - done)
                server.measure_peak(share_s, settings.trials)
                self.offer_load(server, prepared, began_s + share_s, to_beat)
            run.save()

    @contextmanager
    def supervised(self, prepared: PreparedCase) -> Iterator[StartedServer]:
        """Yield a case's copies, and afterwards stop them. If they fail, only that case fails."""
        run = self.run
        with closing(StartedServer(run, prepared)) as server:
            try:
                yield server
            except ChildFailed as failure:
                prepared.drop(failure, run.settings.policy)
            except InvalidTrial as failure:
                prepared.case.status, prepared.case.error = "failed", str(failure)
        run.analyse(adaptive=False)
        run.result.measuring_s = run.elapsed_s

    def start(self, server: StartedServer) -> None:
        """Start a server, and tell `on_start` how long that took, even if it failed."""
        try:
            server.start()
        finally:
            self.on_start(server.start_s)

    def offer_load(
        self, server: StartedServer, prepared: PreparedCase, until: float, to_beat: float | None
    ) -> None:
        """Send a case load until that moment, or for the least time that tells anything."""
        run, settings = self.run, self.settings()
        if not settings.offers_rates:
            until = max(until, run.elapsed_s + least_load_s(prepared.case))
        if until > _TOLERATED * settings.budget and not self._has_overrun:
            self._has_overrun = True
            run.progress.note("these requests are slow, so the run will go over --budget")
        loading = replace(settings, budget=until)
        open_loop.measure_started(run, prepared, server, loading, self.gaps, to_beat)


def least_load_s(case: Case) -> float:
    """Return the seconds of the briefest load that says anything of a case's limit."""
    return max(_LEAST_LOAD_S, _LEAST_REQUESTS * float(case.effective["lone_request_ms"]) / 1e3)

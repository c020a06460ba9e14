"""Measures a language model's server from one start: first its peak, and then real load.

Such a server can take many minutes to start. So that time is left out of the time for measuring,
as compiling is, and the copies stay running until everything about them has been measured.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from percore.analysis.statistics.intervals import FEWEST_ROUNDS
from percore.artifacts.prepared import PreparedCase
from percore.host.process import ChildFailed
from percore.measure import open_loop, records
from percore.measure.load_workers import Server
from percore.measure.measurement import Measurement
from percore.measure.round import InvalidTrial, check_placement
from percore.measure.servers.server_pool import ServerPool
from percore.settings.load import LoadSettings

_PEAK_SHARE = 0.25  # No more trials begin once they would end after this share of a case's time.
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

    def measure_peak(self, trials: int, until: float | None = None) -> None:
        """Replace the case's trials by so many windows at the peak, or by those that end `until`.

        There is always one.
        """
        run, pool, prepared = self._run, self._pool, self._prepared
        assert isinstance(pool, ServerPool)
        records.forget_trials(prepared.case)
        prepared.case.timing = "sustained"
        seconds = max(pool.timing.duration_s, _REQUESTS_IN_A_TRIAL * pool.call_s)
        for number in range(trials):
            began_s, pool.windows = run.elapsed_s, []
            run.progress.status(f"the peak of {prepared.name}")
            pool.take_turn(None, seconds, stretch=False)
            pool.report()
            check_placement(pool)
            records.add_trial(pool, number, run.origin)
            run.result.rounds = max(run.result.rounds, number + 1)
            if until is not None and 2 * run.elapsed_s - began_s > until:
                break
        run.analyse(adaptive=False)


@contextmanager
def supervised(run: Measurement, prepared: PreparedCase) -> Iterator[StartedServer]:
    """Yield a case's copies, and afterwards stop them. If they fail, only that case fails."""
    with closing(StartedServer(run, prepared)) as server:
        try:
            yield server
        except ChildFailed as failure:
            prepared.drop(failure, run.settings.policy)
        except InvalidTrial as failure:
            prepared.case.status, prepared.case.error = "failed", str(failure)
    run.analyse(adaptive=False)
    run.result.measuring_s = run.elapsed_s


def measure(run: Measurement, settings: LoadSettings, gaps: list[float] | None) -> None:
    """Give each case an equal share of the budget in turn, and mark the result complete."""
    waiting = [
        prepared for prepared in run.cases if not (prepared.case.error or prepared.case.curve)
    ]
    for done, prepared in enumerate(waiting):
        began_s = run.elapsed_s
        share_s = max(0, settings.budget - began_s) / (len(waiting) - done)
        with supervised(run, prepared) as server:
            server.start()
            until = None if settings.trials else began_s + _PEAK_SHARE * share_s
            server.measure_peak(settings.trials or FEWEST_ROUNDS, until)
            loading = replace(settings, budget=began_s + share_s)
            open_loop.measure_started(run, prepared, server, loading, gaps)
        run.save()
    run.result.stopped_by = "failure" if all(c.error for c in run.result.cases) else "trials"
    run.result.status = "complete"
    run.save()

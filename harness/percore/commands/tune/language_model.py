"""The search for a server that generates tokens, in which only real load ranks the set-ups.

A peak says little here, since more slots raise it and slow every token. So each set-up is started
once, and sent load at several rates. Those that may be the best are then started afresh.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from percore import text
from percore.analysis.statistics.intervals import FEWEST_ROUNDS
from percore.artifacts.prepared import PreparedCase
from percore.commands.tune import finals, trials
from percore.commands.tune.screening.candidates import ruled_out
from percore.commands.tune.search import Finalists, lead_words
from percore.commands.tune.single_model import TOLERATED, USABLE_MEMORY, SingleModelTuner
from percore.host import description
from percore.measure import open_loop, single_start
from percore.measure.single_start import StartedServer
from percore.results.models import Case, Search

# Screening ends by this share of the time; or by the second, if a verification gives the proof.
_SCREENING, _SCREENING_BEFORE_VERIFYING = 0.55, 0.7
_MOST_FINALISTS = 3
_PEAK_SHARE = 0.15  # A set-up's peak gets more than one trial if they fit in so much of its time.
_UNDER_A_CLEAR_MISS = 0.8
_FEW = 2  # So many misses may be chance.
# A set-up's load is worth little unless it lasts as long as this many lone requests in a row.
_LEAST_REQUESTS, _LEAST_LOAD_S = 30, 4.0


class LanguageModelTuner(SingleModelTuner):
    """Tries as many set-ups as there is time for, each next one being the most like the leader."""

    _has_overrun = False

    def intention(self, search: Search, prepared_s: float) -> str:
        whole, line = self._whole_budget, f"{text.counted(search.space, 'set-up')} to choose from"
        if whole.compiling_s is None:
            return f"{line}, in about {text.duration(whole.measuring_s)} in all."
        return (
            f"{line}, in about {text.duration(whole.measuring_s)} of measuring, and with a "
            f"--compile-budget of {text.duration(whole.compiling_s)} for starting the servers."
        )

    def _restore(self) -> None:
        for prepared in self._run.cases:
            self._cases[self._record.setups[prepared.case.id].candidate] = prepared

    def _screen(self) -> None:
        if len(self._space.candidates) == 1:
            return
        while untried := self._untried():
            if self._tried() and (lacking := self._lacks_time_for_another()):
                self._record.limited_by = lacking
                self._record.untried = [self._space.labels[index] for index in untried]
                return
            if untried[0] not in self._cases:
                with self._compiling():
                    self._builder.build(untried[0], self._run)
            self._screen_one(untried[0], len(untried))

    def _screen_one(self, index: int, sharing: int) -> None:
        """Place a set-up's limit roughly, in its share of the time for screening."""
        run, prepared, began_s = self._run, self._cases[index], self._run.elapsed_s
        to_beat = max((self._bounds(case)[0] for case in self._tried()), default=0)
        with single_start.supervised(run, prepared) as server:
            self._start(server)
            share_s = (self._screening_end_s - began_s) / sharing
            server.measure_peak(FEWEST_ROUNDS, run.elapsed_s + _PEAK_SHARE * share_s)
            assert prepared.case.throughput
            if prepared.case.throughput.mean > to_beat:  # No limit is above the peak.
                self._offer_load(server, prepared, began_s + share_s, is_rough=True)
        screen = trials.screen_of(prepared.case, index, len(self._record.screens), None)
        screen.capacity = self._bounds(prepared.case)[1]
        screen.step_s = {"compile": server.start_s, "load": run.elapsed_s - began_s}
        self._record.screens.append(screen)
        run.save()
        done = f"screened {len(self._record.screens):,} of {self._record.space:,}"
        leader = max(self._tried(), key=lambda case: self._bounds(case)[1], default=None)
        rate = self._bounds(leader)[1] if leader else 0
        run.progress.detail(done + (lead_words(leader.label, rate) if leader and rate else ""))

    def _start(self, server: StartedServer) -> None:
        try:
            server.start()
        finally:
            self._count_compiling(server.start_s)

    def _offer_load(
        self, server: StartedServer, prepared: PreparedCase, until: float, is_rough: bool
    ) -> None:
        """Send a set-up load until that moment, or for the least time that tells anything."""
        assert self._traffic
        run = self._run
        until = max(until, run.elapsed_s + _least_load_s(prepared.case))
        if until > TOLERATED * self._budget.measuring_s and not self._has_overrun:
            self._has_overrun = True
            run.progress.note("these requests are so slow that any answer is over --budget")
        loading = replace(self._loading(), budget=until)
        open_loop.measure_started(run, prepared, server, loading, self._traffic.gaps, is_rough)

    @property
    def _screening_end_s(self) -> float:
        share = _SCREENING if self._settings.proves else _SCREENING_BEFORE_VERIFYING
        return share * self._budget.measuring_s

    def _tried(self) -> list[Case]:
        """Return the set-ups that have been screened, and that ran."""
        cases = (self._cases[screen.candidate].case for screen in self._record.screens)
        return [case for case in cases if not case.error]

    def _untried(self) -> list[int]:
        """Return the set-ups that are left, with those that differ least from the leader first."""
        candidates, screens = self._space.candidates, self._record.screens
        # One set-up's running out of memory says nothing of another with other flags.
        ran = [screen for screen in screens if not screen.fault]
        too_large = ruled_out(candidates, ran, USABLE_MEMORY * description.free_memory())
        left = set(range(len(candidates))) - {screen.candidate for screen in screens}
        self._record.ruled_out = dict(Counter(too_large[n] for n in left if n in too_large))
        best = max(ran, key=lambda screen: screen.capacity or 0, default=None)
        leader = candidates[best.candidate if best else self._space.default].choices

        def differences(index: int) -> tuple[int, int]:
            pairs = zip(candidates[index].choices, leader, strict=True)
            return sum(choice != other for choice, other in pairs), index

        return sorted(left - set(too_large), key=differences)

    def _lacks_time_for_another(self) -> str | None:
        """Name the budget that another set-up would overrun. One start is kept for a finalist."""
        budget, start_s = self._budget, self._longest_s("compile")
        if budget.compiling_s is not None and 2 * start_s > budget.compiling_s:
            return "compile_budget"
        needed_s = min(_least_s(case) for case in self._tried())
        needed_s += start_s if budget.compiling_s is None else 0
        return "budget" if self._run.elapsed_s + needed_s > self._screening_end_s else None

    def _longest_s(self, step: str) -> float:
        """Return the longest time that a set-up which ran took to start, or to be screened."""
        ran = [screen for screen in self._record.screens if not screen.fault]
        return max((screen.step_s[step] for screen in ran), default=0)

    @staticmethod
    def _bounds(case: Case) -> tuple[float, float, float]:
        """Return the least that a case's limit may be, its estimate, and the most."""
        if case.error or not case.throughput:
            return 0, 0, 0
        if limit := finals.loaded_limit(case):
            return limit.low or 0, limit.mean, limit.high or case.throughput.mean
        if any(capacity.searched for capacity in case.capacity):
            return 0, 0, 0
        return 0, 0, min([case.throughput.mean, *_bounds_from_misses(case)])

    def _finalists(self) -> Finalists:
        if not self._record.screens:
            ranked = [prepared.case for prepared in self._run.cases]
            return Finalists([case.id for case in ranked], names=ranked[0].label)
        ranked = sorted(self._tried(), key=lambda case: self._bounds(case)[1:], reverse=True)
        best = self._bounds(ranked[0])[1] if ranked else 0
        hopeful = [case for case in ranked if (most := self._bounds(case)[2]) and most >= best]
        chosen = hopeful[: max(1, min(_MOST_FINALISTS, self._affordable_finalists()))]
        names = text.listed([case.label for case in chosen])
        return Finalists([case.id for case in chosen], names=names)

    def _affordable_finalists(self) -> int:
        """Return how many can each be started again, and have as much load as in screening."""
        budget, start_s = self._budget, self._longest_s("compile")
        each_s = self._longest_s("load") + (start_s if budget.compiling_s is None else 0)
        count = (budget.measuring_s - self._run.elapsed_s) / max(each_s, 1)
        if budget.compiling_s is not None:
            count = min(count, budget.compiling_s / max(start_s, 0.01))
        return int(count)

    def _measure_finalists(self) -> None:
        """Place the rivals' limits again. The leader comes last, with the most time for a proof."""
        run, by_id = self._run, {prepared.case.id: prepared for prepared in self._in_finals()}
        in_order = (by_id[case_id] for case_id in reversed(self._record.finalists))
        waiting = [p for p in in_order if not (p.case.error or p.case.curve)]
        for done, prepared in enumerate(waiting):
            began_s, is_rival = run.elapsed_s, prepared is not waiting[-1]
            with single_start.supervised(run, prepared) as server:
                self._start(server)
                shares = len(waiting) - done + is_rival  # The leader has two.
                share_s = (self._budget.measuring_s - began_s) / shares
                server.measure_peak(FEWEST_ROUNDS, run.elapsed_s + _PEAK_SHARE * share_s)
                self._offer_load(server, prepared, began_s + share_s, is_rough=is_rival)
            run.save()
        run.result.stopped_by = "budget" if run.result.pick else "failure"

    def _finish(self) -> None:
        self._run.result.status = "complete"
        self._run.save()


def _bounds_from_misses(case: Case) -> Iterator[float]:
    """Yield a bound on the limit for each load that was too much, or had twice the misses."""
    for capacity in case.capacity:
        allowed = 1 - (capacity.attainment or (capacity.percentile or 0) / 100)
        for point in case.curve:
            late = point.late.get(capacity.target, 0)
            if point.overloaded or late > max(_FEW, 2 * allowed * point.requests):
                yield _UNDER_A_CLEAR_MISS * point.rate


def _least_load_s(case: Case) -> float:
    return max(_LEAST_LOAD_S, _LEAST_REQUESTS * float(case.effective["lone_request_ms"]) / 1e3)


def _least_s(case: Case) -> float:
    """Return the least time in which a set-up like this one is warmed up and screened."""
    trial = case.trials[0]
    warming_s = max(worker.warmup.seconds for worker in trial.workers if worker.warmup)
    return warming_s + 2 * (trial.seconds or 0) + _least_load_s(case)

"""The search for a server that generates tokens, in which only real load ranks the set-ups.

A peak says little here, since more slots raise it and slow every token. So each set-up is started
once, and sent load at several rates. Those that may be the best are then started afresh.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter

from percore import text
from percore.commands.tune import trials
from percore.commands.tune.finals import drift, limit_range
from percore.commands.tune.screening.candidates import ruled_out
from percore.commands.tune.search import Finalists, lead_words
from percore.commands.tune.single_model import USABLE_MEMORY, SingleModelTuner
from percore.host import description
from percore.measure.single_start import SingleStarts, least_load_s
from percore.results.models import Case, Search

# Screening ends by this share of the time; or by the second, if a verification gives the proof.
_SCREENING, _SCREENING_BEFORE_VERIFYING = 0.55, 0.7
_MOST_FINALISTS = 3


class LanguageModelTuner(SingleModelTuner):
    """Tries as many set-ups as there is time for, each next one being the most like the leader."""

    _is_measured = False  # The one finalist stayed running, and has had its load.

    def intention(self, search: Search, prepared_s: float) -> str:
        whole, line = self._whole_budget, f"{text.counted(search.space, 'set-up')} to choose from"
        if whole.compiling_s is None:
            return f"{line}, in about {text.duration(whole.measuring_s)} in all."
        return (
            f"{line}, in about {text.duration(whole.measuring_s)} of measuring, and with a "
            f"--compile-budget of {text.duration(whole.compiling_s)} for starting the servers."
        )

    def _restore(self) -> None:
        assert self._traffic
        gaps = self._traffic.gaps
        self._starts = SingleStarts(self._run, self._loading, gaps, self._count_compiling)
        for prepared in self._run.cases:
            self._cases[self._record.setups[prepared.case.id].candidate] = prepared

    def _screen(self) -> None:
        while not self._record.finalists and (untried := self._untried()):
            if self._tried() and self._is_cut_short(
                untried, self._tried(), self._longest_s("compile")
            ):
                return
            if untried[0] not in self._cases:
                with self._compiling():
                    self._builder.build(untried[0], self._run)
            self._screen_one(*untried)

    def _screen_one(self, index: int, *others: int) -> None:
        """Place a set-up's limit roughly, in its share of the time for screening.

        If it can have no rival, it stays running as the one finalist, and gets all of the time.
        """
        run, prepared, began_s = self._run, self._cases[index], self._run.elapsed_s
        least, to_beat, _ = max(
            map(limit_range, self._tried()), key=itemgetter(1), default=(0, 0, 0)
        )
        with self._starts.supervised(prepared) as server:
            self._starts.start(server)
            share_s = (self._screening_end_s - began_s) / (1 + len(others))
            server.measure_peak(share_s)
            case = prepared.case
            assert case.throughput
            # It is beaten only if it would have been on a host that was faster by any drift.
            gain = drift(self._tried(), self._record) * case.throughput.mean
            least, to_beat = least - gain, max(to_beat - gain, to_beat / 2)
            if not self._tried() and (
                not others or self._is_cut_short(others, [case], server.start_s, least_load_s(case))
            ):
                self._record.finalists = [case.id]
                self._starts.offer_load(
                    server, prepared, self._budget.measuring_s, self._to_beat_in_finals
                )
            elif case.throughput.mean > least:  # No limit is above the peak.
                self._starts.offer_load(server, prepared, began_s + share_s, to_beat)
        screen = trials.screen_of(prepared.case, index, len(self._record.screens), None)
        screen.capacity = limit_range(prepared.case)[1]
        screen.step_s = {"compile": server.start_s, "load": run.elapsed_s - began_s}
        self._record.screens.append(screen)
        run.save()
        done = f"screened {len(self._record.screens):,} of {self._record.space:,}"
        rates = {case.label: limit_range(case)[1] for case in self._tried()}
        label, rate = max(rates.items(), key=itemgetter(1), default=("", 0))
        run.progress.detail(done + (lead_words(label, rate) if rate else ""))

    @property
    def _to_beat_in_finals(self) -> float | None:
        """A finalist's rate to beat. It has none, and seeks a proof, unless that comes later."""
        return None if self._settings.proves else 0.0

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

    def _is_cut_short(
        self, untried: Sequence[int], like: list[Case], start_s: float, first_s: float = 0
    ) -> bool:
        """Return whether another set-up would overrun a budget, after `first_s`, and record that.

        One more start is kept for a finalist.
        """
        budget, record = self._budget, self._record
        needed_s = first_s + min(map(_least_s, like)) + start_s * (budget.compiling_s is None)
        end_s = self._screening_end_s
        if len(like) == 1:  # A second set-up is worth more than a longer load on the only one.
            end_s = max(end_s, budget.measuring_s - (needed_s - first_s))
        if budget.compiling_s is not None and 2 * start_s > budget.compiling_s:
            record.limited_by = "compile_budget"
        elif self._run.elapsed_s + needed_s > end_s:
            record.limited_by = "budget"
        else:
            return False
        record.untried = [self._space.name(index) for index in untried]
        return True

    def _longest_s(self, step: str) -> float:
        """Return the longest time that a set-up which ran took to start, or to be screened."""
        ran = [screen for screen in self._record.screens if not screen.fault]
        return max((screen.step_s[step] for screen in ran), default=0)

    def _begin_finals(self) -> None:
        self._is_measured = bool(self._record.finalists)
        if not self._is_measured:
            super()._begin_finals()

    def _finalists(self) -> Finalists:
        """Return the leader, and then those whose limits may be highest."""
        ranked = sorted(self._tried(), key=lambda case: limit_range(case)[2], reverse=True)
        best = max((limit_range(case)[1] for case in ranked), default=0)
        ranked.sort(key=lambda case: limit_range(case)[1] < best)
        hopeful = [case for case in ranked if (most := limit_range(case)[2]) and most >= best]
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
        run = self._run
        if not self._is_measured:
            self._starts.measure(self._in_finals(), self._to_beat_in_finals)
        run.result.stopped_by = "budget" if run.result.pick else "failure"

    def _finish(self) -> None:
        self._run.result.status = "complete"
        self._run.save()


def _least_s(case: Case) -> float:
    """Return the least time in which a set-up like this one is warmed up and screened."""
    trial = case.trials[0]
    warming_s = max(worker.warmup.seconds for worker in trial.workers if worker.warmup)
    return warming_s + 2 * (trial.seconds or 0) + least_load_s(case)

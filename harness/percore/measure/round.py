"""One trial of every case. Those that fit side by side are loaded together and take turns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from percore import text
from percore.analysis.parts import as_case
from percore.artifacts import servable
from percore.artifacts.prepared import PreparedCase
from percore.devices.registry import families
from percore.host import description
from percore.host.places import MOST_WORKERS
from percore.host.process import Child, ChildFailed, stop
from percore.measure import pretest, records, schedule
from percore.measure.measurement import Measurement
from percore.measure.pools import new_pool
from percore.measure.worker_pool import WorkerPool
from percore.results.models import Check
from percore.settings.policy import Policy

# Peaks vary from load to load, and a host near its limit starts to drop the files that it maps.
_MEMORY_HEADROOM = 1.5
_STATUSES = ("skipped", "inconclusive", "passed", "failed")


class InvalidTrial(Exception):
    """A trial's figures would be wrong. Its text is the case's error."""


@dataclass
class _Share:
    """The time that a pool, or one worker or part of it, has still to run."""

    pool: WorkerPool
    solo: int | None
    part: int | None
    seconds: float
    slices: int


class Round:
    """One trial of each of some cases. `show` is told what is being done now."""

    is_void = False  # A case turned out to gain from rests, so the trials so far may be inflated.
    retests_s = 0.0  # The tests that followed its trials took this long.

    def __init__(self, run: Measurement, show: Callable[[str], None], notes_rates: bool) -> None:
        self._result, self._number, self._settings = run.result, run.result.rounds, run.settings
        self._run, self._progress = run, run.progress
        self._show, self._notes_rates = show, notes_rates
        self._random = Random(f"{run.settings.seed} {self._number}")
        self._finished: list[WorkerPool] = []
        self._spare: dict[str, Child] | None = {} if run.settings.policy.shares_processes else None

    def pretest(self, cases: list[PreparedCase]) -> None:
        """Give a pretest to those of these cases that need one, and record what it finds.

        It has workers of its own, so that those of the first trial are as fresh as any other's.
        """
        # The case that asks most of a quota has the longest test. Experiments follow their cases.
        ordered = sorted(
            cases, key=lambda prepared: (bool(prepared.case.of), -_in_flight(prepared))
        )
        is_first = not self._number
        for prepared in ordered:
            case, trial_s = prepared.case, prepared.timing.duration_s
            seconds = pretest.unbroken_s(self._settings, trial_s, is_first, self._result.cases)
            if not (seconds and pretest.is_due(case, self._result) and pretest.comes_first(case)):
                continue
            is_first = False
            pool = new_pool(self._run, prepared)
            with closing(pool), self._supervising(pool, "pretesting"):
                _start(pool, self._settings.policy)
                prepared.reference_rate, cold_s, case.rest_gain = _examine(pool, seconds)
                if cold_s and self._settings.warmup == "auto":
                    warmups = (start.ready["warmup"] for start in pool.starts)
                    case.least_warmup_s = cold_s + max(
                        warmup["seconds"] - warmup["first_call_s"] for warmup in warmups
                    )
            if case.rest_gain:
                self._progress.note(
                    f"{prepared.name} runs faster after a rest, so it will be timed without "
                    "pauses, which takes longer."
                )

    def run(self, cases: list[PreparedCase]) -> list[WorkerPool]:
        """Return the pools that finished. The cases of the others are marked as failed."""
        waiting = self._shuffled([prepared for prepared in cases if not prepared.case.error])
        for prepared in waiting:
            _apply_pretest(prepared)
        try:
            while waiting:
                self._run_some(waiting)
        finally:
            stop((self._spare or {}).values())
        return self._finished

    def _run_some(self, waiting: list[PreparedCase]) -> None:
        with ExitStack() as stack:
            loaded: list[WorkerPool] = []
            while waiting and (not loaded or self._fits(waiting[0], loaded)):
                pool = new_pool(self._run, waiting.pop(0), self._spare)
                stack.callback(pool.close)
                with self._supervising(pool, "loading"):
                    _start(pool, self._settings.policy)
                    loaded.append(pool)
            self._take_turns(loaded)
            for pool in filter(_alive, loaded):
                self._finish(pool)

    def _shuffled(self, cases: list[PreparedCase]) -> list[PreparedCase]:
        """Shuffle the cases, keeping rivals adjacent so that they are the ones loaded together."""
        models = sorted({prepared.case.model for prepared in cases})
        self._random.shuffle(models)
        shuffled = self._random.sample(cases, len(cases))
        return sorted(shuffled, key=lambda prepared: models.index(prepared.case.model))

    def _fits(self, prepared: PreparedCase, loaded: list[WorkerPool]) -> bool:
        """Return whether a case can be loaded beside those that are."""
        cases = [prepared, *(pool.prepared for pool in loaded)]
        if any(other.exclusive or other.case.timing == "sustained" for other in cases):
            return False
        if self._spare is not None:
            return prepared.case.model == loaded[0].prepared.case.model
        if sum(len(other.case.workers) for other in cases) > MOST_WORKERS:
            return False
        return self._expected_bytes(prepared, loaded) * _MEMORY_HEADROOM < description.free_memory()

    def _expected_bytes(self, prepared: PreparedCase, loaded: list[WorkerPool]) -> float:
        case = prepared.case
        if case.trials:
            return sum(worker.peak_bytes or 0 for worker in case.trials[-1].workers)
        # It has never been loaded, so take the largest worker seen, grown with the batch.
        worker_bytes = max(
            start.ready["peak_bytes"] * max(1, case.batch / pool.prepared.case.batch) ** 0.5
            for pool in loaded + self._finished
            for start in pool.starts
        )
        return float(len(prepared.workers) * max(worker_bytes, 2 * (case.artifact.bytes or 0)))

    def _take_turns(self, pools: list[WorkerPool]) -> None:
        shares = [share for pool in pools for share in self._shares(pool)]
        if not shares:
            return
        for index, slices in schedule.turns([share.slices for share in shares], self._random):
            share = shares[index]
            seconds = share.seconds * slices / share.slices
            share.slices -= slices
            # An overshoot may have used up the time.
            if _alive(share.pool) and seconds > 0.001:
                with self._supervising(share.pool, "measuring"):
                    window = share.pool.take_turn(share.solo, seconds, share.slices > 0, share.part)
                    share.seconds -= window.seconds

    def _shares(self, pool: WorkerPool) -> list[_Share]:
        timing = pool.timing
        kinds = [f"{worker.part} {worker.kind}" for worker in pool.prepared.case.workers]
        sample = schedule.solo_sample(kinds, timing.solos, self._number)
        # A case with neighbours compares its one worker with them and without.
        if len(pool.children) > len(kinds):
            sample = [0]
        parts = len(pool.prepared.case.parts)
        times: list[tuple[int | None, int | None, float]] = [(None, None, timing.duration_s)]
        times += [(index, None, timing.solo_s(len(sample))) for index in sample]
        times += [(None, part, timing.duration_s / parts) for part in range(parts)]
        slices = partial(schedule.slice_count, shortest_s=timing.slice_s, call_s=pool.call_s)
        return [_Share(pool, solo, part, seconds, slices(seconds)) for solo, part, seconds in times]

    def _finish(self, pool: WorkerPool) -> None:
        with self._supervising(pool, "finishing"):
            case = pool.prepared.case
            is_wanted = self._settings.policy.samples_lines and not case.of and not case.trials
            if is_wanted and len(case.workers) > 1:
                pool.sample_lines()
            self._retest(pool)
            pool.finish()
            check_placement(pool)
            self._finished.append(pool)
            if self._notes_rates:
                self._note(pool, f"{text.number(records.throughput(pool))} {case.unit}")

    def _retest(self, pool: WorkerPool) -> None:
        """Test a trial's own workers, if their case has slowed or has had no pretest."""
        prepared, case, result = pool.prepared, pool.prepared.case, self._result
        seconds = pretest.unbroken_s(self._settings, pool.timing.duration_s, False, result.cases)
        if not (seconds and pretest.may_follow_trial(case, result)):
            return
        is_untested = pretest.is_due(case, result) and not pretest.comes_first(case)
        if not (pretest.has_slowed(prepared, pool.calls_per_s) or is_untested):
            return
        self._show(f"testing whether {prepared.name} runs faster after a rest")
        began_s = self._run.elapsed_s
        case.rest_gain = _examine(pool, seconds).rest_gain
        self.retests_s += self._run.elapsed_s - began_s
        if case.rest_gain:
            self.is_void = True
            self._progress.note(
                f"{prepared.name} runs faster after a rest, so the trials will begin again. It "
                "will be timed without pauses, which takes longer."
            )

    @contextmanager
    def _supervising(self, pool: WorkerPool, doing: str) -> Iterator[None]:
        self._show(f"{doing} {pool.prepared.name}")
        try:
            yield
        except (ChildFailed, InvalidTrial) as failure:
            if isinstance(failure, ChildFailed):
                pool.prepared.drop(failure, self._settings.policy)
            else:
                pool.prepared.case.status, pool.prepared.case.error = "failed", str(failure)
            pool.close()
            self._note(pool, (pool.prepared.case.error or "").partition("\n")[0])

    def _note(self, pool: WorkerPool, outcome: str) -> None:
        self._progress.detail(f"round {self._number + 1}: {pool.prepared.name}: {outcome}")


def _in_flight(prepared: PreparedCase) -> int:
    """Return how many items a case works on at once."""
    return sum(len(worker.slots) * worker.part.task.batch for worker in prepared.workers)


def _examine(pool: WorkerPool, seconds: float) -> pretest.Findings:
    prepared = pool.prepared
    calls = sum(prepared.case.in_flight or len(worker.slots) for worker in prepared.workers)
    return pretest.examine(pool, seconds, calls)


def _apply_pretest(prepared: PreparedCase) -> None:
    """Set a case's timing from its pretest, which may have run before the run was resumed."""
    case = prepared.case
    if case.rest_gain:
        prepared.timing, case.timing = replace(prepared.timing, slice_s=0.0), "sustained"
    if case.least_warmup_s:
        prepared.timing = replace(prepared.timing, warmup_s=case.least_warmup_s)


def _alive(pool: WorkerPool) -> bool:
    return not pool.prepared.case.error


def _start(pool: WorkerPool, policy: Policy) -> None:
    """Start a pool. Refuse a model that has changed since it was prepared, or gives bad outputs."""
    for part in pool.prepared.parts:
        if path := part.identity.changed_file():
            raise InvalidTrial(f"{path} changed during the run, so its trials would not be alike")
    pool.start()
    _check_outputs(pool)
    prepared = pool.prepared
    reports = [model for start in pool.starts for model in start.ready["models"]]
    # A model that stays loaded between a search's screens is checked again only as a finalist.
    is_judged = policy.serves and any(model["checks"] for model in reports)
    if is_judged and (doubt := servable.unchecked_conversion(prepared, prepared.case)):
        raise InvalidTrial(doubt)
    if policy.refuses_guesses and any(model["effective"].get("timing_only") for model in reports):
        raise InvalidTrial("its INT8 scales are made up; give --inputs, which calibrates them")


def _check_outputs(pool: WorkerPool) -> None:
    """Keep the worst of a started pool's output checks in its case, and refuse a failed one."""
    case = pool.prepared.case
    for record, _, reports in records.models_of(pool):
        for child, model in reports:
            for check in (Check(**report) for report in model["checks"]):
                record.check = max(check, record.check, key=_weight)
                if check.status == "failed":
                    which = f" of {record.model}" if case.has_parts else ""
                    raise InvalidTrial(
                        f"{child.name} failed the output check{which}: {check.reason}. If that "
                        "output's order is unstable, leave it out with --skip-output; to time it "
                        "anyway, --no-check"
                    )


def _weight(check: Check) -> tuple[int, float]:
    """Order checks by how much they show, and then by their error."""
    return _STATUSES.index(check.status), check.relative_error or 0


def check_placement(pool: WorkerPool) -> None:
    """Refuse a finished pool that ran on another kind of core than was asked for."""
    case = pool.prepared.case
    for _, part, reports in records.models_of(pool):
        # The sensors say which cores worked, and not for whom, so a part is judged alone.
        worked = [
            window.worked for window in pool.windows if window.solo is None and window.part == part
        ]
        judged = case if part is None else as_case(case, part)
        for family in families().values():
            if error := family.misplacement(judged, worked, reports[0][1]["effective"]):
                raise InvalidTrial(error)

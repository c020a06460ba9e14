"""The two steps that measure: the search, and the verification of its pick's server."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from percore import text
from percore.artifacts import interpreters
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.capacity.sentences import falls_short
from percore.cases import backends
from percore.cases.specs import CaseSpec
from percore.commands.deploy import preflight
from percore.commands.deploy.command import deploy
from percore.commands.deploy.report import lone_request
from percore.commands.tune import answer
from percore.commands.tune.command import Tune
from percore.commands.tune.settings import TuneSettings
from percore.devices.inventory import power_mode
from percore.errors import UsageError
from percore.fleet import bundle
from percore.host import cpu, description
from percore.host.cpu import Topology
from percore.host.jobs import Jobs
from percore.measure.session import Session
from percore.pipeline.folder import ORDER, PAGE, SERVED, SERVER, TUNED, Experiment, Folder, Verified
from percore.pipeline.schedule import Schedule, StepProgress, of_its_share
from percore.progress import Progress
from percore.reports.document import Block, Paragraph
from percore.reports.sections.setup import described
from percore.results.models import Result
from percore.settings.load import PATTERNS
from percore.settings.secrets import Secrets
from percore.settings.words import words_for

MORE_TIME = "repeat the command with a larger --budget"
LOOSER_TARGET = "loosen the latency target, or try a smaller model or a faster machine"
_NOT_FOR_THE_SEARCH = ("budget", "overwrite", "report", "dry_run")
_PROBE_TIMEOUT_S = 300


class NoOrder(Exception):
    """A step has ended without what the next one needs."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy


class _Search(Tune):
    """A search that refuses, before it measures, a model whose server could not be verified."""

    has_cores_at = 0.0  # Any wait for another run had ended by this moment.
    once_checked: Callable[[], None] | None = None

    def prepare(
        self, specs: list[CaseSpec], preparer: Preparer, topology: Topology, earlier: Result | None
    ) -> list[PreparedCase]:
        self.has_cores_at = time.monotonic()
        cases = super().prepare(specs, preparer, topology, earlier)
        preflight.check(cases[0], self.settings)
        if self.once_checked:
            self.once_checked()
        return cases


def for_the_search(given: dict[str, Any]) -> dict[str, Any]:
    """Return those of the parsed settings that say what `tune` is to measure."""
    names = {field.name for field in fields(TuneSettings)} - set(_NOT_FOR_THE_SEARCH)
    if given.get("arrivals", "poisson") in PATTERNS:  # Then the order of dates is the traffic's.
        names.remove("date_order")
    return {name: value for name, value in given.items() if name in names}


def experiment_of(given: dict[str, Any], progress: Progress) -> Experiment:
    """Return what a measurement with these settings, on this machine, depends on."""
    settings = for_the_search(given)
    # A cluster's bundle knows each file that a run reads, apart from a local repository's.
    names = (name for model in given["models"] for name in model.split(":")[1:2])
    repositories = list(filter(os.path.isdir, names))
    packed = bundle.pack(settings | {"send": repositories}, TuneSettings, progress)
    host = description.describe(cpu.discover())
    host.power_mode = power_mode()
    words = words_for(TuneSettings, settings | dict.fromkeys(("timeout", "instance_type")))
    return Experiment(words=words, digest=packed.digest, host=host)


def is_installed(backend: str, python: str | None, progress: Progress) -> bool:
    """Return whether a search with this `--python` could use a backend."""
    if backend not in backends.addresses():
        return False
    with Jobs(cpu.discover().numbers, progress) as jobs:
        probed = interpreters.probe(backends.find(backend), python, jobs, _PROBE_TIMEOUT_S)
    return not probed.missing


class Steps:
    """Runs each step whose result the folder lacks."""

    def __init__(
        self, given: dict[str, Any], folder: Folder, schedule: Schedule, progress: Progress
    ) -> None:
        self._given, self._folder, self._schedule = for_the_search(given), folder, schedule
        self._progress, self._is_partial = progress, bool(given.get("partial"))

    def session(self, **more: Any) -> Session:
        """Return a search within its share of the budget, once its settings are checked."""
        settings = {**self._given, "budget": self._schedule.search_s, "proves": False, **more}
        session = Session(_Search, settings, StepProgress(self._progress, "searching"))
        # The first is the runtime's default, which has the whole machine whatever was asked for.
        placements = [part.placement for spec in session.specs for part in spec.parts]
        is_whole = any(placement.whole_instance for placement in placements[1:] or placements)
        if not (is_whole or self._is_partial or session.settings.together):
            raise UsageError(
                "those --cores or that --layout use only part of the instance. Measure the whole "
                "of it, or if you will deploy just that part, add --partial"
            )
        return session

    def finished_search(self) -> Result | None:
        """Return the folder's search, if that has a winner."""
        tuned = self._folder.result(TUNED)
        return tuned if tuned and tuned.status == "complete" and not _lack(tuned) else None

    def finished_verification(self, headroom: float) -> Result | None:
        """Return the folder's verification, if that proved a rate of the server as it is now."""
        served, then = self._folder.result(SERVED), self._folder.experiment.verified
        if not (served and then and self.finished_search()) or _flaw(served):
            return None
        [capacity] = served.cases[0].capacity
        is_short = falls_short(capacity.rate or 0, capacity.limit_rate, headroom)
        may_do_better = headroom < then.headroom or self._schedule.budget_s > then.budget_s
        is_edited = then.server != self._folder.server_digest()
        return None if is_edited or (is_short and may_do_better) else served

    def forecast(self, headroom: float) -> list[Block]:
        """Check all that a real run would, and return what `--dry-run` says."""
        if self.finished_verification(headroom):
            line = f"{self._folder.path} has all the measurements, so this takes seconds."
            return [Paragraph(line, "answer")]
        searches = not self.finished_search()
        blocks = []
        if searches:
            session = self.session(dry_run=True)
            *blocks, search = session.command.forecast(session.run(), session.cases)
            assert isinstance(search, Paragraph)
            blocks.append(Paragraph(f"The search has {of_its_share(search.text)}"))
        return [*blocks, Paragraph(self._schedule.intention(searches), "answer")]

    def measure(self, headroom: float) -> tuple[Result, Result]:
        """Return the search and the verification, or raise NoOrder."""
        tuned, served = self.finished_search(), self.finished_verification(headroom)
        if tuned:
            steps = "search and the verification" if served else "search"
            self._progress.note(f"Using the {steps} in {self._folder.path}.")
        if not (tuned and served):
            self._progress.note(self._schedule.intention(searches=not tuned))
            tuned = tuned or self._search()
            if not self._schedule.has_time_to_verify:
                remedy = "repeat the command, which keeps the search and verifies its server"
                raise NoOrder("the search needed nearly all of the budget", remedy)
            served = self._verify(tuned, headroom)
        return tuned, served

    def _search(self) -> Result:
        tuned = self._try_search()
        assert tuned.search
        # Downloads and compiles can use up a search's time, and a second finds them in the cache.
        # A stall of the host can spoil the final rounds of set-ups that had met the target.
        had_hope = any(screen.capacity for screen in tuned.search.screens)
        is_unlucky = tuned.search.obvious_untried or (had_hope and not answer.usable_pick(tuned))
        if is_unlucky and self._schedule.left_s > 2 * self._schedule.search_s:
            self._progress.note("The search named no winner, and is tried once more.")
            tuned = self._try_search()
        if lack := _lack(tuned):
            raise lack
        return tuned

    def _try_search(self) -> Result:
        folder, schedule = self._folder, self._schedule
        earlier = folder.result(TUNED)
        is_begun = earlier and earlier.status != "complete" and earlier.rounds
        resumes = bool(earlier and is_begun and earlier.settings["budget"] == schedule.search_s)
        how = "resume" if resumes else "overwrite"
        session = self.session(out=folder.file(TUNED), **{how: True})
        assert isinstance(session.command, _Search)
        session.command.once_checked = self._discard_later_steps
        doing = "resuming the search" if resumes else "searching"
        self._progress.note(f"Step 1 of 2: {doing} for the best set-up.")
        began = time.monotonic()
        tuned = session.run()
        assert tuned.search
        schedule.leave_out(session.command.has_cores_at - began)
        if session.command.settings.compile_budget or tuned.cases[0].accelerated:
            before_s = earlier.search.compile_s if resumes and earlier and earlier.search else 0
            schedule.leave_out(tuned.search.compile_s - before_s)
        return tuned

    def _discard_later_steps(self) -> None:
        self._folder.take_over()
        self._folder.record(None)
        self._folder.remove(ORDER, PAGE, SERVED, SERVER)

    def _verify(self, tuned: Result, headroom: float) -> Result:
        served = self._try_server(tuned, headroom)
        # A stall of the host can fail a sound server, or make the client late.
        if (error := served.cases[0].error) and self._schedule.left_s > self._schedule.search_s:
            cause = error.partition("\n")[0]
            self._progress.note(f"The server is tried once more, as it failed: {cause}")
            served = self._try_server(tuned, headroom)
        if flaw := _flaw(served):
            raise flaw
        return served

    def _try_server(self, tuned: Result, headroom: float) -> Result:
        assert tuned.pick
        folder, schedule = self._folder, self._schedule
        self._progress.note(
            f"Step 2 of 2: verifying the server for up to {text.duration(schedule.left_s)}. "
            f"It runs {described(tuned.pick, tuned)}."
        )
        # An earlier verification stays until there is one to replace it.
        new = ".new-" + SERVED
        folder.remove(new)
        with _in_environment(self._given.get("secrets") or Secrets()):
            deployment = deploy(
                folder.file(TUNED), out=folder.file(SERVER), verify=True, budget=schedule.left_s,
                save=folder.file(new), headroom=headroom, deadline=schedule.deadline,
                progress=StepProgress(self._progress, "verifying"),
            )  # fmt: skip
        assert deployment.verification
        folder.record(None)
        folder.remove(ORDER, PAGE)
        os.replace(folder.file(new), folder.file(SERVED))
        server = folder.server_digest()
        folder.record(Verified(server=server, headroom=headroom, budget_s=schedule.budget_s))
        return deployment.verification


def _lack(tuned: Result) -> NoOrder | None:
    """Return why a complete search has no set-up to deploy, if it has none."""
    assert tuned.search
    if untried := tuned.search.obvious_untried:
        reason = f"the search named no winner, since it had no time for {text.listed(untried)}"
        return NoOrder(reason, MORE_TIME)
    if not answer.usable_pick(tuned):
        allowed = [case for case in tuned.cases if case.role == "measurement"]
        if not any(case.throughput for case in allowed):
            error = next((case.error for case in allowed if case.error), "")
            return NoOrder(f"no set-up could be measured: {error}", "mend that, and repeat")
        reason, _, advice = answer.answer(tuned).partition("\n")
        remedy = MORE_TIME if advice == "Give a larger --budget." else LOOSER_TARGET
        return NoOrder(reason[0].lower() + reason[1:].rstrip("."), remedy)
    if obstacle := tuned.search.pick_not_deployable:
        cause, _, remedy = obstacle.partition("; ")
        return NoOrder(f"the best set-up cannot be deployed: {cause}", remedy or "try another")
    return None


def _flaw(served: Result) -> NoOrder | None:
    """Return why a verification has proven no rate, if it has not."""
    case = served.cases[0]
    if case.error:
        return NoOrder(f"the server failed verification: {case.error}", "mend that, and repeat")
    [capacity] = case.capacity
    if capacity.confirmed:
        return None
    if capacity.rate or not capacity.searched:
        return NoOrder(f"the time ran out before real load had proven {capacity.target}", MORE_TIME)
    alone = lone_request(capacity)
    reason = f"the server misses {capacity.target}, and with no queue a request {alone}"
    return NoOrder(reason, LOOSER_TARGET)


@contextmanager
def _in_environment(secrets: Secrets) -> Iterator[None]:
    """Set the secrets' variables for a block, since a deployed server finds them only there."""
    before = dict(os.environ)
    os.environ.update(secrets.values)
    try:
        yield
    finally:
        for name in secrets.values:
            del os.environ[name]
        os.environ.update({name: before[name] for name in secrets.values if name in before})

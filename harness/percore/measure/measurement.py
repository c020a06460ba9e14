"""The state that a command measures with: compiled cases, the result so far, and the clock."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from percore.artifacts.compiler import Compiler
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.host.jobs import Jobs
from percore.measure.output import Output
from percore.measure.resident_workers import ResidentWorkers
from percore.measure.sampler import SensorSampler
from percore.progress import Progress
from percore.results.models import Result
from percore.settings.table import Settings


@dataclass(frozen=True)
class Toolchain:
    """Prepares and compiles more cases. Use it inside `with jobs`, and never while timing."""

    jobs: Jobs
    preparer: Preparer
    compiler: Compiler


@dataclass
class Measurement:
    """The result so far, its cases in the same order, and what measuring them takes."""

    result: Result
    cases: list[PreparedCase]
    settings: Settings
    progress: Progress
    sampler: SensorSampler
    output: Output
    analysis: Callable[[Result, float, bool], Result]  # The command's `analyse`.
    toolchain: Toolchain
    residents: ResidentWorkers | None = None  # A search sets this while it screens.
    # The moment of the monotonic clock from which the file's times run.
    origin: float = field(init=False)
    starting_s: float = 0  # Servers took this long to start, which is no part of `elapsed_s`.

    def __post_init__(self) -> None:
        self.origin = time.monotonic() - self.result.measuring_s

    @property
    def elapsed_s(self) -> float:
        """The time spent measuring, including that before any interruption."""
        return time.monotonic() - self.origin - self.starting_s

    def analyse(self, adaptive: bool) -> None:
        """Replace the result, and each case's record, by those with up-to-date figures."""
        self.result = self.analysis(self.result, self.settings.margin, adaptive)
        for prepared, case in zip(self.cases, self.result.cases, strict=True):
            prepared.case = case

    def add(self, prepared: PreparedCase) -> None:
        """Add a case that was compiled after measuring began."""
        self.cases.append(prepared)
        self.result.cases.append(prepared.case)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock, since compiling is no part of the time spent measuring."""
        began = time.monotonic()
        try:
            yield
        finally:
            self.origin += time.monotonic() - began

    def save(self) -> None:
        """Write the result to its file, if it has one."""
        self.output.save(self.result)

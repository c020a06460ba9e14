"""Workers that keep their model loaded between the brief trials of a search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from percore.artifacts.cache import digest
from percore.artifacts.prepared import PreparedCase
from percore.cases.specs import PartSpec
from percore.host.jobs import Job, Jobs
from percore.host.places import MOST_WORKERS
from percore.host.process import Child, stop
from percore.measure import pretest
from percore.measure.sampler import SensorSampler
from percore.measure.worker_pool import WorkerPool
from percore.progress import Progress
from percore.settings.table import Settings
from percore_workers.messages import PreloadRequest


@dataclass(frozen=True)
class _Resting:
    loaded: str  # This says what the workers have loaded, and where.
    children: list[Child]
    bytes: int


class ResidentWorkers:
    """Holds whole sets of stopped workers, within a limit on memory. Always call `close`."""

    def __init__(self, most_bytes: float) -> None:
        self._most_bytes = most_bytes
        self._resting: list[_Resting] = []  # The set that has rested longest is first.
        self._start_s: dict[str, float] = {}  # Fresh workers took this long to load the same.

    def take(self, loaded: str) -> list[Child]:
        """Wake and return the workers that have this loaded, or none."""
        for resting in reversed(self._resting):
            if resting.loaded == loaded:
                self._resting.remove(resting)
                for child in resting.children:
                    child.resume()
                return resting.children
        return []

    def keep(self, loaded: str, children: list[Child], bytes: int, start_s: float) -> None:
        """Take over some workers, and if there is no room, end those that are worth least."""
        for child in children:
            child.pause()
        self._resting.append(_Resting(loaded, children, bytes))
        self._start_s.setdefault(loaded, start_s)
        while (
            sum(resting.bytes for resting in self._resting) > self._most_bytes
            or sum(len(resting.children) for resting in self._resting) > MOST_WORKERS
        ):
            spare = min(self._resting, key=self._worth)
            self._resting.remove(spare)
            stop(spare.children)

    def _worth(self, resting: _Resting) -> tuple[bool, float]:
        """Return whether a set is the only one with its model, and the seconds to start another."""
        is_only = sum(other.loaded == resting.loaded for other in self._resting) == 1
        return is_only, round(self._start_s[resting.loaded], 0)  # It may be infinite.

    def close(self, but: str = "") -> None:
        """End all the workers, `but` for one set that has this loaded."""
        spared = [resting for resting in self._resting if resting.loaded == but][-1:]
        ended = (resting for resting in self._resting if resting not in spared)
        stop(child for resting in ended for child in resting.children)
        self._resting = spared


def start_importing(spec: PartSpec, python: str, jobs: Jobs) -> None:
    """Have a set-up's workers import their libraries now, so that its first trial starts sooner."""
    ahead = []
    for place in spec.placement.places:
        request = PreloadRequest(
            job="preload",
            backend=spec.backend.address,
            model=spec.source.model,
            cpus=place.cpus,
            stay=True,
        )
        ahead.append(Job(spec.name, python, request, None, place.threads, place.environment))
    jobs.start_ahead(_what_is_imported(spec), ahead)


def _what_is_imported(spec: PartSpec) -> str:
    return digest(spec.backend.name, [place.cpus for place in spec.placement.places])


def what_is_loaded(prepared: PreparedCase) -> str:
    """Return a digest that is equal for cases whose workers could run each other's calls."""
    [part] = prepared.parts
    spec, task = part.spec, part.task
    model = [part.identity.digest, part.artifacts] if part.shares_artifact else prepared.case.id
    return digest(model, _what_is_imported(spec), task.dtype, task.options, task.streams)


class ResidentPool(WorkerPool):
    """A pool that takes workers which have its model loaded, and leaves them for the next."""

    _spare: dict[str, Child]

    def __init__(
        self,
        prepared: PreparedCase,
        settings: Settings,
        progress: Progress,
        sampler: SensorSampler,
        residents: ResidentWorkers,
    ) -> None:
        super().__init__(prepared, settings, progress, sampler, {})
        self._keeps_model = prepared.shapes_effort == "brief"  # A final trial loads it anew.
        self._residents, self._loaded = residents, what_is_loaded(prepared)

    @staticmethod
    def suits(prepared: PreparedCase) -> bool:
        """Return whether a case's workers can be stopped, and keep no state from their calls."""
        case = prepared.case
        if not (prepared.shapes_effort == "brief" or prepared.keeps_processes):
            return False
        return not (case.accelerated or case.has_parts or pretest.applies_to(case))

    def start(self, queues: Sequence[Sequence[int]] = ()) -> None:
        take, imported = self._residents.take, _what_is_imported(self.prepared.parts[0].spec)
        for index, child in enumerate(take(self._loaded) or take(imported)):
            self._spare[self._reuse_key(index)] = child
        if self._spare and self._shapes_effort == "short" and self.prepared.case.trials:
            self._shapes_effort = "again"
        super().start(queues)

    def finish(self) -> None:
        super().finish()
        self._spare.clear()
        bytes = sum(start.ready["peak_bytes"] for start in self.starts)
        start_s = max(start.loaded["import_s"] + start.loaded["load_s"] for start in self.starts)
        self._residents.keep(self._loaded, self.children, bytes, start_s)

    def close(self) -> None:
        stop(self._spare.values())
        super().close()

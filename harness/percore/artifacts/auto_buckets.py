"""Chooses the buckets of `auto:N`, by timing a call at each candidate: the job `costs`."""

from __future__ import annotations

from collections.abc import Callable

from percore import text
from percore.artifacts.cache import digest
from percore.artifacts.prepared import PreparedPart, PreparedWorker
from percore.artifacts.preparer import Preparer
from percore.host.jobs import Job, Jobs
from percore.results.sizes import Sized
from percore.sizes import buckets
from percore_workers.messages import CostsReply, CostsRequest


class BucketChooser:
    """Chooses buckets, timing the candidates once for all the cases whose calls are alike."""

    def __init__(self, preparer: Preparer, jobs: Jobs, timeout_s: float) -> None:
        self._preparer, self._jobs, self._timeout_s = preparer, jobs, timeout_s
        self._seconds: dict[str, list[float]] = {}

    def chosen(
        self, part: PreparedPart, recorded: Sized, build: Callable[[PreparedPart], object]
    ) -> PreparedPart:
        """Time the candidates, which `build` compiles, and return the part with the best buckets.

        A resumed run keeps the buckets that its case has `recorded`.
        """
        calls, sizes = part.calls, part.spec.sizes
        assert calls and sizes
        chosen, choice = recorded.bucket_shapes, recorded.bucket_choice
        if not choice:
            if (key := _key(part)) not in self._seconds:
                build(part)
                self._seconds[key] = self._time_candidates(part)
            chosen, choice = buckets.choose(
                sizes, calls.buckets, self._seconds[key], calls.to_choose, part.mixed_batch
            )
        part = self._preparer.with_buckets(part, chosen)
        assert part.calls
        part.calls.choice = choice
        return part

    def _time_candidates(self, part: PreparedPart) -> list[float]:
        assert part.calls
        worker = PreparedWorker(part, 0, range(part.spec.streams))
        place, sizes = worker.place, text.counted(len(part.calls.buckets), "size")
        self._jobs.progress.status(f"timing {part.spec.name} at {sizes}, to choose its buckets")
        request: CostsRequest = {**worker.setup, "job": "costs"}
        python, environment = part.runtime.python, part.environment(place)
        job = Job(part.spec.name, python, request, self._timeout_s, place.threads, environment)
        with self._jobs:  # Its child must let go of the core before the next one needs it.
            return self._jobs.run(job, CostsReply)["seconds"]


def _key(part: PreparedPart) -> str:
    """Return a digest of everything that the time of a call at each size depends on.

    Options and streams are left out, so that the variations of a case pad as it does.
    """
    assert part.calls
    spec, place = part.spec, part.spec.placement.places[0]
    runs_on = [place.family, place.target, place.threads, spec.placement.lnc]
    model = [part.identity.digest, spec.backend.name, part.task.dtype, part.task.batch]
    return digest(model, runs_on, part.calls.buckets)

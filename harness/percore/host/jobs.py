"""Runs the jobs that come before timing, such as compiling, each in a child process."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TypeVar, cast

from percore.host.process import Child, ChildFailed, gather, stop
from percore.progress import Progress
from percore_workers.messages import JobRequest

Reply = TypeVar("Reply", bound=Mapping[str, object])

_PHASES = {
    "probe": "importing",
    "locate": "fetching",
    "vet": "reading",
    "identify": "reading",
    "rows": "reading the inputs",
    "prepare": "preparing",
    "feeds": "making inputs",
    "costs": "timing the sizes",
    "reference": "running",
    "isolation": "running",
    "serving": "running",
    "list_files": "fetching",
    "answers": "running",
    "agreement": "running",
    "export": "exporting",
    "compile": "compiling",
    "bare_loop": "running a bare loop",
}


@dataclass(frozen=True)
class Job:
    """A request, and how to start the child that answers it."""

    name: str
    python: str
    request: JobRequest
    timeout_s: float | None = None
    threads: int | None = None
    environment: Mapping[str, str | None] = field(default_factory=dict)
    # Jobs with the same key may share a child, which spares them importing the same libraries.
    reuse_key: Hashable = None
    log: Path | None = None  # Where to keep its log.
    follows: Hashable = None  # It may also take over the child of a job with this key.


class Jobs:
    """Runs jobs one at a time. On leaving its `with` block, no child is running.

    They have all gone, unless `keeps_children` is set. Those that a later job could use are then
    only stopped, until `close`.
    """

    def __init__(self, cpus: list[int], progress: Progress) -> None:
        self.progress, self._cpus = progress, cpus
        self.keeps_children = False
        self._idle: dict[Hashable, Child] = {}  # They are by the `reuse_key` of their last jobs.
        self._ahead: dict[str, list[Child]] = {}
        self._unfinished: set[str] = set()  # These of the jobs started ahead may be running.

    def __enter__(self) -> Jobs:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type or not self.keeps_children:
            self.close()
        for child in self._idle.values():
            child.pause()

    def close(self) -> None:
        """End every child, and keep none from now on."""
        self.keeps_children = False
        stop([*self._idle.values(), *chain(*self._ahead.values())])
        self._idle, self._ahead, self._unfinished = {}, {}, set()

    def start_ahead(self, key: str, jobs: list[Job]) -> None:
        """Start some jobs, each in a child of its own, and go on with others meanwhile."""
        if key in self._ahead:
            return
        self._ahead[key] = [
            Child(job.name, "importing", job.python, job.request, job.threads or 1, job.environment)
            for job in jobs
        ]
        self._unfinished.add(key)

    def take_ahead(self) -> Iterator[tuple[str, list[Child]]]:
        """Wait for the jobs that were started ahead, and hand over the children that did theirs."""
        self._finish_ahead()
        for key in list(self._ahead):
            yield key, self._ahead.pop(key)

    def _finish_ahead(self) -> None:
        """Wait until no job that was started ahead could disturb a timing."""
        while self._unfinished:
            key = self._unfinished.pop()
            try:
                gather(self._ahead[key], "done", lambda awaited: self.progress.tick())
            except ChildFailed:  # Whatever starts in their place will give the cause.
                stop(self._ahead.pop(key))

    def run(self, job: Job, reply_type: type[Reply]) -> Reply:
        """Return the job's reply, which is of that type, or raise ChildFailed."""
        request, phase = job.request.copy(), _PHASES[job.request["job"]]
        request["cpus"], request["stay"] = request.get("cpus", self._cpus), True
        if request["job"] == "costs":
            self._finish_ahead()
        child = self._idle.pop(job.reuse_key, None) or self._idle.pop(job.follows, None)
        if not self.keeps_children:
            self.close()
        if child:
            child.resume()
            child.assign(job.name, phase, request)
        else:
            threads = job.threads or len(self._cpus)
            child = Child(job.name, phase, job.python, request, threads, job.environment)
        began, is_reusable = time.monotonic(), False

        def on_tick(awaited: list[Child]) -> None:
            self.progress.tick()
            if job.timeout_s and time.monotonic() > began + job.timeout_s:
                raise child.hung(job.timeout_s)

        try:
            [answer] = gather([child], "done", on_tick)
            is_reusable = job.reuse_key is not None
        except ChildFailed as failure:
            failure.kept = job.log
            raise
        finally:
            if job.log:
                job.log.write_text(child.log_text(2**30))
            if is_reusable:
                self._idle[job.reuse_key] = child
            else:
                stop([child])
        return cast(Reply, {key: value for key, value in answer.message.items() if key != "event"})

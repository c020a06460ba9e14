"""Exports and compiles the models of prepared cases, and chooses the buckets of `auto:N`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from percore import text
from percore.analysis import memory
from percore.artifacts import case_record
from percore.artifacts.cache import Cache, CacheEntry, digest
from percore.artifacts.exports import Exporter
from percore.artifacts.keys import artifact_key, artifact_keys, costs_key
from percore.artifacts.prepared import PreparedCase, PreparedPart, PreparedWorker
from percore.artifacts.preparer import Preparer
from percore.host.jobs import Job, Jobs
from percore.host.places import Place
from percore.host.process import ChildFailed
from percore.results.models import Artifact, Check
from percore.results.sizes import Sized
from percore.settings.table import Settings
from percore.sizes import buckets
from percore_workers import messages
from percore_workers.runtimes.base import Task


def forecast(cases: list[PreparedCase], cache: Cache, recompile: int) -> None:
    """Record in each case whether its artifacts are cached, and how many it would compile."""
    claimed: set[str] = set()
    for prepared in cases:
        needed = artifact_keys(prepared.parts)
        if needed and not prepared.case.error:
            missing = {key for key in needed if recompile or not cache.get(key)}
            prepared.case.artifact.cached = not missing
            prepared.case.artifact.planned_compiles = len(missing - claimed) * max(1, recompile)
            claimed |= missing


class Compiler:
    """Exports and compiles, making each artifact once however many cases share it."""

    def __init__(
        self,
        settings: Settings,
        cache: Cache,
        jobs: Jobs,
        preparer: Preparer,
        timeout_s: float | None = None,
    ) -> None:
        """`timeout_s` limits each export and each compile. Real models can take hours."""
        self.compiles = 0  # How many it has started.
        self._timeout_s = timeout_s
        self._settings, self._cache, self._jobs = settings, cache, jobs
        self._preparer = preparer
        self._call_seconds: dict[str, list[float]] = {}  # Cases whose calls are alike share them.
        self._outcomes: dict[str, CacheEntry | ChildFailed] = {}
        self._exporter = Exporter(self._cached, jobs, timeout_s)

    def compile(self, prepared: PreparedCase) -> None:
        """Export and compile a case's parts. If that fails, record the failure in the case."""
        case = prepared.case
        if case.error or self._fails_by_padding(prepared):
            return
        try:
            for part in (part for part in prepared.parts if part.is_one_of_many):
                self._exporter.generalise(part)
            self._choose_buckets(prepared)
            if self._fails_by_padding(prepared):  # It may have chosen fewer buckets than sizes.
                return
            parts = [at_shape for part in prepared.parts for at_shape in part.compiled_parts]
            if exports := [entry for part in parts if (entry := self._exporter.export(part))]:
                case.artifact = Artifact(
                    cached=all(entry.cached for entry in exports),
                    bytes=sum(entry.bytes for entry in exports),
                    export_s=sum(entry.facts["export_s"] for entry in exports),
                )
            entries = [entry for part in parts for entry in self._artifacts(part)]
        except ChildFailed as failure:
            prepared.drop(failure, self._settings.policy)
            return
        if entries:
            self._record(prepared, entries)

    def build(self, part: PreparedPart) -> None:
        """Export and compile a part that belongs to no case, or raise ChildFailed."""
        for at_shape in part.compiled_parts:
            self._exporter.export(at_shape)
            self._artifacts(at_shape)

    def _fails_by_padding(self, prepared: PreparedCase) -> bool:
        """Mark a case as failed if padding changes its outputs, and return whether it did."""
        case = prepared.case
        for part, record in zip(prepared.parts, case.models, strict=True):
            if fault := self._preparer.padding_fault(part):
                record.check = Check(status="failed", reason=fault)
                case.status = "failed"
                case.error = (
                    f"{part.spec.name} failed the output check, since {fault}. Measure it with "
                    "--batch 1 --buckets none, which pads nothing; to time it anyway, --no-check"
                )
                return True
        return False

    def _choose_buckets(self, prepared: PreparedCase) -> None:
        for index, part in enumerate(prepared.parts):
            if part.calls and part.calls.to_choose:
                record = prepared.case.models[index]
                prepared.parts[index] = self._with_best_buckets(part, record)
                case_record.record_sizes(record, prepared.parts[index])

    def _with_best_buckets(self, part: PreparedPart, recorded: Sized) -> PreparedPart:
        """Compile and time a part's candidates, and return the part with the best buckets.

        A resumed run keeps the buckets that its case has `recorded`.
        """
        calls, sizes = part.calls, part.spec.sizes
        assert calls and sizes
        chosen, choice = recorded.bucket_shapes, recorded.bucket_choice
        if not choice:
            key = costs_key(part)
            if not calls.seconds and key not in self._call_seconds:
                self.build(part)
                self._call_seconds[key] = self._time_candidates(part)
            seconds = calls.seconds or self._call_seconds[key]
            chosen, choice = buckets.choose(
                sizes, calls.buckets, seconds, calls.to_choose, part.mixed_batch
            )
        part = self._preparer.with_buckets(part, chosen)
        assert part.calls
        part.calls.choice = choice
        return part

    def _time_candidates(self, part: PreparedPart) -> list[float]:
        """Return the seconds of a call at each candidate for a bucket."""
        assert part.calls
        worker = PreparedWorker(part, 0, range(part.spec.streams))
        place, sizes = worker.place, text.counted(len(part.calls.buckets), "size")
        self._jobs.progress.status(f"timing {part.spec.name} at {sizes}, to choose its buckets")
        request: messages.CostsRequest = {**worker.setup, "job": "costs"}
        python, environment = part.runtime.python, part.environment(place)
        job = Job(
            part.spec.name, python, request, self._settings.timeout, place.threads, environment
        )
        return self._jobs.run(job, messages.CostsReply)["seconds"]

    def _record(self, prepared: PreparedCase, entries: list[CacheEntry]) -> None:
        case, compiles = prepared.case, [entry.facts for entry in entries]
        artifact = case.artifact
        artifact.cached = all(entry.cached for entry in entries)
        # Where compiling leaves nothing, workers load the model's own file.
        loaded_bytes = sum(map(_size_of_model_file, prepared.parts))
        artifact.bytes = sum(entry.bytes for entry in entries) or loaded_bytes or None
        artifact.compile_s = sum(facts["compile_s"] for facts in compiles)
        if not artifact.cached:
            times = [facts.get("times", [facts["compile_s"]]) for facts in compiles]
            artifact.compile_times_s = list(map(sum, zip(*times, strict=False)))
        if self._settings.policy.caches_artifacts:  # Otherwise the logs go when the run ends.
            artifact.logs = [facts["log"] for facts in compiles]
        processes = [[facts["memory"]] for facts in compiles]
        case.memory = memory.with_phase(case.memory, "compile", processes)

    def _artifacts(self, part: PreparedPart) -> list[CacheEntry]:
        entries = []
        for place in part.targets:
            if key := artifact_key(part, place):
                entries.append(self._once(key, partial(self._artifact, part, place, key)))
                part.artifacts[place.target] = str(entries[-1].folder)
        return entries

    def _artifact(self, part: PreparedPart, place: Place, key: str) -> CacheEntry:
        """Return an artifact, with the times of any cold compiles that `--recompile` asks for."""
        task, count = part.task_for(place), self._settings.recompile
        if part.shares_artifact and not task.dynamic_axes:  # Other batches will run it too.
            task = replace(task, dynamic_axes=[(name, n) for name, n in part.model.batch_axes])
        backend, title = part.spec.backend.name, _title(part, task)

        def make(folder: Path) -> dict[str, Any]:
            # What one compile learns for the next would make a cold one look warm.
            shared = digest(backend, part.runtime.versions, task.target, bool(count))
            in_folders = replace(
                task,
                artifact=str(folder),
                work=str(self._cache.work_folder(key, fresh=True)),
                shared=str(self._cache.work_folder(shared, fresh=bool(count))),
            )
            return self._run_compiler(part, place, in_folders)

        entry = self._cache.get_or_make(key, title, make)
        runs = [] if entry.cached else [entry.facts]
        while len(runs) < count:
            with tempfile.TemporaryDirectory(dir=self._cache.root) as scratch:
                runs.append(make(Path(scratch)))
        if not runs:
            return entry
        times = [facts["compile_s"] for facts in runs]
        return replace(
            entry, facts={**runs[0], "compile_s": fmean(times), "times": times}, cached=False
        )

    def _run_compiler(self, part: PreparedPart, place: Place, task: Task) -> dict[str, Any]:
        backend, title = part.spec.backend, _title(part, task)
        environment, log = part.environment(place, task), Path(task.work or "", "compile.log")
        shares_processes = self._settings.policy.shares_processes
        self._jobs.progress.status(f"compiling {title}")
        job = Job(
            name=backend.name,
            python=part.runtime.python,
            request=messages.CompileRequest(
                job="compile", backend=backend.address, plugin=backend.plugin, task=asdict(task)
            ),
            timeout_s=self._timeout_s,
            threads=task.threads,
            environment=environment,
            reuse_key=(backend.name, *environment.items()) if shares_processes else None,
            log=log,
        )
        self.compiles += 1
        reply = self._jobs.run(job, messages.CompileReply)
        part.identity.check_unchanged()
        if not shares_processes:  # Such compiles are too many and too brief to mention.
            kept = f"; its log and work are in {log.parent}" if task.target else ""
            self._jobs.progress.detail(
                f"compiled {title} in {text.duration(reply['compile_s'])}{kept}"
            )
        return {**reply, "log": str(log)}

    def _cached(self, key: str, title: str, make: Callable[[Path], Any]) -> CacheEntry:
        return self._once(key, lambda: self._cache.get_or_make(key, title, make))

    def _once(self, key: str, make: Callable[[], CacheEntry]) -> CacheEntry:
        """Call `make` once for each key, and then repeat its entry or its failure."""
        if key not in self._outcomes:
            try:
                self._outcomes[key] = make()
            except ChildFailed as failure:
                self._outcomes[key] = failure
        outcome = self._outcomes[key]
        if isinstance(outcome, ChildFailed):
            raise outcome
        return outcome


def _title(part: PreparedPart, task: Task) -> str:
    words = [f"{part.spec.name} for {part.spec.backend.name}"]
    if task.target:
        words[0] += f" on {task.kind}"
    if task.lnc:
        words.append(f"LNC={task.lnc}")
    words.append(f"batch {task.batch}")
    if task.other_inputs:
        words.append(text.counted(1 + len(task.other_inputs), "shape"))
    elif task.sizes and not task.dynamic_axes:
        words.append(f"size {text.shape(task.sizes.values())}")
    if task.converted:
        words.append(str(task.dtype))
    return ", ".join(words)


def _size_of_model_file(part: PreparedPart) -> int:
    """Return the size of a part's model, or 0 if it is not one file of weights."""
    if part.spec.format in ("torch", "call") or not os.path.isfile(part.task.model):
        return 0
    return os.path.getsize(part.task.model)

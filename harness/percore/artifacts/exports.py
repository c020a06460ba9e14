"""Exports torch models to ONNX.

An export takes many seconds. So a search makes one general export, whose batch and sizes are all
dynamic, and gets each case's own from it by fixing the axes that do not vary in that case.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from percore import text
from percore.artifacts.cache import CacheEntry
from percore.artifacts.keys import export_key
from percore.artifacts.prepared import PreparedPart
from percore.host.jobs import Job, Jobs
from percore.host.process import ChildFailed
from percore_workers import messages

# This takes a key, a title and a function that fills a folder, and returns the cache's entry.
Cached = Callable[[str, str, Callable[[Path], messages.ExportReply]], CacheEntry]


class Exporter:
    """Makes each export once. Its methods raise ChildFailed if the model cannot be exported."""

    def __init__(self, cached: Cached, jobs: Jobs, timeout_s: float | None) -> None:
        self._cached, self._jobs, self._timeout_s = cached, jobs, timeout_s
        self._general: dict[str, PreparedPart] = {}  # It is keyed by the model's digest.

    def generalise(self, part: PreparedPart) -> None:
        """From now on, get the exports of a part's model from a general one, where that holds."""
        axes = [*((name, axis) for name, axis in part.model.batch_axes), *part.varying_axes]
        if part.exporter and axes:
            general = replace(part, task=replace(part.task, dynamic_axes=axes, other_inputs=[]))
            self._general.setdefault(part.identity.digest, general)

    def export(self, part: PreparedPart) -> CacheEntry | None:
        """Export a part's model if its backend needs that, and point its task at the export."""
        if not part.exporter:
            return None
        entry = self._general_for(part) if part.shares_artifact else None
        if not entry:
            part.shares_artifact = False
            entry = self._export(part, f"batch {part.task.batch}", lambda: self._general_for(part))
        bounds = entry.facts.get("bounds", [])
        details = {**part.task.details, "external_weights": _has_weights(entry), "bounds": bounds}
        part.task = replace(part.task, model=str(entry.folder / "model.onnx"), details=details)
        return entry

    def _general_for(self, part: PreparedPart) -> CacheEntry | None:
        """Return the general export of a part's model, if there is one that takes its shapes."""
        if not (general := self._general.get(part.identity.digest)):
            return None
        dynamic = set(general.task.dynamic_axes)
        sizes, examples = _sizes(part), _sizes(general)
        differing = {axis for axis, size in sizes.items() if examples.get(axis) != size}
        if not dynamic >= {*differing, *part.task.dynamic_axes}:
            return None
        try:
            entry = self._export(general, "any batch", lambda: None)
        except ChildFailed:
            return None  # The model's code fixes one of those axes.
        within = (
            least <= sizes[name, axis] <= (most or sizes[name, axis])
            for (name, axis), least, most in entry.facts["bounds"]
        )
        return entry if all(within) and not _has_weights(entry) else None

    def _export(
        self, part: PreparedPart, batch: str, general: Callable[[], CacheEntry | None]
    ) -> CacheEntry:
        assert part.exporter
        title, python = f"{part.spec.name} as ONNX, {batch}", part.exporter.python

        def make(folder: Path) -> messages.ExportReply:
            # A part may itself be the general one, and must then not wait for its own entry.
            is_general = export_key(part) == export_key(self._general.get(digest, part))
            source = None if is_general else general()
            self._jobs.progress.status(f"exporting {title}")
            request = messages.ExportRequest(
                job="export",
                task=asdict(replace(part.task, artifact=str(folder))),
                general=str(source.folder / "model.onnx") if source else None,
            )
            reader = python, part.spec.source.model  # That child has imported the libraries.
            job = Job("torch.onnx.export", python, request, self._timeout_s, reuse_key=reader)
            reply = self._jobs.run(job, messages.ExportReply)
            part.identity.check_unchanged()
            if source:
                return _narrowed(reply, source, part)
            self._jobs.progress.detail(f"exported {title} in {text.duration(reply['export_s'])}")
            return reply

        digest = part.identity.digest
        return self._cached(export_key(part) or "", title, make)


def _narrowed(
    reply: messages.ExportReply, general: CacheEntry, part: PreparedPart
) -> messages.ExportReply:
    """Return the facts of an export that was made from the general one."""
    dynamic = part.task.dynamic_axes
    return {
        "export_s": reply["export_s"] + general.facts["export_s"],
        "bounds": [bound for bound in general.facts["bounds"] if tuple(bound[0]) in dynamic],
    }


def _sizes(part: PreparedPart) -> dict[tuple[str, int], int]:
    shapes = part.model.shapes.items()
    return {(name, axis): size for name, shape in shapes for axis, size in enumerate(shape)}


def _has_weights(export: CacheEntry) -> bool:
    """Return whether an export keeps its weights in a file of their own."""
    return any(path.suffix == ".data" for path in export.folder.iterdir())

"""Prepares a part for every call that it will make, and records why it cannot run, if so."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from operator import le
from pathlib import Path

from percore import text
from percore.artifacts.model_jobs import ModelJobs, RealRows, named_sizes
from percore.artifacts.prepared import Identity, PreparedCalls, PreparedModel, PreparedPart
from percore.cases.specs import PartSpec
from percore.errors import UsageError
from percore.results.sizes import Sizes
from percore.settings.sizes import (
    MOST_BUCKETS,
    UNPADDED,
    USUAL_BUCKETS,
    buckets_to_choose,
    fixed_buckets,
)
from percore.settings.table import Settings
from percore.sizes import mix, padding
from percore.sizes.batching import ARRIVAL
from percore.sizes.buckets import candidates
from percore_workers.inputs import rows as saved_rows
from percore_workers.inputs.row_files import MOST_BYTES
from percore_workers.protocol import Refusal
from percore_workers.runtimes.base import ShapeSupport, Task

_MOST_BUILDS = 32  # A torch: function builds its model for each shape.
_FEWEST_SIZES = 4
# `auto:N` times this many sizes where each is only a call, and at least the second where each is
# a compile.
_CHEAP_CANDIDATES, _COSTLY_CANDIDATES = 32, 6


class PartPreparer:
    """Prepares parts. Its methods raise ChildFailed for a bad model."""

    def __init__(self, settings: Settings, models: ModelJobs) -> None:
        self._settings, self._models = settings, models

    def part(self, spec: PartSpec) -> PreparedPart:
        """Prepare a part. With `auto:N`, its buckets are the candidates that are to be timed."""
        part = self.largest(spec)
        spec = part.spec
        if not (sizes := spec.sizes):
            return self._of_one_shape(part)
        usual = UNPADDED
        if self.shape_support(part, padded=False) != "any" and len(sizes.values) > 1:
            usual = USUAL_BUCKETS
        bucketing = spec.bucketing or usual
        batching = spec.batching if part.model.batch > 1 else ARRIVAL
        part.spec = replace(spec, bucketing=bucketing, batching=batching)
        if not (count := buckets_to_choose(bucketing)):
            return self.with_buckets(part, _checked_buckets(bucketing, sizes))
        is_cheap = (
            self.shape_support(part, padded=True) == "any" and not spec.source.builds_each_size
        )
        most = _CHEAP_CANDIDATES if is_cheap else max(_COSTLY_CANDIDATES, 2 * count)
        part = self.with_buckets(part, candidates(sizes, most, part.mixed_batch))
        assert part.calls
        part.calls.to_choose = count
        return part

    def declined(self, spec: PartSpec, cause: str) -> PreparedPart:
        """Return a placeholder, with the error, for a part whose model could not be prepared."""
        part = self._new_part(spec, Identity("", {}), PreparedModel(1, folder=Path()))
        return replace(part, error=cause)

    def largest(self, spec: PartSpec) -> PreparedPart:
        """Prepare a part for its largest call only. The rows of `--inputs` may supply its sizes."""
        rows = self._models.rows(spec)
        if rows and (facts := rows.facts)["dimensions"]:
            spec = replace(spec, sizes=mix.of(facts["dimensions"], facts["sizes"], facts["counts"]))
        if not spec.sizes:
            return self._at_shape(spec, ())
        buckets = _checked_buckets(spec.bucketing or UNPADDED, spec.sizes)
        return self._at_shape(spec, buckets[-1] if buckets else mix.largest(spec.sizes))

    def shape_support(self, part: PreparedPart, padded: bool) -> ShapeSupport:
        """Return how a part can serve several shapes, on all its kinds of core."""
        spec, sizes = part.spec, part.spec.sizes
        if sizes and part.model.details.get("built_with_sizes"):
            smallest = self._at_shape(spec, mix.smallest(sizes)).model
            besides = {model.details["besides_tensors"] for model in (smallest, part.model)}
            if len(besides) > 1 or smallest.shapes == part.model.shapes:
                return "each"
        answers = {
            spec.backend.about.shape_support(part.task_for(place), padded, part.runtime.versions)
            for place in part.targets
        }
        return answers.pop() if len(answers) == 1 else "each"

    def with_buckets(self, probed: PreparedPart, buckets: list[list[int]]) -> PreparedPart:
        """Prepare a part that has sizes again, for these buckets or for none."""
        spec, sizes = probed.spec, probed.spec.sizes
        assert sizes
        support = self.shape_support(probed, padded=bool(buckets))
        items = sizes if buckets else self._thinned_to_fit(probed, sizes)
        shapes = padding.call_shapes(items, buckets, probed.mixed_batch)
        part = self._at_shape(spec, shapes.shapes[-1])
        part.calls = calls = PreparedCalls(
            shapes,
            self._settings.serves_arrivals,
            support=support,
            buckets=buckets,
            padding=padding.padding(items, shapes),
        )
        if support != "any" and not buckets and len(shapes.shapes) > MOST_BUCKETS:
            part.error = (
                f"--buckets none: {spec.backend.name} would have to compile each of "
                f"{len(shapes.shapes):,} shapes; give --buckets auto:3, or fixed ones"
            )
        if part.error:
            return part
        if len(items.values) < len(sizes.values):
            calls.caveats.append(
                f"To bound the inputs' memory and the time to make them, {len(items.values)} "
                f"sizes stand for all {len(sizes.values):,}, each for its neighbours."
            )
        self._add_smaller_shapes(part, calls)
        self._add_feeds(part, calls, items)
        return part

    def _of_one_shape(self, part: PreparedPart) -> PreparedPart:
        spec = part.spec
        if (self._settings.buckets or self._settings.batching) and not self._settings.together:
            raise UsageError(
                f"the rows of {self._settings.inputs} all have one size for {spec.name}, so there "
                "is nothing for --buckets or --batching to change; leave them out"
            )
        rows, serves = self._models.rows(spec), self._settings.serves_arrivals
        # One batch stands for the rows only if it holds all their values equally often.
        calls_differ = rows and part.model.batch % rows.facts["count"]
        if not part.error and (calls_differ or (serves and part.model.batch > 1)):
            part.calls = PreparedCalls(padding.ONE_SHAPE, serves)
            if calls_differ:
                self._add_feeds(part, part.calls, None)
        return part

    def _at_shape(
        self, spec: PartSpec, shape: Sequence[int], like: PreparedPart | None = None
    ) -> PreparedPart:
        """Prepare a part, for calls of one `shape` if it has sizes."""
        # Guesses are repeated only if there were any, so that most shapes are prepared only once.
        guessed = like.model if like and like.model.chosen else None
        part = self._new_part(spec, *self._models.prepare(spec, shape, guessed))
        if spec.sizes:
            part.task = replace(part.task, sizes=named_sizes(spec.sizes, shape))
        if rows := self._models.rows(spec):
            file, details = rows.folder / saved_rows.FILE, {**part.task.details, "has_rows": True}
            part.task = replace(part.task, real_inputs=str(file), details=details)
        error = _format_or_dtype_error(spec, part.model) or _batch_error(rows, part.model)
        if not error:
            part.reference = self._models.reference(spec, part.model)
        part.error = error or _backend_error(part)
        return part

    def _new_part(self, spec: PartSpec, identity: Identity, model: PreparedModel) -> PreparedPart:
        return PreparedPart(
            spec,
            model,
            identity,
            runtime=self._models.probe(spec.backend, self._settings.python),
            exporter=self._models.interpreter_for(spec.source) if spec.needs_export else None,
            task=_task(spec, model, self._settings),
        )

    def _thinned_to_fit(self, part: PreparedPart, sizes: Sizes) -> Sizes:
        """Return the sizes, thinned out if need be so that their inputs fit in memory."""
        if part.model.details.get("built_with_sizes"):
            sizes = mix.thinned(sizes, _MOST_BUILDS)
        if not part.model.inputs:
            return sizes
        largest_bytes = (part.model.folder / part.model.inputs).stat().st_size
        position_bytes = largest_bytes / mix.positions([list(part.task.sizes.values())])[0]
        fewer, most = sizes, len(sizes.values)
        while most > _FEWEST_SIZES:
            shapes = padding.call_shapes(fewer, [], part.mixed_batch).shapes
            if mix.positions(shapes).sum() * position_bytes <= MOST_BYTES:
                break
            most = max(_FEWEST_SIZES, most * 3 // 4)
            fewer = mix.thinned(sizes, most)
        return fewer

    def _add_smaller_shapes(self, part: PreparedPart, calls: PreparedCalls) -> None:
        """Prepare each smaller shape; or only the smallest, if the backend takes any shape."""
        smaller = calls.shapes.shapes[:-1]
        if not smaller or not part.spec.source.takes_inputs:
            return
        if calls.support == "any":
            smaller = [list(map(min, zip(*smaller, strict=True)))]
        calls.others = [self._at_shape(part.spec, shape, like=part) for shape in smaller]
        part.error = next((other.error for other in calls.others if other.error), None)
        if calls.support == "each":
            return
        axes = part.varying_axes
        if calls.support == "listed":
            inputs = [other.task.inputs or "" for other in calls.others]
            part.task = replace(part.task, other_inputs=inputs)
        elif calls.serves and part.spec.needs_export and part.model.batch > 1:
            axes += [(name, axis) for name, axis in part.model.batch_axes]
        part.task = replace(part.task, dynamic_axes=axes)

    def _add_feeds(self, part: PreparedPart, calls: PreparedCalls, items: Sizes | None) -> None:
        if not part.spec.source.takes_inputs:
            return
        mixes = part.mixed_batch > 1
        calls.feeds, used = self._models.feeds(
            part.spec, part.model, items, calls.shapes.shapes, mixes
        )
        if rows := self._models.rows(part.spec):
            calls.caveats += rows.facts["caveats"]
            if used < rows.facts["count"]:
                calls.caveats.append(
                    f"Only {used:,} of the {rows.facts['count']:,} rows are used, to limit each "
                    "worker's memory. The mix of sizes still comes from all of them."
                )


def _checked_buckets(bucketing: str, sizes: Sizes) -> list[list[int]]:
    """Return the fixed buckets of `--buckets`, or raise UsageError if an item fits in none.

    A single number applies to every dimension.
    """
    count, largest = len(sizes.dimensions), mix.largest(sizes)
    given = fixed_buckets(bucketing)
    buckets = [bucket * count if len(bucket) == 1 else bucket for bucket in given]
    if buckets and len(buckets[-1]) != count:
        raise UsageError(
            f"--buckets {bucketing} needs a number for each of {text.listed(sizes.dimensions)}"
        )
    if buckets and not all(map(le, largest, buckets[-1])):
        above = sum(
            share
            for size, share in zip(sizes.values, sizes.shares, strict=True)
            if not all(map(le, size, buckets[-1]))
        )
        hint = (
            ""
            if len(buckets) > 1
            else ". Use / between the buckets of one set-up, since a comma starts another"
        )
        raise UsageError(
            f"--buckets {bucketing}: {text.number(100 * above, 2)}% of the items are larger, up to "
            f"{text.shape(largest)}; add a bucket that holds them, as in "
            f"--buckets {bucketing}/{text.shape(map(max, largest, buckets[-1]))}{hint}"
        )
    return buckets


def _task(spec: PartSpec, model: PreparedModel, settings: Settings) -> Task:
    about, source = spec.backend.about, spec.source
    path = os.path.abspath(source.path) if source.path else None
    families = {place.family for place in spec.placement.counted}
    return Task(
        model=str(model.folder / model.model) if model.model else path or "",
        inputs=str(model.folder / model.inputs) if model.inputs else None,
        artifact=None,
        batch=model.batch,
        dtype=spec.dtype or about.default_dtype(model.dtype, families),
        threads=spec.placement.places[0].threads,
        streams=spec.streams,
        lnc=spec.placement.lnc,
        options=spec.options,
        compiler_args=settings.compiler_args if about.takes_compiler_args else None,
        details={
            **model.details,
            "dtype": model.dtype,
            "batch_axes": model.batch_axes,
            **spec.details,
        },
        source=source.at(path) if path else source.model,
        random_weights=settings.random_weights,
        real_inputs=os.path.abspath(settings.inputs) if settings.inputs else None,
    )


def _batch_error(rows: RealRows | None, model: PreparedModel) -> str | None:
    """Say why the rows cannot share a batch, if they differ in an input with no batch axis."""
    if not (rows and rows.facts["unbatched"] and model.batch > 1):
        return None
    is_fixed = (rows.facts["batch"] or 1) > 1
    return (
        f"the rows differ in {text.listed(rows.facts['unbatched'])}, of which a whole batch has "
        f"one value, so they cannot be batched freely. Measure the rows of each value apart"
        f"{'' if is_fixed else ', or use --batch 1'}; if each file is one call, count calls with "
        "--batch-axis none"
    )


def _format_or_dtype_error(spec: PartSpec, model: PreparedModel) -> str | None:
    backend = spec.backend
    if spec.format is None:
        return f"{backend.name} cannot run a model of the form {spec.source.example}"
    if spec.dtype and spec.dtype not in (model.dtype, *backend.about.dtypes):
        able = filter(None, dict.fromkeys([model.dtype, *backend.about.conversions(model.dtype)]))
        return (
            f"--dtype {spec.dtype}: {backend.name} runs {spec.name} as "
            f"{', '.join(able) or 'it is written'}; choose one of those, or convert the model first"
        )
    return None


def _backend_error(part: PreparedPart) -> str | None:
    """Return why the machine or the backend refuses a part, if either does."""
    backend = part.spec.backend
    if part.task.converted and (dtype := part.task.dtype) in part.runtime.lacking_dtypes:
        return f"--dtype {dtype}: this machine has no {dtype} for {backend.name}; leave it out"
    try:
        for place in part.targets:
            backend.about.validate(part.task_for(place))
    except Refusal as refusal:
        return str(refusal)
    return None

"""A deployed worker's model. It is loaded and run by the same backend code that was measured."""

from __future__ import annotations

import logging
from typing import Any, Sequence

import numpy as np

from percore_workers.bootstrap import import_by_location
from percore_workers.deployed.manifest import ModelEntry, WorkerEntry
from percore_workers.deployed.padding import Arrays, BadRequest, Layout, joined
from percore_workers.inputs import feeds
from percore_workers.protocol import Refusal
from percore_workers.runtimes import backend_at
from percore_workers.runtimes.base import Runner, Task, Worker
from percore_workers.runtimes.call import ITEMS

FAILED = "the model failed on this request; see the server's log"
_WARM_UP_CALLS = 3


class DeployedModel:
    """A model that takes arrays. `attach` and `answer` are called on each stream's own thread."""

    def __init__(self, entry: ModelEntry, runners: list[Runner], task: Task) -> None:
        self.entry, self.runners, self._batch = entry, runners, entry["batch"]
        axes = dict(map(tuple, task.details["batch_axes"]))
        free = [(name, axis) for name, axis in entry["free_axes"]]
        example = feeds.load(task.inputs)
        self._layout = Layout(example, axes, entry["padded_to"], entry["varies"], free)
        self._output_axes: dict[str, int] = {}  # An output that has no batch axis is left out.
        self._takes_fewer = False

    def attach(self, stream: int) -> None:
        """Warm up a stream at each shape, and find out whether a batch need not be full."""
        for runner in self.runners:
            runner.call(stream)
        example = self._layout.example
        self._output_axes = self._find_output_axes(stream)
        for shapes in self.entry["padded_to"] or [{n: own.shape for n, own in example.items()}]:
            cut = {name: own[tuple(map(slice, shapes[name]))] for name, own in example.items()}
            for _ in range(_WARM_UP_CALLS):
                self._call(stream, self._layout.items_of(cut)[: self._batch])
        if self._batch > 1 and all(runner.takes_fewer_items for runner in self.runners):
            self._takes_fewer = True
            try:
                self._call(stream, self._layout.items_of(example)[:1])
            except Exception:  # The model's batch is fixed.
                self._takes_fewer = False

    def items_of(self, request: dict[str, Any]) -> list[Any]:
        """Return a request's items, or raise BadRequest."""
        return self._layout.items_of(self._layout.checked(request["inputs"]))

    def answer(self, stream: int, requests: Sequence[list[Any]]) -> list[Arrays]:
        """Run the items of some requests in batches, and return each request's outputs."""
        calls: list[list[Arrays]] = []
        for item in (item for request in requests for item in request):
            fits = calls and len(calls[-1]) < self._batch
            if fits and self._layout.shared_part(item) == self._layout.shared_part(calls[-1][0]):
                calls[-1].append(item)
            else:
                calls.append([item])
        outputs = iter([own for items in calls for own in self._call(stream, items)])
        return [self._joined([next(outputs) for _ in request]) for request in requests]

    def _call(self, stream: int, items: list[Arrays]) -> list[Arrays]:
        """Make one call, and return the outputs of each item."""
        index, shapes = self._layout.shapes_for(items)
        count = len(items) if self._takes_fewer else self._batch
        runner = self.runners[index if self.runners[1:] else 0]
        outputs = _outputs(runner, stream, self._layout.feed(items, shapes, count))
        if self._batch == 1:
            return [outputs]
        axes = self._output_axes
        for name, array in outputs.items():
            if name not in axes or array.shape[axes[name]] != count:
                raise Refusal(f"its output '{name}' has no row for each item; deploy it at batch 1")
        return [
            {name: outputs[name].take([row], axis) for name, axis in axes.items()}
            for row in range(len(items))
        ]

    def _find_output_axes(self, stream: int) -> dict[str, int]:
        """Return each output's batch axis, which is one that is as long as the batch.

        Of several, it is the one along which the output moves when the items change places.
        """
        example, axes, runner = self._layout.example, self._layout.batch_axes, self.runners[-1]
        outputs = {name: own.copy() for name, own in _outputs(runner, stream, example).items()}
        rolled = {name: np.roll(example[name], 1, axis) for name, axis in axes.items()}
        moved, found = _outputs(runner, stream, {**example, **rolled}), {}
        for name, array in outputs.items():
            ranked = [
                (_distance(np.roll(array, 1, axis), moved[name]), axis not in axes.values(), axis)
                for axis, size in enumerate(array.shape)
                if size == self._batch
            ]
            if ranked:
                found[name] = min(ranked)[-1]
        return found

    def _joined(self, items: list[Arrays]) -> Arrays:
        if len(items) == 1:
            return items[0]
        axes = self._output_axes  # An output that has no batch axis gains one.
        return {
            name: joined(
                [own[name] if name in axes else own[name][None] for own in items], axes.get(name, 0)
            )
            for name in items[0]
        }


class DeployedWorkload:
    """A `call:` workload. A request gives only its number of items, and their sizes."""

    def __init__(self, entry: ModelEntry, runners: list[Runner], task: Task) -> None:
        self.entry, self.runners, self._largest = entry, runners, task.sizes

    def attach(self, stream: int) -> None:
        """Warm up a stream."""
        self.runners[0].call(stream)
        self.answer(stream, [[self._largest]])

    def items_of(self, request: dict[str, Any]) -> list[Any]:
        """Return the sizes of each of a request's items, or raise BadRequest."""
        count, sizes = request.get("items", 1), request.get("sizes", self._largest)
        if not isinstance(sizes, dict) or set(sizes) != set(self._largest):
            raise BadRequest(f'give "sizes" as in {self._largest}')
        if not all(type(own) is int and 0 < own <= 10**6 for own in (count, *sizes.values())):
            raise BadRequest("the items and the sizes must be whole numbers, up to a million")
        self._padded([sizes])
        return [sizes] * count

    def answer(self, stream: int, requests: Sequence[list[Any]]) -> list[Arrays]:
        """Run the items of some requests. A workload has no outputs."""
        [runner], batch = self.runners, self.entry["batch"]
        items = [item for request in requests for item in request]
        for first in range(0, len(items), batch):
            own = items[first : first + batch]
            counted = {ITEMS: len(own)} if runner.takes_fewer_items else {}
            call = runner.call_on(stream, {**self._padded(own), **counted})
            assert call
            call()
        return [{} for _ in requests]

    def _padded(self, items: list[dict[str, int]]) -> dict[str, int]:
        longest = {name: max(item[name] for item in items) for name in self._largest}
        for bucket in self.entry["buckets"] or [longest]:
            if all(longest[name] <= size for name, size in bucket.items()):
                return bucket
        raise BadRequest(f"the sizes must be at most {self._largest}")


def answer_each(
    model: DeployedModel | DeployedWorkload, stream: int, requests: Sequence[list[Any]]
) -> list[Arrays | None]:
    """Return each request's outputs, or None for one that the model fails on.

    A batch that fails is run again a request at a time, so that one client cannot fail another.
    """
    try:
        return [*model.answer(stream, requests)]
    except Exception:
        if len(requests) == 1:
            logging.exception("the model failed")
            return [None]
    return [answer_each(model, stream, [request])[0] for request in requests]


def load(
    entry: ModelEntry, worker: WorkerEntry, cpus: list[int]
) -> DeployedModel | DeployedWorkload:
    """Load a model, in a process that `placing.place` has already placed."""
    if entry["plugin"]:
        import_by_location(entry["plugin"])
    backend = backend_at(entry["backend"])
    backend.probe()
    threads = worker["threads"]
    tasks = [Task(**{**task, "threads": threads}) for task in entry["tasks"][worker["target"]]]
    place = Worker(worker["index"], worker["count"], entry["batch"], worker["core"], cpus, threads)
    runners = [backend.load(task, place) for task in tasks]
    return (DeployedModel if tasks[-1].inputs else DeployedWorkload)(entry, runners, tasks[-1])


def _outputs(runner: Runner, stream: int, feed: Arrays) -> Arrays:
    outputs = runner.outputs_on(stream, feed)
    if isinstance(outputs, str):
        raise Refusal(f"it cannot be served: {outputs}")
    return outputs


def _distance(array: Any, other: Any) -> float:
    if array.shape != other.shape:
        return float("inf")
    if array.dtype.kind != "f":
        return float(np.count_nonzero(array != other))
    return float(np.abs(np.nan_to_num(array - other)).sum(dtype=float))

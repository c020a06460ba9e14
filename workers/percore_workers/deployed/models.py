"""A deployed worker's model. It is loaded and run by the same backend code that was measured."""

from __future__ import annotations

import contextlib
import logging
import traceback
from typing import Any, Sequence, Union

import numpy as np

from percore_workers.bootstrap import import_by_location
from percore_workers.deployed.manifest import ModelEntry, WorkerEntry
from percore_workers.deployed.padding import BadRequest, RequestLayout
from percore_workers.inputs.padding import Arrays
from percore_workers.inputs.rows import resized
from percore_workers.protocol import Refusal
from percore_workers.runtimes import backend_at
from percore_workers.runtimes.base import Runner, Task, Worker
from percore_workers.runtimes.call import ITEMS

FAILED = "the model failed on this request; see the server's log"
_WARM_UP_CALLS = 3
_MOST_OUTPUT_BYTES = 128 * 2**20  # One batch may have more.


class DeployedModel:
    """A model that takes arrays. `attach` and `answer` are called on each stream's own thread."""

    def __init__(self, entry: ModelEntry, runners: list[Runner], tasks: list[Task]) -> None:
        assert entry["requests"]
        self.entry, self.runners, self._batch = entry, runners, entry["batch"]
        self._requests = entry["requests"]
        axes = dict(map(tuple, tasks[-1].details["batch_axes"]))
        self._layout = RequestLayout(tasks[-1].feed(), axes, self._requests)
        self.input_names = list(self._layout.example)
        self._take_fewer: set[Runner] = set()  # These run a batch that is not full as it is.

    def attach(self, stream: int) -> None:
        """Warm up a stream at each shape, and find out whether a batch need not be full."""
        for runner in self.runners:
            runner.call(stream)
        if not self._requests["warms_up"]:
            return
        example = self._layout.example
        calls = [(call["task"], call["shapes"]) for call in self._requests["fixed_calls"]]
        if self._requests["takes_any_length"]:
            calls.append((-1, {name: list(array.shape) for name, array in example.items()}))
        for task, shapes in calls:
            runner = self.runners[task]
            feed = {name: resized(array, shapes[name]) for name, array in example.items()}
            for _ in range(_WARM_UP_CALLS):
                _outputs(runner, stream, feed)
            if self._batch > 1 and runner.takes_fewer_items:
                with contextlib.suppress(Exception):  # The model's batch is fixed.
                    _outputs(runner, stream, self._layout.items_of(feed)[0])
                    self._take_fewer.add(runner)
        self.check_working(stream)

    def check_working(self, stream: int) -> None:
        """Raise if the model fails even on its example, as when its device has gone."""
        if self._requests["warms_up"]:
            self._call(stream, self._layout.items_of(self._layout.example)[: self._batch])

    def warmed(self) -> None:
        """Tell the runners that every stream has warmed up."""
        for runner in self.runners if self._requests["warms_up"] else ():
            runner.warmed()

    def with_scalars(self, arrays: Arrays) -> Arrays:
        """Return Triton's inputs in the model's shapes. It gives a scalar an axis of one."""
        scalars = [name for name, array in self._layout.example.items() if not array.ndim]
        return {**arrays, **{name: arrays[name].reshape(()) for name in scalars}}

    def items_of(self, request: dict[str, Any]) -> list[Any]:
        """Return a request's items, or raise BadRequest."""
        arrays = self._layout.checked(request["inputs"])
        check_item_count(self._layout.item_count(arrays), self.entry)
        return self._layout.items_of(arrays)

    def answer(
        self, stream: int, requests: Sequence[list[Any]], calls: list[int] | None = None
    ) -> list[Arrays]:
        """Run the items of some requests in batches, and return each request's outputs.

        The number of items in each call is added to `calls`. It raises BadRequest if the outputs
        are too large to hold at once.
        """
        items = [item for request in requests for item in request]
        by_kind: dict[object, list[int]] = {}
        for index, item in enumerate(items):
            kind = self._layout.kind_of(item) if self._batch > 1 else None
            by_kind.setdefault(kind, []).append(index)
        outputs: dict[int, Arrays] = {}
        held_bytes = 0
        for indices in by_kind.values():
            for first in range(0, len(indices), self._batch):
                batch = indices[first : first + self._batch]
                outputs.update(zip(batch, self._call(stream, [items[index] for index in batch])))
                if calls is not None:
                    calls.append(len(batch))
                held_bytes += sum(array.nbytes for n in batch for array in outputs[n].values())
                if held_bytes > _MOST_OUTPUT_BYTES and len(items) > self._batch:
                    raise too_large("the model's outputs", _MOST_OUTPUT_BYTES)
        in_order = (outputs[index] for index in range(len(items)))
        return [self._joined([next(in_order) for _ in request]) for request in requests]

    def _call(self, stream: int, items: list[Arrays]) -> list[Arrays]:
        """Make one call, and return the outputs of each item."""
        task, sizes = self._layout.call_for(items)
        runner = self.runners[task]
        count = len(items) if runner in self._take_fewer else self._batch
        outputs = _outputs(runner, stream, self._layout.feed(items, sizes, count))
        outputs = {name: outputs[name] for name in self._requests["outputs"] or outputs}
        rows = [outputs]
        if self._batch > 1:
            axes = {name: self._batch_axis(name, array, count) for name, array in outputs.items()}
            for name in (name for name, axis in axes.items() if axis is None):
                raise Refusal(f"its output '{name}' has no row for each item; deploy it at batch 1")
            rows = [
                {name: outputs[name].take([row], axis) for name, axis in axes.items()}
                for row in range(len(items))
            ]
        return [self._layout.answer(row, item, sizes) for row, item in zip(rows, items)]

    def _batch_axis(self, name: str, array: Any, count: int) -> int | None:
        """Return an output's batch axis. If that was not tested, it is the first of that length."""
        axes = [axis for axis, size in enumerate(array.shape) if size == count]
        tested = self._requests["output_axes"].get(name)
        return next((axis for axis in axes if tested in (None, axis)), None)

    def _joined(self, items: list[Arrays]) -> Arrays:
        """Join the outputs of a request's items. An output with no batch axis gains a first one."""
        if len(items) == 1:
            return items[0]
        joined = {}
        for name, first in items[0].items():
            arrays = np.stack([item[name] for item in items])
            axis = self._batch_axis(name, first, 1)
            joined[name] = arrays if axis is None else np.concatenate(arrays, axis)
        return joined


class DeployedWorkload:
    """A `call:` workload. A request gives only its number of items, and their sizes."""

    def __init__(self, entry: ModelEntry, runners: list[Runner], tasks: list[Task]) -> None:
        self.entry, self.runners, self._largest = entry, runners, tasks[-1].sizes

    def attach(self, stream: int) -> None:
        """Warm up a stream."""
        self.runners[0].call(stream)
        self.check_working(stream)

    def check_working(self, stream: int) -> None:
        """Raise if the workload fails even at its measured size."""
        self.answer(stream, [[self._largest]])

    def warmed(self) -> None:
        """Tell the runner that every stream has warmed up."""
        self.runners[0].warmed()

    def items_of(self, request: dict[str, Any]) -> list[Any]:
        """Return the sizes of each of a request's items, or raise BadRequest."""
        count, sizes = request.get("items", 1), request.get("sizes", self._largest)
        if not isinstance(sizes, dict) or set(sizes) != set(self._largest):
            raise BadRequest(f'give "sizes" as in {self._largest}')
        if not all(type(size) is int and 0 < size <= 10**6 for size in (count, *sizes.values())):
            raise BadRequest("the items and the sizes must be whole numbers, up to a million")
        check_item_count(count, self.entry)
        self._padded([sizes])
        return [sizes] * count

    def answer(
        self, stream: int, requests: Sequence[list[Any]], calls: list[int] | None = None
    ) -> list[Arrays]:
        """Run the items of some requests. A workload has no outputs."""
        [runner], batch = self.runners, self.entry["batch"]
        items = [item for request in requests for item in request]
        for first in range(0, len(items), batch):
            batch_items = items[first : first + batch]
            counted = {ITEMS: len(batch_items)} if runner.takes_fewer_items else {}
            call = runner.call_on(stream, {**self._padded(batch_items), **counted})
            assert call
            call()
            if wait := runner.wait(stream):
                wait()
            if calls is not None:
                calls.append(len(batch_items))
        return [{} for _ in requests]

    def _padded(self, items: list[dict[str, int]]) -> dict[str, int]:
        longest = {name: max(item[name] for item in items) for name in self._largest}
        for bucket in self.entry["buckets"] or [longest]:
            if all(longest[name] <= size for name, size in bucket.items()):
                return bucket
        raise BadRequest(f"the sizes must be at most {self._largest}")


Model = Union[DeployedModel, DeployedWorkload]


def check_item_count(count: int, entry: ModelEntry) -> None:
    """Raise BadRequest unless a request may have so many items."""
    if not 0 < count <= (most := entry["most_items"]):
        raise BadRequest(f"a request may have 1 to {most} items, and has {count}", 413)


def too_large(what: str, most_bytes: int) -> BadRequest:
    """Return the refusal of a request whose items would take too much memory together."""
    return BadRequest(f"{what} would be over {most_bytes // 2**20} MiB; send fewer items", 413)


def log_failure(what: str, error: Exception) -> None:
    """Log where an error arose. Its text is left out, since it may quote a request."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.error("%s: %s\n%s", what, type(error).__name__, frames.rstrip())


def answer_each(
    model: Model, stream: int, requests: Sequence[list[Any]], calls: list[int] | None = None
) -> list[Arrays | None]:
    """Return each request's outputs, or None for one that the model fails on.

    A batch that fails is run again a request at a time, so that one client cannot fail another.
    It raises BadRequest if the outputs are too large to hold at once.
    """
    try:
        return [*model.answer(stream, requests, calls)]
    except BadRequest:
        raise
    except Exception as error:
        if len(requests) == 1:
            log_failure("the model failed", error)
            return [None]
    return [answer_each(model, stream, [request], calls)[0] for request in requests]


def load(entry: ModelEntry, worker: WorkerEntry, cpus: list[int]) -> Model:
    """Load a model, in a process that `worker_places.place` has already placed."""
    if entry["plugin"]:
        import_by_location(entry["plugin"])
    backend = backend_at(entry["backend"])
    backend.probe()
    threads = worker["threads"]
    tasks = [Task(**{**task, "threads": threads}) for task in entry["tasks"][worker["target"]]]
    place = Worker(
        worker["index"], worker["count"], entry["batch"], worker["core"], cpus, threads,
        worker["devices"],
    )  # fmt: skip
    runners = [backend.load(task, place) for task in tasks]
    return (DeployedModel if entry["requests"] else DeployedWorkload)(entry, runners, tasks)


def _outputs(runner: Runner, stream: int, feed: Arrays) -> Arrays:
    outputs = runner.outputs_on(stream, feed)
    if isinstance(outputs, str):
        raise Refusal(f"it cannot be served: {outputs}")
    return outputs

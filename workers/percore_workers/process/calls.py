"""Loads a worker's model for all its shapes, and makes and warms up the calls of each stream."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache, partial
from itertools import cycle
from operator import le
from typing import TYPE_CHECKING, Any, Callable, Sequence

from percore_workers.process.refed_runner import RefedRunner
from percore_workers.protocol import Refusal
from percore_workers.runtimes.base import Backend, Runner, Task, Worker
from percore_workers.timing import shapes
from percore_workers.timing.batching import BatchShapes
from percore_workers.timing.cycle import Cycle, ShapeCosts, spread_order
from percore_workers.timing.stream import Call, Stream
from percore_workers.timing.warmup import AUTO_CAP_NS, WarmupResult, warm_up

if TYPE_CHECKING:
    from percore_workers.messages import (
        CallsReport,
        CallsSetup,
        ShapesEffort,
        WarmupLimit,
        WorkerSetup,
    )

_COVER_NS = 3 * 10**9  # Where no shape needs compiling, warm-up calls new ones for this long.
_PROBING_NS = {"full": shapes.PROBING_NS, "short": 5e8, "again": 5e8, "brief": 2e8}
_MOST_PARTIAL_CALLS = 4096  # This many calls of batches that are not full are kept ready.
_ONE_CALL: CallsSetup = {
    "dimensions": [],
    "shapes": [[]],
    "shares": [1.0],
    "bands": [0],
    "feeds": None,
    "others": [],
    "loads_each": False,
    "covers_all": True,
    "serves": False,
    "pads_batches": False,
}


class LoadedModel:
    """A worker's model, with a runner and the feeds for each shape of its calls."""

    def __init__(self, backend: Backend, request: WorkerSetup, kept: Sequence[Runner] = ()) -> None:
        """Any runners that were `kept` from an earlier job are given this one's inputs."""
        self.check = None if kept else request["check"]  # A kept model has passed one already.
        self.task, worker = Task(**request["task"]), Worker(**request["worker"])
        self.setup = setup = request["calls"] or _ONE_CALL
        others = setup["others"] if setup["loads_each"] else []
        tasks = [*(Task(**other["task"]) for other in others), self.task]
        self._tasks = tasks
        self.runners: list[Runner] = [
            RefedRunner(runner, task.feed()) for runner, task in zip(kept, tasks)
        ] or [backend.load(task, worker) for task in tasks]
        # There is a list for each shape. None stands for the inputs that a runner was loaded with.
        self.feeds: list[list[Any]] = [[None] for _ in setup["shapes"]]
        self.least_calls = [0] * len(self.feeds)  # So that every real row has its turn.
        if setup["feeds"]:
            from percore_workers.inputs import feed_sets

            self.feeds, self.least_calls = feed_sets.load(setup["feeds"], self.task.inputs)
        elif setup["dimensions"]:
            self.feeds = [[dict(zip(setup["dimensions"], shape))] for shape in setup["shapes"]]

    def describe(self) -> dict[str, Any]:
        """Return the settings in effect for the largest shape, with every shape's warnings."""
        reports = [runner.describe() for runner in self.runners]
        if len(reports) == 1:
            return reports[0]
        warnings = [warning for report in reports for warning in report.get("warnings", [])]
        return {**reports[-1], "warnings": list(dict.fromkeys(warnings))}

    def outputs_for_rows(self, folder: str, members: list[int]) -> dict[str, Any]:
        """Run a batch of the user's rows on the first stream, in the least shape that holds it."""
        from percore_workers.inputs import calibration, rows

        real = rows.load(folder)
        needed = [max(sizes) for sizes in zip(*(real.sizes[row] for row in members))]
        shape = [all(map(le, needed, sizes)) for sizes in self.setup["shapes"]].index(True)
        like = self.feeds[shape][0] or self._task_feed()
        feed = calibration.feed_of(real, members, self.setup["shapes"][shape], like)
        outputs = self.runners[shape if len(self.runners) > 1 else 0].outputs_on(0, feed)
        if isinstance(outputs, str):
            raise Refusal(f"its answers cannot be compared with the original's: {outputs}")
        return outputs

    def check_repeatable(self, runner: int, feed: dict[str, Any]) -> None:
        """Refuse to time a runner's own inputs in place of others, which may take other work."""
        import numpy as np

        loaded = self._tasks[runner].feed()
        if differing := [name for name in feed if not np.array_equal(feed[name], loaded[name])]:
            raise Refusal(
                f"the batches differ in {', '.join(differing)}, and this backend can only repeat "
                "one, which may run at another rate. Give its Runner a call_on method, or use "
                "another --backend"
            )

    def close(self) -> None:
        """Release a model whose only stream is this thread."""
        for runner in reversed(self.runners):
            runner.release(0)
        for runner in reversed(self.runners):
            runner.close()

    def fewer_items(self, feed: dict[str, Any] | None, items: int) -> dict[str, Any]:
        """Return the first items of a feed, without copying them."""
        if not self.task.inputs:
            return {**(feed or {}), "items": items}
        feed = feed or self._task_feed()
        return {**feed, **{name: feed[name][:items] for name, _ in self.task.details["batch_axes"]}}

    @property
    def may_take_fewer_items(self) -> bool:
        """Whether the runtime and the layout of the inputs allow a batch that is not full."""
        if self.task.batch == 1 or self.setup["pads_batches"]:
            return False
        if not all(runner.takes_fewer_items for runner in self.runners):
            return False
        if not self.task.inputs:
            return True
        axes, feed = self.task.details["batch_axes"], self._task_feed()
        return bool(axes) and all(
            axis == 0 and len(feed[name]) == self.task.batch for name, axis in axes
        )

    @lru_cache(maxsize=1)  # noqa: B019  # A model lives as long as its worker.
    def _task_feed(self) -> dict[str, Any]:
        return self.task.feed()


class StreamCalls:
    """The calls of one stream. Make it and use it on that stream's own thread.

    Each call returns only when its work has finished. `marked` wraps a call for a profiler.
    """

    def __init__(self, model: LoadedModel, index: int, marked: Callable[[Call], Call]) -> None:
        self._model, self._index, self._marked = model, index, marked
        self._setup, self._batch = model.setup, model.task.batch
        self._shapes, self._shares = model.setup["shapes"], model.setup["shares"]
        self._batch_shapes = BatchShapes(self._shapes)
        self._task_calls = [runner.call(index) for runner in model.runners]
        self._waits = [runner.wait(index) for runner in model.runners]
        self._takes_fewer = False
        self._calls = [
            [self._call(shape, feed) for feed in feeds] for shape, feeds in enumerate(model.feeds)
        ]
        self._turns = [cycle(range(len(calls))) for calls in self._calls]
        self._partial = lru_cache(_MOST_PARTIAL_CALLS)(self._partial_call)
        self._typical = shapes.typical(self._shapes, self._shares)

    @property
    def typical(self) -> Call:
        """A call of the shape that is nearest to the mean."""
        return self._calls[self._typical][0]

    def call_of(self, items: int, shape: int) -> Call:
        """Return the next call of a shape. It is padded to a full batch if it must be."""
        turn = next(self._turns[shape])
        if items < self._batch and self._takes_fewer:
            return self._partial(items, shape, turn)
        return self._calls[shape][turn]

    def batch_of(self, items: Sequence[int]) -> Call:
        """Return the call of a batch whose items have these shapes."""
        return self.call_of(len(items), self._batch_shapes.of(items))

    def warm_up(
        self, stream: Stream, first_ns: int, limit: WarmupLimit, start: float, effort: ShapesEffort
    ) -> tuple[WarmupResult, CallsReport | None]:
        """Warm a stream up, then have it cycle through all calls from the fraction `start`."""
        stream.repeat(self.typical)
        if self._setup is _ONE_CALL:
            return warm_up(stream, first_ns, **limit), None

        def timed(items: int, shape: int) -> int:
            began, ended = stream.time_one(self.call_of(items, shape))
            return max(1, ended - began)

        order = spread_order(self._shares, self._model.least_calls)
        wanted = set(range(len(self._shapes)) if self._setup["serves"] else order)
        if not any(runner.compiles_each_shape for runner in self._model.runners):
            wanted = {max(wanted)}  # Only its buffers have to grow.
        cold: set[int] = set()
        avoids_cold = False
        if effort in ("full", "short"):
            cold, avoids_cold = self._cover(partial(timed, self._batch), wanted, order, limit)
        warmed = warm_up(stream, first_ns, **limit)
        probes = self._probe(timed, warmed.call_s * 1e9, cold, effort)
        if effort == "brief":
            points = sorted({shape for _, shape, _ in probes})
            order = shapes.nearest(order, points, self._shapes)
            probes += shapes.extrapolated(self._shapes, probes)
        elif avoids_cold:  # Calls count by their cost, so the rate is still that of the true mix.
            order = shapes.nearest(order, sorted(wanted - cold), self._shapes)
        expected = shapes.expected_times(self._shapes, probes, self._batch)
        mean_ns = sum(share * time for share, time in zip(self._shares, expected))
        report: CallsReport = {
            "shapes": len(wanted),
            "shapes_warmed": len(wanted) - len(cold),
            "cold_share": sum(self._shares[shape] for shape in cold),
            "probes": probes,
            "longest_call_s": max(expected) / 1e9,
            "partial_batches": self._takes_fewer,
        }
        calls = [self.call_of(self._batch, shape) for shape in order]
        costs = ShapeCosts(expected, mean_ns, self._setup["bands"], cold)
        self.cycle = Cycle(calls, order, int(start * len(order)), costs)
        stream.follow(self.cycle)
        return replace(warmed, call_s=warmed.call_s * mean_ns / expected[self._typical]), report

    def _cover(
        self, timed: Callable[[int], int], wanted: set[int], turns: list[int], limit: WarmupLimit
    ) -> tuple[set[int], bool]:
        """Call each shape once, the largest and then the commonest first.

        Return those left out, and whether `--warmup auto` found first calls to be slower. It then
        goes on in the order of their `turns`, so that each shape left out has a warm one near it.
        """
        largest, others = max(wanted), wanted - {self._typical}
        order = sorted(others, key=lambda shape: (shape != largest, -self._shares[shape]))
        limit_ns = max(_COVER_NS, (limit["seconds"] or 0) * 1e9)
        first_ns = shapes.cover(timed, order, math.inf if self._setup["covers_all"] else limit_ns)
        left, is_auto = order[len(first_ns) :], limit["calls"] is None and limit["seconds"] is None
        if left and is_auto and shapes.first_calls_are_slower(timed, first_ns):
            cold = set(left)
            spread = [shape for shape in dict.fromkeys([*turns, *left]) if shape in cold]
            return cold.difference(shapes.cover(timed, spread, AUTO_CAP_NS)), True
        return set(left), False

    def _probe(
        self, timed: shapes.TimedCall, call_ns: float, cold: set[int], effort: ShapesEffort
    ) -> list[tuple[int, int, int]]:
        """Time some of the shapes; and before an open loop, some batches that are not full."""
        limit_ns, is_brief = _PROBING_NS[effort], effort == "brief"
        points = shapes.spread_points(self._shapes, self._shares, call_ns, limit_ns)
        if is_brief and self._batch > 1 and points[2:] and not self._setup["serves"]:
            points.pop()  # A batch of the largest size can take longer than the whole trial.
        if is_brief and any(runner.compiles_each_shape for runner in self._model.runners):
            cold = set(points) - {self._typical}
        for shape in cold.intersection(points):
            cold.remove(shape)
            timed(self._batch, shape)
        probes = [(self._batch, shape) for shape in points]
        if self._setup["serves"] and self._model.may_take_fewer_items:
            counts = [2**power for power in range((self._batch - 1).bit_length())]
            few = sorted({points[0], points[len(points) // 2], points[-1]})
            probes += self._runnable(timed, [(items, shape) for items in counts for shape in few])
        if len(probes) == 1:
            return [(*probes[0], round(call_ns))]
        return shapes.least_times(timed, probes, range(1, 4), limit_ns)

    def _runnable(
        self, timed: shapes.TimedCall, probes: list[tuple[int, int]]
    ) -> list[tuple[int, int]]:
        """Try some partial batches. Return the probes if all of them run, or else none."""
        self._takes_fewer = True
        try:
            for items, shape in probes:
                timed(items, shape)
        except Exception as error:  # A model need not say that its batch is fixed.
            print(f"Batches will be padded, since a smaller one does not run: {error}")
            self._takes_fewer = False
        return probes if self._takes_fewer else []

    def _partial_call(self, items: int, shape: int, turn: int) -> Call:
        return self._call(shape, self._model.fewer_items(self._model.feeds[shape][turn], items))

    def _call(self, shape: int, feed: dict[str, Any] | None) -> Call:
        index = shape if len(self._task_calls) > 1 else 0
        runner, wait = self._model.runners[index], self._waits[index]
        call_on_feed = None if feed is None else runner.call_on(self._index, feed)
        if feed is not None and call_on_feed is None:
            self._model.check_repeatable(index, feed)
        call = call_on_feed or self._task_calls[index]
        return self._marked(call if wait is None else partial(_call_and_wait, call, wait))


def _call_and_wait(call: Call, wait: Call) -> None:
    call()
    wait()

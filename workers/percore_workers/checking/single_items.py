"""Makes single items of any length for a model, and gets its own answer to each."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from percore_workers.checking import compare, reference
from percore_workers.inputs import feeds
from percore_workers.inputs.declared import Axis, Input
from percore_workers.inputs.padding import Arrays, Sizes, batched, with_rows
from percore_workers.inputs.request import Request
from percore_workers.protocol import Refusal
from percore_workers.sources.base import Source

if TYPE_CHECKING:
    from percore_workers.messages import CheckReport, ItemsRequest


@dataclass
class Length:
    """A dimension that may differ from one request to the next."""

    name: str
    axes: list[Axis]
    measured: int
    short: int  # The model takes this size too. It is the measured one if no less is known.


@dataclass
class SingleItems:
    """The source model, run unoptimised on the CPU, with one of its measured items."""

    run: reference.Run
    item: Arrays  # It keeps its batch axes.
    declared: dict[str, Input]
    batch_axes: dict[str, int]
    batch: int = 1
    precision: str = "fp32"
    skip: list[str] = field(default_factory=list)  # The values of these outputs are not compared.
    lengths: list[Length] = field(default_factory=list)

    @classmethod
    def of(cls, source: Source, job: ItemsRequest) -> SingleItems:
        """Read a prepared model, or raise Refusal if it cannot be run here."""
        request, feed = Request(**job["request"]), feeds.load(job["inputs"])
        if not all(isinstance(value, np.ndarray) for value in feed.values()):
            raise Refusal("it has inputs that are not tensors")
        run, model = source.as_reference(feed, request), source.model_inputs(request)
        items = cls(
            run,
            with_rows(feed, job["batch_axes"], [0]),
            {declared.name: declared for declared in model.declared},
            dict(job["batch_axes"]),
            job["batch"],
            job["precision"],
            job["skip"],
        )
        for name, size in job["smallest"].items():
            short = model.settle(replace(request, sizes={**request.sizes, name: size})).feed
            by_sizes: dict[tuple[int, int], list[Axis]] = {}
            for owner, array in feed.items():
                for axis, sizes in enumerate(zip(array.shape, short[owner].shape)):
                    if sizes[0] != sizes[1]:
                        by_sizes.setdefault(sizes, []).append((owner, axis))
            items.lengths += [Length(name, axes, *sizes) for sizes, axes in by_sizes.items()]
        return items

    @cached_property
    def fewest(self) -> int:
        """The items of the smallest call: one, unless the model's batch is fixed."""
        return 1 if self.batch == 1 or self.tried(self.item) is not None else self.batch

    def tried(self, feed: Arrays) -> Arrays | None:
        """Return the outputs of a call, or None if the model fails on it."""
        try:
            return self.run(feed)
        except Exception as error:
            print(f"It does not run on {feeds.describe(feed)}: {error}")
            return None

    def batch_of(self, items: list[Arrays]) -> Arrays:
        """Return the feed that holds some items of one shape."""
        return batched(items, self.batch_axes)

    def alone(self, item: Arrays) -> Arrays:
        """Return the outputs of a call that holds no other item. A fixed batch holds copies."""
        return self.run(self.batch_of([item] * self.fewest))

    def takes(self, item: Arrays) -> bool:
        """Return whether the model runs on an item."""
        return self.tried(self.batch_of([item] * self.fewest)) is not None

    def resized(self, sizes: Sizes, offset: int = 0) -> Arrays:
        """Return an item of other sizes, whose values are the measured one's from `offset` on."""
        item = dict(self.item)
        for (name, axis), size in sizes.items():
            measured = self.item[name].shape[axis]
            item[name] = np.take(item[name], np.arange(offset, offset + size) % measured, axis)
            for other, array in self.item.items():
                if "len" in other.lower() and array.size == 1 and array.item() == measured:
                    item[other] = np.full_like(array, size)
        return item

    def expected(self, item: Arrays) -> Expected:
        """Return an item's answer alone. It raises whatever the model does."""
        outputs, response = reference.repeatable(self.alone, item)
        kept = {n: a for n, a in outputs.items() if a is not None and n not in self.skip}
        has_random = any(array is None for array in outputs.values())
        shapes = {n: a.shape for n, a in (self.alone(item) if has_random else outputs).items()}
        return Expected(kept, shapes, response, self.precision)


@dataclass(frozen=True)
class Expected:
    """An item's answer alone."""

    outputs: Arrays  # It leaves out those that are random or skipped.
    shapes: dict[str, tuple[int, ...]]
    response: reference.Response
    precision: str

    def judge(self, actual: Arrays) -> CheckReport:
        """Compare some outputs with these, as the output check does."""
        moves, precise = self.response.sensitivity, self.response.precise
        return compare.judge(actual, self.outputs, self.precision, moves, precise)


def sizes_of(lengths: list[Length], sizes: list[int]) -> Sizes:
    """Return the size of every axis of some lengths, given one for each length."""
    return {axis: size for length, size in zip(lengths, sizes) for axis in length.axes}


def is_mask(name: str, array: Any) -> bool:
    """Return whether an input may say which positions are padding, by either of its values."""
    return array.ndim > 1 and ("mask" in name.lower() or array.dtype == bool)

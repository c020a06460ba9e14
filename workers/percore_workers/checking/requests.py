"""The jobs `isolation` and `serving`: what a server must know to answer each request rightly."""

from __future__ import annotations

import math
import os
import time
from typing import TYPE_CHECKING, Iterator

import numpy as np

from percore_workers.checking import batching, padding, reference
from percore_workers.checking.single_items import Length, SingleItems, sizes_of
from percore_workers.inputs import feeds, values
from percore_workers.inputs.declared import Axis, is_unnamed
from percore_workers.inputs.padding import Arrays
from percore_workers.inputs.request import Request
from percore_workers.inputs.shapes import Resolved
from percore_workers.sources.base import Source

if TYPE_CHECKING:
    from percore_workers import messages

_LONG = 1025  # Code often treats anything longer than 512 or 1,024 in another way.
# A length is doubled until a call takes this long, since attention's memory grows as its square.
_LONGEST_CALL_S = 0.5
_ALWAYS_TRIED_TOKENS = 1024  # Most tables of positions end below this.
_MOST_TOKENS, _MOST_ELEMENTS = 2**15, 2**22


def isolation(source: Source, job: messages.IsolationRequest) -> messages.IsolationReply:
    """Test whether batching and padding leave each item's outputs as they are alone."""
    model = _runnable(source, job)
    return _untested(model) if isinstance(model, str) else _tested(model)


def serving(source: Source, job: messages.ServingRequest) -> messages.ServingReply:
    """Find the requests that a model takes, and write some to verify its server with."""
    model, examples = _runnable(source, job), _write_examples(source, job)
    reply: messages.ServingReply = {
        "isolation": _untested(model if isinstance(model, str) else ""),
        "lengths": [],
        "tables": {},
        "outputs": [],
        "warms_up": True,
        "probes": [],
    }
    if isinstance(model, str):
        return reply
    others = _other_lengths(model)
    if not model.lengths:  # With sizes, only the dimensions that were measured are ever padded.
        model.lengths, others = others, []
    reply["isolation"] = _tested(model)
    model.lengths += others
    if way := reply["isolation"]["padding"]["way"]:
        model.item = padding.real_masks(model.item, way)
    reply["lengths"] = _length_limits(model)
    reply["tables"] = _tables(model, job["exported"])
    reply["outputs"] = list(model.alone(model.item))
    reply["warms_up"] = model.tried(examples[-1]) is not None
    for number, item in enumerate(_probe_items(model, reply["lengths"], reply["tables"])):
        reply["probes"].append(_write_probe(model, item, reply, job["folder"], f"probe-{number}"))
    return reply


def _runnable(source: Source, job: messages.ItemsRequest) -> SingleItems | str:
    """Return the model, or the reason that it cannot be run here."""
    try:
        model = SingleItems.of(source, job)
        model.alone(model.item)
    except OSError:
        raise
    except Exception as error:
        print(f"It cannot be run on the CPU: {error}")
        return "percore cannot run it unoptimised on the CPU"
    return model


def _tested(model: SingleItems) -> messages.IsolationReply:
    return {"batching": batching.test(model), "padding": padding.test(model)}


def _untested(reason: str) -> messages.IsolationReply:
    return {"batching": {"axes": {}, "fault": None}, "padding": padding.untested(reason)}


def _write_examples(source: Source, job: messages.ServingRequest) -> list[Arrays]:
    """Write a feed like each prepared one, with made-up values in place of any `--inputs`."""
    request, examples = Request(**job["request"]), []
    declared = source.model_inputs(request).declared if request.inputs else []
    private = [d for d in declared if d.container == "tensor" and d.name not in request.values]
    for number, path in enumerate(job["prepared"]):
        feed = feeds.load(path)
        shapes = {d.name: list(feed[d.name].shape) for d in private}
        resolved = Resolved(job["batch"], shapes, job["batch_axes"])
        examples.append({**feed, **values.make_feed(private, resolved, {}, 0)})
        feeds.save(os.path.join(job["folder"], f"example-{number}.npz"), examples[-1])
    return examples


def _tables(model: SingleItems, exported: str | None) -> dict[str, int]:
    """Return the rows of the table that each input indexes. Only a graph shows them for some."""
    declared = list(model.declared.values())
    if exported:
        from percore_workers.sources import onnx_graph

        declared += onnx_graph.inputs(onnx_graph.read(exported))
    return {d.name: d.table_rows for d in declared if d.table_rows}


def _probe_items(
    model: SingleItems, lengths: list[messages.LengthReport], tables: dict[str, int]
) -> Iterator[Arrays]:
    """Yield items that are short, as measured, long, too long, and beyond a table."""
    shortest = sizes_of(model.lengths, [length.short for length in model.lengths])
    yield model.item
    for scale in (1 / 4, -4):
        yield batching.other_item(model.item, scale)
    if model.lengths:
        yield model.resized(shortest, offset=1)
    for length, report in zip(model.lengths, lengths):
        long = min(report["longest"], max(2 * length.measured, _LONG))
        for size in sorted({(length.short + length.measured) // 2 | 1, long}):
            yield model.resized(sizes_of([length], [size]), offset=2)
        if report["is_limit"]:
            yield _of_length(model, length, report["longest"] + 1)
    for name, rows in tables.items():
        if model.item[name].size and rows <= np.iinfo(model.item[name].dtype).max:
            yield {**model.item, name: np.full_like(model.item[name], rows)}


def _write_probe(
    model: SingleItems, item: Arrays, reply: messages.ServingReply, parent: str, name: str
) -> messages.Probe:
    """Write a request of one item, with the model's own answer if it has one."""
    folder, axes = os.path.join(parent, name), reply["isolation"]["batching"]["axes"]
    os.mkdir(folder)
    feeds.save(os.path.join(folder, feeds.FILE), item)

    def answer(feed: Arrays) -> Arrays:
        outputs = model.alone(feed)
        return {**outputs, **{name: outputs[name].take([0], axis) for name, axis in axes.items()}}

    saved = reference.write(answer, item, [], 1, folder) if model.takes(item) else None
    return {"folder": name, "answer": saved}


def _other_lengths(model: SingleItems) -> list[Length]:
    """Return the dynamic dimensions, besides those already known, that take another size."""
    known = {*model.batch_axes.items(), *(a for length in model.lengths for a in length.axes)}
    groups: dict[object, list[Axis]] = {}
    for name, array in model.item.items():
        for axis, (dim, size) in enumerate(zip(model.declared[name].dims, array.shape)):
            if size and not isinstance(dim, int) and (name, axis) not in known:
                groups.setdefault((axis, size) if is_unnamed(dim) else dim, []).append((name, axis))
    lengths = []
    for key, axes in groups.items():
        name, axis = axes[0]
        measured = model.item[name].shape[axis]
        for size in dict.fromkeys([max(1, measured // 8), max(1, measured // 2), 2 * measured]):
            if size != measured and model.takes(model.resized(dict.fromkeys(axes, size))):
                title = key if isinstance(key, str) else f"{name}[{axis}]"
                lengths.append(Length(title, axes, measured, min(size, measured)))
                break
    return lengths


def _length_limits(model: SingleItems) -> list[messages.LengthReport]:
    """Return how far each length may go."""
    longest = [_longest(model, length) for length in model.lengths]
    limited = [length for length, (_, is_limit) in zip(model.lengths, longest) if is_limit]
    corner = sizes_of(limited, [size for size, is_limit in longest if is_limit])
    if len(limited) > 1 and not model.takes(model.resized(corner)):
        # They share one limit, as a query and its document do, so none has its own.
        longest = [(length.measured, False) for length in model.lengths]
    return [
        {"name": length.name, "axes": length.axes, "longest": size, "is_limit": is_limit}
        for length, (size, is_limit) in zip(model.lengths, longest)
    ]


def _longest(model: SingleItems, length: Length) -> tuple[int, bool]:
    """Return the largest size that the model was seen to take, and whether that is its limit."""
    arrays = [model.item[name] for name, _ in length.axes]
    is_text = arrays[0].dtype.kind != "f" and arrays[0].ndim < 3
    most = _MOST_ELEMENTS * length.measured // max(array.size for array in arrays)
    stated = min(model.declared[name].longest or math.inf for name, _ in length.axes)
    good, call_s = length.measured, 0.0
    while good < stated:
        size = int(min(2 * good, stated))  # A model may take only multiples of some size.
        is_costly = call_s > _LONGEST_CALL_S or size > (_MOST_TOKENS if is_text else most)
        if is_costly and not (is_text and good < _ALWAYS_TRIED_TOKENS):
            return good, False
        began = time.monotonic()
        if not model.takes(_of_length(model, length, size)):
            return _bisected(model, length, good, size), True
        good, call_s = size, time.monotonic() - began
    return good, True


def _of_length(model: SingleItems, length: Length, size: int) -> Arrays:
    """Return an item of one size that holds no pad token, which RoBERTa would not count."""
    item = model.resized(sizes_of([length], [size]))
    for name, _ in length.axes:
        if item[name].dtype.kind == "i":
            item[name] = np.full_like(item[name], model.item[name].max())
    return item


def _bisected(model: SingleItems, length: Length, good: int, bad: int) -> int:
    size = good + 1  # The limit is often the power of two that has just run.
    while good + 1 < bad:
        if model.takes(_of_length(model, length, size)):
            good = size
        else:
            bad = size
        size = (good + bad) // 2
    return good

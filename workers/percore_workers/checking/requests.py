"""The jobs `isolation` and `serving`: what a server must know to answer each request rightly."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Iterator

import numpy as np

from percore_workers.checking import batching, limits, padding, reference
from percore_workers.checking.single_items import SingleItems, sizes_of
from percore_workers.inputs import feeds, values
from percore_workers.inputs.padding import Arrays
from percore_workers.inputs.request import Request
from percore_workers.inputs.shapes import Resolved
from percore_workers.sources.base import Source

if TYPE_CHECKING:
    from percore_workers.messages import (
        IsolationReply,
        IsolationRequest,
        ItemsRequest,
        LengthReport,
        Probe,
        ServingReply,
        ServingRequest,
    )

_LONG = 1025  # Code often treats anything longer than 512 or 1,024 in another way.


def isolation(source: Source, job: IsolationRequest) -> IsolationReply:
    """Test whether batching and padding leave each item's outputs as they are alone."""
    model = _runnable(source, job)
    return _untested(model) if isinstance(model, str) else _tested(model)


def serving(source: Source, job: ServingRequest) -> ServingReply:
    """Find the requests that a model takes, and write some to verify its server with."""
    model, examples = _runnable(source, job), _write_examples(source, job)
    reply: ServingReply = {
        "isolation": _untested(model if isinstance(model, str) else ""),
        "lengths": [],
        "tables": {},
        "outputs": [],
        "warms_up": True,
        "probes": [],
    }
    if isinstance(model, str):
        return reply
    others = limits.other_lengths(model)
    if not model.lengths:  # With sizes, only the dimensions that were measured are ever padded.
        model.lengths, others = others, []
    reply["isolation"] = _tested(model)
    model.lengths += others
    if way := reply["isolation"]["padding"]["way"]:
        model.item = padding.real_masks(model.item, way)
    reply["lengths"] = limits.reports(model)
    reply["tables"] = _tables(model, job["exported"])
    reply["outputs"] = list(model.alone(model.item))
    reply["warms_up"] = model.tried(examples[-1]) is not None
    for number, item in enumerate(_probe_items(model, reply["lengths"], reply["tables"])):
        reply["probes"].append(_write_probe(model, item, reply, job["folder"], f"probe-{number}"))
    return reply


def _runnable(source: Source, job: ItemsRequest) -> SingleItems | str:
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


def _tested(model: SingleItems) -> IsolationReply:
    return {"batching": batching.test(model), "padding": padding.test(model)}


def _untested(reason: str) -> IsolationReply:
    return {"batching": {"axes": {}, "fault": None}, "padding": padding.untested(reason)}


def _write_examples(source: Source, job: ServingRequest) -> list[Arrays]:
    """Write a feed like each prepared one, with made-up values in place of any `--inputs`."""
    request, examples = Request(**job["request"]), []
    declared = source.model_inputs(request).declared if request.inputs else []
    private = [d for d in declared if d.container == "tensor" and d.name not in request.values]
    for number, path in enumerate(job["prepared"]):
        feed = feeds.load(path)
        shapes = {d.name: list(feed[d.name].shape) for d in private}
        resolved = Resolved(shapes, job["batch"], job["batch_axes"], {}, True)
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
    model: SingleItems, lengths: list[LengthReport], tables: dict[str, int]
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
            yield limits.of_length(model, length, report["longest"] + 1)
    for name, rows in tables.items():
        if model.item[name].size and rows <= np.iinfo(model.item[name].dtype).max:
            yield {**model.item, name: np.full_like(model.item[name], rows)}


def _write_probe(
    model: SingleItems, item: Arrays, reply: ServingReply, parent: str, name: str
) -> Probe:
    """Write a request of one item, with the model's own answer if it has one."""
    folder, axes = os.path.join(parent, name), reply["isolation"]["batching"]["axes"]
    os.mkdir(folder)
    feeds.save(os.path.join(folder, feeds.FILE), item)

    def answer(feed: Arrays) -> Arrays:
        outputs = model.alone(feed)
        return {**outputs, **{name: outputs[name].take([0], axis) for name, axis in axes.items()}}

    saved = reference.write(answer, item, [], 1, folder) if model.takes(item) else None
    return {"folder": name, "answer": saved}

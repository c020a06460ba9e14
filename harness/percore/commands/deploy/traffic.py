"""The requests for a deployed model: an example for its README, and the measured traffic."""

from __future__ import annotations

import json
import mimetypes
import os
import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from percore.artifacts import request_bodies
from percore.artifacts.prepared import PreparedPart
from percore.commands.deploy.served_model import ServedModel
from percore.commands.deploy.text_requests import TextWriter, body_of, measured_lengths
from percore.errors import UsageError
from percore.measure.servers.traffic import Post
from percore.readers import texts
from percore_workers.deployed import wire
from percore_workers.deployed.manifest import Processing
from percore_workers.inputs import feed_builder, feed_sets, feeds, media, rows
from percore_workers.timing.cycle import spread_order

_MOST_TEXTS = 4096


def example(model: ServedModel) -> dict[str, Any]:
    """Return a request of one item as arrays, for a user to try. Its values are made up."""
    task = model.part.task
    feed = feeds.load(str(model.examples[task.inputs])) if task.inputs else task.sizes
    return _body(model, feed)


def whole_batch(model: ServedModel) -> Post:
    """Return a request of the measured batch, whose right outputs the reference holds."""
    task = model.part.task
    return as_json(model, _body(model, feeds.load(task.inputs) or task.sizes, range(task.batch)))


def as_json(model: ServedModel, body: dict[str, Any]) -> Post:
    """Return the post that gives a model a body."""
    return Post(model.path, json.dumps(body).encode(), {"content-type": "application/json"})


def requests_for(models: list[ServedModel], steps: list[Processing | None]) -> list[list[Post]]:
    """Return requests with the measured mix of sizes. Each has the items of every model.

    They have the form that the README shows first.
    """
    items = [_items(*pair) for pair in zip(models, steps, strict=True)]
    counts = [model.part.spec.per_request for model in models]
    return [
        [
            posts[(request * count + item) % len(posts)]
            for posts, count in zip(items, counts, strict=True)
            for item in range(count)
        ]
        for request in range(max(map(len, items)))
    ]


def _items(model: ServedModel, processing: Processing | None) -> list[Post]:
    """Return a post for each of some items, which together have the measured mix."""
    part, real = model.part, model.real_inputs
    if processing and processing["takes"] != "text":
        return _files(model, processing["takes"])
    if processing and real.lower().endswith(texts.ENDINGS):
        sample, _ = texts.read(real)
        sample = random.Random(0).sample(sample, min(len(sample), _MOST_TEXTS))
        pairs = ([text] if isinstance(text, str) else text for text in sample)
        return [as_json(model, body_of(pair)) for pair in pairs]
    item_is_a_text = dict(part.model.batch_axes).get("input_ids") == 0
    writer = TextWriter(processing) if processing and item_is_a_text else None
    if real and part.task.inputs:
        bodies = (_real_body(model, feed, row, writer) for feed, row in _real_rows(part))
        return _while_they_fit(as_json(model, body) for body in bodies)
    if writer and (made_up := writer.of_lengths(measured_lengths(part))):
        return [as_json(model, body) for body in made_up]
    if not (part.calls and part.spec.sizes):
        return [as_json(model, _body(model, feeds.load(part.task.inputs)))]
    posts = [as_json(model, _body(model, feed)) for feed in _feed_of_each_shape(part)]
    return [posts[index] for index in spread_order(part.calls.shapes.of_items, [0] * len(posts))]


def _while_they_fit(posts: Iterable[Post]) -> list[Post]:
    """Return the first posts, up to the most that the client holds."""
    kept, size = [], 0
    for post in posts:
        kept.append(post)
        if (size := size + len(post.body or b"")) > request_bodies.MOST_BYTES:
            break
    return kept


def _real_body(
    model: ServedModel, feed: dict[str, Any], row: int, writer: TextWriter | None
) -> dict[str, Any]:
    """Return a row as the text that gives its tokens, or else as arrays."""
    if writer:
        ids = feed["input_ids"][row]
        # A server that pads will put this padding back.
        if model.requests and model.requests["padding"] and "attention_mask" in feed:
            ids = ids[feed["attention_mask"][row] != 0]
        if text := writer.of_ids(ids.tolist()):
            return text
    return _body(model, feed, [row])


def _real_rows(part: PreparedPart) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield each of the user's rows as a feed and its place there, as work may depend on values.

    However early this is stopped, the rows so far have the mix of sizes that all of them have.
    """
    if not part.task.details.get("has_rows"):
        feed = feeds.load(part.task.inputs)
        yield from ((feed, row) for row in range(part.task.batch))
        return
    real = rows.load(os.path.dirname(part.task.real_inputs or ""))
    shapes, examples = [list(part.task.sizes.values())], [feeds.load(part.task.inputs)]
    if part.calls and part.spec.sizes:
        shapes, examples = part.calls.shapes.shapes, _feed_of_each_shape(part)
    row_shapes = feed_builder.smallest_shapes(real, shapes)
    shuffled = np.random.default_rng(0).permutation(count := len(row_shapes))
    by_size = shuffled[np.argsort(row_shapes[shuffled], kind="stable")]
    for row in by_size[list(dict.fromkeys(spread_order([1 / count] * count, [0] * count)))]:
        example, arrays = examples[row_shapes[row]], real.batch([row], shapes[row_shapes[row]])
        names = (name for name in real.varying if name in example)
        yield example | {n: feed_builder.converted(arrays[n], example[n].dtype) for n in names}, 0


def _files(model: ServedModel, kind: str) -> list[Post]:
    """Return the measured images or recordings. Made-up ones would cost less or more to decode."""
    if not (files := media.files_in(model.real_inputs)):
        raise UsageError(
            f"the server decodes {kind} files, at a cost that depends on them, and the model was "
            "measured without any. The folder is written; to verify it, repeat this command with "
            "a folder of your own files as --request, or measure again with that as --inputs"
        )
    kinds = {file: mimetypes.guess_type(file)[0] for file in files}
    return [
        Post(model.path, Path(file).read_bytes(), {"content-type": kind} if kind else {})
        for file, kind in kinds.items()
    ]


def _feed_of_each_shape(part: PreparedPart) -> list[dict[str, Any]]:
    assert part.calls and part.spec.sizes
    if part.calls.feeds:
        return [first for first, *_ in feed_sets.load(part.calls.feeds, part.task.inputs)[0]]
    dimensions = part.spec.sizes.dimensions
    return [dict(zip(dimensions, shape, strict=True)) for shape in part.calls.shapes.shapes]


def _body(model: ServedModel, feed: dict[str, Any], items: Sequence[int] = (0,)) -> dict[str, Any]:
    """Return a request for some items of a feed."""
    if not model.part.task.inputs:
        return {"items": len(items), "sizes": feed}
    taken = {
        name: np.take(feed[name], items, axis, mode="wrap")
        for name, axis in model.part.model.batch_axes
    }
    return {"inputs": {name: wire.packed(array) for name, array in (feed | taken).items()}}

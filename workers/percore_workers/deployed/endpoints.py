"""Turns the bodies of requests into a model's items, and its outputs into answers."""

from __future__ import annotations

import base64
import codecs
import json
import time
from dataclasses import dataclass, field
from typing import Any, Callable

import numpy as np
import orjson

from percore_workers.deployed import models, processors, wire
from percore_workers.deployed.frames import Answer
from percore_workers.deployed.manifest import EMBEDDINGS, PREDICT, RERANK
from percore_workers.deployed.padding import BadRequest
from percore_workers.deployed.request_queue import error
from percore_workers.inputs.padding import Arrays

_MOST_ANSWER_BYTES = 64 * 2**20  # One batch may have more.


@dataclass
class ParsedRequest:
    """A request's items, and how to answer it; or else its refusal."""

    # The items of a group have one shape, and their outputs are joined.
    groups: list[list[Any]] = field(default_factory=list)
    respond: Callable[[list[Arrays], dict[str, Any]], Any] | None = None
    refusal: Answer | None = None

    @property
    def item_count(self) -> int:
        """The number of its items."""
        return sum(map(len, self.groups))


class Endpoint:
    """One model's routes. Arrays go straight to the model, and all else through `handler.py`."""

    def __init__(self, model: models.Model, handler: dict[str, Any], worker: int) -> None:
        self.model, self._worker = model, worker
        self._preprocess, self._postprocess = handler["preprocess"], handler["postprocess"]
        self._processor = processors.for_model(model)
        self._parsers = {PREDICT: self._predict, EMBEDDINGS: self._embeddings, RERANK: self._rerank}

    def parse(self, route: str, body: bytes) -> ParsedRequest:
        """Return a request's items. No request may end the worker, so this never raises."""
        try:
            request = _json_object(body)
            if request is None and not (route == PREDICT and body and body[:1] not in b'["'):
                raise BadRequest("the body must be a JSON object", 422)
            return self._parsers[route](body if request is None else request)
        except BadRequest as fault:
            return ParsedRequest(refusal=error(fault.status, str(fault)))
        except Exception as fault:
            models.log_failure("a request could not be read", fault)
            return ParsedRequest(refusal=error(400, f"{type(fault).__name__}: {fault}"[:500]))

    def answer(self, stream: int, requests: list[ParsedRequest], calls: list[int]) -> list[Answer]:
        """Run some requests together, and add the number of items in each call to `calls`."""
        began = time.monotonic()
        groups = [group for request in requests for group in request.groups]
        try:
            outputs = models.answer_each(self.model, stream, groups, calls)
        except BadRequest as fault:
            if len(requests) == 1:
                return [error(fault.status, str(fault))]
            outputs = []
        if groups and not outputs:  # Each may fit alone.
            return [self.answer(stream, [request], calls)[0] for request in requests]
        about = {"worker": self._worker, "call_ms": (time.monotonic() - began) * 1e3}
        if None in outputs:
            self.model.check_working(stream)
        in_order, batch = iter(outputs), self.model.entry["batch"]
        return [
            _answer(request, [next(in_order) for _ in request.groups], about, batch)
            for request in requests
        ]

    def _predict(self, request: Any) -> ParsedRequest:
        name, takes_arrays = self.model.entry["name"], bool(self.model.entry["requests"])
        if isinstance(request, bytes) and not takes_arrays:
            raise BadRequest("the body must be a JSON object", 422)
        inputs = None if isinstance(request, bytes) else request.get("inputs")
        if takes_arrays and not isinstance(inputs, dict):
            return self._through_handler(request, lambda answer, _, about: _with(about, answer))
        if request.get("model", name) != name:
            raise BadRequest(f'give "model" as one of {[name]}')
        inputs = inputs if isinstance(inputs, dict) else {}
        arrays = {name: wire.unpacked(value) for name, value in inputs.items()}
        is_packed = any(isinstance(value, dict) for value in inputs.values())

        def respond(outputs: list[Arrays], about: dict[str, Any]) -> Any:
            if is_packed:
                return {**about, "outputs": {n: wire.packed(a) for n, a in outputs[0].items()}}
            return {**about, "outputs": outputs[0]}

        return ParsedRequest([self.model.items_of({**request, "inputs": arrays})], respond)

    def _embeddings(self, request: dict[str, Any]) -> ParsedRequest:
        """Parse OpenAI's request for embeddings."""
        texts, form = request.get("input"), request.get("encoding_format") or "float"
        texts = [texts] if isinstance(texts, str) else texts
        if not processors.are_texts(texts):
            # Clients such as LangChain's send OpenAI's ids, which mean other words to this model.
            raise BadRequest(
                'give "input" as a text or a list of texts, and not as token ids '
                "(in LangChain, set check_embedding_ctx_length=False)"
            )
        if form not in ("float", "base64"):
            raise BadRequest('give "encoding_format" as "float" or "base64"')

        def respond(answer: dict[str, Any], inputs: list[Arrays], _: object) -> Any:
            vectors = [np.asarray(vector, "<f4") for vector in answer["outputs"]["embedding"]]
            if request.get("dimensions") not in (None, len(vectors[0])):
                raise BadRequest(f'the embeddings have {len(vectors[0])} "dimensions"')
            encoded: list[Any] = vectors
            if form == "base64":
                encoded = [base64.b64encode(vector.tobytes()).decode() for vector in vectors]
            tokens = sum(np.size(feed["input_ids"]) for feed in inputs)
            return {
                "object": "list",
                "model": self.model.entry["name"],
                "data": [
                    {"object": "embedding", "index": index, "embedding": vector}
                    for index, vector in enumerate(encoded)
                ],
                "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            }

        return self._through_handler({"text": texts}, respond)

    def _rerank(self, request: dict[str, Any]) -> ParsedRequest:
        """Parse a request to score some texts for a query. The answer has the best first."""
        query, texts = request.get("query"), request.get("texts")
        if not (isinstance(query, str) and isinstance(texts, list) and processors.are_texts(texts)):
            raise BadRequest('send {"query": TEXT, "texts": [TEXT, ...]}')

        def respond(answer: dict[str, Any], *_: object) -> Any:
            scores = [labels[0]["score"] for labels in answer["labels"]]
            ranking = sorted(range(len(scores)), key=lambda index: -scores[index])
            return [{"index": index, "score": scores[index]} for index in ranking]

        return self._through_handler({"text": [query] * len(texts), "text_pair": texts}, respond)

    def _through_handler(self, request: Any, reword: Callable[..., Any]) -> ParsedRequest:
        inputs = self._preprocess(request, self._processor)
        is_list = isinstance(inputs, list)
        groups = [self.model.items_of({"inputs": f}) for f in (inputs if is_list else [inputs])]
        models.check_item_count(sum(map(len, groups)), self.model.entry)

        def respond(outputs: list[Arrays], about: dict[str, Any]) -> Any:
            shaped = outputs if is_list else outputs[0]
            answer = self._postprocess(shaped, inputs, request, self._processor)
            return reword(answer, inputs, about)

        return ParsedRequest(groups, respond)


def _with(about: dict[str, Any], answer: Any) -> Any:
    return {**about, **answer} if isinstance(answer, dict) else answer


def _answer(
    request: ParsedRequest, outputs: list[Any], about: dict[str, Any], batch: int
) -> Answer:
    if request.refusal:
        return request.refusal
    if None in outputs:
        return error(422, models.FAILED)
    assert request.respond
    try:
        answer = request.respond(outputs, about)
        body = orjson.dumps(answer, _serialisable, orjson.OPT_NON_STR_KEYS)
        if len(body) > _MOST_ANSWER_BYTES and request.item_count > batch:
            raise models.too_large("the answer", _MOST_ANSWER_BYTES)
        return 200, body
    except BadRequest as fault:
        return error(fault.status, str(fault))
    except Exception as fault:
        models.log_failure("postprocess failed", fault)
        return error(500, "postprocess, in handler.py, failed; see the server's log")


def _json_object(body: bytes) -> dict[str, Any] | None:
    """Return a body's object, or None if it is no JSON object and may be a file."""
    try:
        request = orjson.loads(body)
    except ValueError:
        if not body[:64].lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith(b"{"):
            return None
        try:  # Python's own parser also takes a byte order mark, and a bare NaN.
            request = json.loads(body)
        except (ValueError, RecursionError) as fault:
            raise BadRequest(f"the body is not JSON: {fault}", 422) from None
    return request if isinstance(request, dict) else None


def _serialisable(value: Any) -> Any:
    if not isinstance(value, (np.ndarray, np.generic)):
        raise TypeError
    if value.dtype == np.float32 and value.ndim and value.size and np.isfinite(value).all():
        array = np.ascontiguousarray(value)
        return orjson.Fragment(orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY))
    return wire.listed(np.asarray(value))

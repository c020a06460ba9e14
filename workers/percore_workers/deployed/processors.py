"""What `handler.py` does until it is edited: the steps before and after an `hf:` model."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from percore_workers.deployed import models
from percore_workers.deployed.manifest import Processing
from percore_workers.deployed.padding import BadRequest
from percore_workers.inputs import media
from percore_workers.inputs.padding import Arrays
from percore_workers.inputs.pooling import ACTIVATIONS, normalised, pooled, through_dense_layer
from percore_workers.protocol import Refusal

TOKENIZER = "tokenizer.json"
_TOP_LABELS = 5
_CHARACTERS_A_TOKEN = 16  # English has about four.
_MOST_CHARACTERS = 2**18  # A model whose tokens need more may have more.


def are_texts(value: Any) -> bool:
    """Return whether a value is a list of one text or more."""
    return isinstance(value, list) and set(map(type, value)) == {str}


class Processor:
    """The `model` that the functions of `handler.py` are given. This one takes only arrays."""

    def __init__(self, model: models.Model) -> None:
        self.name, self._entry = model.entry["name"], model.entry

    def preprocess(self, request: Any) -> Arrays | list[Arrays]:
        """Return the inputs for a request: one set, or a list of them for a list of texts."""
        status = 422 if isinstance(request, bytes) else 400
        raise BadRequest('send {"inputs": {NAME: ARRAY, ...}}, or edit handler.py', status)

    def postprocess(self, outputs: Any, inputs: Any) -> dict[str, Any]:
        """Return the answer. For a list of inputs, each of its values is a list."""
        if not isinstance(outputs, list):
            return self._answer(outputs, inputs)
        answers = list(map(self._answer, outputs, inputs))
        names = answers[0]["outputs"]
        joined: dict[str, Any] = {"outputs": {n: [a["outputs"][n] for a in answers] for n in names}}
        if "labels" in answers[0]:
            joined["labels"] = [answer["labels"] for answer in answers]
        return joined

    def _answer(self, outputs: Arrays, inputs: Arrays) -> dict[str, Any]:
        return {"outputs": outputs}


class _HubProcessor(Processor):
    """Gives an item's embedding, its labels, or else its outputs."""

    def __init__(self, model: models.DeployedModel, processing: Processing) -> None:
        super().__init__(model)
        self._processing, self._input_names = processing, model.input_names
        requests = self._entry["requests"]
        self._pads_at_start = bool(
            requests and requests["padding"] and requests["padding"]["at_start"]
        )
        self._layers = [
            dict(np.load(os.path.join(processing["folder"], step["file"]))) if step["file"] else {}
            for step in processing["steps"]
        ]

    def _answer(self, outputs: Arrays, inputs: Arrays) -> dict[str, Any]:
        processing = self._processing
        if not (name := processing["output"]):
            return {"outputs": outputs}
        [values] = outputs[name].astype(np.float32, copy=False)
        if processing["labels"]:
            return {"outputs": {name: values}, "labels": self._labels(values)}
        if processing["pooling"]:
            # A model of a fixed length also gives states for the padding.
            count = np.shape(inputs["input_ids"])[-1]
            states = values[-count:] if self._pads_at_start else values[:count]
            values = pooled(processing["pooling"], states)
        for step, layer in zip(processing["steps"], self._layers):
            if layer:
                values = through_dense_layer(layer, step["name"], values)
            else:
                values = normalised(values)
        return {"outputs": {processing["vector"]: values.astype(np.float32, copy=False)}}

    def _labels(self, logits: Any) -> list[dict[str, Any]]:
        """Return the likeliest labels, or all of them if they do not exclude each other."""
        activation = self._processing["activation"]
        scores = ACTIVATIONS[activation](logits.astype(np.float64))
        best = np.argsort(-scores, kind="stable")[
            : _TOP_LABELS if activation == "softmax" else None
        ]
        return [{"label": self._processing["labels"][i], "score": float(scores[i])} for i in best]


class TextProcessor(_HubProcessor):
    """Takes a text or a list of them, each perhaps with a second as its pair."""

    def __init__(self, model: models.DeployedModel, processing: Processing) -> None:
        from tokenizers import Tokenizer

        super().__init__(model, processing)
        self._tokenizer = Tokenizer.from_file(os.path.join(processing["folder"], TOKENIZER))

    def preprocess(self, request: Any) -> Arrays | list[Arrays]:
        if isinstance(request, bytes):
            raise BadRequest('send JSON, as in {"text": "Hello"}', 422)
        text, pair = request.get("text"), request.get("text_pair")
        if isinstance(text, str) and (pair is None or isinstance(pair, str)):
            return self._tokenized(text, pair)
        if not are_texts(text) or not (
            pair is None or (are_texts(pair) and len(pair) == len(text))
        ):
            raise BadRequest('give "text" as a text or a list of texts, and any "text_pair" alike')
        models.check_item_count(len(text), self._entry)
        return list(map(self._tokenized, text, pair or [None] * len(text)))

    def _tokenized(self, text: str, pair: str | None) -> Arrays:
        texts = [self._processing["prompt"] + text, *([] if pair is None else [pair])]
        encoding = self._tokenizer.encode(*map(self._shortened, texts))
        arrays = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        return {name: np.array([arrays[name]], np.int64) for name in self._input_names}

    def _shortened(self, text: str) -> str:
        """Cut off what truncation would, since tokenizing takes a hundred times a text's memory."""
        truncation = self._tokenizer.truncation
        length = _CHARACTERS_A_TOKEN * truncation["max_length"]
        most = max(_MOST_CHARACTERS, 4 * length)
        while length < len(text):
            kept = text[-length:] if truncation["direction"] == "left" else text[:length]
            # The word that was cut must lie well beyond the tokens that are kept.
            if len(self._tokenizer.encode(kept).overflowing) > 1:
                return kept
            if length == most:
                raise BadRequest(f"a text has over {most:,} characters, with hardly any words", 413)
            length = min(4 * length, most)
        return text


class MediaProcessor(_HubProcessor):
    """Takes an image or a recording as the whole body."""

    def __init__(self, model: models.DeployedModel, processing: Processing) -> None:
        super().__init__(model, processing)
        self._reader = media.MediaReader(
            processing["folder"], processing["takes"], model.input_names
        )

    def preprocess(self, request: Any) -> Arrays | list[Arrays]:
        advice = f"send the {self._processing['takes']} file as the body: curl --data-binary @FILE"
        if not isinstance(request, bytes) or request.startswith(b"--"):  # The latter is a form.
            raise BadRequest(advice)
        try:
            return self._reader.read(request)
        except Refusal as fault:
            raise BadRequest(
                str(fault), 413 if isinstance(fault, media.TooLarge) else 400
            ) from None


def for_model(model: models.Model) -> Processor:
    """Return the processor that the folder has for a model."""
    if not (processing := model.entry["processing"]):
        return Processor(model)
    assert isinstance(model, models.DeployedModel)
    return (TextProcessor if processing["takes"] == "text" else MediaProcessor)(model, processing)

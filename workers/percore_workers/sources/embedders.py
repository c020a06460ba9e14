"""Reads from a sentence-transformers model's own files how its embeddings are made."""

from __future__ import annotations

import importlib.util
from functools import partial
from typing import Any, Callable

import numpy as np

from percore_workers.inputs.pooling import (
    ACTIVATIONS,
    POOLING,
    normalised,
    pooled,
    through_dense_layer,
)
from percore_workers.protocol import Refusal
from percore_workers.sources import hub

_OLDER_POOLING_NAMES = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens"}
_OLDER_POOLING_NAMES["weightedmean"] = "weightedmean_tokens"


def embedding_function(repository: str | None) -> Callable[[Any], Any]:
    """Return the steps in a model's `modules.json` as one function. With none, it is the mean."""
    if not (repository and (embedder := hub.embedder_of(repository))):
        return POOLING["mean"]
    steps: list[Callable[[Any], Any]] = []
    for module in hub.optional_json(embedder, "modules.json")[1:]:
        kind, path = module["type"].rpartition(".")[2], module["path"]
        config = hub.optional_json(embedder, f"{path}/config.json")
        if kind == "Pooling":
            steps.append(partial(pooled, pooling_modes(config)))
        elif kind == "Dense" and not config.get("use_residual"):
            name = activation(config.get("activation_function", "Tanh"))
            steps.append(partial(through_dense_layer, dense_layer(embedder, path), name))
        elif kind == "Normalize":
            steps.append(normalised)
        else:
            raise Refusal(f"percore cannot reproduce the {kind} step in its modules.json")

    def embed(values: Any) -> Any:
        for step in steps or [POOLING["mean"]]:
            values = step(values)
        return values

    return embed


def pooling_modes(config: dict[str, Any]) -> list[str]:
    """Return the ways of pooling that the configuration of a Pooling step names."""
    stated = config.get("pooling_mode") or [
        mode
        for mode in POOLING
        if config.get(f"pooling_mode_{_OLDER_POOLING_NAMES.get(mode, mode)}")
    ]
    modes = [stated] if isinstance(stated, str) else stated
    if not modes or set(modes) - set(POOLING):
        raise Refusal(f"percore cannot reproduce its pooling, {modes}")
    return modes


def activation(torch_class: str) -> str:
    """Return the key of `ACTIVATIONS` for one of torch's classes."""
    if (name := torch_class.rpartition(".")[2].lower()) not in ACTIVATIONS:
        raise Refusal(f"percore cannot reproduce its activation, {torch_class}")
    return name


def dense_layer(embedder: str, path: str) -> dict[str, Any]:
    """Return the `weight` and the `bias` of a Dense step."""
    file = hub.optional_file(embedder, f"{path}/model.safetensors")
    if not (file and importlib.util.find_spec("safetensors")):
        raise Refusal(f"its Dense step needs {path}/model.safetensors, and the package safetensors")
    from safetensors.numpy import load_file

    weights = load_file(file)
    return {"weight": weights["linear.weight"], "bias": weights.get("linear.bias", np.float32(0))}

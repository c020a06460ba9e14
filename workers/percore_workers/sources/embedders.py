"""How a sentence-transformers model turns the states of a text's tokens into its embedding."""

from __future__ import annotations

import importlib.util
from functools import partial
from typing import Any, Callable

import numpy as np

from percore_workers.protocol import Refusal
from percore_workers.sources import hub

# These are the ways of pooling the states, which are the rows.
POOLING: dict[str, Callable[[Any], Any]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, np.arange(1, len(states) + 1)),
    "lasttoken": lambda states: states[-1],
}
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "identity": lambda values: values,
    "tanh": np.tanh,
    "sigmoid": lambda values: np.exp(-np.logaddexp(0, -values)),
    "softmax": lambda values: np.exp(values - np.logaddexp.reduce(values)),
}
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


def pooled(modes: list[str], states: Any) -> Any:
    """Return a text's states pooled in each of some ways, end to end."""
    return np.concatenate([POOLING[mode](states) for mode in modes])


def through_dense_layer(layer: dict[str, Any], activation_name: str, values: Any) -> Any:
    """Return what a Dense step makes of an embedding."""
    return ACTIVATIONS[activation_name](layer["weight"] @ values + layer["bias"])


def normalised(values: Any) -> Any:
    """Return an embedding scaled to a length of 1."""
    return values / max(float(np.linalg.norm(values)), 1e-12)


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

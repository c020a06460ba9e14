"""The steps that turn the states of a text's tokens into its embedding."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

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


def pooled(modes: list[str], states: Any) -> Any:
    """Return a text's states pooled in each of some ways, end to end."""
    return np.concatenate([POOLING[mode](states) for mode in modes])


def through_dense_layer(layer: dict[str, Any], activation_name: str, values: Any) -> Any:
    """Return what a Dense step makes of an embedding."""
    return ACTIVATIONS[activation_name](layer["weight"] @ values + layer["bias"])


def normalised(values: Any) -> Any:
    """Return an embedding scaled to a length of 1."""
    return values / max(float(np.linalg.norm(values)), 1e-12)

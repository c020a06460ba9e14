"""Keeps a model's inputs on disk, in a form that any numpy reads without unpickling."""

from __future__ import annotations

import json
import zipfile
from typing import Any

import numpy as np

from percore_workers.protocol import Refusal

FILE = "inputs.npz"


def save(path: str, feed: dict[str, Any]) -> None:
    """Write a feed, whose values are arrays, lists of arrays (ONNX sequences) or dicts (maps)."""
    arrays: list[Any] = []
    index = []
    for name, value in feed.items():
        if isinstance(value, dict):
            kind, parts = "map", [list(value), list(value.values())]
        else:
            kind, parts = ("sequence", value) if isinstance(value, list) else ("tensor", [value])
        index.append([name, kind, len(parts)])
        arrays += [np.asarray(part) for part in parts]
    np.savez(
        path,
        *(array.astype(str) if array.dtype == object else array for array in arrays),
        index=json.dumps(index),
    )


def load(path: str | None) -> dict[str, Any]:
    """Read a feed that `save` wrote, as values by input name. With no path, the feed is empty.

    numpy has no bfloat16 or float8, so such inputs are unsigned integers that hold their bits.
    """
    feed: dict[str, Any] = {}
    if path is None:
        return feed
    with np.load(path) as file:
        arrays = (file[f"arr_{i}"] for i in range(len(file.files) - 1))
        for name, kind, count in json.loads(str(file["index"])):
            parts = [for_runtimes(next(arrays)) for _ in range(count)]
            if kind == "map":
                feed[name] = dict(zip(parts[0].tolist(), parts[1].tolist()))
            else:
                feed[name] = parts if kind == "sequence" else parts[0]
    return feed


def for_runtimes(array: Any) -> Any:
    """Return an array as runtimes take it, with any text as Python's own strings."""
    return array.astype(object) if array.dtype.kind == "U" else array


def load_users(path: str) -> dict[str, Any]:
    """Return the arrays of an `--inputs` file by name, or raise Refusal if it cannot be read."""
    try:
        if not zipfile.is_zipfile(path):
            raise ValueError("it is not an .npz archive")
        with np.load(path) as file:
            return {name: np.asarray(file[name]) for name in file.files}
    except Exception as error:
        raise Refusal(
            f"cannot read the inputs in {path}: {error}. "
            "Write it with numpy.savez(path, NAME=array, ...), without object arrays"
        ) from error


def describe(feed: dict[str, Any]) -> str:
    """Return each input's name, shape and type, for a message."""
    return ", ".join(
        f"{name} {'x'.join(map(str, value.shape)) or 'scalar'} {value.dtype}"
        if isinstance(value, np.ndarray)
        else name
        for name, value in feed.items()
    )

"""Keeps the inputs of many calls in one file, which the workers of a trial map and so share."""

from __future__ import annotations

import json
import os
from typing import Any, BinaryIO

import numpy as np

from percore_workers.inputs import feeds

_DATA, _INDEX = "feeds.bin", "feeds.json"
_ALIGNMENT, _PAGE = 64, 4096


class Writer:
    """Writes feeds one at a time, each for one shape. Always call `close`."""

    def __init__(self, folder: str, shapes: int) -> None:
        self._folder = folder
        self._data: BinaryIO = open(os.path.join(folder, _DATA), "wb")  # noqa: SIM115
        self._data.write(bytes(_ALIGNMENT))  # An empty file cannot be mapped.
        self._index: list[list[dict[str, Any]]] = [[] for _ in range(shapes)]
        self._least_calls = [0] * shapes

    @property
    def bytes(self) -> int:
        """How much has been written."""
        return self._data.tell()

    def has(self, shape: int) -> bool:
        """Return whether a shape has a feed."""
        return bool(self._index[shape])

    def add(self, shape: int, feed: dict[str, Any], must_run: bool = False) -> None:
        """Add a feed. It may leave out what is the same as in its shape's first feed."""
        layout = {}
        for name, value in feed.items():
            if isinstance(value, np.ndarray):  # Sequences and maps come from the prepared inputs.
                array = value.astype(str) if value.dtype == object else value
                layout[name] = [array.dtype.str, array.shape, self.bytes]
                self._data.write(array.tobytes() + bytes(-array.nbytes % _ALIGNMENT))
        self._index[shape].append(layout)
        if must_run:
            self._least_calls[shape] += 1

    def close(self) -> None:
        """Finish the files."""
        self._data.close()
        with open(os.path.join(self._folder, _INDEX), "w") as file:
            json.dump([self._index, self._least_calls], file)


def load(folder: str, prepared: str | None) -> tuple[list[list[dict[str, Any]]], list[int]]:
    """Return each shape's feeds, and the number of calls it needs to use all its real rows."""
    with open(os.path.join(folder, _INDEX)) as file:
        index, least_calls = json.load(file)
    data = np.memmap(os.path.join(folder, _DATA), np.uint8, "c")
    data[::_PAGE].sum()  # Otherwise the first call on each feed would wait for its pages.
    common = feeds.load(prepared)

    def feed(layout: dict[str, Any]) -> dict[str, Any]:
        return {
            name: feeds.for_runtimes(np.ndarray(shape, dtype, data, offset))
            for name, (dtype, shape, offset) in layout.items()
        }

    by_shape = []
    for layouts in index:
        first = {**common, **feed(layouts[0])}
        by_shape.append([first, *({**first, **feed(layout)} for layout in layouts[1:])])
    return by_shape, least_calls

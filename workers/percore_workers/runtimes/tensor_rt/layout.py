"""Lays tensors out in padded buffers, and counts an engine's layers. It imports no TensorRT."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

_FREE = ("NoOp", "Constant", "shape_call")


@dataclass(frozen=True)
class TensorLayout:
    """Where a tensor's values lie in its buffer.

    Formats such as CHW16 group `components` of one axis into vectors, which the strides count.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    axis: int = -1
    components: int = 1

    @property
    def elements(self) -> int:
        """The buffer's length. It exceeds the tensor's size if channels or rows are padded."""
        spans = [extent * stride for extent, stride in zip(self._extents, self.strides)]
        return max([1, *spans]) * self.components

    def pack(self, array: Any, buffer: Any) -> None:
        """Write an array into a flat buffer in this layout, with zeros as the padding."""
        buffer[:] = 0
        for lane in range(self.components):
            values = array[self._lane(lane)]
            self._view(buffer, lane, values.shape)[...] = values

    def unpack(self, buffer: Any) -> Any:
        """Return the array that a flat buffer in this layout holds."""
        array = np.empty(self.shape, buffer.dtype)
        for lane in range(self.components):
            array[self._lane(lane)] = self._view(buffer, lane, array[self._lane(lane)].shape)
        return array

    @property
    def _extents(self) -> list[int]:
        return [-(-n // self.components) if i == self.axis else n for i, n in enumerate(self.shape)]

    def _lane(self, lane: int) -> tuple[Any, ...]:
        if self.axis < 0:
            return (...,)
        return (*[slice(None)] * self.axis, slice(lane, None, self.components))

    def _view(self, buffer: Any, lane: int, shape: tuple[int, ...]) -> Any:
        steps = [stride * self.components * buffer.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(buffer[lane:], shape, steps)


def count_layers(information: str) -> dict[str, int] | None:
    """Count an engine's `dla`, `reformat` and `gpu` layers, from the inspector's JSON.

    Returns None if the engine was built to record only names. Names cannot tell: GPU nodes and
    reformats are called ForeignNode too.
    """
    layers = json.loads(information).get("Layers", [])
    if not layers or not all(isinstance(layer, dict) and "LayerType" in layer for layer in layers):
        return None
    kinds = Counter(layer["LayerType"] for layer in layers if layer["LayerType"] not in _FREE)
    dla, reformat = kinds.pop("DLA", 0), kinds.pop("Reformat", 0)
    return {"dla": dla, "reformat": reformat, "gpu": sum(kinds.values())}

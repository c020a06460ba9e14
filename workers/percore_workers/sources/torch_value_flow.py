"""Finds the inputs of a torch module whose values, and not only shapes, decide how much it does."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from typing import Any, Iterator

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

# torch tags the other operators that give Python a value, or whose output's size depends on one.
_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_UNTAGGED = {"nms", "_pack_padded_sequence"}
_MASKS = (torch.bool, torch.uint8)
# These use their first argument's values without running any operator.
_READS_VALUES = {"tolist", "numpy", "__array__", "cond"}
_READS_ONLY_SHAPES = re.compile(r"(empty|zeros|ones|full|rand|randn)_like|new_\w+")
# A check for overflow comes out the same for any sound input.
_CHECKS = {"isnan", "isinf", "isfinite"}


@contextlib.contextmanager
def tracing(inputs: dict[str, Any], deciding: set[str]) -> Iterator[None]:
    """Add to `deciding` the inputs whose values reach a size or Python code while it is open."""
    flow = _Flow(deciding)
    for name, tensor in inputs.items():
        flow.sources[_memory(tensor)].add(name)
    with _Functions(flow), flow:
        yield


class _Flow(TorchDispatchMode):
    """Follows the inputs through each operator. Views share their memory, and so their sources."""

    def __init__(self, deciding: set[str]) -> None:
        super().__init__()
        self.deciding = deciding
        self.sources: dict[object, set[str]] = defaultdict(set)

    def sources_of(self, values: Any) -> set[str]:
        return {name for tensor in _tensors(values) for name in self.sources[_memory(tensor)]}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        sources = self.sources_of([args, kwargs])
        if name in ("index", "masked_select"):  # Only a mask sets the size, and no list of indices.
            masks = [index for index in _tensors(args[1]) if index.dtype in _MASKS]
            self.deciding |= self.sources_of(masks)
        elif name in _UNTAGGED or _TAGS.intersection(func.tags):
            self.deciding |= sources
        if not _READS_ONLY_SHAPES.fullmatch(name):
            for tensor in _tensors(result):
                self.sources[_memory(tensor)] |= sources
        return result


class _Functions(TorchFunctionMode):
    """Watches the calls from Python that no single operator stands for."""

    def __init__(self, flow: _Flow) -> None:
        super().__init__()
        self._flow = flow

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _READS_VALUES:
            self._flow.deciding |= self._flow.sources_of(args[:1])
        deciding = set(self._flow.deciding)
        result = func(*args, **(kwargs or {}))
        if name == "one_hot" and (*args[1:], (kwargs or {}).get("num_classes", -1))[0] != -1:
            self._flow.deciding &= deciding  # It has read the values only to check their range.
        if name in _CHECKS:
            self._flow.sources[_memory(result)].clear()
        return result


def _tensors(values: Any) -> list[Any]:
    return [value for value in tree_flatten(values)[0] if isinstance(value, torch.Tensor)]


def _memory(tensor: Any) -> object:
    """Return a key for a tensor's memory, which no later tensor will be given."""
    is_dense = tensor.layout == torch.strided
    return StorageWeakRef(tensor.untyped_storage()) if is_dense else tensor.layout

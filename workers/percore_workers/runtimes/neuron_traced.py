"""Files traced by Neuron's XLA product: what they take, and where their parts run."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from typing import Any, Iterator

_SIGNATURE = "signature.json"
# These only pass tensors along, or view them in another shape.
_NO_ARITHMETIC = frozenset(
    f"aten::{name}"
    for name in (
        "__getitem__ alias append contiguous detach expand flatten list narrow permute reshape "
        "select slice squeeze t transpose unsqueeze view"
    ).split()
)


@dataclass(frozen=True)
class Signature:
    """What a traced file takes and gives. It holds no values, so it serves any inputs."""

    input_types: dict[str, str]  # torch's name for each input's type, in the order of the call.
    outputs: list[str]

    def save(self, folder: str) -> None:
        """Write the signature into an artifact's folder."""
        with open(os.path.join(folder, _SIGNATURE), "w") as file:
            json.dump(asdict(self), file)

    @classmethod
    def load(cls, folder: str) -> Signature:
        """Read the signature from an artifact's folder."""
        with open(os.path.join(folder, _SIGNATURE)) as file:
            return cls(**json.load(file))


def inputs(feed: dict[str, Any], types: dict[str, str]) -> list[Any]:
    """Return the feed as the tensors that a traced file takes."""
    import torch

    from percore_workers.sources.torch_tree import cast_array

    likes = {name: torch.zeros(0, dtype=getattr(torch, dtype)) for name, dtype in types.items()}
    return [cast_array(feed[name], like) for name, like in likes.items()]


def move_weights(module: Any, torch_neuronx: Any) -> bool:
    """Move any weights that lie outside the compiled programs to the core, and say if any did.

    Left on the host, they would be copied to the core again in every call.
    """
    moved = False
    for part in module.modules():  # A user's module may wrap several traced ones.
        groups = dict(part.named_children())
        held = (groups[name].parameters() for name in ("weights", "states") if name in groups)
        if "states" in groups and any(list(parameters) for parameters in held):
            torch_neuronx.move_trace_to_device(part, 0)  # A worker sees only its own core.
            moved = True
    return moved


def cpu_operators(module: Any) -> list[str]:
    """Return the operators of a traced file that compute on the CPU, between its programs."""
    operators: set[str] = set()
    sizes: set[int] = set()  # The values that hold only sizes and constants.
    for node in _nodes(module.inlined_graph):
        kind = node.kind()
        reads = [value.unique() for value in node.inputs() if _holds_tensors(value)]
        # Tracing writes arithmetic on sizes as arithmetic on tensors of one number.
        if kind in ("prim::NumToTensor", "prim::Constant") or (reads and set(reads) <= sizes):
            sizes.update(value.unique() for value in node.outputs())
            continue
        free = kind.startswith(("prim::", "neuron::")) or kind in _NO_ARITHMETIC
        if not free and any(map(_holds_tensors, node.outputs())):
            operators.add(kind)
    return sorted(operators)


def _holds_tensors(value: Any) -> bool:
    return "Tensor" in str(value.type())


def _nodes(block: Any) -> Iterator[Any]:
    """Yield the nodes of a TorchScript graph in order, with those inside branches and loops."""
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)

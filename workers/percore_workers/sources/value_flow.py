"""Finds the inputs of an ONNX graph whose values, and not only shapes, decide how much it does."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterable, Iterator

# The positions of the operands whose values decide a size, a number of steps or a branch.
_SETS_WORK = {
    "BeamSearch": (0,),
    "Compress": (1,),
    "ConstantOfShape": (0,),
    "EfficientNMS_TRT": (0, 1),
    "Expand": (1,),
    "GreedySearch": (0,),
    "If": (0,),
    "Loop": (0, 1),
    "NonMaxSuppression": (0, 1, 2, 3, 4),
    "NonZero": (0,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "Tile": (1,),
    "TopK": (1,),
    "TreeEnsemble": (0,),
    "TreeEnsembleClassifier": (0,),
    "TreeEnsembleRegressor": (0,),
    "Unique": (0,),
    "Upsample": (1,),
}
_READS_ONLY_SHAPES = {
    *("Shape", "Size", "SequenceLength"),
    *("EyeLike", "RandomNormalLike", "RandomUniformLike"),
}


def deciding_work(graphs: Iterable[Any]) -> set[str]:
    """Return the names of the values from which a size, a number of steps or a branch follows.

    `graphs` are a model's main graph and all those inside it.
    """
    sources, pending = defaultdict(list), []
    for graph in graphs:
        for node in graph.node:
            positions = _SETS_WORK.get(node.op_type, ())
            pending += [name for place, name in enumerate(node.input) if place in positions]
            if node.op_type == "Loop":  # Its body's first output says whether to go on.
                pending.append(_bodies(node)[0].output[0].name)
            for source, target in _flows(node):
                sources[target].append(source)
    deciding = {""}  # An operand that is left out has no name.
    while pending:
        if (name := pending.pop()) not in deciding:
            deciding.add(name)
            pending += sources[name]
    return deciding - {""}


def _flows(node: Any) -> Iterator[tuple[str, str]]:
    """Yield each pair of names of which the first's values reach the second through a node."""
    bodies = _bodies(node) if node.op_type in ("If", "Loop", "Scan") else []
    for body in bodies:
        inputs, outputs = ([value.name for value in side] for side in (body.input, body.output))
        yield from zip(node.input, inputs)
        if node.op_type == "Loop":  # Each step's outputs are the next one's inputs.
            yield from zip(outputs, inputs[1:])
            outputs = outputs[1:]
        yield from zip(outputs, node.output)
    if not bodies and node.op_type not in _READS_ONLY_SHAPES:
        operands = node.input[:1] if node.op_type == "CastLike" else node.input
        yield from ((source, target) for source in operands for target in node.output)


def _bodies(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]

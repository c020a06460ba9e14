"""The arithmetic in each kind of operation, whichever framework ran it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Callable

# These run from the most exact to the least.
PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8", "int4")


@dataclass
class Counts:
    """The running totals of one call's operations. Each method adds one operator's share."""

    macs: int = 0
    flops: int = 0
    integer_ops: int = 0
    # Quantised torch kernels pack their weights, so those go uncounted.
    packed_weights: bool = False
    uncovered: set[str] = field(default_factory=set)
    macs_by_precision: Counter[str] = field(default_factory=Counter)

    def product(self, outputs: int, depth: int, precision: str, bias: bool = False) -> None:
        """Add `outputs` sums, each of `depth` products."""
        self.macs += outputs * depth
        self.macs_by_precision[precision] += outputs * depth
        self.arithmetic(2 * outputs * depth + (outputs if bias else 0), precision)

    def arithmetic(self, operations: int, precision: str) -> None:
        """Add operations to the integer or the floating-point total, by their precision."""
        if precision.startswith("int"):
            self.integer_ops += operations
        else:
            self.flops += operations

    def softmax(self, elements: int, group: int) -> None:
        """Add a softmax over `elements` values, normalised in groups of `group`."""
        self.flops += elements // max(1, group) * (4 * group - 1)

    def layer_norm(self, elements: int, group: int, affine: int) -> None:
        """Add a layer normalisation. `affine` is how many of the weight and the bias it has."""
        self.flops += elements // max(1, group) * (5 * group + 2) + affine * elements

    def attention(
        self, queries: int, keys: int, width: int, value_width: int, precision: str, masked: bool
    ) -> None:
        """Add scaled dot-product attention. `queries` counts those of every head and item."""
        self.product(queries * keys, width, precision, bias=masked)
        self.flops += queries * keys  # Each score is scaled.
        self.softmax(queries * keys, keys)
        self.product(queries, keys * value_width, precision)

    def summary(self, params: int | None) -> dict[str, Any]:
        """Return the totals as the fields of a result's `complexity`."""
        return {
            "params": params,
            "macs": self.macs,
            "flops": self.flops,
            "integer_ops": self.integer_ops,
            "uncovered_ops": sorted(self.uncovered),
        }


def at_batch(count: Callable[[int], Counts], batch: int) -> Counts:
    """Return the counts at `batch`, extrapolated from three small batches if it is large.

    That is exact if the cost grows with the batch, or with its square.
    """
    if batch <= 4:
        return count(batch)
    try:
        two, three, four = count(2), count(3), count(4)
    except Exception:
        return count(batch)  # It takes only the one size.
    steps = batch - 2

    def extrapolated(a: int, b: int, c: int) -> int:
        return a + steps * (b - a) + steps * (steps - 1) // 2 * (c - 2 * b + a)

    four.macs = extrapolated(two.macs, three.macs, four.macs)
    four.flops = extrapolated(two.flops, three.flops, four.flops)
    four.integer_ops = extrapolated(two.integer_ops, three.integer_ops, four.integer_ops)
    return four


def coarsest(*precisions: str | None) -> str:
    """Return the least exact of the precisions that are known, or fp32 if none is."""
    known = [precision for precision in precisions if precision in PRECISIONS]
    return max(filter(None, known), key=PRECISIONS.index, default="fp32")

"""What a result file says of the sizes of items, and of how they were padded and batched.

A size or a shape has a number for each dimension. Its positions, such as tokens or pixels, are the
product of those.
"""

from __future__ import annotations

from percore.results.figures import Estimate, Latency, Record


class Sizes(Record):
    """How the size of an item is distributed."""

    dimensions: list[str]
    values: list[list[int]]  # The fewest positions come first.
    shares: list[float]


class CallShapes(Record):
    """The padded sizes that a call can have. The smallest is first, and the last holds them all."""

    shapes: list[list[int]]
    of_calls: list[float]  # Each has this share of the calls, when every batch is full.
    of_items: list[float]  # Each has this share of the items, if they are padded alone.
    bands: list[int]  # Latency is reported for each band of neighbouring shapes.


class SizeBand(Record):
    """The calls whose padded sizes run from `low` to `high`."""

    low: list[int]
    high: list[int]
    share: float
    latency_ms: Latency | None = None


class BucketChoice(Record):
    """How `--buckets auto:N` chose."""

    sizes: list[list[int]]  # A call was timed at each of these, and took `call_ms`.
    call_ms: list[float]
    # One more bucket is expected to multiply the throughput by this, if they were these.
    gain_of_one_more: float
    with_one_more: list[list[int]]


class CallsWarmup(Record):
    """How a worker warmed up calls of several shapes, or on several inputs."""

    shapes: int
    shapes_warmed: int
    cold_share: float = 0  # The other shapes have this share of the calls.
    probes: list[tuple[int, int, float]]  # Each is a call's items, its shape and its least ms.
    partial_batches: bool  # A batch that is not full runs at its real size.
    all_feeds: bool = True  # In an older file, False says that one batch of a shape was repeated.


class Sized(Record):
    """The fields of a case that say what sizes it ran. Most are null if it ran one shape."""

    sizes: Sizes | None = None
    bucketing: str | None = None  # This is the entry of `--buckets`, or its default.
    buckets: list[int] | list[list[int]] = []  # With one dimension, they are plain numbers.
    bucket_choice: BucketChoice | None = None
    batching: str | None = None
    call_shapes: CallShapes | None = None
    padding: float | None = None  # This share of the computed positions is padding.
    positions_per_s: Estimate | None = None  # It leaves the padding out.
    latency_by_size: list[SizeBand] = []
    fixed_lengths: dict[str, int] = {}  # The model's are dynamic, and only these were measured.
    # percore made these sizes up, and the rate depends on them. An older file does not say.
    made_up_sizes: dict[str, int] | None = None
    missing_flags: list[str] = []  # These would settle any other guess that the rate depends on.
    generative: bool = False  # The model generates tokens, and only one forward pass was timed.

    @property
    def bucket_shapes(self) -> list[list[int]]:
        """The buckets, each with a number for every dimension."""
        return [[bucket] if isinstance(bucket, int) else bucket for bucket in self.buckets]

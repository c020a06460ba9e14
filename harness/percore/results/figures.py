"""The records that all the others of a result file are built from."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A part of a saved file. Unknown fields are kept, and infinities and NaN are refused."""

    model_config = ConfigDict(extra="allow", protected_namespaces=(), allow_inf_nan=False)


class Estimate(Record):
    """A mean over trials, with its 95% interval. One trial gives no interval."""

    mean: float
    low: float | None = None
    high: float | None = None


class Latency(Record):
    """Milliseconds per call. A percentile is null until there are enough samples for it."""

    mean: float | None = None
    stdev: float | None = None
    min: float | None = None
    p10: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    max: float | None = None
    samples: int = 0
    calls_per_sample: int = 1  # Above 1, all but the mean describe averages of that many calls.


class Histogram(Record):
    """Nanoseconds per call. Bucket `k` counts the calls from 1.01**k up to 1.01**(k + 1)."""

    buckets: dict[int, int] = {}
    samples: int = 0
    group: int = 1
    total: float = 0
    squares: float = 0
    least: float = 0
    most: float = 0

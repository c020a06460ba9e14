"""No tests: the names under which test_tune.py imports some constants."""

from support.machines import NEURON_PUBLISHED_MS as PUBLISHED_MS
from support.machines import NEURON_WORKLOAD as WITHOUT_TORCH
from support.running import TORCH_LINEAR as MODEL

__all__ = ["MODEL", "PUBLISHED_MS", "WITHOUT_TORCH"]

"""torch's accelerators: CUDA, Ascend and native Neuron. A call on one only queues its work."""

from __future__ import annotations

import importlib
import sys
import time
from typing import Any, Callable

from percore_workers.protocol import Refusal


def api_of(kind: str) -> Any:
    """Return `torch.cuda`, or its counterpart for another kind of device."""
    import torch

    if kind == "npu":
        try:
            importlib.import_module("torch_npu")
        except ImportError as error:
            raise Refusal(
                f"torch_npu does not import ({error}); install CANN, source its set_env.sh, and "
                f"run: pip install 'torch_npu=={torch.__version__.partition('+')[0]}.*'"
            ) from error
    return getattr(torch, kind)


def count(kind: str) -> int:
    """Return how many devices of a kind torch sees, or raise Refusal if it sees none."""
    import torch

    devices = int(api_of(kind).device_count())
    if not devices:
        raise Refusal(
            f"torch {torch.__version__} sees no {kind} device; install a build of torch for it "
            "(on a Jetson, NVIDIA's), and check the driver"
        )
    return devices


def held_bytes(kind: str | None) -> int | None:
    """Return what torch's allocator holds, which leaves out the driver's own context."""
    api = getattr(sys.modules.get("torch"), kind, None) if kind in ("cuda", "npu") else None
    return int(api.memory_reserved()) if api and api.is_initialized() else None


class TorchDevice:
    """The one device that the worker's environment shows it."""

    def __init__(self, kind: str, streams: int) -> None:
        self.kind, self.api = kind, api_of(kind)
        self.name = kind if kind == "neuron" else f"{kind}:0"
        self._stream_per_thread = streams > 1 and kind != "neuron"
        if kind != "neuron" and (seen := self.api.device_count()) != 1:
            raise Refusal(
                f"torch sees {seen} {kind} devices, and this worker was given exactly one"
            )

    def enter(self) -> Callable[[], object]:
        """Set up the calling thread, and return the function that waits for its work."""
        if self.kind != "neuron":
            self.api.set_device(0)
        wait: Callable[[], object] = self.api.synchronize  # A model may use side streams.
        wait()  # The weights were copied on another stream.
        if self._stream_per_thread:
            stream = self.api.Stream()
            self.api.set_stream(stream)
            wait = stream.synchronize
        return wait

    def profile(self, call: Callable[[], object]) -> dict[str, float]:
        """Make one call, and return its seconds on the `device` and to `enqueue`.

        On Neuron it makes no call, and returns nothing.
        """
        if self.kind == "neuron":
            return {}
        before, after = (self.api.Event(enable_timing=True) for _ in range(2))
        before.record()
        began = time.perf_counter()
        call()
        queued = time.perf_counter()
        after.record()
        after.synchronize()
        return {"device": before.elapsed_time(after) / 1e3, "enqueue": queued - began}

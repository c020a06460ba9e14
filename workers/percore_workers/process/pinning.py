"""Keeps a worker on its CPUs."""

from __future__ import annotations

import contextlib
import os

from percore_workers.protocol import Refusal


def pin(cpus: list[int]) -> None:
    """Restrict this process to `cpus`, or raise Refusal if the kernel grants others.

    Call it before any runtime is imported, because threads inherit the mask of their creator.
    """
    os.sched_setaffinity(0, cpus)
    granted = os.sched_getaffinity(0)
    if granted != set(cpus):
        raise Refusal(f"asked for CPUs {cpus}, but the kernel granted {sorted(granted)}")


def pin_every_thread(cpus: list[int]) -> None:
    """Restrict every existing thread to `cpus`, for a server that has already started some."""
    for thread in _threads():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cpus)
    pin(cpus)


def verify(cpus: list[int]) -> int:
    """Read back every thread's affinity, and return the number of threads.

    Raises Refusal if any thread may run outside `cpus`.
    """
    threads = _threads()
    for thread in threads:
        with contextlib.suppress(ProcessLookupError):
            mask = os.sched_getaffinity(thread)
            if not mask <= set(cpus):
                raise Refusal(
                    f"a thread escaped its pinning: it may run on CPUs {sorted(mask)}, and this "
                    f"worker owns {cpus}. Switch off the runtime's own pinning (for ONNX Runtime, "
                    "set intra_op_num_threads; for OpenMP, unset GOMP_CPU_AFFINITY)"
                )
    return len(threads)


def _threads() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/task")]

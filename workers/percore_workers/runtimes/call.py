"""The `call` backend: time whatever the user's function returns."""

from __future__ import annotations

import ctypes
import inspect
from functools import partial
from typing import Any, Callable

from percore_workers.process.user_code import check_keywords, import_function
from percore_workers.protocol import Refusal
from percore_workers.runtimes.base import Backend, Runner, ShapeSupport, Task, Worker

ITEMS = "items"  # A function with this parameter is told how many items each call has.


class CallRunner(Runner):
    """A runner that times a given function. Every stream calls the same one.

    Its feeds are keyword arguments: the padded sizes, and `items` if the function needs that.
    """

    def __init__(
        self,
        work: Callable[..., object],
        arguments: dict[str, int] | None = None,
        wait: Callable[[], object] | None = None,
    ) -> None:
        self._work, self._arguments, self._wait = work, arguments or {}, wait

    def call(self, stream: int) -> Callable[[], object]:
        return self.call_on(stream, {})

    def call_on(self, stream: int, feed: dict[str, Any]) -> Callable[[], object]:
        arguments = {**self._arguments, **feed}
        return partial(self._work, **arguments) if arguments else self._work

    def wait(self, stream: int) -> Callable[[], object] | None:
        return self._wait


class CallBackend(Backend):
    """Runs a `call:` workload, on any kind of core. The function chooses its own runtime."""

    formats = ("call",)
    kinds = ("cpu", "cuda", "dla", "neuron", "npu")
    compiles = False
    spans_devices = True

    def shape_support(self, task: Task, padded: bool, versions: dict[str, str]) -> ShapeSupport:
        return "any"

    def load(self, task: Task, worker: Worker) -> Runner:
        name = task.details["function"]
        work = import_function(task.model, name)(worker)
        if not callable(work):
            raise Refusal(
                f"{name}(worker) returned {type(work).__name__}; "
                "return the zero-argument function to time"
            )
        counts_items = ITEMS not in task.sizes and ITEMS in _required_parameters(work)
        arguments = {**task.sizes, ITEMS: task.batch} if counts_items else task.sizes
        if task.sizes:
            check_keywords(work, f"the function that {name}(worker) returns", arguments)
        runner = CallRunner(work, arguments, _cuda_wait(task) if task.kind == "cuda" else None)
        runner.takes_fewer_items = counts_items
        return runner


def _cuda_wait(task: Task) -> Callable[[], object] | None:
    """Return the driver's wait for the kernels that this thread has queued, through any library.

    On a thread that has not used the GPU, it returns at once with an error code.
    """
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:  # Nothing can be queued without the driver.
        return None
    if task.streams == 1:
        return driver.cuCtxSynchronize
    # Waiting for the whole context would make each thread wait for the others' own streams.
    return partial(driver.cuStreamSynchronize, None)


def _required_parameters(function: Callable[..., object]) -> list[str]:
    """Return the names of a function's parameters that have no default."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # It is built in, and does not describe itself.
        return []
    return [name for name, param in parameters.items() if param.default is param.empty]

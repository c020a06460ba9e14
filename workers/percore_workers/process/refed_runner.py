"""Runs a model that is already loaded on the inputs of another task."""

from __future__ import annotations

from typing import Any, Callable

from percore_workers.runtimes.base import Runner


class RefedRunner(Runner):
    """Stands for a runner on the CPU that has `call_on`, as if it had been loaded with `feed`."""

    def __init__(self, runner: Runner, feed: dict[str, Any]) -> None:
        self._runner, self._feed = runner, feed
        self.takes_fewer_items = runner.takes_fewer_items
        self.compiles_each_shape = runner.compiles_each_shape

    def call(self, stream: int) -> Callable[[], object]:
        self._runner.call(stream)  # This sets up the stream's thread.
        call = self.call_on(stream, self._feed)
        assert call
        return call

    def call_on(self, stream: int, feed: dict[str, Any]) -> Callable[[], object] | None:
        return self._runner.call_on(stream, feed)

    def outputs(self, stream: int) -> dict[str, Any] | str:
        return self.outputs_on(stream, self._feed)

    def outputs_on(self, stream: int, feed: dict[str, Any]) -> dict[str, Any] | str:
        return self._runner.outputs_on(stream, feed)

    def describe(self) -> dict[str, Any]:
        return self._runner.describe()

    def release(self, stream: int) -> None:
        self._runner.release(stream)

"""Holds a model that was loaded once for each of its shapes."""

from __future__ import annotations

from typing import Any

from percore_workers.runtimes.base import Runner


class RunnerPerShape(Runner):
    """The runners of all the shapes, as one. The last is the largest, and speaks for them all."""

    def __init__(self, runners: list[Runner]) -> None:
        self._runners = runners

    def describe(self) -> dict[str, Any]:
        described = [runner.describe() for runner in self._runners]
        warnings = [warning for own in described for warning in own.get("warnings", [])]
        return {**described[-1], "warnings": list(dict.fromkeys(warnings))}

    def warmed(self) -> None:
        for runner in self._runners:
            runner.warmed()

    def release(self, stream: int) -> None:
        for runner in reversed(self._runners):
            runner.release(stream)

    def close(self) -> None:
        for runner in reversed(self._runners):
            runner.close()

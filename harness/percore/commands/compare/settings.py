"""The settings of `percore compare`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from percore.errors import UsageError
from percore.settings import values
from percore.settings.load import TargetSettings
from percore.settings.policy import Policy
from percore.settings.table import Effect, Settings, redefined, setting


def _python(side: str) -> str | None:
    help = f"The interpreter of the {side} side's workers, to try an upgrade on one MODEL."
    declared: str | None = setting(values.path, None, "PATH", help, Effect.NONE)
    return declared


# fmt: off
@dataclass(frozen=True)
class CompareSettings(TargetSettings):
    """The settings of a run, for an old and a new model that take turns."""

    kind: ClassVar[str] = "compare"
    policy: ClassVar[Policy] = Policy(
        default_layouts=1, samples_outputs=True)
    lacks: ClassVar[tuple[str, ...]] = ("together", "per_request", "same_model", "margin")

    threshold: float = setting(
        values.share(least_percent=0.5), 0.05, "PERCENT",
        "The loss that counts as worse. Default: 5%.", Effect.NONE)
    old_python: str | None = _python("old")
    new_python: str | None = _python("new")
    budget: float = redefined(
        "budget", 60.0, "The most time for measuring, compiling aside. Default: 1m.")
# fmt: on

    @property
    def serves_arrivals(self) -> bool:
        return bool(self.targets)

    def default_timing(self, accelerated: bool) -> tuple[float, float]:
        # Only turns cancel drift. A device stays warm, as one side or the other is always running.
        return (4.0, 0.5) if accelerated else (1.6, 0.2)

    def filled(self) -> Settings:
        if len(self.models) > 2:
            raise UsageError("compare takes two MODELs, the old and the new")
        if len(self.targets) > 1:
            raise UsageError("compare judges the rate under one latency target; give one")
        return replace(super().filled(), keep_samples=self.keep_samples or bool(self.targets))

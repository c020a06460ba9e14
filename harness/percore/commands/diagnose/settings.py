"""The settings of `percore diagnose`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from percore.settings.policy import Policy
from percore.settings.table import Effect, Settings, redefined, switch


@dataclass(frozen=True)
class DiagnoseSettings(Settings):
    """The settings of a run, with a fixed number of rounds."""

    kind: ClassVar[str] = "diagnose"
    # The first of the default layouts has a worker on every CPU, which is where scaling is lost.
    policy: ClassVar[Policy] = Policy(default_layouts=1, all_go_solo=True, samples_lines=True)

    trials: int | None = redefined("trials", None, "Rounds. Default: 3.")
    watch: bool = switch("Only watch a program of your own: --watch -- COMMAND...", Effect.NONE)

    def filled(self) -> Settings:
        return replace(super().filled(), trials=self.trials or (1 if self.quick else 3))

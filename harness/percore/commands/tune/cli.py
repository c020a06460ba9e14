"""The flags of `percore tune`."""

from __future__ import annotations

from typing import Any

import typer

from percore.commands.common.flags import with_flags
from percore.commands.tune.settings import TuneSettings


@with_flags(TuneSettings)
def tune(**given: Any) -> None:
    """Search backends, splits and batch sizes for the best set-up, within a budget.

    A setting that you give replaces the list that would be tried. With a latency target, the best
    is the one that serves the most within it.

    \b
    For example:
      percore tune model.onnx --p99 200ms --budget 10m --out best.json
    """
    from percore.commands.common import shell
    from percore.commands.tune.command import Tune

    raise typer.Exit(shell.run(Tune, given))

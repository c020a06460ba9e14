"""The flags of `percore run`."""

from __future__ import annotations

from typing import Any

import typer

from percore.commands.common.flags import with_flags
from percore.settings.table import Settings


@with_flags(Settings)
def run(**given: Any) -> None:
    """Measure models on every core, and say which split wins.

    With no model, the built-in resnet50. Comma lists multiply into cases.

    \b
    For example:
      percore run model.onnx --layout 2x1,1x2 --batch 1,8
    """
    from percore.commands.common import shell
    from percore.commands.run.command import Run

    raise typer.Exit(shell.run(Run, given))

"""The flags of `percore load`."""

from __future__ import annotations

from typing import Any

import typer

from percore.commands.common.flags import with_flags
from percore.settings.load import LoadSettings


@with_flags(LoadSettings)
def load(**given: Any) -> None:
    """Find the highest rate of arrivals that meets a latency target.

    The rate is predicted from measured service times, and confirmed with real load if --budget
    allows.

    \b
    For example:
      percore load model.onnx --p99 200ms --out load.json
    """
    from percore.commands.common import shell
    from percore.commands.load.command import Load

    raise typer.Exit(shell.run(Load, given))

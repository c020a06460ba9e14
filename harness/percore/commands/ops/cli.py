"""The flags of `percore ops`."""

from __future__ import annotations

from typing import Any

import typer

from percore.commands.common.flags import with_flags
from percore.commands.ops.settings import OpsSettings


@with_flags(OpsSettings)
def ops(**given: Any) -> None:
    """Compare runtimes on single operators.

    The cases are generated, or come from a FOLDER of ONNX backend test cases.
    """
    from percore.commands.common import shell
    from percore.commands.ops.command import Ops

    raise typer.Exit(shell.run(Ops, given))

"""The flags of `percore cache`."""

from __future__ import annotations

from typing import Annotated

import typer

from percore.errors import unknown


def cache(
    action: Annotated[str, typer.Argument(metavar="[list|clear]", show_default=False)] = "list",
) -> None:
    """List or clear the cache of compiled models."""
    from percore.artifacts.cache import Cache
    from percore.commands.cache import report
    from percore.reports.formats import terminal

    if action not in ("list", "clear"):
        raise unknown("action", action, ("list", "clear"))
    store = Cache()
    entries = store.entries()
    if action == "clear":
        store.clear()
    terminal.show(report.describe(entries, store.root, cleared=action == "clear"))

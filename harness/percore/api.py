"""The Python function that belongs to no one command."""

from __future__ import annotations

import os
from typing import Any

from percore import registry
from percore.commands.common.python_api import complete_on_ray, with_models
from percore.errors import UsageError, unknown
from percore.progress import Progress
from percore.results.models import Result
from percore.settings import toml_file


def run_on_ray(
    *models: str | os.PathLike[str],
    command: str = "run",
    progress: Progress | None = None,
    **settings: Any,
) -> dict[str, Result]:
    """Run a measuring command on the nodes of the cluster at `ray`. Return results by file name."""
    from percore.fleet.driver import ClusterRun

    tables = {name: registry.measuring(name).settings_type for name in registry.MEASURING}
    able = {name: table for name, table in tables.items() if "ray" in table.offered()}
    if command not in able:
        raise unknown("command", command, able)
    given = toml_file.parsed(with_models(models, settings), able[command])
    if not given.get("ray"):
        raise UsageError("give the cluster's address, as ray='HOST:PORT'")
    fleet = ClusterRun(given, able[command], progress or Progress())
    return complete_on_ray(registry.measuring(command), fleet)

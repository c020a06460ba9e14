"""What would stop a verification, as far as that shows before a model has been measured."""

from __future__ import annotations

from percore.artifacts.prepared import PreparedCase
from percore.commands.deploy import processing, server_files
from percore.commands.deploy.copies import launcher
from percore.errors import UsageError
from percore.settings.table import Settings
from percore_workers.inputs import media

_FILES = {"image": "images", "audio": "recordings"}


def check(prepared: PreparedCase, settings: Settings) -> None:
    """Raise UsageError if no set-up of this case's models could be deployed and verified."""
    if prepared.case.server:
        if not launcher.find_proxy():
            raise UsageError(launcher.NO_PROXY)
        return
    for part in prepared.parts:
        kind = processing.kind_of(set(part.model.shapes)) if part.spec.source.tokenizer else None
        if kind in _FILES and not media.files_in((part.spec.settings or settings).inputs or ""):
            raise UsageError(
                f"the server of {part.spec.name} decodes {_FILES[kind]}, and its rate depends on "
                "their size; give a folder of your own as --inputs"
            )
        server_files.check_packages(part.runtime.python, {kind} if kind else set())

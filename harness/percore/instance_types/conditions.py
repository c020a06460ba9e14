"""The settings of a saved result that its figures depend on, and that no case's id covers."""

from __future__ import annotations

import posixpath
from collections.abc import Collection

from percore.instance_types.served import requests_digest
from percore.results.models import Case, Result
from percore.settings.load import LoadSettings
from percore.settings.table import Effect, Settings
from percore.settings.words import words_for


def like_figures(case: Case, result: Result, under_load: bool) -> tuple[str, str, str]:
    """Return a key that two cases share only if their figures may be pooled or compared."""
    flags = conditions(result, under_load)
    if under_load and case.max_wait_s:
        flags = f"{flags} --max-wait {case.max_wait_s * 1e3:g}ms".strip()
    return case.id, case.timing, flags


def conditions(result: Result, under_load: bool) -> str:
    """Return the flags, as typed, that must agree before two figures are pooled or compared.

    Those at their defaults are left out. Unless the figures are `under_load`, so are those that
    only the result's own command has: a peak does not depend on how requests arrive.
    """
    return _flags(result, under_load, (Effect.FIGURE, Effect.WORK))


def work_conditions(result: Result, under_load: bool) -> str:
    """Return those of the `conditions` that change the work or the traffic."""
    return _flags(result, under_load, (Effect.WORK,))


def _flags(result: Result, under_load: bool, effects: Collection[Effect]) -> str:
    kind = LoadSettings if under_load else Settings
    chosen = {}
    for name, setting in kind.offered().items():
        # A search is given several waits to try, and each of its cases records the one chosen.
        value = None if name == "max_wait" and result.search else result.settings.get(name)
        if setting.metadata["effect"] in effects and value is not None:
            # As with models, a file is known by its name, since each machine has its own folders.
            is_file = "FILE" in setting.metadata["form"]
            chosen[name] = posixpath.basename(str(value)) if is_file else value
            if name == "arrivals" and result.arrivals_digest:
                chosen[name] = f"{result.arrivals_digest} (a digest of the file)"
            if name == "request" and (bodies := requests_digest(result)):
                chosen[name] = f"{bodies} (a digest of the bodies)"
            if name == "header":
                chosen[name] = sorted(header.partition(":")[0].lower() for header in value)
            if isinstance(value, dict):
                chosen[name] = dict(sorted(value.items()))
    return " ".join(words_for(kind, chosen)[1:])

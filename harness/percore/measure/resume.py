"""Resumes an interrupted run, provided that its settings, host and models have not changed."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from percore.artifacts.prepared import PreparedCase
from percore.errors import UsageError
from percore.host import description
from percore.results.models import Host, Result
from percore.settings.table import INCIDENTAL, Settings, flag
from percore.settings.toml_file import beside
from percore_workers.sources.servers import ServerCommand

S = TypeVar("S", bound=Settings)

_HARDWARE = (
    "cpu",
    "architecture",
    "online_cpus",
    "usable_cpus",
    "cpu_quota",
    "devices",
    "power_mode",
    "instance_type",
)


def recorded(settings: Settings) -> dict[str, Any]:
    """Return the settings that a result file keeps."""
    return {name: value for name, value in asdict(settings).items() if name not in INCIDENTAL}


def settings_for(earlier: Result, given: dict[str, Any], table: type[S]) -> S:
    """Return the file's settings, with which any that are given must agree."""
    incidental = {name: value for name, value in given.items() if name in INCIDENTAL}
    try:
        stored = TypeAdapter(table).validate_python({**earlier.settings, **incidental})
    except ValidationError as error:
        raise _refusal(f"its settings are damaged ({error.errors()[0]['msg']})") from None
    folder = os.path.relpath(os.path.join(os.path.dirname(given["out"]), earlier.folder))
    if folder != os.curdir and any(map(ServerCommand.matches, stored.models)):
        raise _refusal(f"its server's command was run in {folder}", "resume it from that folder")
    stored = replace(stored, **_recorded_beside(folder, stored))
    # With a model it is the whole command again, where leaving out a flag is a change too.
    now = table(**given).filled() if "models" in given else replace(stored, **given)
    then, asked = _recorded_beside(os.getcwd(), stored), _recorded_beside(os.getcwd(), now)
    if changes := _changes(then, asked, lambda name: "MODEL" if name == "models" else flag(name)):
        raise _refusal(f"the settings differ: {changes}", "give only --resume and --out")
    return stored


def _recorded_beside(folder: str, settings: Settings) -> dict[str, Any]:
    """Return the settings that a file keeps, with their paths taken as relative to `folder`."""
    return {
        name: beside(folder, name, value, type(settings)) if value else value
        for name, value in recorded(settings).items()
    }


def _hardware(described: Host) -> dict[str, Any]:
    return {name: getattr(described, name) for name in _HARDWARE}


def check_host(earlier: Result, now: Host) -> None:
    """Refuse to resume on another machine, or on hardware that has changed."""
    then = earlier.host
    if changes := _changes(_hardware(then), _hardware(now)):
        raise _refusal(f"the host differs: {changes}")
    if not description.is_this_machine(then):
        raise _refusal("the host differs: it was begun on another machine")


def adopt(earlier: Result, cases: list[PreparedCase], versions: dict[str, str]) -> None:
    """Give newly prepared cases the file's records, or refuse to resume if they do not match."""
    if changes := _changes(earlier.host.versions, versions):
        raise _refusal(f"the host's software differs: {changes}")
    if [case.id for case in earlier.cases] != [prepared.case.id for prepared in cases]:
        raise _refusal("its settings no longer give the same set-ups")
    for case, prepared in zip(earlier.cases, cases, strict=True):
        if case.model_digest != prepared.case.model_digest:
            raise _refusal(f"{case.model} or its inputs have changed since it was begun")
        rounds = [trial.round for trial in case.trials]
        if rounds != sorted(set(rounds) & set(range(earlier.rounds))):
            raise _refusal(f"it is damaged: the trials of {case.label} do not fit its rounds")
        prepared.case = case


def _changes(then: dict[str, Any], now: dict[str, Any], named: Any = str) -> str:
    return "; ".join(
        f"{named(name)} was {then.get(name)}, and is now {now.get(name)}"
        for name in {**then, **now}
        if then.get(name) != now.get(name)
    )


def _refusal(cause: str, fix: str | None = None) -> UsageError:
    first = f"To carry on as it was, {fix}; or start" if fix else "Start"
    return UsageError(f"cannot resume: {cause}. {first} afresh with another --out")

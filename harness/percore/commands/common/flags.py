"""The flags that commands share, and those that are made from a table of settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field
from typing import Annotated, Any

import typer

from percore.settings.table import Settings, flag

Command = Callable[..., None]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file that --out names.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print every table and step.")]
Python = Annotated[str | None, typer.Option(metavar="PATH", help="The workers' interpreter.")]
Results = Annotated[list[str], typer.Argument(metavar="RESULT...", help="Files, or folders.")]
Page = Annotated[
    list[str] | None,
    typer.Option("--report", "--out", metavar="FILE", help="Also write .html, .md, .png or .csv."),
]


def option(metavar: str, help: str) -> Any:
    """Declare a flag that takes a value."""
    return typer.Option(metavar=metavar, help=help)


def with_flags(
    table: type[Settings], only: Sequence[str] = (), **extra: Any
) -> Callable[[Command], Command]:
    """Give a command a flag for each setting of a table. It gets each as typed, or None.

    It gets `verbose` too. `extra` has annotations that add flags, or replace the table's. `only`
    names the flags to keep, in the order of the help.
    """
    annotations = {name: _annotation(setting) for name, setting in table.offered().items()}
    annotations |= {**extra, "verbose": Verbose}
    annotations = {name: annotations[name] for name in only or annotations}

    def decorate(command: Command) -> Command:
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            inspect.Parameter(name, keyword, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = annotations
        return command

    return decorate


def _annotation(setting: Field[Any]) -> Any:
    name, form, help = flag(setting.name), setting.metadata["form"], setting.metadata["help"]
    if setting.name == "models":
        return Annotated[list[str] | None, typer.Argument(metavar=form)]
    if not form:
        # A switch that any command has on by default can be turned off in all of them.
        if setting.default or getattr(Settings, setting.name, False):
            name = f"{name}/--no-{name[2:]}"
        return Annotated[bool | None, typer.Option(name, help=help)]
    with_value = typer.Option(name, metavar=form, help=help)
    if setting.default is MISSING:
        return Annotated[list[str] | None, with_value]
    return Annotated[str | None, with_value]

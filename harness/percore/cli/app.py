"""Makes the command line from the commands in the registry."""

from __future__ import annotations

import importlib
from typing import Annotated, Any, cast

import typer

from percore import registry
from percore.cli.help import CommandsByQuestion, FlagsBySubject
from percore.commands.common.flags import Command, with_flags
from percore.version import __version__

app = typer.Typer(
    cls=CommandsByQuestion,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"percore {__version__}")
        raise typer.Exit


@app.callback()
def percore(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Measure how much inference a whole instance serves, and say how many to order.

    \b
    One command finds a model's best set-up, writes its server, tests that, and gives the order:
      percore plan model.onnx --p99 200ms --target 500 --price 0.12 --save order
    """


def _function_of(name: str) -> Command:
    """Return the function in a command's `cli.py`, or make one from its `SETTINGS` and `HELP`."""
    package = registry.PIPELINES.get(name, f"percore.commands.{name}")
    cli = importlib.import_module(f"{package}.cli")
    if function := vars(cli).get(name):
        return cast(Command, function)

    @with_flags(cli.SETTINGS)
    def measure(**given: Any) -> None:
        from percore.commands.common import shell

        raise typer.Exit(shell.run(registry.measuring(name), given))

    measure.__doc__ = cli.HELP
    return measure


for _name in (*registry.MEASURING, *registry.OTHERS):
    _function = _function_of(_name)
    app.command(
        _name.replace("_", "-"),
        cls=FlagsBySubject,
        short_help=(_function.__doc__ or "").partition("\n")[0],  # Left unset, it is cut short.
    )(_function)

"""The flags of `percore deploy`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from percore.commands.common.flags import Verbose, option

_TARGETS = "local (the default), systemd, compose, kubernetes or triton."
_VERIFY = "Start the server here; check its pinning and its outputs, and measure its rate."
_POOLING = "For an embedder whose own files name no pooling."
_PLAN = "What `percore plan --json` printed. It gives Kubernetes its replicas."
_REQUEST = "The bodies that --verify sends. Default: the measured inputs."
_SIDE_BY_SIDE = "For --verify of several models: none needs another's output."
Text = str | None


def deploy(
    result: Annotated[
        str, typer.Argument(metavar="RESULT", help="From run, tune, load or --verify.")
    ],
    target: Annotated[
        str, typer.Option("--for", metavar="TARGET", help=_TARGETS, show_default=False)
    ] = "local",
    out: Annotated[str, option("FOLDER", "The new folder to write. Default: served.")] = "served",
    case: Annotated[
        Text, option("LABEL|ID", "The set-up, by name or id. Default: the best.")
    ] = None,
    host: Annotated[Text, option("ADDRESS", "127.0.0.1, 0.0.0.0 or ::.")] = None,
    port: Annotated[Text, option("N", "Default: 8000.")] = None,
    image: Annotated[Text, option("NAME", "The container image that you will build.")] = None,
    pooling: Annotated[Text, option("mean|cls|..", _POOLING)] = None,
    plan: Annotated[Text, option("FILE", _PLAN)] = None,
    verify: Annotated[bool, typer.Option("--verify", help=_VERIFY)] = False,
    p99: Annotated[Text, option("TIME", "The latency target. Default: the result's.")] = None,
    request: Annotated[Text, option("FILE|FOLDER", _REQUEST)] = None,
    budget: Annotated[Text, option("TIME", "Time for --verify. Default: 3m.")] = None,
    save: Annotated[Text, option("FILE.json", "The result of --verify. Default: dated.")] = None,
    side_by_side: Annotated[bool, typer.Option("--side-by-side", help=_SIDE_BY_SIDE)] = False,
    verbose: Verbose = False,
) -> None:
    """Write a server for a result's best set-up; with --verify, test it under load.

    \b
    For example:
      percore deploy best.json --out served --verify --save served.json
    """
    settings = {name: value for name, value in locals().items() if name != "verbose"}
    settings["save"] = save or verify

    from percore.commands.deploy import command, report
    from percore.reports.formats import terminal

    progress = terminal.TerminalProgress(sys.stderr, verbose)
    try:
        deployment = command.deploy(**settings, progress=progress)
    finally:
        progress.clear()
    if deployment.saved:
        progress.note(f"saved {deployment.saved}")
    terminal.show(report.describe_deployment(deployment), verbose=verbose)
    if deployment.verification:
        raise typer.Exit(command.Deploy.exit_status(deployment.verification))

"""The flags of `percore compare`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from percore.commands.common.flags import Json, option, with_flags
from percore.commands.compare.settings import CompareSettings

_SIDES = typer.Argument(
    metavar="OLD NEW", help="Two MODELs; or for each side a result, a folder or a comma list."
)
_NOISE = "For saved results: how much runs differ. Default: 2%, or estimated from several files."
_OTHER_HARDWARE = "For saved results: the hardware is the change."
_OUT = "A .json keeps the measurement. Any other file is a report."


@with_flags(
    CompareSettings,
    models=Annotated[list[str] | None, _SIDES],
    out=Annotated[list[str] | None, option("FILE", _OUT)],
    run_noise=Annotated[str | None, option("PERCENT", _NOISE)],
    other_hardware=Annotated[bool, typer.Option("--other-hardware", help=_OTHER_HARDWARE)],
    json=Json,
)
def compare(**given: Any) -> None:
    """Say whether a change made a model or a server slower.

    It exits with 1 if a case is worse, and with 3 if it cannot tell.

    Two models are measured now, in turns, so that the host's drift cancels. Saved results are only
    read.

    \b
    For example:
      percore compare old.onnx new.onnx --threshold 5%
    """
    from percore.commands.common import shell
    from percore.commands.common.answers import present
    from percore.commands.compare import command, paired
    from percore.commands.compare.report import ComparisonReport

    sides, json, run_noise = given.pop("models") or [], given.pop("json"), given.pop("run_noise")
    outs, other_hardware = given.pop("out") or [], bool(given.pop("other_hardware"))
    shared = {name: given.pop(name) for name in ("threshold", "overwrite", "report", "verbose")}
    if not command.are_models(sides, run_noise, other_hardware, given):
        comparison = command.of_saved(
            sides[0], sides[1], shared["threshold"], run_noise, other_hardware
        )
        pages = [*outs, *(shared["report"] or [])]
        report, overwrite = ComparisonReport(comparison), bool(shared["overwrite"])
        present(report, comparison if json else None, pages, overwrite, shared["verbose"], sides)
        raise typer.Exit(command.STATUSES.get(comparison.verdict, 0))
    results = [path for path in outs if path.lower().endswith(".json")]
    pages = [*(path for path in outs if path not in results), *(shared["report"] or [])]
    given |= {**shared, "models": sides or None, "out": results[-1] if results else None}
    as_json = paired.compare if json else None
    raise typer.Exit(shell.run(command.Compare, {**given, "report": pages or None}, as_json))

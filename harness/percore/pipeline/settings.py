"""The settings of `percore plan MODEL`: those of `tune`, and those of `plan` itself."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, make_dataclass
from typing import Any, ClassVar

from percore.commands.plan import cli as plan_cli
from percore.commands.tune.settings import TuneSettings
from percore.settings import values
from percore.settings.table import Effect, redefined, setting, switch
from percore.settings.toml_file import is_experiment_file
from percore_workers.sources import form_of

# The folder decides the first three. A rate with either of the others gives no order.
_NOT_OFFERED = ("out", "resume", "keep_samples", "nvtx", "random_weights")
_ONLY_FOR_RESULTS = ("results", "model", "items_per_request")
_OUTPUT_FLAGS = ("json", "page", "verbose")


# fmt: off
@dataclass(frozen=True)
class MeasuringSettings(TuneSettings):
    """What measuring takes. A cluster's node is given these."""

    kind: ClassVar[str] = "plan"
    lacks: ClassVar[tuple[str, ...]] = (*TuneSettings.lacks, *_NOT_OFFERED)

    save: str | None = setting(
        values.path, None, "FOLDER",
        "With a MODEL: the folder for the server, the results and the order. Repeat the command "
        "to resume, or to order for other traffic or prices.",
        Effect.NONE, with_paths=lambda path, moved: moved(path))
    budget: float = redefined(
        "budget", 600.0,
        "With a MODEL: the time for all the steps together. Default: 10m; 30m for a language "
        "model.")
    dry_run: bool = redefined("dry_run", False, "Only check the inputs, and predict the time.")
    ray: str | None = redefined(
        "ray", None, "Measure on every node of this Ray cluster, and rank their types.")
    # A node needs no demand but this share. It saves its verified result as --out, and no order.
    node_headroom: str | None = setting(values.word, None, "PERCENT", "", Effect.NONE)
# fmt: on


def _left_to_plan(name: str, default: Any) -> Any:
    """Declare a setting whose value `plan` itself parses."""

    def with_paths(value: Any, moved: Callable[[str], str]) -> Any:
        return moved(value) if name in ("traffic", "prices") and isinstance(value, str) else value

    if default is False:
        return switch("", Effect.NONE)
    return setting(lambda value: value, None, "VALUE", "", Effect.NONE, with_paths)


PLAN_FLAGS = inspect.signature(plan_cli.plan, eval_str=True).parameters
# These say what to order for, and change nothing that the search measures.
OF_THE_ORDER = [
    name
    for name in PLAN_FLAGS
    if name not in (*MeasuringSettings.offered(), *_ONLY_FOR_RESULTS, *_OUTPUT_FLAGS)
]
OF_MEASURING = [
    name for name in MeasuringSettings.offered() if name not in (*PLAN_FLAGS, "models", "report")
]
PipelineSettings: type[MeasuringSettings] = make_dataclass(
    "PipelineSettings",
    [(name, Any, _left_to_plan(name, PLAN_FLAGS[name].default)) for name in OF_THE_ORDER],
    bases=(MeasuringSettings,),
    frozen=True,
)


def is_model(argument: object) -> bool:
    """Return whether an argument of `plan` is a MODEL or an experiment file, and not a result."""
    if not isinstance(argument, str | os.PathLike) or os.path.isdir(name := os.fspath(argument)):
        return False
    return bool(form_of(name)) or is_experiment_file(name)

"""`percore.plan`: an order from results, or from a model that is first measured."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import Any

from percore.commands.plan import command as plan_command
from percore.commands.plan.order import Order
from percore.errors import UsageError
from percore.pipeline.settings import OF_MEASURING, is_model
from percore.progress import Progress
from percore.settings.table import flag
from percore.settings.values import as_list


def plan(*sources: Any, progress: Progress | None = None, **settings: Any) -> Order:
    """Say how many instances to order, as `percore plan` does, from results or from a model.

    A result may be a file, or a folder of them. A model needs `save`, and takes the settings of
    `tune` too. `prices` may be a dict, whose values are prices for an hour, or dicts of those by
    `on_demand`, `reserved` and `spot`.
    """
    arguments = [source for given in sources for source in as_list(given)]
    if not measures(arguments, settings):
        return plan_command.plan(*sources, **settings)
    from percore.pipeline.command import from_model

    return from_model(arguments, settings, progress or Progress(), time.monotonic()).order


def measures(arguments: Sequence[Any], settings: dict[str, Any]) -> bool:
    """Return whether `plan` was given models. Raise UsageError for a mix with results."""
    models = [argument for argument in arguments if is_model(argument)]
    if models and len(models) < len(arguments):
        raise UsageError(
            f"{os.fspath(models[0])} is a model, and plan takes either that or saved results; "
            "measure it with --save FOLDER, and then give that folder among the results"
        )
    for name in (name for name in OF_MEASURING if name in settings and not models):
        raise UsageError(
            f"{flag(name)} is for measuring a MODEL, such as model.onnx or hf:NAME, and plan was "
            "given none. To keep an order from saved results, give --out FILE.html or --json"
        )
    for name in (name for name in ("model", "items_per_request") if name in settings and models):
        raise UsageError(
            f"{flag(name)} is for saved results; a MODEL's server is measured with one item in "
            "each request"
        )
    return bool(models)

"""The command to type next, which a terminal shows under the answer."""

from __future__ import annotations

import itertools
import os
import shlex

from percore.analysis.sizing import choosing, same_work
from percore.reports.document import Block, Log, Paragraph
from percore.results.models import Result
from percore.settings.words import as_argument


def step(purpose: str, *words: str) -> list[Block]:
    """Return a line that says what a command is for, and the command."""
    return [Paragraph(f"Next, {purpose}:"), Log(shlex.join(["percore", *words]))]


def to_plan(results: dict[str, Result]) -> list[Block]:
    """Return the step that turns some results into an order, or nothing if none can be made."""
    sources = choosing.usable(results)
    if not sources or (len(results) > 1 and same_work.mismatch(sources)):
        return []
    cases = [source.case for source in sources]
    words = ["plan", *map(as_argument, results)]
    if len({case.model for case in cases}) > 1:
        if all(result.settings.get("same_model") for result in results.values()):
            words.append("--same-model")
        else:
            words.append(f"--model={cases[0].model}")
            cases = [case for case in cases if case.model == cases[0].model]
    if not any(case.whole_instance for case in cases):
        words.append("--partial")
    capacities = [capacity for case in cases for capacity in case.capacity]
    met = [capacity for capacity in capacities if capacity.rate]
    if capacities and not met:
        return []
    limits_ms = {own.percentile: own.limit_ms for own in met[:1] if own.percentile and own.limit_ms}
    if mixed := same_work.mixed_work(sources, limits_ms):
        return [Paragraph(f"Next, run `percore plan` on each file alone, since they have {mixed}.")]
    for percentile, limit_ms in limits_ms.items():
        words += [f"--p{percentile}", f"{limit_ms:g}ms"]
    return step("to count the instances for RATE requests a second", *words, "--target", "RATE")


def to_deploy(file: str, *more: str) -> list[Block]:
    """Return the step that writes a server for a result's set-up, and measures it."""
    free = new_folder()
    words = ["deploy", as_argument(file), *more, "--for", "litserve", "--out", free, "--verify"]
    words += ["--save", f"{free}.json"]
    return step("to write a server for it and measure that, since a server lowers the rate", *words)


def new_folder() -> str:
    """Return a name that is free for a server's folder, and with `.json`, for its result."""
    names = (f"served-{number}" if number > 1 else "served" for number in itertools.count(1))
    return next(name for name in names if not any(map(os.path.lexists, (name, f"{name}.json"))))

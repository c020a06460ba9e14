"""The command to type next, which a terminal shows under the answer."""

from __future__ import annotations

import itertools
import os
import shlex

from percore.instance_types import best_case, obstacles, same_work, strictness
from percore.instance_types.burstable import STEADY_TYPE, is_burstable
from percore.instance_types.pooling import MeasuredCase, grouped
from percore.reports.document import Block, Log, Paragraph
from percore.results.models import Result
from percore.settings.words import as_argument


def step(purpose: str, *words: str) -> list[Block]:
    """Return a line that says what a command is for, and the command."""
    return [Paragraph(f"Next, {purpose}:"), Log(shlex.join(["percore", *words]))]


def to_plan(results: dict[str, Result]) -> list[Block]:
    """Return the step that turns some results into an order, or the one that must come first."""
    usable = best_case.usable(results)
    if not usable or (len(results) > 1 and same_work.mismatch(usable)):
        return []
    as_one = all(result.settings.get("same_model") for result in results.values())
    cases = [measured.case for measured in usable]
    planned = [measured for measured in usable if as_one or measured.case.model == cases[0].model]
    if instead := _before_planning(planned):
        return instead
    words = ["plan", *map(as_argument, results)]
    if len({case.model for case in cases}) > 1:
        words.append("--same-model" if as_one else f"--model={cases[0].model}")
    cases = [measured.case for measured in planned]
    purpose = "to count the instances for RATE requests a second"
    if not any(case.server for case in cases):
        purpose = "for the fewest instances that could serve RATE requests a second"
    types = grouped(planned, lambda measured: best_case.type_of(measured.file, measured.result))
    if not all(any(measured.case.whole_instance for measured in group) for group in types.values()):
        words.append("--partial")
        purpose += ", if the rest of each stays idle"
    capacities = [capacity for case in cases for capacity in case.capacity]
    met = [capacity for capacity in capacities if capacity.rate]
    if capacities and not met:
        return []
    targets = list(filter(None, map(strictness.target_of, met[:1])))
    if mixed := same_work.mixed_work(usable, targets):
        return [Paragraph(f"Next, run `percore plan` on each file alone, since they have {mixed}.")]
    for target in targets:
        words += target.flags()
    return step(purpose, *words, "--target", "RATE")


def _before_planning(measured_cases: list[MeasuredCase]) -> list[Block]:
    """Return the step that must come first, if `plan` would give no count for these cases."""
    for measured in measured_cases:
        if obstacles.is_generative(measured.case):
            return [
                Paragraph(f"This gives no order: {obstacles.generative_reason(measured.case)}.")
            ]
        if guesses := obstacles.described_guesses(measured.case):
            lead = f"Next, since percore made up {guesses}, measure with your size for each N:"
            return [Paragraph(lead), Log(obstacles.command_with_sizes(measured))]
        if flags := obstacles.missing_flags(measured.case):
            return [Paragraph(f"Next, since its rate depends on a guess, measure with {flags}.")]
    if all(is_burstable(measured.result.host.instance_type or "") for measured in measured_cases):
        return [Paragraph(f"Next, for an order, {STEADY_TYPE}.")]
    return []


def to_deploy(file: str) -> list[Block]:
    """Return the step that writes a server for a result's set-up, and measures it."""
    lead = "Next, to write a server for it and measure that, since a server lowers the rate:"
    return [Paragraph(lead), Log(obstacles.deploy_command(file, new_folder()))]


def new_folder() -> str:
    """Return a name that is free for a server's folder, and with `.json`, for its result."""
    names = (f"served-{number}" if number > 1 else "served" for number in itertools.count(1))
    return next(name for name in names if not any(map(os.path.lexists, (name, f"{name}.json"))))

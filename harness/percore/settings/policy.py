"""How a command wants its cases to be made and run. Users set none of this."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """The choices that differ between commands. The defaults suit a sweep of whole models."""

    # This many of the sensible splits are tried. None means all of them.
    default_layouts: int | None = None
    all_go_solo: bool = False  # Otherwise a sample of the workers does, in each trial.
    most_cases: int = 500  # At the default duration, three rounds of this many take two hours.
    # The limit on the number of cases holds for each model, and not for the whole run.
    limits_cases_per_model: bool = False
    skips_declined: bool = False  # A case that its backend declines is skipped, and has not failed.
    shares_processes: bool = False  # One child serves many cases, which spares it the imports.
    caches_artifacts: bool = True
    samples_outputs: bool = False  # A case keeps some values of its outputs.
    samples_lines: bool = False  # After its first trial, a case's Python stacks are sampled.
    notes_chosen_sizes: bool = True  # Sizes that the user did not give are named at the start.
    serves: bool = False  # It presents a case as a service, which one pass of a generator is not.
    refuses_guesses: bool = False  # It makes up no size or value that the rate depends on.
    searches_batches: bool = False  # So a small file of inputs holds rows, and is not one batch.
    withholds_unsettled: bool = False  # A case fails once its rate has surely not settled.
    result_flag: str = "--out"  # This flag names the result file.

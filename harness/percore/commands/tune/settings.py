"""The settings of `percore tune`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from percore.errors import UsageError
from percore.settings import values
from percore.settings.load import TargetSettings, wait
from percore.settings.policy import Policy
from percore.settings.table import GENERATING, Effect, Settings, redefined, setting
from percore.settings.values import commas
from percore_workers.sources import form_of


def _agreement(value: Any) -> float:
    """Parse a share, for which 99%, 99 and 0.99 are the same, and so are 100% and 1."""
    word = values.word(value)
    if re.fullmatch(r"100(\.0*)?\s*%?|1(\.0*)?", word):
        return 1.0
    try:
        if share := values.share(1)(word):
            return share
    except UsageError:
        pass
    raise UsageError(f"{value!r} is not a share above 0% and up to 100%; write it as 99%")


# fmt: off
@dataclass(frozen=True)
class TuneSettings(TargetSettings):
    """The settings of a run. A list that is left empty is filled in from the machine and model."""

    kind: ClassVar[str] = "tune"
    lacks: ClassVar[tuple[str, ...]] = ("iterations", "quick", "recompile")
    # Choosing a round takes time in proportion to this, and about a second at the limit.
    policy: ClassVar[Policy] = Policy(
        most_cases=10_000, serves=True, refuses_guesses=True, searches_batches=True)

    backend: list[str] = redefined(
        "backend", [], "Runtimes to try. Default: all that are installed.")
    per_core: list[int] = redefined(
        "per_core", [],
        "Worker processes on each core. Default: 1; 1,2 on devices that can be shared.")
    streams: list[int] = redefined(
        "streams", [], "Calls in flight in each worker. Default: 1; 1,2,4 on accelerators.")
    batch: list[int] = redefined(
        "batch", [], "Items per call. Default: powers of two, for as long as they gain and fit.")
    buckets: list[str] = redefined(
        "buckets", [],
        "Sizes to pad to. Default: none, auto:3 and auto:6, as they suit each backend.")
    batching: list[str] = redefined(
        "batching", [], "How batches are formed from items of several sizes. Default: arrival.")
    duration: float | None = redefined(
        "duration", None,
        "Counted time in each trial of a finalist. Default: what the budget allows.")
    trials: int | None = redefined(
        "trials", None,
        "Rounds of the finalists. Default: until --margin is reached or --budget is spent.")
    budget: float = redefined(
        "budget", 300.0,
        "Time for the search. On CPUs, compiling is included. Default: 5m; 30m for a language "
        "model.")
    compile_budget: float | None = setting(
        values.seconds, None, "TIME",
        "Separate time for compiling, or for starting a language model's servers. No compile "
        "starts that would end after it. "
        "Default: none on CPUs, 1h on accelerators.", Effect.NONE)
    max_wait: list[float] = setting(
        commas(wait), [], "TIME,..",
        "With a target: how long an item may wait for its batch to fill. Default: searched.",
        Effect.CASE)
    min_agreement: float | None = setting(
        _agreement, None, "SHARE",
        "Also try lower precisions. Those may win whose answers to --inputs agree this well with "
        "the original's, as in 99%.", Effect.CASE)
    proves: bool = True  # Otherwise a verification follows, so only servers get real load.
# fmt: on

    @classmethod
    def with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        # A language model's requests last seconds, so each set-up takes minutes.
        return {"budget": 1800.0, **given} if given.get("api") in GENERATING else given

    @property
    def serves_arrivals(self) -> bool:
        return bool(self.targets)

    def filled(self) -> Settings:
        if len(self.targets) > 1:
            raise UsageError(
                "tune maximises the rate under one latency target; give one, and check the others "
                "afterwards with `percore load`"
            )
        if self.generates and not self.targets:
            raise UsageError(
                "more slots raise a language model's peak but slow every user, so give a target, "
"as in --ttft 2s --tpot 100ms; to rank set-ups by their peaks, use `percore run`"
            )
        if not self.targets and (self.max_wait or self.arrivals != "poisson"):
            raise UsageError("--max-wait and --arrivals need a latency target, as in --p99 200ms")
        if len(self.models) > 1 and not (self.same_model or self.together):
            raise UsageError(
                "tune takes one model; if these are forms of one, such as its fp32 and int8 files, "
                "add --same-model; to run them at once, add --together"
            )
        filled = super().filled()
        if self.min_agreement:
            self._check_agreement()
            filled = replace(filled, same_model=True)  # It may add other files of the model.
        has_outputs = self.check and not any(model.startswith("call:") for model in self.models)
        if self.same_model and len(self.models) > 1 and has_outputs and not self.reference:
            # Checked against itself alone, a broken file would pass, and might win.
            filled = replace(filled, reference=self.models[0])
        return replace(filled, keep_samples=True) if self.targets else filled

    def _check_agreement(self) -> None:
        """Refuse `--min-agreement` where no answers could be compared."""
        if self.together:
            raise UsageError("--min-agreement is for one model; leave out --together")
        if any(form and not form.takes_inputs for form in map(form_of, self.models)):
            raise UsageError(
                "--min-agreement needs a model whose outputs percore can read, and not a call: "
                "or a server"
            )
        if not self.inputs or self.random_weights:
            raise UsageError(
                "--min-agreement compares answers, which made-up inputs or weights cannot judge; "
                "give your real inputs with --inputs, and the model's own weights"
            )

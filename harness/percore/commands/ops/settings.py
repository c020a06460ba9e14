"""The settings of `percore ops`, and which operator cases they choose."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from typing import Any, ClassVar

from percore.errors import UsageError
from percore.settings import values
from percore.settings.policy import Policy
from percore.settings.table import FLEET, Effect, Settings, setting, switch
from percore.settings.values import commas, whole


def _pattern(value: Any) -> str:
    try:
        return re.compile(values.text(value)).pattern
    except re.error as error:
        raise UsageError(f"{value!r} is not a regular expression: {error}") from None


# fmt: off
@dataclass(frozen=True)
class OpsSettings(Settings):
    """The operators to time, and the runtimes to time them on."""

    kind: ClassVar[str] = "ops"
    # Its cases are many, and each is made and timed in less time than an import takes.
    policy: ClassVar[Policy] = Policy(
        limits_cases_per_model=True, skips_declined=True, shares_processes=True,
        caches_artifacts=False)
    lacks: ClassVar[tuple[str, ...]] = (
        "layout", "lnc", "per_core", "streams", "batch", "dtype", "shape", "inputs", "batch_axis",
        "iterations", "same_model", "value", "reference", "together", "per_request", "sizes",
        "buckets", "batching", "solo", "budget", "resume", "random_weights", "recompile",
        "skip_output", "api", "trace", "shared_prefixes", "turns", "served_model", "side_by_side",
        *FLEET,
    )

    models: list[str] = setting(values.repeated(values.path), [], "[FOLDER]", "", Effect.CASE)
    backend: list[str] = setting(
        commas(values.name), [], "NAME,..",
        "Runtimes; the first is the baseline. Default: onnxruntime, and openvino if installed.",
        Effect.CASE)
    filter: str | None = setting(
        _pattern, None, "REGEX", "Only the cases whose name matches.", Effect.NONE)
    max_cases: int = setting(
        whole(0, 10**6), 20, "N", "The most cases, spread over the operators. Default: 20; 0: all.",
        Effect.NONE)
    threads: int = setting(
        whole(1, 1024), 1, "N", "Threads, for every runtime. Default: 1.", Effect.CASE)
    spin: bool = switch(
        "Let idle threads spin, where a runtime has the choice.", Effect.CASE, default=True)
    duration: float | None = setting(
        values.seconds, None, "TIME", "Counted time in each trial. Default: 100ms.", Effect.NONE)
    trials: int | None = setting(whole(1, 100_000), None, "N", "Rounds. Default: 3.", Effect.NONE)
# fmt: on

    def filled(self) -> OpsSettings:
        from percore.cases import backends

        installed = ["onnxruntime", "openvino"] if find_spec("openvino") else ["onnxruntime"]
        names = self.backend or installed
        spinning = [name for name in names if "spin" in backends.find(name).about.options]
        return replace(
            self,
            models=self._chosen_models(),
            backend=names,
            layout=[f"1x{self.threads}"],
            option={f"{name}.spin": ["off"] for name in spinning if not self.spin} | self.option,
            duration=self.duration or 0.1,
            slice=0.025 if self.slice is None else self.slice,
            trials=self.trials or (1 if self.quick else 3),
            warmup="5" if self.warmup == "auto" else self.warmup,
            solo=False,
        )

    def _chosen_models(self) -> list[str]:
        """Return up to `max_cases` models that match the filter, spread over the operators."""
        from percore_workers.sources.operators import GENERATED

        candidates = [case for folder in self.models for case in _test_cases(folder)]
        candidates = candidates or [(name, f"op:{name}") for name in GENERATED]
        by_operator: dict[str, list[str]] = {}
        for name, model in candidates:
            if re.search(self.filter or "", name, re.IGNORECASE):
                operator = re.split(r"[-_]", name.removeprefix("test_"))[0]
                by_operator.setdefault(operator, []).append(model)
        if not by_operator:
            raise UsageError(
                f"--filter {self.filter!r} matches none of the {len(candidates)} cases; "
                f"their names are like {candidates[0][0]} and {candidates[-1][0]}"
            )
        chosen: set[str] = set()
        for layer in zip_longest(*by_operator.values()):
            models = list(filter(None, layer))
            room = min(len(models), (self.max_cases or len(candidates)) - len(chosen))
            chosen.update(models[i * len(models) // room] for i in range(room))
        return [model for _, model in candidates if model in chosen]


def _test_cases(folder: str) -> list[tuple[str, str]]:
    sets = sorted(Path(folder).rglob("test_data_set_0")) if os.path.isdir(folder) else []
    models = [path.with_name("model.onnx") for path in sets]
    cases = [(path.absolute().parent.name, f"op-test:{path}") for path in models if path.is_file()]
    if not cases:
        raise UsageError(
            f"{folder} holds no ONNX backend test case; "
            "each is a folder with model.onnx and test_data_set_0"
        )
    return cases

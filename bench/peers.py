"""percore beside the other tools, in shuffled rounds of fresh processes. All compute in fp32."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from statistics import geometric_mean, median

import percore
from bench import bare, models
from bench.judging import judge, rates

_SECONDS = 2
_ROUNDS = 6
Rates = dict[str, float]  # The keys are set-ups.


def output(*command: object) -> str:
    """Run a command that must succeed, and return what it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=models.ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def figure(name: str, text: str) -> float:
    """Return the first number that a tool's output gives under this name."""
    [digits] = re.findall(rf"^(?:\[ INFO \] )?{name}\s*: *([\d.e+]+)", text, re.MULTILINE)[:1]
    return float(digits)


def loadgen(*arguments: object) -> str:
    """Run `bench.loadgen`, and return LoadGen's summary."""
    return output(sys.executable, "-m", "bench.loadgen", *arguments)


def _percore(model: str, **more: object) -> Rates:
    usual = {"backend": "onnxruntime,openvino", "layout": list(bare.GROUPS), "cores": bare.CORES}
    result = percore.run(model, duration=_SECONDS, trials=1, solo=False, **usual | more)  # type: ignore[arg-type]
    return {case.label: rates(case)[0] for case in result.cases}


def _percore_with_torch(model: str) -> Rates:
    """On one operator, eager torch's call is the cheapest. On real models it is the slowest."""
    return _percore(model) | {
        f"torch {layout}": rate
        for layout, rate in _percore(
            models.call("relu").replace("call:", "torch:"), backend="torch"
        ).items()
    }


def _benchmark_app(model: str, shape: str) -> Rates:
    command = ["taskset", "-c", bare.CORES[4:], Path(sys.executable).with_name("benchmark_app")]
    command += ["-m", model, "-shape", shape, "-t", str(_SECONDS), "-infer_precision", "f32"]
    return {
        hint: figure("Throughput", output(*command, "-hint", hint))
        for hint in ("throughput", "latency")
    }


def _run_cpu(named: str) -> Rates:
    totals = {}
    for layout in bare.GROUPS:
        workers, threads = layout.split("x")
        command = [sys.executable, "-m", "torch.backends.xeon.run_cpu", "--ninstances", workers]
        command += ["--ncores-per-instance", threads, "--use-logical-core", "--disable-numactl"]
        printed = output(
            *command, models.ROOT / "bench/bare.py", "launched", named, threads, _SECONDS
        )
        rates = list(map(float, re.findall(r"^rate ([\d.]+)", printed, re.MULTILINE)))
        assert len(rates) == int(workers), printed
        totals[layout] = sum(rates)
    return totals


def _offline(model: str, expected: float) -> Rates:
    return {
        layout: figure("Samples per second", loadgen("offline", model, layout, expected, _SECONDS))
        for layout in bare.GROUPS
    }


def _bare(model: str) -> Rates:
    return {
        layout: sum(a / b for a, b in bare.once("onnxruntime", model, layout, _SECONDS))
        for layout in bare.GROUPS
    }


def _race(title: str, tools: dict[str, Callable[[], Rates]]) -> dict[str, list[float]]:
    """Run the tools in shuffled rounds, and return each one's rates in its best set-up."""
    seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number in range(_ROUNDS):
        for name in Random(number).sample(list(tools), len(tools)):
            for setup, rate in tools[name]().items():
                seen[name][setup].append(rate)
    best = {}
    for name in tools:
        setup, best[name] = max(seen[name].items(), key=lambda pair: geometric_mean(pair[1]))
        print(f"    {title}, {name} ({setup}): median {median(best[name]):,.1f}/s")
    return best


def best_cases() -> None:
    """Check that percore's best case is no slower than any other tool's."""
    tokens = ",".join(
        f"{name}[1,128]" for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    for title, file, shape, named in [
        ("ResNet-50", models.resnet50(), "[1,3,224,224]", "microsoft/resnet-50"),
        ("MiniLM", models.minilm(), tokens, "sentence-transformers/all-MiniLM-L6-v2"),
        ("one Relu", models.relu(), "[1,4]", "relu"),
    ]:
        if os.environ.get("MODEL", title) != title:
            continue
        model = str(Path(file).absolute())
        expected = min(50_000, max(_percore(model).values()))  # This also fills the cache.
        best = _race(
            title,
            {
                "percore": partial(_percore_with_torch if named == "relu" else _percore, model),
                "bare loops": partial(_bare, model),
                "benchmark_app": partial(_benchmark_app, model, shape),
                "run_cpu": partial(_run_cpu, named),
                "LoadGen": partial(_offline, model, expected),
            },
        )
        ours = best.pop("percore")
        for name, theirs in best.items():
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            judge(f"{title}: percore / {name}", ratios, least=1, unless_shown=True)
            if (title, name) == ("one Relu", "benchmark_app"):
                judge(f"{title}: percore / {name}", ratios, least=2.5)


def cost_per_call() -> None:
    """Check percore's time for a no-op call against LoadGen's."""

    def theirs() -> Rates:
        return {"no-op": figure("QPS w/ loadgen overhead", loadgen("noop", "", "", 3e5, 1))}

    ours = partial(_percore, models.call("noop"), backend="call", layout="1x1")
    best = _race("no-op", {"percore": ours, "LoadGen": theirs})
    ratios = [b / a for a, b in zip(best["percore"], best["LoadGen"], strict=True)]
    judge("time for a no-op call: percore / LoadGen", ratios, most=0.1)

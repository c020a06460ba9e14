"""Does `tune` find the best set-up of a real model in minutes, and say whether int8 is worth it?"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import percore
from bench import sizes
from bench.judging import judge, judge_one, rates
from percore.commands.run.command import Run
from percore.measure.session import Session
from percore.settings.table import parse

_RUNS = 3
_MINILM, _RESNET = "hf:sentence-transformers/all-MiniLM-L6-v2", "hf:microsoft/resnet-50"
_MINILM_FILES = "hf:Xenova/all-MiniLM-L6-v2"  # This repository has a quantised file too.
_SWEEP = {"trials": 1, "duration": 1.5}
_SIDE_BY_SIDE = {"trials": 10, "duration": 3}
_CONTENDERS = 3  # One trial cannot tell the sweep's best few apart, so they all meet the picks.

Setup = dict[str, Any]


def minilm() -> None:
    """Tune MiniLM on 1,000 sentences in 2 minutes, and set the picks beside a sweep's winner."""
    inputs, picks = _sentences(), []
    for number in range(1, _RUNS + 1):
        result, seconds = _tune(_MINILM, "--inputs", inputs, "--budget", "2m")
        tried = sum(bool(case.trials) for case in result.cases)
        judge_one(f"MiniLM, run {number}: set-ups tried", tried, least=20)
        judge_one(f"MiniLM, run {number}: minutes in all", seconds / 60, most=2.3)
        picks.append(_setup_of(result.pick))
    padded = [{**setup, "backend": "openvino", "buckets": "auto:6"} for setup in _sweep()[:2]]
    swept = [{**setup, "buckets": "none"} for setup in _sweep()]
    _judge_picks("MiniLM", {"models": _MINILM, "inputs": inputs}, picks, [*swept, *padded])


def resnet() -> None:
    """Tune ResNet-50 in 3 minutes, and set the picks beside a sweep's winner."""
    picks = [_setup_of(_tune(_RESNET, "--budget", "3m")[0].pick) for _ in range(_RUNS)]
    _judge_picks("ResNet-50", {"models": _RESNET}, picks, _sweep())


def agreement() -> None:
    """Search MiniLM's lower precisions, with a bound that int8 meets and one that it cannot."""
    inputs = _sentences()
    for number, least in product(range(1, _RUNS + 1), ("85%", "100%")):
        flags = ["--inputs", inputs, "--min-agreement", least, "--budget", "50s"]
        result, _ = _tune(_MINILM_FILES, *flags)
        assert result.pick
        name, is_quantised = f"{least}, run {number}", result.pick.dtype == "int8"
        if least == "100%":
            judge_one(f"{name}: the pick is not quantised", not is_quantised, least=1)
            continue
        judge_one(f"{name}: the pick is quantised", is_quantised, least=1)
        ours = (case for case in result.cases if case.model.endswith("/model.onnx"))
        own = next(case.agreement for case in ours if case.dtype == "int8" and case.agreement)
        judge_one(f"{name}: pooled cosine of percore's int8", own.cosine or 0, least=0.99)


def _sentences() -> str:
    Path("sentences.txt").write_text("\n".join(sizes.sentences(step=1)[:1000]))
    return "sentences.txt"


def _tune(*words: str) -> tuple[percore.Result, float]:
    """Run the command from an empty cache, and return its result with all the time that it took."""
    shutil.rmtree(os.environ["PERCORE_CACHE_DIR"], ignore_errors=True)
    command = [sys.executable, "-m", "percore", "tune", *words, "--out=tune.json", "--overwrite"]
    began = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    seconds, result = time.monotonic() - began, percore.load_result("tune.json")
    assert result.pick
    print(
        f"    {len(result.cases)} set-ups in {seconds:.0f} s gave {result.pick.label}", flush=True
    )
    return result, seconds


def _sweep() -> list[Setup]:
    """Return the set-ups to sweep. Eager torch is far behind, so only its best layout is there."""
    cpus = len(os.sched_getaffinity(0))
    layouts = [f"{cpus}x1", f"1x{cpus}"]
    combinations = [
        *product(["onnxruntime", "openvino"], layouts, [1, 2, 4, 8]),
        *product(["torch"], layouts[:1], [1, 4]),
    ]
    return [
        dict(zip(("backend", "layout", "batch"), values, strict=True)) for values in combinations
    ]


def _setup_of(case: percore.Case | None) -> Setup:
    assert case
    setup: Setup = {"backend": case.backend, "layout": case.layout, "batch": case.batch}
    setup["option"] = {f"{case.backend}.{key}": [value] for key, value in case.options.items()}
    return setup | ({"buckets": case.bucketing} if case.bucketing else {})


def _judge_picks(name: str, model: Setup, picks: list[Setup], sweep: list[Setup]) -> None:
    """Measure all the picks and the sweep's best few in the same rounds."""
    swept = sorted(_measure(model, sweep, _SWEEP), key=lambda case: -fmean(rates(case)))
    setups = [*picks, *map(_setup_of, swept[:_CONTENDERS])]
    distinct = [setup for index, setup in enumerate(setups) if setup not in setups[:index]]
    cases = _measure(model, distinct, _SIDE_BY_SIDE)
    winner = max(cases, key=lambda case: fmean(rates(case)))
    for case in cases:
        print(f"    side by side: {case.label}: {fmean(rates(case)):.1f}/s")
    for number, pick in enumerate(picks, start=1):
        pairs = zip(rates(cases[distinct.index(pick)]), rates(winner), strict=True)
        ratios = [rate / best for rate, best in pairs]
        judge(f"{name}, run {number}: the pick over the winner", ratios, least=0.95)


def _measure(model: Setup, setups: list[Setup], timing: Setup) -> list[percore.Case]:
    """Run just these set-ups, which no lists of settings would multiply into."""
    sessions = [
        Session(Run, parse({**model, **setup, **timing, "solo": False}), percore.Progress())
        for setup in setups
    ]
    sessions[0].specs = [spec for session in sessions for spec in session.specs]
    return sessions[0].run().cases

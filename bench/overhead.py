"""percore's figure over a bare loop's, with the two alternating so that drift cancels."""

from __future__ import annotations

import math
import os
import signal
from collections import defaultdict
from statistics import fmean, geometric_mean, median
from typing import Any
from unittest.mock import patch

import percore
from bench import models
from bench.bare import CORES, start, turn
from bench.judging import judge
from percore.measure import schedule
from percore.results.models import Case

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_TOKENS = 32  # Calls this short allow many turns, and would show any overhead the more.
_TURN_S = 0.1


class BareLoops(percore.Progress):
    """Before each of percore's turns, gives one to bare loops in the same layout."""

    def __init__(self, runtime: str, model: str, seconds: float = _TURN_S) -> None:
        self._runtime, self._model, self._seconds = runtime, model, seconds
        self._loops: dict[str, list[Any]] = {}
        # For each layout, this has the loops' total rate in each turn of each round.
        self.rates: dict[str, list[list[float]]] = defaultdict(list)

    def status(self, doing: str, seconds_left: float | None = None) -> None:
        layout = doing.split()[-1]
        if ": loading" in doing:  # The processes are fresh in each round, as percore's are.
            self._loops[layout] = start(self._runtime, self._model, layout)
            self._turn(layout, 0.4)
            self.rates[layout].append([])
        elif ": measuring" in doing:
            self.rates[layout][-1].append(self._turn(layout, self._seconds))
        elif ": finishing" in doing:
            for loop in self._loops.pop(layout):
                loop.kill()
                loop.communicate()

    def _turn(self, layout: str, seconds: float) -> float:
        """Run the loops, and then stop them, since a thread pool would spin on."""
        loops = self._loops[layout]
        for loop in loops:
            loop.send_signal(signal.SIGCONT)
        counts = turn(loops, seconds)
        for loop in loops:
            loop.send_signal(signal.SIGSTOP)
        return sum(calls / seconds for calls, seconds in counts)


def run_in_turns(model: str, bare: BareLoops, **settings: Any) -> Case:
    """Measure one case, with a turn of the bare loops before each of its slices.

    percore would join the slices of a case that has no rival, and so leave nothing to alternate.
    """
    with patch.object(schedule, "turns", lambda counts, _: [(0, 1)] * counts[0]):
        [case] = percore.run(model, progress=bare, cores=CORES, solo=False, **settings).cases
    assert case.status == "ok", case.error
    assert all(len(trial.windows) > 2 for trial in case.trials), "too few turns to alternate"
    return case


def judge_turns(title: str, case: Case, bare: BareLoops, least: float, most: float) -> None:
    """Judge a case's rate over the bare loops', by each round's median ratio of adjacent turns.

    A shared host can halve its speed for a second, which a median disregards. The ratio of the
    totals is printed too, since only that would show a stall of percore's own.
    """
    medians, totals = [], []
    for trial, theirs in zip(case.trials, bare.rates[case.layout], strict=True):
        pairs = zip(trial.windows, theirs, strict=True)
        medians.append(median(window.throughput / rate for window, rate in pairs))
        totals.append(trial.throughput / fmean(theirs))
    judge(f"{title} {case.layout}: percore / bare", medians, least, most)
    print(f"    the ratio of the totals: {geometric_mean(totals):.3f}", flush=True)


def against_bare(
    title: str,
    model: str,
    bare: BareLoops,
    rounds: dict[str, int],
    least: float,
    most: float = math.inf,
    **settings: Any,
) -> None:
    """Judge percore's rate over the bare loops', in each layout for its number of rounds."""
    for layout, trials in rounds.items():
        if _is_chosen("LAYOUT", layout):
            case = run_in_turns(
                model, bare, layout=layout, trials=trials, slice=_TURN_S, **settings
            )
            judge_turns(title, case, bare, least, most)


def _is_chosen(variable: str, name: str) -> bool:
    """Return whether an environment variable lists this name, or is not set."""
    return name in os.environ.get(variable, name).split(",")


def harness() -> None:
    """Check percore's overhead on calls that take almost no time."""
    for title, runtime, model, rounds, least, duration in [
        ("no-op", "noop", models.call("noop"), {"2x1": 6, "1x2": 6}, 0.67, 0.8),
        ("one Relu", "onnxruntime", models.relu(), {"2x1": 16, "1x2": 64}, 0.95, 1.2),
    ]:
        against_bare(title, model, BareLoops(runtime, model), rounds, least, duration=duration)


@patch.dict(os.environ, TOKENS=str(_TOKENS))
def backends() -> None:
    """Check each backend's rate against a bare loop's, on MiniLM.

    Two threads vary more from one process to the next than one does, so they get more rounds. A
    torch worker takes longer to start than to time, so its rounds have more turns.
    """
    file, shape = models.minilm(), f"sequence_length={_TOKENS}"
    for backend, model, rounds, duration in [
        ("onnxruntime", file, {"2x1": 20, "1x2": 100}, 2),
        ("openvino", file, {"2x1": 40, "1x2": 40}, 2),
        ("torch", f"hf:{_MINILM}", {"2x1": 12, "1x2": 56}, 4),
        ("torch-compile", f"hf:{_MINILM}", {"2x1": 30, "1x2": 40}, 4),
    ]:
        if _is_chosen("BACKEND", backend):
            bare = BareLoops(backend, model.removeprefix("hf:"))
            settings = {"backend": backend, "duration": duration, "shape": shape}
            against_bare(f"MiniLM, {backend}", model, bare, rounds, 0.98, 1.02, **settings)

"""What to say about `percore ops`."""

from __future__ import annotations

import re
from collections import Counter
from statistics import geometric_mean

from percore import text
from percore.reports.charts.shapes import Bar, Bars
from percore.reports.charts.totals import WHISKERS
from percore.reports.document import Block, Paragraph, Table
from percore.reports.sections import next_steps, preamble, run, setup
from percore.results.models import Case, Result

_DATA_MOVEMENT = (
    "Cast|Reorder|Transpose|Identity|Shape|Reshape|Gather|Slice|Concat|Squeeze|Unsqueeze"
)
_HEADER = ["operator", "runtime", "ran as", "outputs", "median us", "p10", "p90", "speed-up"]
_MEANINGS = {
    "ran as": "the device and the kernels that the runtime chose",
    "outputs": "whether they match the reference, with the relative error",
    "speed-up": "over the first runtime, with its 95% interval",
}


def describe(result: Result) -> list[Block]:
    """Return a table with a row for each operator on each runtime, and the overall speed-up."""
    groups = result.by_model()
    threads = text.counted(result.settings.get("threads", 1), "thread")
    method = (
        f"{text.counted(len(groups), 'case')}, {threads}, {text.counted(result.rounds, 'round')}"
    )
    rows, remarks = [], []
    for model, cases in groups.items():
        counts = Counter(map(text.shape, cases[0].shapes.values()))
        shapes = " ".join(f"{n} of {shape}" if n > 1 else shape for shape, n in counts.items())
        titles = [model, f"  {cases[0].dtype or ''} {shapes}"]
        for index, case in enumerate(cases):
            rows.append([titles[index] if index < 2 else "", _runtime(case), *_figures(case)])
            if case.error:
                reason = " ".join(case.error.partition("\nThe end of its log")[0].split())
                style = "warning" if case.status == "failed" else "aside"
                remarks.append(Paragraph(f"{model}, {_runtime(case)}: {reason[:300]}", style))
        if len(cases) == 1:
            rows.append([titles[1], *[""] * (len(_HEADER) - 1)])
    return [
        Paragraph(preamble.host_line(result.host), "aside", detail=True),
        Paragraph(method + ("" if result.status == "complete" else "; unfinished"), "aside"),
        Table(
            _HEADER, rows, 4, "The time of a call, in microseconds", _MEANINGS
        ).without_empty_columns(),
        *remarks,
        Paragraph(_verdict(result), "answer"),
    ]


def next_step(result: Result, file: str) -> list[Block]:
    """Suggest measuring a whole model on the runtimes that ran any operator."""
    backends = dict.fromkeys(case.backend for case in result.cases if case.throughput)
    if not backends:
        return []
    purpose = "to measure a whole model, whose operators a runtime may fuse"
    return next_steps.step(purpose, "run", "MODEL", "--backend", ",".join(backends))


def _runtime(case: Case) -> str:
    """Name a case's backend, with whatever else tells the case from its rivals."""
    known = setup.runtime_name(case.backend), setup.layout_in_words(case)
    return " ".join(
        [case.backend, *(words for words in setup.phrases_of(case) if words not in known)]
    )


def _figures(case: Case) -> list[str]:
    latency, check = case.latency_ms, case.check
    agreement = {"passed": "agree", "failed": "DIFFER"}.get(check.status, "unchecked")
    if check.relative_error is not None:
        agreement += f" ({check.relative_error:.0e})"
    if latency is None:
        state = ""
        if case.status == "failed":
            state = "failed"
        elif case.error:
            state = "n/a"
        return [state, agreement if check.status == "failed" else "", "", "", "", ""]
    providers = [
        name.removesuffix("ExecutionProvider") for name in case.effective.get("providers", [])
    ]
    # Casts and reorders say less than the kernel that they surround.
    reported = list(case.effective.get("kernels", {}))
    kernels = [name for name in reported if not re.match(_DATA_MOVEMENT, name)] or reported
    ran = f"{'+'.join(providers)} {', '.join(kernels[:2])}".strip() or "unknown"
    if case.effective.get("precision") not in (None, case.dtype):
        ran += f", in {case.effective['precision']}"
    times_ms = (latency.p50, latency.p10, latency.p90)
    times = [text.number(None if ms is None else ms * 1000, 3) for ms in times_ms]
    return [ran, agreement, *times, run.ratio(case.speedup, 2) if case.speedup else ""]


def _verdict(result: Result) -> str:
    """Give each runtime's geometric mean speed-up over the first."""
    groups = list(result.by_model().values())
    speedups: dict[str, list[float]] = {}
    for cases in groups:
        for case in cases[1:]:
            # A runtime that computes in a narrower type is doing other work.
            used = {side.effective.get("precision") or side.dtype for side in (cases[0], case)}
            if case.speedup and len(used) == 1:
                speedups.setdefault(_runtime(case), []).append(case.speedup.mean)
    if all(len(cases) == 1 for cases in groups):
        return "Only one runtime ran. To compare two, install another and name both in --backend."
    if not speedups:
        return "No case ran on two runtimes in one precision, so there is no overall speed-up."
    return "\n".join(
        f"Against {_runtime(groups[0][0])}, {name} is {geometric_mean(ratios):.2f}x as fast.\n"
        f"That is the geometric mean of {text.counted(len(ratios), 'case')} run in the same "
        f"precision, which range from {min(ratios):.2f}x to {max(ratios):.2f}x."
        for name, ratios in speedups.items()
    )


def speedups_chart(result: Result) -> Bars:
    """Chart each operator's speed-up over the first runtime, largest first."""
    groups = list(result.by_model().values())
    bars = [
        Bar(
            f"{case.model}: {_runtime(case)}",
            [speedup.mean],
            f"{speedup.mean:.2f}x",
            speedup.low,
            speedup.high,
            reference=1,
            muted=speedup.mean < 1,
        )
        for cases in groups
        for case in cases
        if (speedup := case.speedup)
    ]
    bars.sort(key=lambda bar: -bar.parts[0])
    base = _runtime(groups[0][0]) if groups else ""
    return Bars(f"Speed-up over {base}", "times as fast", bars, f"The tick is 1x. {WHISKERS}")

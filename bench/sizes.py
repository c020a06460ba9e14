"""Is a mix of sizes measured truly, and cheaply?"""

from __future__ import annotations

import json
import os
import re
import time
import timeit
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import percore
from bench import bare, models
from bench.judging import judge, judge_one, rates
from bench.overhead import BareLoops, judge_turns, run_in_turns
from percore.readers import observed_sizes
from percore_workers.timing.cycle import Cycle, ShapeCosts

MINILM = "Xenova/all-MiniLM-L6-v2"


def known_rates() -> None:
    """Measure a workload that costs n ms at size n, and check the counting in simulation."""
    from support import mixed_calls

    for title, settings, rate in (
        ("unpadded", {}, 160),
        ("buckets 20/80", {"buckets": "20/80"}, 86.96),
        ("auto:2", {"buckets": "auto:2"}, 86.96),
        ("batch 4 by arrival", {"batch": 4}, 290.6),
    ):
        mix: dict[str, Any] = {
            "sizes": "n=5:70,20:25,80:5",
            "layout": "2x1",
            "trials": 4,
            "solo": False,
        }
        [case] = percore.run(models.call("costs_its_size"), **mix, **settings).cases
        judge(f"{title} {case.buckets or ''}: / true", [r / rate for r in rates(case)], 0.97, 1.03)
    judge_one("SIMULATED: intervals that cover", mixed_calls.coverage(2000), least=0.94)


def costs() -> None:
    """Time the choice of the next call, and the reading of a million observed sizes."""
    calls = [bare.noop("", 1)] * 4181
    cycle = Cycle(calls, [0] * len(calls), 0, ShapeCosts([1], 1, [0]))
    plain, chosen = (min(timeit.repeat(call, number=10**6)) for call in (calls[0], cycle.call))
    judge_one("microseconds to choose the next call", chosen - plain, most=1)
    sizes = np.ceil(np.random.default_rng(0).lognormal(3.5, 0.8, 10**6)).astype(int).tolist()
    Path("lines.txt").write_text("\n".join(map(str, sizes)))
    log = (f"{1.7e9 + row / 50:.2f},r{row},{size}" for row, size in enumerate(sizes))
    Path("log.csv").write_text("\n".join(["time,request_id,n", *log]))
    for typed in ("n=lines.txt", "log.csv"):
        began = time.perf_counter()
        observed_sizes.read([typed])
        judge_one(f"seconds to read a million: {typed}", time.perf_counter() - began, most=2)


def sentences(step: int = 5) -> list[str]:
    """Return one in every `step` sentences of the language reference that comes with Python."""
    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    prose = (" ".join(part.split()) for part in paragraphs if re.match(r"[A-Z].*\.$", part, re.S))
    every = dict.fromkeys(
        sentence for part in prose for sentence in re.split(r"(?<=\.) (?=[A-Z])", part)
    )
    return list(every)[::step]


def real_sentences() -> None:
    """Set percore on MiniLM beside a bare loop that goes through the same sentences."""
    from transformers import AutoTokenizer

    texts, model = sentences(), os.path.abspath(models.minilm())
    Path("sentences.txt").write_text("\n".join(texts))
    tokens = AutoTokenizer.from_pretrained(MINILM)(texts)["input_ids"]
    Path("tokens.json").write_text(json.dumps(tokens))
    loops = BareLoops("sentences", model, 0.2)
    case = run_in_turns(
        f"hf:{MINILM}", loops, inputs="sentences.txt", layout="2x1", trials=12, duration=8
    )
    judge_turns("MiniLM on sentences", case, loops, 0.97, 1.03)
    [fixed] = percore.run(
        f"hf:{MINILM}", trials=3, layout="2x1", cores=bare.CORES, solo=False
    ).cases
    print(
        f"    {len(texts)} sentences of {np.mean([*map(len, tokens)]):.1f} tokens on average: "
        f"{np.mean(rates(case)):.0f}/s; at a fixed 128: {np.mean(rates(fixed)):.0f}/s"
    )

"""Are a language model's figures right? It needs micromamba, which installs llama.cpp."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

import psutil
from huggingface_hub import snapshot_download

import percore
from bench import models
from bench.judging import judge, judge_one
from bench.servers import running
from percore.measure.servers.copies import free_ports

_TOOLS = Path(os.environ.get("LLM_FOLDER") or models.ROOT / "build/llm").absolute()
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT, _OUTPUT, _USERS, _SECONDS, _ROUNDS = 64, 32, 2, 15, 5
_BUSY = 0.9  # A tool is measuring while the server uses this share of its CPU.


@dataclass(frozen=True)
class _Figures:
    ttft_ms: float
    tpot_ms: float
    tokens_per_s: float
    cpus: float  # All of the tool's processes used so many while it measured.


def beside_guidellm() -> None:
    """Have percore and GuideLLM take turns on one llama-server, which has a CPU to itself."""
    needed = [_TOOLS / "llama/bin/llama-server", _TOOLS / "smollm2.gguf"]
    make = ["make", "--silent", "-C", models.ROOT, f"LLM_FOLDER={_TOOLS}"]
    missing = [path for path in [*needed, _TOOLS / "guidellm/bin/guidellm"] if not path.exists()]
    if missing and subprocess.run([*map(str, make + missing)]).returncode:
        print("  not run, since llama.cpp or GuideLLM could not be installed")
        return
    [port] = free_ports(1)
    # GuideLLM's prompts share their first tokens, so the cache is off.
    flags = f"--port {port} -t 1 -np 1 -c 512 --cache-ram 0 --no-cache-prompt --offline"
    rounds = []
    with running(
        [str(needed[0]), "-m", str(needed[1]), "--log-disable", *flags.split()], port
    ) as url:
        [server] = [child for child in psutil.Process().children() if "llama" in child.name()]
        for number in range(_ROUNDS):
            tools = (_percore, _guidellm)[:: -1 if number % 2 else 1]
            figures = {tool: tool(url, server) for tool in tools}
            rounds.append((figures[_percore], figures[_guidellm]))
    measures: dict[str, Callable[[_Figures], float]] = {
        "median TTFT, ms": lambda tool: tool.ttft_ms,
        "median TPOT, ms": lambda tool: tool.tpot_ms,
        "output tokens/s": lambda tool: tool.tokens_per_s,
        "client CPU a token, ms": lambda tool: 1e3 * tool.cpus / tool.tokens_per_s,
    }
    for name, measure in measures.items():
        ours, theirs = ([measure(pair[side]) for pair in rounds] for side in (0, 1))
        bounds = (0, 1) if "CPU" in name else (0.95, 1.05)
        ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
        judge(f"{name}: percore {fmean(ours):.4g} / GuideLLM {fmean(theirs):.4g}", ratios, *bounds)


def _percore(url: str, server: psutil.Process) -> _Figures:
    flags = (
        f"--api completions --sizes prompt_tokens={_PROMPT} --sizes output_tokens={_OUTPUT} "
        f"--streams {_USERS} --duration {_SECONDS} --trials 1 --warmup 1 --slice off "
        "--out ours.json --overwrite"
    )
    cpus = _run([sys.executable, "-m", "percore", "run", url, *flags.split()], server)
    tokens = percore.load_result("ours.json").cases[0].tokens
    assert tokens and tokens.median_ttft_ms and tokens.median_tpot_ms and tokens.output_per_second
    times = tokens.median_ttft_ms.mean, tokens.median_tpot_ms.mean
    return _Figures(*times, tokens.output_per_second.mean, cpus)


def _guidellm(url: str, server: psutil.Process) -> _Figures:
    """Return GuideLLM's figures by percore's definitions.

    Its `inter_token_latency` is the TPOT. Its own rate includes the start and the unfinished
    requests, so the rate here runs from the first answer to the last.
    """
    tokenizer = snapshot_download(_MODEL, allow_patterns=["*.json"])
    flags = (
        f"--backend kind=openai_http,target={url},request_format=/v1/completions "
        f"--profile kind=concurrent,streams={_USERS} "
        f"--constraint kind=max_duration,seconds={_SECONDS + 2} "
        f"--tokenizer kind=hf_auto,model={shlex.quote(tokenizer)} "
        f"--data kind=synthetic_text,prompt_tokens={_PROMPT},output_tokens={_OUTPUT} "
        "--output kind=json,path=theirs.json --disable-console"
    )
    cpus = _run([str(_TOOLS / "guidellm/bin/guidellm"), "run", *shlex.split(flags)], server)
    [benchmark] = json.loads(Path("theirs.json").read_bytes())["benchmarks"]
    first, *later = sorted(benchmark["requests"]["successful"], key=lambda r: r["request_end_time"])
    seconds = later[-1]["request_end_time"] - first["request_end_time"]
    return _Figures(
        median(request["time_to_first_token_ms"] for request in later),
        median(request["inter_token_latency_ms"] for request in later),
        sum(request["output_tokens"] for request in later) / seconds,
        cpus,
    )


def _run(words: list[str], server: psutil.Process) -> float:
    """Run a tool, and return the CPUs that it used in the seconds in which the server was busy."""
    quiet = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    used: dict[int, float] = {}
    samples = []
    with (
        open("tool.log", "w") as log,
        psutil.Popen(words, env=quiet, stdout=log, stderr=log) as tool,
    ):
        while tool.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [tool, *tool.children(recursive=True)]:
                    used[process.pid] = sum(process.cpu_times()[:2])
            samples.append((time.monotonic(), sum(server.cpu_times()[:2]), sum(used.values())))
            time.sleep(1)
    assert not tool.returncode, Path("tool.log").read_text()
    spans = [[b - a for a, b in zip(*pair, strict=True)] for pair in pairwise(samples)]
    # The first and the last of those seconds may hold some of the tool's start or its report.
    busy = [(wall, cpu) for wall, served, cpu in spans if served > _BUSY * wall][1:-1]
    return sum(cpu for _, cpu in busy) / sum(wall for wall, _ in busy)


def planted_slots() -> None:
    """Have `tune` find the best number of slots of a server whose costs are known."""
    from support import token_server

    model = token_server.command("--slots={slots}", "--prefill-ms=0.05", "--step-ms=4")
    lengths, slots = (32, 16), [1, 2, 4, 16]
    sizes = [f"prompt_tokens={lengths[0]}", f"output_tokens={lengths[1]}"]
    for tpot_s in (0.0095, 0.05):
        limits = {
            count: token_server.true_limit(
                token_server.Costs(count, 0.05, 4), lengths, 0.5, tpot_s, 0.9
            )
            for count in slots
        }
        pick = percore.tune(
            model, api="chat", sizes=sizes, layout="1x1", option={"server.slots": slots},
            ttft="500ms", tpot=f"{tpot_s}s", attainment="90%", budget=150,
        ).pick  # fmt: skip
        assert pick
        true = limits[int(pick.options["slots"])]
        name = f"TPOT {1e3 * tpot_s:g} ms, {pick.options['slots']} slots"
        judge_one(f"{name}: its true limit / the best's", true / max(limits.values()), least=0.99)
        judge_one(f"{name}: reported / true limit", pick.capacity[0].limit_rate / true, 0.9, 1.1)

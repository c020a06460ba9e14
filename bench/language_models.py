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
from pathlib import Path
from statistics import fmean, median

import numpy as np
import psutil
from huggingface_hub import snapshot_download

import percore
from bench import models
from bench.judging import judge, judge_one
from bench.servers import running
from percore.measure.servers.copies import free_ports

_TOOLS = Path(os.environ.get("LLM_FOLDER") or models.ROOT / "build/llm").absolute()
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT, _OUTPUT, _SECONDS, _ROUNDS = 64, 16, 15, 5
_AROUND_S = 90  # A round takes up to this much longer than its window.


@dataclass(frozen=True)
class _Figures:
    ttft_ms: float
    tpot_ms: float
    tokens_per_s: float
    cpus: float  # All of the tool's processes used so many while it measured.


def beside_guidellm() -> None:
    """Have percore and GuideLLM each be one user of the same llama-server, at the same time.

    It has one slot, so their requests alternate, and meet the same queue and the same host.
    """
    needed = [_TOOLS / "llama/bin/llama-server", _TOOLS / "smollm2.gguf"]
    make = ["make", "--silent", "-C", models.ROOT, f"LLM_FOLDER={_TOOLS}"]
    missing = [path for path in [*needed, _TOOLS / "guidellm/bin/guidellm"] if not path.exists()]
    if missing and subprocess.run([*map(str, make + missing)]).returncode:
        print("  not run, since llama.cpp or GuideLLM could not be installed")
        return
    [port] = free_ports(1)
    # GuideLLM's prompts share their first tokens, so the cache is off.
    flags = f"--port {port} -t 1 -np 1 -c 512 --cache-ram 0 --no-cache-prompt --offline"
    words = [str(needed[0]), "-m", str(needed[1]), "--log-disable", *flags.split()]
    with running(words, port) as url, _Tool(_guidellm_words(url), "theirs.log") as guidellm:
        [server] = [child for child in psutil.Process().children() if "llama" in child.name()]
        idle_s = sum(server.cpu_times()[:2])
        while sum(server.cpu_times()[:2]) < idle_s + 1 and guidellm.sample():
            pass
        windows = [_percore(url, guidellm) for _ in range(_ROUNDS)]
        while guidellm.sample():
            pass
    rounds = [(ours, _guidellm(guidellm, began, ended)) for ours, began, ended in windows]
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


class _Tool(psutil.Popen):
    """A process whose CPU time, with that of its descendants, is noted as it runs."""

    def __init__(self, words: list[str], log: str) -> None:
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        with open(log, "w") as file:
            super().__init__(words, env=offline, stdout=file, stderr=file)
        self._log, self._used = Path(log), dict[int, float]()
        self._samples: list[tuple[float, float]] = []

    def sample(self) -> bool:
        """Wait a little, note the CPU time, and return whether it still runs."""
        time.sleep(0.25)
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [self, *self.children(recursive=True)]:
                self._used[process.pid] = sum(process.cpu_times()[:2])
        self._samples.append((time.time(), sum(self._used.values())))
        assert not self.poll(), self._log.read_text()
        return self.poll() is None

    def cpus(self, began: float, ended: float) -> float:
        """Return the CPUs that it used between two moments."""
        moments, used = np.transpose(self._samples)
        before, after = np.interp([began, ended], moments, used)
        return float(after - before) / (ended - began)


def _percore(url: str, beside: _Tool) -> tuple[_Figures, float, float]:
    """Return percore's figures in one window, and the times at which that began and ended."""
    flags = (
        f"--api completions --sizes prompt_tokens={_PROMPT} --sizes output_tokens={_OUTPUT} "
        f"--streams 1 --duration {_SECONDS} --trials 1 --warmup 1 --slice off "
        "--out ours.json --overwrite"
    )
    with _Tool([sys.executable, "-m", "percore", "run", url, *flags.split()], "ours.log") as tool:
        while tool.sample():
            assert beside.sample(), "GuideLLM ended before the last round did"
    result = percore.load_result("ours.json")
    [window], tokens = result.cases[0].trials[0].windows, result.cases[0].tokens
    began = os.path.getmtime("ours.json") - result.measuring_s + window.opened_at
    ended = began + window.seconds
    assert tokens and tokens.median_ttft_ms and tokens.median_tpot_ms and tokens.output_per_second
    times = tokens.median_ttft_ms.mean, tokens.median_tpot_ms.mean
    return _Figures(*times, tokens.output_per_second.mean, tool.cpus(began, ended)), began, ended


def _guidellm_words(url: str) -> list[str]:
    tokenizer = snapshot_download(_MODEL, allow_patterns=["*.json"])
    flags = (
        f"--backend kind=openai_http,target={url},request_format=/v1/completions "
        "--profile kind=concurrent,streams=1 "
        f"--constraint kind=max_duration,seconds={_ROUNDS * (_SECONDS + _AROUND_S)} "
        f"--tokenizer kind=hf_auto,model={shlex.quote(tokenizer)} "
        f"--data kind=synthetic_text,prompt_tokens={_PROMPT},output_tokens={_OUTPUT} "
        "--output kind=json,path=theirs.json --disable-console"
    )
    return [str(_TOOLS / "guidellm/bin/guidellm"), "run", *shlex.split(flags)]


def _guidellm(tool: _Tool, began: float, ended: float) -> _Figures:
    """Return GuideLLM's figures for the requests that it sent in a window.

    Its `inter_token_latency` is the TPOT.
    """
    [benchmark] = json.loads(Path("theirs.json").read_bytes())["benchmarks"]
    sent = [
        r for r in benchmark["requests"]["successful"] if began <= r["request_start_time"] < ended
    ]
    seconds = max(r["request_end_time"] for r in sent) - min(r["request_start_time"] for r in sent)
    return _Figures(
        median(request["time_to_first_token_ms"] for request in sent),
        median(request["inter_token_latency_ms"] for request in sent),
        sum(request["output_tokens"] for request in sent) / seconds,
        tool.cpus(began, ended),
    )


def planted_slots() -> None:
    """Have `tune` find the best number of slots of a server whose costs are known."""
    from support import token_server

    model = token_server.command(
        "--slots={slots}", "--prefill-ms=0.05", "--step-ms=4", "--no-cache"
    )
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
            ttft="500ms", tpot=f"{tpot_s}s", attainment="90%", budget=240,
        ).pick  # fmt: skip
        assert pick
        true = limits[int(pick.options["slots"])]
        name = f"TPOT {1e3 * tpot_s:g} ms, {pick.options['slots']} slots"
        judge_one(f"{name}: its true limit / the best's", true / max(limits.values()), least=0.99)
        judge_one(f"{name}: reported / true limit", pick.capacity[0].limit_rate / true, 0.9, 1.1)

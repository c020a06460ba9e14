"""Is a folder from `deploy` quick, right, steady under overload, and whole?"""

from __future__ import annotations

import contextlib
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import percore
from bench import bare
from bench.judging import judge, judge_one
from bench.models import ROOT
from bench.sizes import MINILM, sentences
from percore.host.cpu import discover
from percore.measure.servers.copies import Copy, free_ports, stop_copies, wait_until_ready
from percore.measure.servers.load_client import LoadClient
from percore.measure.servers.traffic import Post

_TARGET_S = 0.2
_ROUNDS, _TURN_S = 16, 1.0
_IN_FLIGHT = 28  # `--verify` keeps about this many on two workers of MiniLM.
_JSON = {"content-type": "application/json"}


def rate() -> None:
    """Set the server beside a bare loop, and beside pinned copies of the FastAPI example."""
    folder = _minilm_folder()
    example = [sys.executable, "-m", "uvicorn", f"--app-dir={ROOT}", "--log-level=warning"]
    example += ["examples.minilm_server:app", "--port"]
    loops = bare.start("embeddings", MINILM, "2x1")
    bare.turn(loops, 0.5)
    with (
        _served(folder) as (_, ours),
        _running(example, bare.GROUPS["2x1"], "/embed", "/openapi.json") as (_, theirs),
    ):
        turns: dict[str, Callable[[], float]] = {
            "bare": lambda: sum(calls / seconds for calls, seconds in bare.turn(loops, _TURN_S)),
            "ours": lambda: ours.peak(_IN_FLIGHT, _TURN_S).rate,
            "example": lambda: theirs.peak(_IN_FLIGHT // 2, _TURN_S).rate,
        }
        rates: dict[str, list[float]] = {name: [] for name in turns}
        for _ in range(_ROUNDS + 1):  # The first round warms up.
            for name in random.sample(list(turns), len(turns)):
                rates[name].append(turns[name]())
    for loop in loops:
        loop.communicate()
    served, loop_rates, copies = (np.array(rates[n][1:]) for n in ("ours", "bare", "example"))
    judge("MiniLM, text to embedding: served / bare loop", list(served / loop_rates), least=0.9)
    judge("served / FastAPI copies", list(served / copies), least=1, unless_shown=True)
    print(f"    {served.mean():.0f}/s served, {loop_rates.mean():.0f}/s in the bare loop")


def overload() -> None:
    """Send MiniLM five times its capacity for 20 s, and then an ordinary load."""
    with _served(_minilm_folder()) as (server, client), ThreadPoolExecutor(1) as sender:
        peaks = [client.peak(_IN_FLIGHT, 3).rate]
        capacity = 0.85 * peaks[0]  # `--verify` finds about this share within the target.
        flood = sender.submit(client.offer, _arrivals(5 * capacity, 20), _TARGET_S)
        memory = []
        while not flood.done():
            time.sleep(2)
            memory.append(server.tree.memory()["own"])
        after = client.offer(_arrivals(0.5 * peaks[0], 2), _TARGET_S)
        peaks.append(client.peak(_IN_FLIGHT, 3).rate)
    replies = flood.result()
    assert not replies.unsent and set(replies.failures) <= {"429", "503"}, replies.failures
    answered = replies.latency[~replies.failed] / 1e9
    share = len(answered) / replies.seconds / float(np.mean(peaks))
    judge_one("answers at five times its capacity / peak", share, least=0.8)
    judge_one("the slowest of them / target", answered.max() / _TARGET_S, most=2)
    judge_one("memory at the end / after 4 s", memory[-1] / memory[1], most=1.02)
    is_bad = after.failed | (after.latency > _TARGET_S * 1e9)
    judge_one("late or refused in the next 2 s", int(is_bad.sum()), most=0)
    print(f"    {replies.failures} of {len(replies.failed)}; the peak is {np.mean(peaks):.0f}/s")


def answers() -> None:
    """Compare what three real models serve with what their own libraries give."""
    import openai
    import transformers
    from PIL import Image
    from sentence_transformers import CrossEncoder, SentenceTransformer
    from sklearn.datasets import load_sample_image

    texts = [*sentences()[:60], "", "Ünïcödé 文字 🙂", " ".join(sentences())]
    name = "sentence-transformers/all-MiniLM-L6-v2"
    expected = SentenceTransformer(name, device="cpu").encode(texts)
    for folder in (_minilm_folder(), _folder(name, inputs="sentences.txt", batch=4)):
        with _served(folder) as (server, _):
            api = openai.OpenAI(base_url=f"{server.origin}/v1", api_key="unused")
            data = api.embeddings.create(model="any", input=texts).data
        # Both are normalised, so the product also shows an embedding of the wrong length.
        products = (np.array([item.embedding for item in data]) * expected).sum(axis=1)
        judge_one(f"{folder}: 1 - cosine, at worst", abs(1 - products).max(), most=1e-4)

    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "How does an assignment work?"
    scores = CrossEncoder(name, device="cpu").predict([(query, text) for text in texts])
    with _served(_folder(name, inputs="sentences.txt")) as (_, client):
        ranking = _answer(client, "/rerank", json.dumps({"query": query, "texts": texts}).encode())
    error = max(abs(entry["score"] - scores[entry["index"]]) for entry in ranking)
    assert len(ranking) == len(texts) and ranking[0]["index"] == scores.argmax()
    judge_one("reranker: largest difference in a score", error, most=1e-3)

    name = "microsoft/resnet-50"
    Path("photos").mkdir(exist_ok=True)
    for photo in ("china.jpg", "flower.jpg"):
        Image.fromarray(load_sample_image(photo)).save(f"photos/{photo}")
    classify = transformers.pipeline("image-classification", name, device="cpu")
    with _served(_folder(name, inputs="photos")) as (_, client):
        for file in sorted(Path("photos").iterdir()):
            ours, theirs = (
                _answer(client, "/predict", file.read_bytes())["labels"],
                classify(str(file)),
            )
            assert [entry["label"] for entry in ours] == [entry["label"] for entry in theirs]
            error = max(abs(a["score"] - b["score"]) for a, b in zip(ours, theirs, strict=True))
            judge_one(f"ResNet-50, {file.name}: the same top five, within", error, most=1e-3)


def fresh_environment() -> None:
    """Install a copy of the folder's requirements afresh, and call it with no network."""
    copy = shutil.copytree(_minilm_folder(), "copy")
    subprocess.run([sys.executable, "-m", "venv", "fresh"], check=True)
    python = os.path.abspath("fresh/bin/python")
    pip = [python, "-I", "-m", "pip", "install", "--quiet", "-r", f"{copy}/requirements.txt"]
    subprocess.run(pip, check=True, capture_output=True)
    call = 'curl -sf --retry 60 --retry-all-errors --retry-delay 1 localhost:8000/predict -d "$1"'
    script = f"ip link set lo up; {python} server.py 2>log & {call}; kill $!; wait $!"
    isolated = ["unshare", "--user", "--map-root-user", "--net"]  # It has only its own loopback.
    environment = {"PATH": os.defpath + ":/usr/sbin", "HOME": os.path.abspath("nowhere")}
    command = [*isolated, "sh", "-c", script, "sh", '{"text": "Hello"}']
    printed = subprocess.run(command, cwd=copy, env=environment, capture_output=True, check=True)
    size = len(json.loads(printed.stdout)["outputs"]["embedding"])
    judge_one("an embedding's size, with no percore and no network", size, least=384, most=384)
    print(f"    {sum(file.suffix == '.py' for file in Path(copy).rglob('*'))} files of code")


def _minilm_folder() -> str:
    Path("sentences.txt").write_text("\n".join(sentences()))
    return _folder(MINILM, inputs="sentences.txt")


def _folder(model: str, **settings: Any) -> str:
    """Deploy a model from the hub on two workers, unless that has been done."""
    folder = model.partition("/")[0]
    if not os.path.exists(folder):
        brief: dict[str, Any] = {"trials": 1, "duration": 0.5, "solo": False}
        result = percore.run(f"hf:{model}", layout="2x1", cores=bare.CORES, **brief, **settings)
        percore.deploy(result, out=folder, p99=f"{_TARGET_S}s")
    return folder


def _served(folder: str) -> contextlib.AbstractContextManager[tuple[Copy, LoadClient]]:
    command = [sys.executable, f"{folder}/server.py", "--port"]
    return _running(command, [bare.CPUS], "/predict", "/health")


@contextlib.contextmanager
def _running(
    command: list[str], groups: list[list[int]], path: str, ready: str
) -> Iterator[tuple[Copy, LoadClient]]:
    """Start a copy on each group of CPUs. Yield the first, and a client on the same two CPUs."""
    traffic = [[Post(path, json.dumps({"text": text}).encode(), _JSON)] for text in sentences()]
    copies = [
        Copy("the server", [*command, str(port)], [port], cpus, 1, {})
        for port, cpus in zip(free_ports(len(groups)), groups, strict=True)
    ]
    try:
        wait_until_ready(copies, ready, 120, lambda: None)
        origins, topology = [copy.origin for copy in copies], discover().only(bare.CPUS)
        client = LoadClient(origins, traffic, topology, bare.CPUS, 60, copies[0].check_alive)
        with contextlib.closing(client):
            yield copies[0], client
    finally:
        stop_copies(copies)


def _arrivals(per_second: float, seconds: float) -> Any:
    gaps = np.random.default_rng(0).exponential(1e9 / per_second, round(per_second * seconds))
    return np.cumsum(gaps).astype(np.int64)


def _answer(client: LoadClient, path: str, body: bytes) -> Any:
    [answer] = client.ask([(0, Post(path, body))])
    assert answer.is_success, answer
    return json.loads(answer.body)

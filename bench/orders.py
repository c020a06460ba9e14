"""Is the order from `percore plan MODEL` neither short nor too large, by an independent judge?"""

from __future__ import annotations

import contextlib
import json
import math
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import limit_judge, open_loop
from bench.judging import judge_one
from bench.sizes import MINILM, sentences

_PEAK_DEMAND = 2000
_START_S = 180


@dataclass(frozen=True)
class Workload:
    """A model with its inputs, as `plan` and as the server take them."""

    model: str
    inputs: str
    target_s: float
    bodies: list[bytes]
    media_type: str


def minilm() -> None:
    """Order for MiniLM five times."""
    counts = [run("minilm", seed)["instances"] for seed in range(5)]
    spread = max(abs(count / statistics.median(counts) - 1) for count in counts)
    judge_one(f"the orders {counts}: furthest from their median", spread, most=0.2)


def resnet() -> None:
    """Order for ResNet-50 twice."""
    for seed in range(2):
        run("resnet", seed)


def run(name: str, seed: int = 0, *flags: str) -> dict[str, float]:
    """Order for `minilm` or `resnet` in a new folder under this one, and judge that order."""
    workload = _workload(name)
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-{seed}-", dir=".")).resolve() / "order"
    command = [sys.executable, "-m", "percore", "plan", workload.model, "--inputs", workload.inputs]
    command += [f"--p99={workload.target_s * 1e3:g}ms", f"--target={_PEAK_DEMAND}", *flags]
    began = time.monotonic()
    with folder.with_name("plan.log").open("w") as log:
        ended = subprocess.run([*command, f"--save={folder}"], stdout=log, stderr=log, check=False)
    minutes = (time.monotonic() - began) / 60
    print(f"  {name}, in {folder.parent}: exit status {ended.returncode}", flush=True)
    judge_one("minutes", minutes, most=10)
    saved = folder / "order.json"
    options = json.loads(saved.read_text())["options"] if saved.exists() else []
    judge_one("there is an order", bool(options), least=1)
    if not options:
        return {"minutes": minutes, "instances": math.inf}
    option = options[0]
    limit, operating = option["limit"], option["operating_rate"]
    print(
        f"    for {_PEAK_DEMAND}/s: {option['instances']} x {option['setup']}; operating rate "
        f"{operating}, proven {option['rate']['mean']}, limit {limit['mean']} ({limit['low']} to "
        f"{limit['high']})",
        flush=True,
    )
    figures = {"minutes": minutes, "instances": option["instances"]}
    judge_one("an operating rate was proven", bool(operating), least=1)
    rate = operating or option["autoscaler_target"]
    return figures | judge_folder(name, folder / "served", rate, limit["mean"], seed)


def judge_folder(
    name: str, folder: Path, operating: float, estimate: float, seed: int = 0
) -> dict[str, float]:
    """Start a folder's server, and judge an operating rate and an estimate of its limit."""
    workload, shuffler = _workload(name), random.Random(seed)
    with _served(folder) as url:

        def send(arrivals_s: Sequence[float]) -> list[float]:
            bodies = shuffler.choices(workload.bodies, k=len(arrivals_s))
            return open_loop.latencies_s(url, bodies, arrivals_s, workload.media_type)

        peak = open_loop.peak(url, workload.bodies, workload.media_type, seconds=5)
        verdict = limit_judge.judge(send, operating, workload.target_s, peak, seed)
    windows = " ".join(f"{rate:.1f}:{late}/{sent}" for rate, late, sent in verdict.windows)
    print(
        f"    the judge: peak {peak:.1f}, limit {verdict.limit:.1f}; {verdict.late} late of "
        f"{verdict.requests} at {operating:.1f}/s; rate:late/sent {windows}"
    )
    judge_one("p99 at the operating rate / target", verdict.p99_s / workload.target_s, most=1)
    judge_one("operating rate / the judge's limit", operating / verdict.limit, least=0.7)
    judge_one("estimated limit / the judge's", estimate / verdict.limit, 0.85, 1.15)
    return {
        "operating_rate": operating,
        "p99_ms": verdict.p99_s * 1e3,
        "limit": estimate,
        "judged_limit": verdict.limit,
    }


def _workload(name: str) -> Workload:
    """Write a model's inputs: real sentences, or JPEGs that are cut from two real photographs."""
    if name == "minilm":
        Path("sentences.txt").write_text("\n".join(sentences()))
        bodies = [json.dumps({"text": text}).encode() for text in sentences()]
        return Workload(f"hf:{MINILM}", "sentences.txt", 0.2, bodies, "application/json")
    from PIL import Image
    from sklearn.datasets import load_sample_image

    Path("jpegs").mkdir(exist_ok=True)
    for photo in ("china.jpg", "flower.jpg"):
        pixels = load_sample_image(photo)
        for cut in range(0, 120, 10):
            Image.fromarray(pixels[cut:, 2 * cut :]).save(f"jpegs/{cut}-{photo}", quality=90)
    bodies = [file.read_bytes() for file in sorted(Path("jpegs").iterdir())]
    return Workload("hf:microsoft/resnet-50", "jpegs", 0.5, bodies, "image/jpeg")


@contextlib.contextmanager
def _served(folder: Path) -> Iterator[str]:
    """Start a folder's server as its user would, and yield the URL of its route."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    origin, deadline = f"http://127.0.0.1:{port}", time.monotonic() + _START_S
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [sys.executable, "server.py", "--port", str(port)]
    with (
        folder.with_name("judged-server.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            while True:
                assert server.poll() is None and time.monotonic() < deadline, f"see {log.name}"
                with contextlib.suppress(OSError), opener.open(origin, timeout=5):
                    break
                time.sleep(0.2)
            yield f"{origin}/predict"
        finally:
            server.terminate()

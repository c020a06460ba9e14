"""A bare loop that shares no code with percore: `bare.py RUNTIME MODEL CPU...`.

For each number of seconds that it reads, it runs that long and prints its calls and their time.
Under a launcher that does the pinning, it is `bare.py launched MODEL THREADS SECONDS`.
"""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

CPUS = sorted(os.sched_getaffinity(0))[:2]
CORES = f"cpu:{','.join(map(str, CPUS))}"
GROUPS = {"2x1": [CPUS[:1], CPUS[1:]], "1x2": [CPUS]}
_MODES = ExitStack()  # torch leaves a mode as soon as nothing refers to it.


def noop(model: str, threads: int) -> Callable[[], object]:
    """Return a call that does nothing."""
    return lambda: None


def _tokens() -> Any:
    """Return the inputs of a BERT model, for one text of as many tokens as TOKENS says."""
    import numpy as np

    ids = np.random.randint(1000, size=(1, int(os.environ.get("TOKENS", 128))))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def onnxruntime(model: str, threads: int) -> Callable[[], object]:
    """Return a call of the model in ONNX Runtime."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    first, *others = session.get_inputs()
    feed = _tokens() if others else {first.name: np.random.rand(1, *first.shape[1:]).astype("f4")}
    names = [output.name for output in session.get_outputs()]
    return lambda: session.run(names, feed)


def sentences(model: str, threads: int) -> Callable[[], object]:
    """Return a call of a text model in ONNX Runtime, on each sentence of tokens.json in turn."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    with open("tokens.json") as file:
        rows = [np.array([ids]) for ids in json.load(file)]
    feeds = [
        {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0} for ids in rows
    ]

    turns = itertools.cycle(feeds)
    return lambda: session.run(None, next(turns))


def embeddings(model: str, threads: int) -> Callable[[], object]:
    """Return a call that tokenises the next line of sentences.txt, and gives MiniLM's embedding."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime as ort
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(hf_hub_download(model, "onnx/model.onnx"), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    with open("sentences.txt") as file:
        texts = itertools.cycle(file.read().splitlines())

    def embed() -> object:
        ids = np.array([tokenizer.encode(next(texts)).ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    return embed


def openvino(model: str, threads: int) -> Callable[[], object]:
    """Return a call of MiniLM in OpenVINO, in fp32."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino as ov

    graph, feed = ov.Core().read_model(model), _tokens()
    graph.reshape({name: list(array.shape) for name, array in feed.items()})
    config = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "NUM_STREAMS": "1",
    }
    config |= {"ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
    # It runs the exported blob, as percore's workers do, so that only the loops differ.
    blob = ov.compile_model(graph, "CPU", config).export_model().getvalue()
    compiled = ov.Core().import_model(blob, "CPU", config)
    request = compiled.create_infer_request()
    for name, array in feed.items():
        request.set_tensor(name, ov.Tensor(array))
    return lambda: request.infer(share_outputs=True)


def torch(model: str, threads: int, compiled: bool = False) -> Callable[[], object]:
    """Return a call of a Hugging Face model, or of `relu`, in torch."""
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    import torch

    torch.set_num_threads(threads)
    module, args, kwargs = torch.nn.ReLU(), [torch.rand(1, 4)], {}
    if "MiniLM" in model:
        from transformers import AutoModel

        module, args = AutoModel.from_pretrained(model), []
        kwargs = {name: torch.from_numpy(array) for name, array in _tokens().items()}
    elif model != "relu":
        from transformers import AutoModelForImageClassification

        module = AutoModelForImageClassification.from_pretrained(model)
        args = [torch.rand(1, 3, 224, 224)]
    function = torch.compile(module.eval()) if compiled else module.eval()
    _MODES.enter_context(torch.inference_mode())
    assert torch.is_inference_mode_enabled()
    return partial(function, *args, **kwargs)


def torch_compile(model: str, threads: int) -> Callable[[], object]:
    """Return a call of the model under `torch.compile`."""
    return torch(model, threads, compiled=True)


def start(runtime: str, model: str, layout: str) -> list[Any]:
    """Start a bare loop's process for each worker of the layout."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, __file__, runtime, model]
    return [
        subprocess.Popen([*command, *map(str, cpus)], text=True, bufsize=1, **pipes)
        for cpus in GROUPS[layout]
    ]


def turn(loops: list[Any], seconds: float) -> list[list[float]]:
    """Run the loops together for some seconds, and return each one's calls and time."""
    for loop in loops:
        loop.stdin.write(f"{seconds}\n")
    return [list(map(float, loop.stdout.readline().split())) for loop in loops]


def once(runtime: str, model: str, layout: str, seconds: float) -> list[list[float]]:
    """Start the loops, warm them up, time one turn, and end them."""
    loops = start(runtime, model, layout)
    turn(loops, 0.4)
    counts = turn(loops, seconds)
    for loop in loops:
        loop.communicate()
    return counts


def _timed(call: Callable[[], object], seconds: float) -> tuple[int, float]:
    call()
    calls, clock = 0, time.perf_counter
    began = clock()
    until = began + seconds
    while (now := clock()) < until:
        call()
        calls += 1
    call()  # This keeps the load on while a neighbour finishes.
    return calls, now - began


def main(runtime: str, model: str, *numbers: str) -> None:
    """Load the model, and time it as the module's docstring describes."""
    if runtime == "launched":
        call = torch(model, int(numbers[0]))
        _timed(call, 0.4)
        calls, seconds = _timed(call, float(numbers[1]))
        os.write(1, f"rate {calls / seconds:f}\n".encode())
        return
    os.sched_setaffinity(0, map(int, numbers))
    call = globals()[runtime.replace("-", "_")](model, len(numbers))
    for line in sys.stdin:
        print(*_timed(call, float(line)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

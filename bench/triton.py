"""Runs two pinned copies of the real Triton, from NVIDIA's `nvidia-pytriton` package."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import percore
from bench.judging import judge, rates

_CONFIG = """backend: "python"
input [{ name: "x", data_type: TYPE_FP32, dims: [4] }]
output [{ name: "y", data_type: TYPE_FP32, dims: [4] }]
instance_group [{ kind: KIND_CPU }]
"""
_MODEL = """import time

import triton_python_backend_utils as utils


class TritonPythonModel:
    def execute(self, requests):
        time.sleep(0.05 * len(requests))
        inputs = (utils.get_input_tensor_by_name(request, "x").as_numpy() for request in requests)
        return [utils.InferenceResponse([utils.Tensor("y", x)]) for x in inputs]
"""


def two_copies() -> None:
    """Measure a model of 50 ms. Triton's own work for each request lowers its rate a little."""
    python = os.path.abspath("triton-venv/bin/python")  # Triton takes the first Python on PATH.
    venv.create("triton-venv", with_pip=True)
    packages = ["nvidia-pytriton==0.7.0", "numpy<2"]
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-deps", *packages], check=True)
    [triton] = Path("triton-venv").absolute().glob("lib/*/site-packages/pytriton/tritonserver")
    stub = triton / f"python_backend_stubs/{sysconfig.get_python_version()}"
    shutil.copy(stub / "triton_python_backend_stub", triton / "backends/python")
    os.makedirs("models/net/1")
    Path("models/net/config.pbtxt").write_text(_CONFIG)
    Path("models/net/1/model.py").write_text(_MODEL)
    tensor = {"name": "x", "shape": [4], "datatype": "FP32", "data": [1, 2, 3, 4]}
    Path("infer.json").write_text(json.dumps({"inputs": [tensor]}))
    words = [
        f"LD_LIBRARY_PATH={sysconfig.get_config_var('LIBDIR')}",
        f"{triton}/bin/tritonserver",
        f"--backend-directory={triton}/backends",
        "--model-repository=models",
        "--http-address=127.0.0.1",
        "--grpc-address=127.0.0.1",
        "--metrics-address=127.0.0.1",
    ]
    ports = "--http-port={port} --grpc-port={port2} --metrics-port={port3}"
    [case] = percore.run(
        f"server:{shlex.join(words)} {ports}",
        ready="/v2/health/ready", path="/v2/models/net/infer", request="infer.json",
        layout="2x1", trials=3, duration=2, warmup="0.5s", solo=False, python=python,
    ).cases  # fmt: skip
    judge("two copies of Triton: reported / 40 a second", [n / 40 for n in rates(case)], 0.95, 1)
    threads = [worker.os_threads for worker in case.trials[-1].workers]
    print(f"  pinning {case.placement}, over {threads} threads; {case.failed_share} failed")

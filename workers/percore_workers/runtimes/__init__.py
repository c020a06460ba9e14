"""One module per backend. Other packages add theirs through the `percore.backends` entry point."""

from __future__ import annotations

import importlib

from percore_workers.runtimes.base import Backend

BUILT_IN = {
    "onnxruntime": "percore_workers.runtimes.onnx_runtime:OnnxRuntime",
    "openvino": "percore_workers.runtimes.open_vino:OpenVino",
    "torch": "percore_workers.runtimes.torch_eager:Torch",
    "torch-compile": "percore_workers.runtimes.torch_compile:TorchCompile",
    "tensorrt": "percore_workers.runtimes.tensor_rt:TensorRt",
    "neuron": "percore_workers.runtimes.neuron:NeuronBackend",
    "call": "percore_workers.runtimes.call:CallBackend",
    "server": "percore_workers.runtimes.server:ServerBackend",
}


def backend_at(address: str) -> Backend:
    """Import the backend at `MODULE:CLASS`, and return a new instance of it."""
    module, _, name = address.partition(":")
    backend: Backend = getattr(importlib.import_module(module), name)()
    return backend

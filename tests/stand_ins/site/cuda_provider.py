"""ONNX Runtime's CUDA provider. The CPU does the arithmetic, and a run waits for its own work."""

import os
import types
from contextlib import suppress

import onnxruntime
import stand_in
from stand_in import SETTINGS

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_RealSession = onnxruntime.InferenceSession


class _OrtValue(onnxruntime.OrtValue):
    @staticmethod
    def ortvalue_from_numpy(array, device_type="cpu", device_id=0):
        assert (device_type, device_id) == ("cuda", 0), "a worker sees one GPU"
        return types.SimpleNamespace(array=array)


class _IoBinding:
    def __init__(self):
        self.feed, self.outputs = {}, []

    def bind_ortvalue_input(self, name, value):
        self.feed[name] = value.array

    def bind_output(self, name, device_type="cpu"):
        assert device_type == "cuda", "an output on the host is a copy"
        self.outputs.append(name)

    def synchronize_inputs(self):
        """This is cudaDeviceSynchronize, which waits for the work of every stream."""
        stand_in.record("gpu", event="wait for the whole device")

    synchronize_outputs = synchronize_inputs


class _CudaSession:
    def __init__(self, path, options):
        # Without its libraries, the provider leaves every node to the CPU and only logs it.
        self._providers = {_CPU} if SETTINGS.get("no_cudnn") else {_CUDA}
        if SETTINGS.get("cpu_nodes"):
            self._providers.add(_CPU)
        strict = False
        with suppress(RuntimeError):
            strict = options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
        if strict and _CPU in self._providers:
            raise RuntimeError("fallback to CPU EP has been explicitly disabled by the user")
        cpu_options = onnxruntime.SessionOptions()
        cpu_options.intra_op_num_threads = options.intra_op_num_threads
        self._session = _RealSession(path, cpu_options, providers=[_CPU])

    def __getattr__(self, name):
        return getattr(self._session, name)

    def get_provider_graph_assignment_info(self):
        return [types.SimpleNamespace(ep_name=name, get_nodes=list) for name in self._providers]

    def io_binding(self):
        return _IoBinding()

    def run(self, names, feed):
        return self._run(names, feed, "run with copies")

    def run_with_iobinding(self, binding):
        self._run(binding.outputs, binding.feed, "run")

    def _run(self, names, feed, event):
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES")
        stand_in.record("gpu", event=event, gpu=gpu)
        stand_in.run_job(gpu, SETTINGS["gpu_ms"], stand_in.now())
        return self._session.run(names, feed)


def _session(path, options=None, providers=(), **more):
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    if _CUDA in names:
        return _CudaSession(path, options)
    return _RealSession(path, options, providers=providers, **more)


REPLACEMENTS = {
    "InferenceSession": _session,
    "OrtValue": _OrtValue,
    "get_available_providers": lambda: [_CUDA, _CPU],
    "preload_dlls": lambda: None,
}

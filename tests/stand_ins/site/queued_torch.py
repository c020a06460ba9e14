"""Makes the CPU pass for a torch accelerator, whose work finishes only when it is waited for."""

import itertools
import os
import threading
import types

import stand_in
import torch

_local = threading.local()
_stream_numbers = itertools.count(1)
_on_call = None


def _queue():
    return _local.__dict__.setdefault("queue", [])


def current_stream():
    """Return the number of this thread's stream. The default stream is 0."""
    return getattr(_local, "stream", 0)


def _launch():
    _on_call()
    _queue().append(stand_in.SETTINGS["call_ms"])


def compiler(graph, inputs):
    def run(*args):
        _launch()
        return graph(*args)

    return run


def _inductor(wrapper, graph, inputs, **_):
    stand_in.record("inductor", cuda_graphs=bool(wrapper.config.get("triton.cudagraphs")))
    return compiler(graph, inputs)


def install(kind, variable, on_use=lambda: None, on_call=lambda: None):
    global _on_call
    _on_call = on_call
    visible = os.environ.get(variable)
    count = len(stand_in.visible_devices(variable))
    tensor_to, module_to, tensor_cpu = torch.Tensor.to, torch.nn.Module.to, torch.Tensor.cpu

    def synchronize(stream="all"):
        if stand_in.SETTINGS.get("record_waits"):
            stand_in.record("waits", stream=stream, calls=len(_queue()))
        if _queue():
            stand_in.run_job(visible, sum(_queue()), stand_in.now())
            _queue().clear()

    def is_ours(args):
        ours = bool(args) and isinstance(args[0], str) and args[0].startswith(kind)
        assert not ours or args[0] in (kind, f"{kind}:0"), "invalid device ordinal"
        return ours

    def enqueue(*_):
        if not torch.compiler.is_compiling():
            _launch()

    def move_module(self, *args, **kwargs):
        if not is_ours(args):
            return module_to(self, *args, **kwargs)
        on_use()
        stand_in.record("devices", visible=visible)
        self.register_forward_hook(enqueue)
        return self

    class Stream:
        def __init__(self):
            self.number = next(_stream_numbers)

        def synchronize(self):
            if self.number == current_stream():  # The work of any other is not waited for.
                synchronize(self.number)

    class Event:
        def __init__(self, enable_timing=False):
            assert enable_timing

        def record(self):
            self.queued = sum(_queue())

        def synchronize(self):
            synchronize()

        def elapsed_time(self, end):
            return end.queued - self.queued

    torch.Tensor.to = lambda self, *a, **k: self if is_ours(a) else tensor_to(self, *a, **k)
    torch.Tensor.cpu = lambda self: (synchronize(), tensor_cpu(self))[1]
    torch.Tensor.pin_memory = lambda self: self
    torch.nn.Module.to = move_module
    api = getattr(torch, kind, None) or types.ModuleType(kind)
    vars(api).update(
        device_count=lambda: count,
        set_device=lambda index: None,
        synchronize=synchronize,
        Event=Event,
        Stream=Stream,
        set_stream=lambda stream: setattr(_local, "stream", stream.number),
        is_initialized=lambda: True,
        memory_reserved=lambda: 2**20,
    )
    setattr(torch, kind, api)


def autoload():
    """torch calls this on import, through its `torch.backends` entry point."""
    if stand_in.SETTINGS.get("torch_cuda"):
        install("cuda", "CUDA_VISIBLE_DEVICES")
        torch._TorchCompileInductorWrapper.__call__ = _inductor

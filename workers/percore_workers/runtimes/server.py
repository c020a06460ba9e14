"""The `server` backend. It loads nothing: the coordinator starts the server and its client."""

from __future__ import annotations

from percore_workers.runtimes.base import Backend


class ServerBackend(Backend):
    """Stands for the user's own server, on any kind of core. Its options are its command's."""

    formats = ("server",)
    kinds = ("cpu", "cuda", "dla", "neuron", "npu")
    compiles = False
    spans_devices = True

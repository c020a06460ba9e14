"""Nothing works without a current context, and a stream's work is done only when waited for."""

import ctypes
import itertools
import os
import threading
import types

import numpy as np
import stand_in

event_flags = types.SimpleNamespace(BLOCKING_SYNC=1)
_SCHED_SPIN = 1
MEMORY, STREAMS = {}, {}
_PINNED, _handles, _local = [], itertools.count(4096, 4096), threading.local()


class Error(Exception):
    pass


class _Library:
    """The driver's own library, for what pycuda leaves out."""

    context_flags = 0

    @staticmethod
    def cuDeviceGet(device, ordinal):
        device._obj.value = 7 + ordinal  # A handle, which need not be the ordinal.
        return 0

    @classmethod
    def cuDevicePrimaryCtxSetFlags_v2(cls, device, flags):
        if device.value != 7 or stand_in.SETTINGS.get("refuses_context_flags"):
            return 1
        cls.context_flags = flags
        return 0


class _Loader(ctypes.CDLL):
    def __new__(cls, name, *_, **__):
        return _Library if name == "libcuda.so.1" else super().__new__(cls)


ctypes.CDLL = _Loader


def init():
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        raise Error("no CUDA-capable device is detected")


def need_context():
    if not getattr(_local, "depth", 0):
        raise Error("invalid device context")


class Device:
    def __init__(self, index):
        assert index == 0

    @staticmethod
    def count():
        return 1

    def retain_primary_context(self):
        def move(step):
            _local.depth = getattr(_local, "depth", 0) + step
            assert _local.depth >= 0, "cannot pop non-current context"

        return types.SimpleNamespace(push=lambda: move(1), pop=lambda: move(-1))


class _Allocation:
    def __init__(self, size):
        need_context()
        self._address = next(_handles)
        MEMORY[self._address] = np.zeros(size, np.uint8)

    def __int__(self):
        return self._address

    def __del__(self):
        MEMORY.pop(self._address, None)


mem_alloc = _Allocation


def pagelocked_empty(size, dtype):
    need_context()
    _PINNED.append(np.full(size, 7, dtype))
    return _PINNED[-1]


class Stream:
    def __init__(self):
        need_context()
        self.handle, self.queue = next(_handles), []
        STREAMS[self.handle] = self

    def synchronize(self):
        self._finish(blocking=False)

    def _finish(self, blocking):
        """Each job is a device, its milliseconds, and a function of the time at which it ends."""
        if stand_in.SETTINGS.get("sleeps_by_default"):  # As a Jetson may, by its power profile.
            stand_in.record("waits", spins=_Library.context_flags == _SCHED_SPIN and not blocking)
        moment = stand_in.now()
        for device, milliseconds, finish in self.queue:
            if milliseconds:
                moment = stand_in.run_job(device, milliseconds, moment)
            finish(moment)
        self.queue.clear()


class Event:
    def __init__(self, flags=0):
        need_context()
        self._blocking = flags == event_flags.BLOCKING_SYNC

    def record(self, stream):
        self.synchronize = lambda: stream._finish(self._blocking)
        stream.queue.append((None, 0, lambda moment: setattr(self, "_moment", moment)))

    def time_since(self, other):
        return (self._moment - other._moment) * 1000


def memcpy_htod(device, host):
    MEMORY[int(device)][: host.nbytes] = host.reshape(-1).view(np.uint8)


def _copy(host, stream, finish):
    assert any(host is pinned for pinned in _PINNED), "an asynchronous copy needs pinned memory"
    stream.queue.append(("copy engine", stand_in.SETTINGS.get("copy_ms", 0), finish))


def memcpy_htod_async(device, host, stream):
    _copy(host, stream, lambda _: memcpy_htod(device, host))


def memcpy_dtoh_async(host, device, stream):
    _copy(host, stream, lambda _: np.copyto(host.view(np.uint8), MEMORY[int(device)]))

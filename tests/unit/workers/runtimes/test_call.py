"""A `call:` workload on a GPU, whose function may return while its kernels are still queued."""

import ctypes
from pathlib import Path
from types import SimpleNamespace

import pytest

from percore_workers.deployed.models import DeployedWorkload
from percore_workers.runtimes.call import CallBackend
from support.in_process import call_each_stream, task_for, worker_for


@pytest.mark.parametrize(
    ("kind", "streams", "expected"),
    [("cuda", 1, ["context"]), ("cuda", 2, ["default stream"] * 2), ("cpu", 1, [])],
)
def test_queued_kernels_are_waited_for_when_measuring_and_when_serving(
    kind, streams, expected, monkeypatch, tmp_path
):
    waits = []
    driver = SimpleNamespace(
        cuCtxSynchronize=lambda: waits.append("context"),
        cuStreamSynchronize=lambda stream: waits.append(stream or "default stream"),
    )
    monkeypatch.chdir(tmp_path)
    Path("queues.py").write_text("def work(worker):\n    return lambda: None\n")
    backend, details = CallBackend(), {"function": "work"}
    task = task_for(backend, "queues.py", {}, kind=kind, streams=streams, details=details)
    monkeypatch.setattr(ctypes, "CDLL", {"libcuda.so.1": driver}.__getitem__)
    runner = backend.load(task, worker_for(task))
    call_each_stream(runner, streams)
    assert waits == expected

    waits.clear()
    served = DeployedWorkload({"batch": 1, "buckets": []}, [runner], [task])
    for stream in range(streams):
        served.answer(stream, [[{}]])
    assert waits == expected

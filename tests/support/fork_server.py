"""A process that has imported torch and ONNX Runtime, and is forked to spare others the import.

Importing them takes most of the CPU time of a brief run, since each of its children does so.
"""

import functools
import gc
import importlib
import json
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
from multiprocessing.connection import Connection

import pytest

from support.running import ROOT

_PRELOADED = ["torch._dynamo", "onnx", "onnxruntime", "support.own_process"]


@functools.cache
def context():
    """Start the server, and return the multiprocessing context whose processes it forks."""
    forking = multiprocessing.get_context("forkserver")
    forking.set_forkserver_preload(_PRELOADED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(_source_folders()))
        for library in ("OMP", "MKL", "OPENBLAS"):
            patch.setenv(f"{library}_NUM_THREADS", "1")
        multiprocessing.forkserver.ensure_running()
    return forking


def _source_folders():
    return [str(ROOT / folder) for folder in ("tests", "harness", "workers")]


def fork_children(patch):
    """Have the coordinator's children forked from the server, unless they need another Python."""
    forking, popen = context(), subprocess.Popen

    class Popen(popen):
        def __new__(cls, command, *arguments, **options):
            if command[0] == sys.executable and str(command[-1]).endswith("bootstrap.py"):
                return _ForkedChild(forking, str(command[-1]), options["stderr"], options["env"])
            return super().__new__(cls)

    patch.setattr(subprocess, "Popen", Popen)


class _ForkedChild:
    """Has as much of `subprocess.Popen` as the coordinator uses."""

    def __init__(self, forking, script, log, environment):
        (child_reads, we_write), (we_read, child_writes) = os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(we_write, "wb"), os.fdopen(we_read, "rb")
        streams = [Connection(fd) for fd in (child_reads, child_writes, os.dup(log.fileno()))]
        folders = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
        path = [*folders, *_bare_path()]
        self._process = forking.Process(target=_run, args=(script, streams, environment, path))
        self._process.start()
        self.pid = self._process.pid
        for stream in streams:
            stream.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self._process.name, timeout)


@functools.cache
def _bare_path():
    """Return the `sys.path` that a new interpreter has without PYTHONPATH."""
    script = "import json, sys; print(json.dumps(sys.path))"
    return json.loads(subprocess.check_output([sys.executable, "-I", "-c", script]))


def _run(script, streams, environment, path):
    """Make this fork like a new interpreter that was given the script, and run that."""
    os.setsid()
    gc.freeze()  # A search for cycles would copy every page that it shares with the server.
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = path
    for name in list(sys.modules):
        if name.partition(".")[0] in ("percore", "percore_workers"):
            del sys.modules[name]
    importlib.invalidate_caches()
    runpy.run_path(script, run_name="__main__")

"""Running a test in a process of its own, for stand-ins that change torch for good."""

import functools
import importlib
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch

from percore_workers.inputs.request import Request
from percore_workers.sources import source_for
from support import fork_server, machines
from support.in_process import task_for, worker_for


def in_own_process(test):
    """Run the test's body in a fork of a process that has only imported the runtimes.

    It may take parameters and the fixture `machine`, which it must call before using a backend.
    """

    @functools.wraps(test)
    def run(machine, **parameters):
        with ProcessPoolExecutor(1, fork_server.context()) as pool:
            address = (test.__module__, test.__name__)
            pool.submit(_run, address, parameters, dict(os.environ)).result()

    return run


def _run(address, parameters, environment):
    os.environ.update(environment)
    sys.path.insert(0, str(machines.STAND_INS / "site"))
    machine = functools.partial(machines.set_up, pytest.MonkeyPatch(), Path.cwd())
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)  # A worker's log is a file too.
        module, name = address
        try:
            getattr(importlib.import_module(module), name).__wrapped__(machine, **parameters)
        except pytest.fail.Exception as failure:  # It cannot be pickled.
            raise AssertionError(str(failure)) from failure


def prepared(backend, model, seed=0, **fields):
    """Prepare a model as a run does, and return its task."""
    folder = Path(tempfile.mkdtemp(dir="."))
    with torch.inference_mode(False):  # An earlier runner may have left it on.
        facts = source_for(model).prepare(Request(seed=seed), str(folder))
    settled = {"dtype": facts.dtype, "inputs": str(folder / facts.inputs)}
    details = {**facts.details, "dtype": settled["dtype"]}
    return task_for(backend, model, {}, **{**settled, "details": details, **fields})


def enter(backend, task, **variables):
    """Check the task, and take on the environment of a child that works on it."""
    backend.validate(task)
    for name, value in {**backend.environment(task), **variables}.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def load(backend, task, **variables):
    enter(backend, task, **variables)
    return backend.load(task, worker_for(task))

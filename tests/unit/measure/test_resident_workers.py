"""Workers that are started before their trials, and kept between them."""

import math
import sys
from types import SimpleNamespace

from percore.host import jobs
from percore.measure import resident_workers
from percore.progress import Progress


def test_workers_that_have_only_imported_are_kept_when_memory_runs_out(monkeypatch):
    imported, loaded = (SimpleNamespace(pause=lambda: None, n=n) for n in range(2))
    stopped = []
    monkeypatch.setattr(resident_workers, "stop", stopped.extend)
    residents = resident_workers.ResidentWorkers(most_bytes=3)
    residents.keep("loaded", [loaded], 2, 1.0)
    residents.keep("imported", [imported], 2, math.inf)
    assert stopped == [loaded]


def test_a_failed_import_leaves_none_of_its_set_running(tmp_path):
    slow = tmp_path / "slow"
    slow.write_text("#!/bin/sh\nexec cat 3>&1 >&2\n")
    slow.chmod(0o755)
    request = {"job": "preload", "backend": "absent:Backend", "model": "m", "stay": True}
    with jobs.Jobs([0], Progress()) as running:
        pythons = sys.executable, str(slow)
        running.start_ahead("key", [jobs.Job("m", python, request) for python in pythons])
        children = running._ahead["key"]
        assert not list(running.take_ahead())
        assert all(child.log.closed for child in children)

"""Reading a folder of real inputs."""

import tracemalloc
from pathlib import Path

import numpy as np

from percore_workers.inputs import row_files, rows
from percore_workers.sources import source_for
from support import graphs


def test_a_large_folder_is_never_all_in_memory(monkeypatch):
    monkeypatch.setattr(row_files, "MOST_BYTES", 2**20)
    Path("clips").mkdir()
    for index in range(200):
        np.savez(f"clips/{index}.npz", x=np.ones((1, 50_000 + index), np.float32))
    source = source_for(graphs.relu(shape=("batch", "length")))
    job = {"request": {"inputs": "clips"}, "texts": None, "folder": str(Path.cwd())}
    row_files.read(source, job)  # Its imports are no part of the peak.
    tracemalloc.start()
    reply = row_files.read(source, job)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (reply["count"], reply["kept"], len(reply["sizes"])) == (200, 5, 200)
    assert peak < 10 * 2**20
    saved = rows.load(job["folder"])
    assert saved.arrays["x"].sum(axis=1, keepdims=True).tolist() == saved.sizes

"""Models named as `hf:`, from a local folder and from the hub client's own cache."""

import os

import pytest

import percore
from percore.artifacts import hub_files
from percore.progress import Progress
from percore_workers.sources import source_for
from support import graphs
from support.running import briefest

pytestmark = pytest.mark.usefixtures("forked_children")


def test_a_fetched_repository_runs_offline_with_its_external_weights(tmp_path, monkeypatch):
    """The client keeps each file as a link to a blob in another folder."""
    root = tmp_path / "hub/models--org--name"
    folder = root / "snapshots" / ("a" * 40) / "onnx"
    for path in (folder, root / "blobs", root / "refs"):
        path.mkdir(parents=True)
    (root / "refs/main").write_text("a" * 40)
    graphs.linear(folder / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    for number, path in enumerate(list(folder.iterdir())):
        path.rename(root / f"blobs/{number}")
        path.symlink_to(os.path.relpath(root / f"blobs/{number}", folder))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    cases = briefest("hf:org/name", backend="onnxruntime,openvino").cases
    assert [(case.error, case.check.status) for case in cases] == [(None, "passed")] * 2
    assert (cases[0].model, cases[0].complexity.macs) == ("hf:org/name:onnx/model.onnx", 64 * 64)
    assert percore.complexity(str(folder / "model.onnx")).macs == 64 * 64
    with pytest.raises(percore.UsageError, match="cannot get org/other"):
        briefest("hf:org/other:model.onnx")


def test_the_choice_of_file_need_not_be_announced_again():
    graphs.repository("onnx/model.onnx", "onnx/int8.onnx")
    progress, notes = Progress(), []
    progress.note = notes.append
    for announce in (True, False):
        hub_files.fetched(source_for("hf:org/name"), False, progress, announce)
    assert len(notes) == 1 and notes[0].startswith("Measuring hf:org/name:onnx/model.onnx")

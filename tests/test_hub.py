"""ONNX files named as `hf:`, from local folders and from the hub client's own cache."""

import os
from pathlib import Path

import pytest

import percore
from percore.artifacts import hub_files
from percore.progress import Progress
from percore_workers.protocol import Refusal
from percore_workers.sources import source_for
from support import graphs
from support.running import brief


def repository(*names):
    for name in names:
        Path("org/name", name).parent.mkdir(parents=True, exist_ok=True)
        graphs.relu(f"org/name/{name}")


@pytest.mark.parametrize(
    ("files", "model", "chosen"),
    [
        (["onnx/model.onnx", "onnx/int8.onnx"], "hf:org/name", "onnx/model.onnx"),
        (["voice.onnx", "config.json"], "hf:org/name", "voice.onnx"),
        (["onnx/model.onnx", "onnx/int8.onnx"], "hf:org/name:int8.onnx", "onnx/int8.onnx"),
        (["onnx/int8.onnx", "model.safetensors"], "hf:org/name/onnx/int8.onnx", "onnx/int8.onnx"),
        (["onnx/model.onnx", "model.safetensors"], "hf:org/name", None),
    ],
)
def test_the_onnx_file_is_used_if_it_is_named_or_there_are_no_weights(files, model, chosen):
    repository(*files)
    assert source_for(model).locate().get("title") == (chosen and f"hf:org/name:{chosen}")


@pytest.mark.parametrize("model", ["hf:org/name", "hf:org/name:absent.onnx"])
def test_a_choice_that_is_unclear_lists_the_files(model):
    repository("decoder.onnx", "encoder.onnx")
    with pytest.raises(Refusal, match=r"hf:org/name:decoder\.onnx\. It has .*encoder\.onnx"):
        source_for(model).locate()


def test_the_choice_of_file_need_not_be_announced_again():
    repository("onnx/model.onnx", "onnx/int8.onnx")
    progress, notes = Progress(), []
    progress.note = notes.append
    for announce in (True, False):
        hub_files.fetched(source_for("hf:org/name"), False, progress, announce)
    assert len(notes) == 1 and notes[0].startswith("using hf:org/name:onnx/model.onnx")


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
    cases = brief("hf:org/name", backend="onnxruntime,openvino").cases
    assert [(case.error, case.check.status) for case in cases] == [(None, "passed")] * 2
    assert (cases[0].model, cases[0].complexity.macs) == ("hf:org/name:onnx/model.onnx", 64 * 64)
    assert percore.complexity(str(folder / "model.onnx")).macs == 64 * 64
    with pytest.raises(percore.UsageError, match="cannot get org/other"):
        brief("hf:org/other:model.onnx")

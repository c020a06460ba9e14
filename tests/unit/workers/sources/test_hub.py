"""Which ONNX file an `hf:` name stands for."""

from pathlib import Path

import pytest

from percore.artifacts import hub_files
from percore.progress import Progress
from percore_workers.protocol import Refusal
from percore_workers.sources import source_for
from support import graphs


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

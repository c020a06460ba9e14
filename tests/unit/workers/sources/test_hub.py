"""Which ONNX file an `hf:` name stands for."""

import pytest

from percore_workers.protocol import Refusal
from percore_workers.sources import source_for
from support import graphs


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
    graphs.repository(*files)
    assert source_for(model).locate().get("title") == (chosen and f"hf:org/name:{chosen}")


@pytest.mark.parametrize("model", ["hf:org/name", "hf:org/name:absent.onnx"])
def test_a_choice_that_is_unclear_lists_the_files(model):
    graphs.repository("decoder.onnx", "encoder.onnx")
    with pytest.raises(Refusal, match=r"hf:org/name:decoder\.onnx\. It has .*encoder\.onnx"):
        source_for(model).locate()

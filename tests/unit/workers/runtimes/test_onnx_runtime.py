"""What the onnxruntime backend refuses before it compiles."""

import pytest

from percore_workers.protocol import Refusal
from percore_workers.runtimes import backend_at
from percore_workers.runtimes.base import Task


@pytest.mark.parametrize("name", ["MIGraphX", "ROCM", "Dml", "CANN", "QNN", "CUDA", "Future"])
def test_a_provider_for_another_device_is_no_cpu_case(name):
    backend = backend_at("percore_workers.runtimes.onnx_runtime:OnnxRuntime")

    def validate(provider):
        options = {"provider": f"{provider}ExecutionProvider"}
        backend.validate(Task("m.onnx", None, None, 1, "fp32", 1, options=options))

    validate("Dnnl")
    with pytest.raises(Refusal, match=f"{name}ExecutionProvider does not"):
        validate(name)


@pytest.mark.parametrize(
    ("stored", "asked", "refused"),
    [("int8", "int8", "fp16"), ("int4", "fp16", "int8")],
)
def test_a_quantised_file_is_refused_a_conversion_that_cannot_work(stored, asked, refused):
    backend = backend_at("percore_workers.runtimes.onnx_runtime:OnnxRuntime")

    def validate(dtype):
        fields = {"options": {"provider": "auto"}, "details": {"dtype": stored}}
        backend.validate(Task("m.onnx", None, None, 1, dtype, 1, **fields))

    validate(asked)
    with pytest.raises(Refusal, match=f"already quantised to {stored}"):
        validate(refused)
    assert refused not in backend.conversions(stored)

"""Models that come already compiled for a device. With no source, they have no reference."""

from __future__ import annotations

import io
import pickle
import re
import zipfile
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from percore_workers.inputs.declared import Input
from percore_workers.inputs.request import ModelFacts, Request
from percore_workers.inputs.shapes import Guess
from percore_workers.protocol import Refusal
from percore_workers.sources.base import ModelFile

if TYPE_CHECKING:
    from percore_workers.inputs.resolver import ModelInputs

_NO_SOURCE = "a compiled file has no source model to compare with"
_NEURON_CODE = re.compile(rb"torch_neuronx|classes\.neuron|ops\.neuron")
_STORAGES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Byte": "uint8",
    "Char": "int8",
    "Bool": "bool",
}


class EnginePlan(ModelFile):
    """A TensorRT plan. Reading its inputs means loading it, so preparing it needs the device."""

    example = "FILE.engine"
    endings = (".engine", ".plan", ".trt")
    formats = ("engine",)
    runtime = "tensorrt"

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        from percore_workers.inputs.resolver import InputResolver
        from percore_workers.runtimes.tensor_rt.runner import declared_inputs

        inputs, least = declared_inputs(self.path)
        batch = request.batch or (None if request.inputs or request.shapes else least)
        settled = InputResolver(inputs, request).settle(batch, Guess())
        return replace(settled.write(folder, None), no_reference=_NO_SOURCE)

    def model_inputs(self, request: Request) -> ModelInputs:
        from percore_workers.inputs.resolver import ModelInputs
        from percore_workers.runtimes.tensor_rt.runner import declared_inputs

        return ModelInputs.of(declared_inputs(self.path)[0], Guess())


class NeuronTrace(ModelFile):
    """A TorchScript file traced for Neuron. It is never loaded here, as that takes a core."""

    endings = (".pt", ".pth")
    formats = ("neuron",)

    @classmethod
    def matches(cls, model: str) -> bool:
        if not super().matches(model) or not zipfile.is_zipfile(model):
            return False
        with zipfile.ZipFile(model) as archive:
            code = (archive.read(n) for n in archive.namelist() if re.search(r"/code/.*\.py$", n))
            return any(map(_NEURON_CODE.search, code))

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        model = self.model_inputs(request)
        types = [declared.dtype for declared in model.declared]
        facts = model.settle(request).write(folder, None)
        return replace(facts, no_reference=_NO_SOURCE, details={"types": types})

    def model_inputs(self, request: Request) -> ModelInputs:
        from percore_workers.inputs import rows
        from percore_workers.inputs.resolver import ModelInputs

        inputs = self._traced_inputs()
        if not inputs:
            for name, array in rows.real_inputs(request).items():
                inputs.append(Input(name, str(array.dtype), list(array.shape)))
            for name, shape in request.shapes.items():
                inputs.append(Input(name, "float32", list(shape)))
        if not inputs:
            raise Refusal(
                "it does not record its inputs' shapes; give them in order, with "
                "--shape x=1x3x224x224 (say) or --inputs"
            )
        return ModelInputs.of(inputs, Guess())

    def _traced_inputs(self) -> list[Input]:
        """Return the inputs that the file was traced with, or none if it does not say."""
        with zipfile.ZipFile(self.path) as archive:
            names = [name for name in archive.namelist() if name.endswith("/traced_inputs.pkl")]
            try:
                traced = _ShapeReader(io.BytesIO(archive.read(names[0]))).load()["forward"]
                return [Input(f"input{i}", *pair) for i, pair in enumerate(traced)]
            except (LookupError, TypeError, pickle.UnpicklingError):
                return []


class _ShapeReader(pickle.Unpickler):
    """Reads each tensor as its type and shape. It imports nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if name == "_rebuild_tensor_v2":
            return lambda dtype, offset, shape, *_: (dtype, list(shape))
        if name.endswith("Storage"):
            return _STORAGES[name[: -len("Storage")]]
        return lambda first=None, *_: first

    def persistent_load(self, pid: Any) -> Any:
        return pid[1]

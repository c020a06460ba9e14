"""ONNX models: a file, or one that is built in."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from percore_workers.inputs.request import ModelFacts, Request
from percore_workers.sources.base import ModelFile, Source, identify_files

if TYPE_CHECKING:
    from percore_workers.checking.reference import Run
    from percore_workers.inputs.resolver import ModelInputs
    from percore_workers.messages import IdentifyReply


class OnnxSource(Source):
    """A source that gives an ONNX model."""

    formats = ("onnx",)
    can_be_vetted = True

    def read(self) -> Any:
        """Return the model's protobuf, without any external weights."""
        raise NotImplementedError

    def vet(self, request: Request) -> None:
        from percore_workers.sources import onnx_prepare

        onnx_prepare.vet(self.read(), self.path, request)

    def model_inputs(self, request: Request) -> ModelInputs:
        from percore_workers.sources import onnx_prepare

        return onnx_prepare.model_inputs(self.read())

    def as_reference(self, feed: dict[str, Any], request: Request | None = None) -> Run:
        from percore_workers.sources import onnx_prepare

        return onnx_prepare.as_reference(self.read(), self.path, feed)


class OnnxFile(ModelFile, OnnxSource):
    """An ONNX file, with any external weights beside it."""

    example = "FILE.onnx"
    endings = (".onnx",)

    def read(self) -> Any:
        from percore_workers.sources import onnx_graph

        return onnx_graph.read(self.path)

    def identify(self, request: Request) -> IdentifyReply:
        from percore_workers.sources import onnx_graph

        return identify_files([self.path, *onnx_graph.weight_files(self.read(), self.path)])

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        from percore_workers.sources import onnx_prepare

        return onnx_prepare.prepare(self.path, request, folder)


class BuiltIn(OnnxSource):
    """An ONNX model that percore builds itself, with seeded weights."""

    example = "resnet50"

    @staticmethod
    def matches(model: str) -> bool:
        return model in ("resnet50", "check-net", "check-net-fp16")

    def read(self) -> Any:
        from percore_workers.sources import check_net, resnet50

        return resnet50.build() if self.model == "resnet50" else check_net.as_onnx(self.model)

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        from percore_workers.sources import onnx_prepare

        path = os.path.join(folder, "model.onnx")
        with open(path, "wb") as file:
            file.write(self.read().SerializeToString())
        return replace(onnx_prepare.prepare(path, request, folder), model="model.onnx")

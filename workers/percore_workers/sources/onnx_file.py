"""ONNX models: a file, or one that is built in."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from percore_workers.inputs.request import Request
from percore_workers.sources.base import ModelFile, Source, identify_files

if TYPE_CHECKING:
    from percore_workers.checking.reference import Run
    from percore_workers.inputs.resolver import ModelInputs
    from percore_workers.messages import IdentifyReply, PrepareReply


class OnnxFile(ModelFile):
    """An ONNX file, with any external weights beside it."""

    example = "FILE.onnx"
    endings = (".onnx",)
    formats = ("onnx",)
    can_be_vetted = True

    def vet(self, request: Request) -> None:
        from percore_workers.sources import onnx_graph, onnx_prepare

        model = onnx_graph.read(self.path)
        onnx_graph.weight_files(model, self.path)
        onnx_prepare.vet(model, request)

    def identify(self, request: Request) -> IdentifyReply:
        from percore_workers.sources import onnx_graph

        weights = onnx_graph.weight_files(onnx_graph.read(self.path), self.path)
        return identify_files([self.path, *weights])

    def prepare(self, request: Request, folder: str) -> PrepareReply:
        from percore_workers.sources import onnx_prepare

        return onnx_prepare.prepare(self.path, request, folder)

    def model_inputs(self, request: Request) -> ModelInputs:
        from percore_workers.sources import onnx_graph, onnx_prepare

        return onnx_prepare.model_inputs(onnx_graph.read(self.path))

    def as_reference(self, feed: dict[str, Any], request: Request | None = None) -> Run:
        from percore_workers.sources import onnx_graph, onnx_prepare

        return onnx_prepare.as_reference(self.path, onnx_graph.read(self.path), feed)


class BuiltIn(Source):
    """An ONNX model that percore builds itself, with seeded weights."""

    example = "resnet50"
    formats = ("onnx",)
    can_be_vetted = True

    @staticmethod
    def matches(model: str) -> bool:
        return model in ("resnet50", "check-net", "check-net-fp16")

    def vet(self, request: Request) -> None:
        from percore_workers.sources import onnx_prepare

        onnx_prepare.vet(self._build(), request)

    def prepare(self, request: Request, folder: str) -> PrepareReply:
        from percore_workers.sources import onnx_prepare

        path = os.path.join(folder, "model.onnx")
        with open(path, "wb") as file:
            file.write(self._build().SerializeToString())
        return {**onnx_prepare.prepare(path, request, folder), "model": "model.onnx"}

    def model_inputs(self, request: Request) -> ModelInputs:
        from percore_workers.sources import onnx_prepare

        return onnx_prepare.model_inputs(self._build())

    def as_reference(self, feed: dict[str, Any], request: Request | None = None) -> Run:
        from percore_workers.sources import onnx_prepare

        model = self._build()
        return onnx_prepare.as_reference(model.SerializeToString(), model, feed)

    def _build(self) -> Any:
        from percore_workers.sources import check_net, resnet50

        return resnet50.build() if self.model == "resnet50" else check_net.as_onnx(self.model)

"""A model for Triton's Python backend, which gives each instance a process of its own."""

from __future__ import annotations

import json
import os
import re
from typing import Any

import triton_python_backend_utils as triton

from percore_workers.deployed import manifest, worker_places


class TritonPythonModel:
    """One instance, which is one of the measured workers. Triton's host policy has pinned it."""

    def initialize(self, args: dict[str, str]) -> None:
        """Take the worker's variables, load its model, and warm it up."""
        # The folder holds the repository, which holds this model's folder.
        deployment = manifest.read(os.path.dirname(os.path.dirname(args["model_repository"])))
        [index] = re.findall(r"^worker_(\d+)", args["model_instance_name"])
        worker, cpus = deployment["workers"][int(index)], sorted(os.sched_getaffinity(0))
        worker_places.place(worker, cpus)
        from percore_workers.deployed import models

        config = json.loads(args["model_config"])
        self._inputs = [tensor["name"] for tensor in config["input"]]
        self._outputs = {tensor["name"]: tensor["data_type"] for tensor in config["output"]}
        self._model = models.load(deployment["models"][worker["models"][0]], worker, cpus)
        self._is_workload = isinstance(self._model, models.DeployedWorkload)
        self._model.attach(0)
        self._model.warmed()

    def execute(self, requests: list[Any]) -> list[Any]:
        """Run the requests that the dynamic batcher has gathered. A bad one fails alone."""
        from percore_workers.deployed import models
        from percore_workers.deployed.padding import BadRequest

        responses, valid = {}, {}
        for index, request in enumerate(requests):
            try:
                valid[index] = self._items_of(request)
            except BadRequest as error:
                responses[index] = triton.InferenceResponse([], triton.TritonError(str(error)))
        try:
            answers = models.answer_each(self._model, 0, list(valid.values()))
        except BadRequest as error:  # Only a request that comes alone can have over a batch.
            return [triton.InferenceResponse([], triton.TritonError(str(error))) for _ in requests]
        for (index, items), outputs in zip(valid.items(), answers):
            if outputs is None:
                responses[index] = triton.InferenceResponse([], triton.TritonError(models.FAILED))
            else:
                responses[index] = self._response(outputs, len(items))
        return [responses[index] for index in range(len(requests))]

    def _items_of(self, request: Any) -> list[Any]:
        from percore_workers.deployed import models

        arrays = {n: triton.get_input_tensor_by_name(request, n).as_numpy() for n in self._inputs}
        if isinstance(self._model, models.DeployedModel):
            return self._model.items_of({"inputs": self._model.with_scalars(arrays)})
        count = len(arrays.pop("item"))
        sizes = {name: int(array.max()) for name, array in arrays.items()}
        return self._model.items_of({"items": count, "sizes": sizes})

    def _response(self, outputs: dict[str, Any], items: int) -> Any:
        import numpy as np

        outputs = {"done": np.ones((items, 1))} if self._is_workload else outputs
        tensors = [
            triton.Tensor(name, array.astype(triton.triton_string_to_numpy(data_type)))
            for name, data_type in self._outputs.items()
            for array in [np.atleast_1d(outputs[name])]  # Triton has no tensor of no axes.
        ]
        return triton.InferenceResponse(tensors)

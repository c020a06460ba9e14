"""torch models that come from files. Each of these runs code, or unpickles."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Collection

from percore_workers.inputs.request import ModelFacts, Request
from percore_workers.process import user_code
from percore_workers.protocol import Refusal
from percore_workers.sources.base import ModelFile, Source, identify_files
from percore_workers.sources.python_file import PythonFile

if TYPE_CHECKING:
    from percore_workers.checking.reference import Run
    from percore_workers.inputs.resolver import ModelInputs, SettledInputs
    from percore_workers.messages import Bound, IdentifyReply
    from percore_workers.runtimes.base import Task
    from percore_workers.sources.torch_model import TorchModel

WEIGHTS = "weights.pt"


class TorchSource(Source):
    """A source that gives a torch module. A subclass needs only `build`."""

    formats = ("torch", "onnx")
    runtime = "torch"
    install = "pip install torch onnxscript (the extra percore[torch])"
    libraries: Collection[str] = ("torch", "onnx", "onnxscript")

    def build(self, request: Request) -> TorchModel:
        """Load or construct the model. Callers use `built`, which wraps this."""
        raise NotImplementedError

    def built(self, request: Request) -> TorchModel:
        """Return the model, built from a fixed seed and taken out of training mode."""
        from percore_workers.sources import torch_model

        torch_model.seed()
        model = self.build(request)
        for part in model.module.modules():
            if getattr(part, "training", False):
                part.training = False  # An exported program refuses `eval()`.
        return model

    def identify(self, request: Request) -> IdentifyReply:
        return identify_files([], self.model + self.built(request).weights_digest())

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        from percore_workers.sources import torch_model

        return torch_model.prepare(self.built(request), request, folder)

    def model_inputs(self, request: Request) -> ModelInputs:
        from percore_workers.sources import torch_model

        return torch_model.model_inputs(self.built(request), request)

    def as_reference(self, feed: dict[str, Any], request: Request | None = None) -> Run:
        import torch

        from percore_workers.checking.reference import input_converter
        from percore_workers.sources.torch_tree import type_name

        model = self.built(request or Request())
        types = {name: type_name(tensor) for name, tensor in model.tensors().items()}
        convert = input_converter(types, feed)

        def run(inputs: dict[str, Any]) -> dict[str, Any]:
            with torch.no_grad():
                return model.arrays(model.fed(convert(inputs)).call())

        return run

    def restore(self, task: Task) -> TorchModel:
        """Return the model as it was prepared, with the inputs that were saved then."""
        # All was fetched when it was prepared, and a hub may have a newer revision by now.
        os.environ["HF_HUB_OFFLINE"] = "1"
        request = Request(batch=task.batch, random_weights=task.random_weights, saved=task.inputs)
        if task.details.get("built_with_sizes"):
            request = replace(request, sizes=task.sizes)
        return self.built(request).fed(task.feed())

    def export(self, task: Task, folder: str) -> list[Bound]:
        from percore_workers.sources import torch_model

        model, feed = self.restore(task), task.feed()
        for name, axis in task.dynamic_axes:
            if feed[name].shape[axis] == 1:  # torch would take an axis of that size to be fixed.
                feed[name] = feed[name].repeat(2, axis)
        return torch_model.export_onnx(model.fed(feed), folder, task.dynamic_axes)


class TorchFile(PythonFile, TorchSource):
    """A function that is given the batch size, and returns a module with example arguments.

    With `--sizes`, it is also given the padded sizes, as keyword arguments.
    """

    example = "torch:FILE.py:FUNC"
    prefix = "torch:"
    builds_each_size = True

    def build(self, request: Request) -> TorchModel:
        import torch

        from percore_workers.sources.torch_model import TorchModel

        function, sizes = (
            user_code.import_function(self.path, self.function),
            _explicit_sizes(request),
        )
        if sizes:
            user_code.check_keywords(function, f"{self.function}(batch, ...)", sizes, 1)
        result = function(request.batch or 1, **sizes)
        is_tuple = isinstance(result, (tuple, list)) and len(result) in (2, 3)
        if not is_tuple or not isinstance(result[0], torch.nn.Module):
            raise Refusal(
                f"{self.function}(batch) must return (module, example_args) or "
                "(module, example_args, example_kwargs), with a torch.nn.Module first"
            )
        kwargs = dict(result[2] or {}) if len(result) == 3 else {}
        return TorchModel(result[0].eval(), as_args(result[1]), kwargs)

    def identify(self, request: Request) -> IdentifyReply:
        self.check_without_running()
        model = self.built(replace(request, batch=1))
        content = model.weights_digest() + model.behaviour_digest()
        return identify_files([self.path, *user_code.user_module_files()], self.function + content)

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        import torch

        from percore_workers.sources import torch_model

        model, remaining = self._with_batch_axis(request)
        torch.save(model.module.state_dict(), os.path.join(folder, WEIGHTS))
        with open(os.path.join(folder, WEIGHTS + ".digest"), "w") as file:
            file.write(model.weights_digest(sampled=True))
        facts = torch_model.prepare(model, remaining, folder)
        if _explicit_sizes(request):
            # Its shapes can share one module only if the sizes change nothing but the tensors.
            weights = [tuple(weight.shape) for weight in model.module.state_dict().values()]
            rest = [weights, repr(model.module), model.arguments(lambda name, _: name)]
            facts.details.update(built_with_sizes=True, besides_tensors=repr(rest))
        if remaining.batch != request.batch:
            facts.batch = request.batch or 1
        return facts

    def model_inputs(self, request: Request) -> ModelInputs:
        from percore_workers.sources import torch_model

        def settle(other: Request) -> SettledInputs:
            model, remaining = self._with_batch_axis(other)
            return torch_model.model_inputs(model, remaining).settle(remaining)

        inputs = torch_model.model_inputs(*self._with_batch_axis(request))
        return replace(inputs, settle=settle) if _explicit_sizes(request) else inputs

    def _with_batch_axis(self, request: Request) -> tuple[TorchModel, Request]:
        """Build the model and find its batch axis. Return it, and the request still to apply."""
        model, batch = self.built(request), request.batch or 1
        shapes = {name: tensor.shape for name, tensor in model.tensors().items() if tensor.dim()}
        axes = [(name, 0) for name in list(shapes)[:1] if shapes[name][0] == batch]
        if shapes and not axes:
            larger = self.built(replace(request, batch=batch + 1)).tensors()
            axes = [
                (name, axis)
                for name, shape in shapes.items()
                for axis, (size, other) in enumerate(zip(shape, larger[name].shape))
                if size != other
            ]
        model.batch_axis = axes[0] if axes else None
        if _explicit_sizes(request):
            request = replace(request, sizes={})
        if axes and shapes[axes[0][0]][axes[0][1]] != batch:
            # An item is several rows, as when tokens are flattened.
            request = replace(request, batch=None)
        return model, request

    def restore(self, task: Task) -> TorchModel:
        """Return the model with the reference's weights, in case the function's are random."""
        import torch

        model = super().restore(task)
        path = os.path.join(os.path.dirname(task.inputs or ""), WEIGHTS)
        with open(path + ".digest") as file:  # Loading would add to its load time and memory.
            if file.read() != model.weights_digest(sampled=True):
                model.module.load_state_dict(torch.load(path, "cpu", weights_only=False))
        return model


def _explicit_sizes(request: Request) -> dict[str, int]:
    """Return the sizes of a call if they are from `--sizes`, and not from real rows."""
    return {} if request.rows else request.sizes


class ExportedFile(ModelFile, TorchSource):
    """A program from `torch.export.save`, with its example inputs."""

    example = "FILE.pt2"
    endings = (".pt2",)

    def build(self, request: Request) -> TorchModel:
        import torch

        from percore_workers.sources.torch_model import TorchModel

        try:
            program = torch.export.load(self.path)
            args, kwargs = program.example_inputs
        except Exception as error:
            raise Refusal(
                f"{self.path} is not a program from torch.export.save with its example inputs "
                f"({error}); export it again with torch {torch.__version__}"
            ) from error
        model = TorchModel(program.module(), tuple(args), dict(kwargs))
        users = set(program.graph_signature.user_inputs)
        declared = [node.meta.get("val") for node in program.graph.nodes if node.name in users]
        shapes = [value.shape for value in declared if isinstance(value, torch.Tensor)]
        model.fixed_axes = [
            (name, axis)
            for name, shape in zip(model.tensors(), shapes)
            for axis, size in enumerate(shape)
            if isinstance(size, int)
        ]
        leading = [shape[0] for shape in shapes if shape]
        model.batch_is_fixed = all(isinstance(size, int) for size in leading)
        bounds = None if model.batch_is_fixed else getattr(leading[0], "node", None)
        # A lower bound of 2 is torch's way of writing "any".
        if bounds and program.range_constraints[bounds.expr].lower <= 2:
            model.batch = 1
        return model


class ScriptFile(ModelFile, TorchSource):
    """A TorchScript file, traced or scripted."""

    example = "FILE.pt"
    endings = (".pt", ".pth", ".torchscript")

    def build(self, request: Request) -> TorchModel:
        from percore_workers.sources import torch_model

        try:
            module = load_scripted(self.path)
        except Exception as error:
            raise Refusal(
                f"{self.path} is not TorchScript ({str(error).strip()[:200]}). If it holds weights "
                "or a pickled module, load it in a function, and give torch:FILE.py:FUNC"
            ) from error
        model = scripted_model(module.eval(), request)
        for dimension in _explicit_sizes(request):
            torch_model.make_dynamic(model.inputs or [], dimension)
        return model

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        from percore_workers.sources import torch_model

        return torch_model.prepare(self.built(request), _without_applied_shapes(request), folder)

    def model_inputs(self, request: Request) -> ModelInputs:
        inputs = super().model_inputs(request)
        return replace(inputs, settle=lambda other: inputs.settle(_without_applied_shapes(other)))


def _without_applied_shapes(request: Request) -> Request:
    """Drop `--shape` from a request with `--sizes`, since `build` has already applied it.

    A scripted file needs whole shapes even with `--sizes`, which then takes over some of the axes.
    """
    return replace(request, shapes={}) if _explicit_sizes(request) else request


def load_scripted(path: str) -> Any:
    """Load a TorchScript file on the CPU, with the shapes it was traced with if possible."""
    import torch

    with contextlib.suppress(Exception):  # Since torch 2.0, and only for a model that it can run.
        return torch.jit.load(path, map_location="cpu", _restore_shapes=True)
    return torch.jit.load(path, map_location="cpu")


def scripted_model(module: Any, request: Request) -> TorchModel:
    """Return a TorchScript module as a model, with its inputs worked out.

    A traced file holds the shapes that it was traced with. A scripted one holds none, so they must
    come from the request.
    """
    import torch

    from percore_workers.inputs import feeds, rows
    from percore_workers.inputs.batch_axis import batch_axes, state_batch_axis
    from percore_workers.inputs.declared import Input, name_axis
    from percore_workers.sources.torch_model import TorchModel

    real = feeds.load(request.saved) if request.saved else rows.real_inputs(request)
    args = []
    inputs: list[Input] = []
    for argument, value in list(zip(module.forward.schema.arguments, module.graph.inputs()))[1:]:
        name, kind = argument.name, value.type()
        array = real.get(name, None if inputs else real.get("arr_0"))
        traced = kind.sizes() if isinstance(kind, torch._C.TensorType) else None
        if array is None and traced is not None:
            array = torch.empty(request.shapes.get(name, traced), dtype=kind.dtype()).numpy()
        if array is None and name not in request.shapes:
            if argument.has_default_value():
                break
            raise Refusal(
                f"it does not record the shape of '{name}'; give --shape {name}=1x3x224x224 "
                "(say), or --inputs"
            )
        indices = re.search(r"ids|mask|token|ind(ex|ices)", name)
        dtype = "int64" if indices else "float32"
        dtype = dtype if array is None or array.dtype == "float64" else str(array.dtype)
        dims = list(request.shapes[name] if array is None else array.shape)
        inputs.append(Input(name, dtype, dims))
        args.append(torch.zeros(0, dtype=getattr(torch, dtype)))
    model = TorchModel(module, tuple(args), inputs=inputs, batch_guessed=True)
    state_batch_axis(inputs, request.batch_axis)
    for name, axis in batch_axes(inputs)[:1]:
        lead = next(declared for declared in inputs if declared.name == name)
        model.batch = int(lead.dims[axis] or 1)
        name_axis(inputs, axis, model.batch, "batch")
    return model


class LiveModule(ModelFile, TorchSource):
    """The file in which `percore.run(module)` hands a module to the workers."""

    endings = (".percore-module",)

    @property
    def title(self) -> str:
        return os.path.basename(self.path)[: -len(self.endings[0])]

    @classmethod
    def save(cls, module: Any, args: Any, kwargs: dict[str, Any], stem: str) -> str:
        """Pickle a module with its arguments, and return the file's path.

        This runs in the caller's process. cloudpickle takes along classes that a notebook defined.
        """
        import cloudpickle
        import torch

        path = stem + cls.endings[0]
        if isinstance(module, torch.jit.ScriptModule):
            module = module.save_to_buffer()
        torch.save((module, as_args(args), dict(kwargs)), path, pickle_module=cloudpickle)
        with open(path + ".path", "w") as file:
            json.dump([os.path.abspath(folder) for folder in sys.path], file)
        return path

    def build(self, request: Request) -> TorchModel:
        import torch

        from percore_workers.sources.torch_model import TorchModel

        with open(self.path + ".path") as file:
            sys.path += [folder for folder in json.load(file) if not user_code.is_installed(folder)]
        module, args, kwargs = torch.load(self.path, "cpu", weights_only=False)
        if isinstance(module, bytes):
            module = torch.jit.load(io.BytesIO(module), map_location="cpu")
        return TorchModel(module, args, kwargs)

    def identify(self, request: Request) -> IdentifyReply:
        self.build(request)  # Its classes may be pickled by name, so their files count too.
        return identify_files([self.path, *user_code.user_module_files()])


def as_args(args: Any) -> tuple[Any, ...]:
    """Return example arguments as a tuple, whether there are none, one or a sequence."""
    if args is None:
        return ()
    return tuple(args) if isinstance(args, (tuple, list)) else (args,)

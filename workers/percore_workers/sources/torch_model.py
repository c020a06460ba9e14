"""A torch module with its arguments, and how to prepare and export it."""

from __future__ import annotations

import hashlib
import os
import random
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Callable, Sequence

import numpy as np
import torch

from percore_workers.counts import formulas, torch_ops
from percore_workers.inputs import feeds, rows
from percore_workers.inputs.batch_axis import batch_axes, state_batch_axis
from percore_workers.inputs.declared import Axis, Input, name_axis
from percore_workers.inputs.request import ModelFacts, Request
from percore_workers.inputs.resolver import InputResolver, ModelInputs, SettledInputs
from percore_workers.inputs.shapes import Guess
from percore_workers.protocol import Refusal
from percore_workers.sources import torch_tree, torch_value_flow

if TYPE_CHECKING:
    from percore_workers.messages import Bound


def seed() -> None:
    """Seed Python, numpy and torch, so that a random model is the same in every process."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@dataclass
class TorchModel:
    """A torch module, the arguments to call it with, and what is known of their shapes."""

    module: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    # If the inputs are declared, the tensors in `args` and `kwargs` only hold their places.
    inputs: list[Input] | None = None
    guess: Guess = field(default_factory=Guess)
    batch_axis: Axis | None = None  # It is set only where the source knows it.
    batch: int | None = None  # It is set if the default batch is not that of the examples.
    batch_is_fixed: bool = False
    fixed_axes: list[Axis] = field(default_factory=list)  # Only an exported program states any.
    generative: bool = False  # It is the body of a model that generates tokens.
    batch_guessed: bool = False  # The batch axis is a guess, though `inputs` call it `batch`.

    @cached_property
    def _names(self) -> list[str]:
        return torch_tree.argument_names(self.module, len(self.args))

    def tensors(self) -> dict[str, Any]:
        """Return the tensors inside the arguments, by name."""
        return torch_tree.tensors_in({**dict(zip(self._names, self.args)), **self.kwargs})

    def arguments(
        self, change: Callable[[str, Any], Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return `args` and `kwargs` with `change(name, tensor)` in place of each tensor."""
        args = tuple(
            torch_tree.mapped(value, name, change) for name, value in zip(self._names, self.args)
        )
        return args, torch_tree.mapped(self.kwargs, "", change)

    def fed(self, feed: dict[str, Any]) -> TorchModel:
        """Return the same module with the feed's arrays as its arguments."""
        args, kwargs = self.arguments(lambda name, like: torch_tree.from_array(feed[name], like))
        return TorchModel(self.module, args, kwargs)

    def refed(self, feed: dict[str, Any]) -> TorchModel:
        """Return the module with other inputs, converted to the types of its present ones."""
        args, kwargs = self.arguments(lambda name, like: torch_tree.cast_array(feed[name], like))
        return TorchModel(self.module, args, kwargs)

    def call(self) -> Any:
        """Call the module on its arguments, and return what it returns."""
        return self.module(*self.args, **self.kwargs)

    def arrays(self, result: Any) -> dict[str, Any]:
        """Return the tensors inside a call's result, as numpy arrays by name."""
        tensors = torch_tree.results(result, self.tensors())
        return {name: torch_tree.to_array(tensor) for name, tensor in tensors.items()}

    def flat(self) -> Any:
        """Return a module from tensors to tensors, which is what exporters and tracers take."""
        model, names = self, list(self.tensors())

        class Flat(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = model.module

            def forward(self, *tensors: Any) -> tuple[Any, ...]:
                given = dict(zip(names, tensors))
                args, kwargs = model.arguments(lambda name, _: given[name])
                return tuple(torch_tree.results(self.model(*args, **kwargs)).values())

        flat = Flat()
        flat.training = False  # An exported program refuses `eval()`.
        return flat

    def weights_digest(self, sampled: bool = False) -> str:
        """Return a digest of the weights, the buffers and the example inputs.

        With `sampled`, it covers only the start of each weight and buffer, which is enough to tell
        random ones apart.
        """
        digest = hashlib.sha256()
        state = {**self.module.state_dict(), **dict(self.module.named_buffers())}
        state[""] = {} if sampled else self.tensors()
        for name, tensor in torch_tree.tensors_in(state).items():
            values = (tensor.to_dense() if tensor.is_sparse else tensor).reshape(-1)
            if sampled:
                values = values[:64]
            digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
            digest.update(np.ascontiguousarray(torch_tree.to_array(values)).reshape(-1).data)
        return digest.hexdigest()

    def behaviour_digest(self) -> str:
        """Return a digest of one call's counts and outputs, or nothing if the call fails.

        It catches changes that the weights do not show, such as a setting read from a file.
        """
        outputs: dict[str, Any] = {}
        try:
            counts = torch_ops.count(lambda: outputs.update(self.arrays(self.call())))
        except Exception:
            return ""  # Preparing it will say why.
        values = b"".join(array.tobytes() for array in outputs.values())
        return f"{counts.macs} {counts.flops} {hashlib.sha256(values).hexdigest()}"


def prepare(model: TorchModel, request: Request, folder: str) -> ModelFacts:
    """Write a model's inputs and reference outputs into `folder`, count it, and describe it."""
    settled = _settle(model, request)

    def run(feed: dict[str, Any]) -> dict[str, Any]:
        with torch.no_grad():
            fed = model.fed(feed)
            outputs = model.arrays(fed.call())
            _refuse_changed_inputs(fed)
            return outputs

    try:
        facts = settled.write(folder, run if request.check else None)
    except (OSError, Refusal):
        raise
    except Exception as error:
        advice = "Give other dimensions with --shape, or real inputs with --inputs"
        if request.sizes:
            advice = (
                "It must take every size, so export it with that dimension dynamic, or leave out "
                "the sizes that are beyond its limit"
            )
        raise Refusal(
            f"the model does not run on the CPU with inputs {feeds.describe(settled.feed)}: "
            f"{type(error).__name__}: {error}\n{advice}; if it runs only on a device, add "
            "--no-check"
        ) from error
    weight_types = [torch_ops.NAMES.get(weight.dtype) for weight in model.module.parameters()]
    facts.dtype = next(filter(None, weight_types), "fp32")
    # transformers gives this method to all its models.
    facts.generative = model.generative or bool(getattr(model.module, "can_generate", bool)())
    facts.details = {"module": type(model.module).__name__, "weights": facts.dtype}
    if model.batch_guessed or (model.inputs is None and model.batch_axis is None):
        # Examples of several rows may as well be one sequence, whatever --batch says.
        items = model.batch
        if not items and facts.batch_axis:
            name, axis = facts.batch_axis
            items = model.tensors()[name].shape[axis]
        facts.batch_guessed = (items or 1) > 1 and not request.batch_axis
    if facts.reference and not facts.reference["outputs"]:
        facts.reference = None
        facts.no_reference = "the model returns no tensors"
    deciding: set[str] = set()

    def count(items: int) -> formulas.Counts:
        fed = model.fed(settled.rows(items))
        with torch_value_flow.tracing(fed.tensors(), deciding):
            return torch_ops.count(fed.call)

    try:
        counts = formulas.at_batch(count, facts.batch)
    except Exception as error:  # Unknown counts are no reason to refuse a measurement.
        print(f"It could not be counted: {error}")
        return facts
    finally:
        settled.record_deciding(facts, deciding)
    # Find the types that the products really ran in, which autocast in the model may have changed.
    used = [name for name, _ in counts.macs_by_precision.most_common()]
    if counts.packed_weights:
        used.insert(0, "int8")
    facts.dtype = used[0] if used else facts.dtype
    facts.details["precision"] = formulas.coarsest(facts.dtype, *used)
    return replace(facts, complexity=torch_ops.summary(counts, model.module))


def _refuse_changed_inputs(model: TorchModel) -> None:
    """Raise Refusal if each call changes an input, which would decay while it is timed.

    The model must have been called once already.
    """
    touched = {name: tensor for name, tensor in model.tensors().items() if tensor._version}
    before = {name: tensor.clone() for name, tensor in touched.items()}
    if touched:
        model.call()
    for name in touched:
        if not torch.equal(touched[name], before[name]):
            raise Refusal(f"the model changes its input '{name}' in place; have it work on a clone")


def model_inputs(model: TorchModel, request: Request) -> ModelInputs:
    """Return the model's inputs: the declared ones if there are any, or else its examples'."""
    if model.inputs is not None:
        return ModelInputs.of(model.inputs, model.guess, model.batch)
    inputs, _ = _inputs_from_examples(model, replace(request, inputs=None, rows=None, sizes={}))
    for declared in inputs:  # An example does not say which of its other sizes may change.
        declared.dims = [
            dim if dim == "batch" or (declared.name, axis) in model.fixed_axes else None
            for axis, dim in enumerate(declared.dims)
        ]
        if "batch" in declared.dims:
            declared.stated_axes = [declared.dims.index("batch")]
    return ModelInputs(inputs, partial(_settle, model))


def _settle(model: TorchModel, request: Request) -> SettledInputs:
    """Return the feed, from the declared inputs if there are any, or else from the examples."""
    if model.inputs is not None:
        return model_inputs(model, request).settle(request)
    inputs, batch = _inputs_from_examples(model, request)
    examples = {name: torch_tree.to_array(tensor) for name, tensor in model.tensors().items()}
    return InputResolver(inputs, request, examples).settle(batch, model.guess)


def _inputs_from_examples(model: TorchModel, request: Request) -> tuple[list[Input], int | None]:
    """Return inputs that have the examples' shapes or the user's, and the batch."""
    tensors, real = model.tensors(), rows.real_inputs(request)
    given = {**request.shapes, **{name: list(array.shape) for name, array in real.items()}}
    inputs = [
        Input(name, torch_tree.type_name(tensor), list(tensor.shape))
        for name, tensor in tensors.items()
    ]
    state_batch_axis(inputs, request.batch_axis)
    known = None if request.batch_axis else model.batch_axis
    lead = known or next(iter(batch_axes(inputs)), None)
    example_batch = tensors[lead[0]].shape[lead[1]] if lead else None
    for declared in inputs:
        wanted = given.get(declared.name, given.get("arr_0", []))
        declared.dims = list(wanted) if len(wanted) == len(declared.dims) else declared.dims
        shape = tensors[declared.name].shape
        if lead and not model.batch_is_fixed and shape[lead[1] :][:1] == (example_batch,):
            declared.dims[lead[1]] = "batch"
    for dimension in () if request.rows else request.sizes:
        make_dynamic(inputs, dimension)
    stated = lead and (lead[0] in given or "arr_0" in given or "batch" in given)
    return inputs, request.batch or (None if stated else model.batch or example_batch)


def make_dynamic(inputs: list[Input], dimension: str) -> None:
    """Make the axis `INPUT[N]` dynamic, along with that axis of any input of the same size."""
    axes = {
        f"{declared.name}[{axis}]": (declared, axis)
        for declared in inputs
        for axis in range(len(declared.dims))
    }
    if dimension not in axes:
        example = next((key for key, (_, axis) in axes.items() if axis), "x[1]")
        raise Refusal(
            f"--sizes: example inputs do not name their dimensions, so give an axis in place of "
            f"'{dimension}', as in --sizes '{example}=lengths.txt'"
        )
    owner, axis = axes[dimension]
    if isinstance(size := owner.dims[axis], int):
        name_axis(inputs, axis, size, dimension)


def export_onnx(model: TorchModel, folder: str, dynamic_axes: Sequence[Axis] = ()) -> list[Bound]:
    """Write the model as `model.onnx` in `folder`, with all its other axes fixed.

    Return the sizes that each dynamic axis may have, since an export takes only one of any
    branches that depend on a size.
    """
    path, inputs = os.path.join(folder, "model.onnx"), model.tensors()
    with torch.no_grad():
        outputs = list(torch_tree.results(model.call(), inputs))
        if not outputs:
            raise Refusal("the model returns no tensors, so there is nothing to export")
        # The new exporter does not take TorchScript, and came with torch 2.6.
        scripted = any(isinstance(part, torch.jit.ScriptModule) for part in model.module.modules())
        flat, tensors = model.flat(), tuple(inputs.values())
        options: dict[str, Any] = {"opset_version": 17}
        if torch.__version__ >= "2.6":
            options = {**options, "dynamo": False} if scripted else {"dynamo": True}
        if dynamic_axes:
            options.update(
                _dynamic_axes_option(list(inputs), dynamic_axes, options.get("dynamo", False))
            )
        if scripted:
            flat = torch.jit.trace(flat, tensors, check_trace=False)
        options.update(input_names=list(inputs), output_names=outputs)
        if not options.get("dynamo"):
            torch.onnx.export(flat, tensors, path, **options)
            return []
        program = torch.onnx.export(flat, tensors, **options)
    from onnxscript import ir

    for node in ir.traversal.RecursiveGraphIterator(program.model.graph):
        node.metadata_props.clear()  # They hold stack traces, with local paths.
    # Write one file, as a user would deploy it. Beyond 2 GB the weights go outside anyway.
    program.save(path, external_data=False)
    return _bounds(program.exported_program, list(inputs))


def _bounds(program: Any, names: list[str]) -> list[Bound]:
    users = set(program.graph_signature.user_inputs)
    values = [node.meta["val"] for node in program.graph.nodes if node.name in users]
    bounds: list[Bound] = []
    for name, value in zip(names, values):
        for axis, size in enumerate(value.shape):
            limits = not isinstance(size, int) and program.range_constraints.get(size.node.expr)
            if limits:
                # A lower bound of 2 is torch's way of writing "any".
                least = int(limits.lower) if limits.lower > 2 else 1
                most = int(limits.upper) if limits.upper < 2**31 else None
                bounds.append(((name, axis), least, most))
    return bounds


def _dynamic_axes_option(
    names: list[str], axes: Sequence[Axis], is_new_exporter: bool
) -> dict[str, Any]:
    """Return the exporter's option that leaves some axes dynamic."""
    by_input = {name: [axis for owner, axis in axes if owner == name] for name in names}
    if not is_new_exporter:
        return {"dynamic_axes": by_input}
    dynamic = torch.export.Dim.DYNAMIC  # The export fails if the model fixes such an axis.
    shapes = tuple(dict.fromkeys(input_axes, dynamic) for input_axes in by_input.values())
    return {"dynamic_shapes": (shapes,)}

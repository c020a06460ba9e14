"""Prepares an ONNX file's inputs, reference outputs and counts."""

from __future__ import annotations

import math
import os
import re
import tempfile
from dataclasses import replace
from typing import Any

import numpy as np

from percore_workers.checking import reference
from percore_workers.counts import formulas, onnx_ops
from percore_workers.inputs import shapes
from percore_workers.inputs.request import ModelFacts, Request
from percore_workers.inputs.resolver import InputResolver, ModelInputs, SettledInputs
from percore_workers.protocol import Refusal
from percore_workers.runtimes.onnx_session import CPU, bind, import_runtime, outputs_of
from percore_workers.sources import onnx_graph


def vet(model: Any, path: str | None, request: Request) -> None:
    """Refuse missing weights, and shapes that the model cannot take, without making any input."""
    if path:
        onnx_graph.weight_files(model, path)
    _resolver(model, request).resolve(request.batch, shapes.GUESSES[0])


def prepare(path: str, request: Request, folder: str) -> ModelFacts:
    """Write an ONNX file's inputs and reference outputs into `folder`, and describe them.

    A model that ONNX Runtime cannot run on the CPU is still prepared, with no reference. So is one
    that it cannot load, unless `request.must_load` is set.
    """
    model = onnx_graph.read(path)
    resolver = _resolver(model, request)
    guess = shapes.GUESSES[0]
    chosen = resolver.resolve(request.batch, guess).chosen
    dtype = onnx_graph.precision(model)
    details = {
        "external_weights": bool(onnx_graph.weight_files(model, path)),
        "takes_any_batch": _has_a_dynamic_first_axis(model),
    }

    def without_reference(settled: SettledInputs, why: str) -> ModelFacts:
        return replace(settled.write(folder, None), dtype=dtype, details=details, no_reference=why)

    try:
        session = _unoptimised_session(path)
    except Exception as error:
        if request.must_load:
            raise Refusal(
                f"ONNX Runtime {import_runtime().__version__} cannot load {path}: "
                f"{str(error).strip()}\n"
                "Export it again, or name an environment that loads it with --python"
            ) from error
        settled = resolver.settle(request.batch, guess)
        return without_reference(settled, "ONNX Runtime cannot load the model on the CPU")
    if chosen:
        guess = _first_working_guess(session, resolver)
    settled = resolver.settle(request.batch, guess)
    try:
        run = (lambda feed: outputs_of(session, feed)) if request.check else None
        facts = settled.write(folder, run)
    except OSError:
        raise
    except Exception as error:  # The backend will say so, if it fails there too.
        return without_reference(settled, f"ONNX Runtime cannot run the model on the CPU: {error}")
    facts.generative = _predicts_the_next_token(model, session, settled)
    facts.complexity = _count(model, path, settled)
    details["runs_as_written"] = bool(request.check or facts.complexity)
    return replace(facts, dtype=dtype, details=details)


def _predicts_the_next_token(model: Any, session: Any, settled: SettledInputs) -> bool:
    """Return whether the model is a decoder that outputs logits over its own vocabulary.

    A decoder keeps a cache of keys and values, or else no position of it sees a later one.
    """
    ids = max(onnx_graph.inputs(model), key=lambda i: i.table_rows or 0, default=None)
    outputs = session.get_outputs()
    if not (ids and ids.table_rows):
        return False
    # An axis that the file leaves open may be the vocabulary.
    scores = [o.name for o in outputs if o.shape[-1:] == [ids.table_rows] or o.name == "logits"]
    names = [node.name for node in (*session.get_inputs(), *outputs)]
    if not scores or any(re.match(r"past|present", name) for name in names):
        return bool(scores)
    feed = settled.rows(1) if settled.facts.batch_named else settled.feed
    tokens = feed[ids.name].copy()
    if tokens.ndim != 2 or tokens.shape[1] < 2:
        return False
    tokens[:, -1] = (tokens[:, -1] + 1) % ids.table_rows
    try:
        before, after = (
            outputs_of(session, f)[scores[0]] for f in (feed, {**feed, ids.name: tokens})
        )
    except Exception:  # The backend will say so, if it fails there too.
        return False
    return before.shape == (*tokens.shape, ids.table_rows) and np.allclose(
        before[:, :-1], after[:, :-1], rtol=1e-5, atol=1e-5
    )


def _has_a_dynamic_first_axis(model: Any) -> bool:
    """Return whether every input and output has a dynamic first axis, as Triton needs to batch."""
    weights = {tensor.name for tensor in model.graph.initializer}
    values = [*model.graph.input, *model.graph.output]
    firsts = [value.type.tensor_type.shape.dim[:1] for value in values if value.name not in weights]
    return all(first and first[0].dim_value <= 0 for first in firsts)


def model_inputs(model: Any) -> ModelInputs:
    """Return the model's inputs. A request for them must give every size that `prepare` guessed."""
    return ModelInputs.of(onnx_graph.inputs(model), shapes.GUESSES[0])


def as_reference(model: Any, path: str | None, feed: dict[str, Any]) -> reference.Run:
    """Return the function that runs the model, unoptimised, on another model's inputs."""
    types = {declared.name: declared.dtype for declared in onnx_graph.inputs(model)}
    convert = reference.input_converter(types, feed)
    session = _unoptimised_session(path or model.SerializeToString())
    return lambda inputs: outputs_of(session, convert(inputs))


def _resolver(model: Any, request: Request) -> InputResolver:
    """Return the resolver of a model's inputs, or raise Refusal if a constant is to be set."""
    inputs = onnx_graph.inputs(model)
    constants = {value.name for value in model.graph.input} - {declared.name for declared in inputs}
    for flag, names in (("--value", request.values), ("--shape", request.shapes)):
        for name in sorted(constants.intersection(names)):
            raise Refusal(
                f"{flag}: the file stores a default for the input '{name}', so percore treats it "
                "as a constant; export the model with another default, or with none"
            )
    return InputResolver(inputs, request)


def _unoptimised_session(
    model: str | bytes, weights: str | None = None, profile: str | None = None
) -> Any:
    """Return a session with no optimisation, since that is part of what is being checked."""
    ort = import_runtime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, profile
        options.add_session_config_entry("session.disable_prepacking", "1")  # It hides shapes.
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, weights)
    return ort.InferenceSession(model, options, providers=[CPU])


def _first_working_guess(session: Any, resolver: InputResolver) -> shapes.Guess:
    """Return the first guess at the dynamic sizes with which the model runs.

    Each is tried at the model's own batch, so that every batch of a sweep gets the same sizes.
    """
    for guess in shapes.GUESSES:
        resolved = resolver.resolve(None, guess)
        if any(math.prod(shape) > 2**26 for shape in resolved.shapes.values()):
            continue
        feed = resolver.settle(None, guess).feed
        try:
            bind(session, feed)()
        except Exception as error:
            print(f"It does not run with {resolved.chosen}: {error}")
        else:
            return guess
    return shapes.GUESSES[0]  # The backend will say what is wrong with these.


def _count(model: Any, path: str, settled: SettledInputs) -> dict[str, Any] | None:
    def count(rows: int) -> formulas.Counts:
        with tempfile.TemporaryDirectory() as scratch:
            session = _unoptimised_session(named, weights, os.path.join(scratch, "profile"))
            try:
                bind(session, settled.rows(rows))()
            finally:
                profile = session.end_profiling()
            return onnx_ops.count(profile, nodes)

    try:
        nodes = onnx_ops.name_nodes(model)
        weights = onnx_graph.follow_weight_links(model, path)
        named = model.SerializeToString()
        return formulas.at_batch(count, settled.facts.batch).summary(onnx_ops.parameters(model))
    except Exception as error:  # Unknown counts are no reason to refuse a measurement.
        print(f"It could not be counted: {error}")
        return None

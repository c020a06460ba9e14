"""Turns a model's declared inputs, and what the user asked of them, into the feed that will run."""

from __future__ import annotations

import copy
import os
import re
from dataclasses import dataclass, replace
from typing import Any, Callable, Collection

from percore_workers.checking import reference
from percore_workers.inputs import feeds, rows, shapes, values
from percore_workers.inputs.batch_axis import batch_axes, state_batch_axis
from percore_workers.inputs.declared import Input, dynamic_axes, show, show_inputs
from percore_workers.inputs.padding import with_rows
from percore_workers.inputs.request import ModelFacts, Request
from percore_workers.inputs.shapes import Guess, Resolved, Shapes
from percore_workers.protocol import Refusal

_LENGTH = re.compile(r"(?!(.*_)?(max|min)).*len", re.I)  # A limit on a length is not one.


@dataclass
class SettledInputs:
    """A feed that is ready to run, with its shapes and the guesses that went into it."""

    feed: dict[str, Any]
    facts: ModelFacts  # They name no file yet.
    guessed: list[str]  # The user did not give these inputs' values.
    controls: list[str]  # These inputs steer the model, and are not the data that it works on.

    def record_deciding(self, facts: ModelFacts, deciding: Collection[str]) -> None:
        """Record which guesses matter, given the inputs whose values decide the model's work."""
        guessed = [name for name in self.guessed if name in deciding]
        facts.sets_work = [name for name in guessed if name in self.controls]
        facts.needs_real = [name for name in guessed if name not in self.controls]

    def rows(self, count: int) -> dict[str, Any]:
        """Return the feed with only its first `count` items."""
        if count == self.facts.batch:
            return self.feed
        return with_rows(self.feed, self.facts.batch_axes, range(count))

    def write(self, folder: str, run: reference.Run | None) -> ModelFacts:
        """Save the inputs and the reference outputs of `run`, and return their description."""
        feeds.save(os.path.join(folder, feeds.FILE), self.feed)
        batch, axes = self.facts.batch, self.facts.batch_axes
        saved = reference.write(run, self.feed, axes, batch, folder) if run else None
        return replace(self.facts, inputs=feeds.FILE, reference=saved)


@dataclass(frozen=True)
class ModelInputs:
    """A model's inputs, once it has been read: what it declares, and how to make a feed."""

    declared: list[Input]
    settle: Callable[[Request], SettledInputs]

    @classmethod
    def of(cls, inputs: list[Input], guess: Guess, batch: int | None = None) -> ModelInputs:
        """Wrap the inputs of a model that declares them all. `batch` is its default batch."""

        def settle(request: Request) -> SettledInputs:
            resolver = InputResolver(copy.deepcopy(inputs), request)
            return resolver.settle(request.batch or batch, guess)

        return cls(copy.deepcopy(inputs), settle)


class InputResolver:
    """Checks `--shape`, `--value` and `--inputs` against a model, and makes its feed.

    `examples` stand in for real inputs, though they are often random. The declared `inputs` are
    changed in place.
    """

    def __init__(
        self, inputs: list[Input], request: Request, examples: dict[str, Any] | None = None
    ) -> None:
        self._inputs, self._seed = inputs, request.seed
        state_batch_axis(inputs, request.batch_axis)
        real = rows.real_inputs(request)
        if request.inputs:
            real = by_input_name(real, inputs, request.inputs)
        self._given = _given_shapes(inputs, real, request)
        self._real, self._typed = {**(examples or {}), **real}, request.values
        self._users = {*real, *request.values}
        for name in set(real) & set(request.values):
            raise Refusal(f"both --value and --inputs give '{name}'; leave it out of one")

    def resolve(self, batch: int | None, guess: Guess) -> Resolved:
        """Return the shapes at a batch size, without making any values."""
        return shapes.resolve(self._inputs, batch, self._given, guess)

    def settle(self, batch: int | None, guess: Guess) -> SettledInputs:
        """Return the feed at a batch size, with values made up where none were given."""
        resolved = self.resolve(batch, guess)
        real = {**self._real, **values.parse_typed(self._inputs, resolved, self._typed)}
        feed = values.make_feed(self._inputs, resolved, real, self._seed)
        made_up = {
            name: values.as_typed(feed[name])
            for name in values.made_up_controls(self._inputs, resolved, real)
        }
        stated = resolved.batch_named or batch or any(tensor.stated_axes for tensor in self._inputs)
        # However small it is, an only input that comes in batches is data, and no control.
        is_data = len(self._inputs) == 1 and resolved.batch_axes
        controls = [] if is_data else values.made_up_controls(self._inputs, resolved, self._users)
        # The values of a length and of a mask follow from the shapes, so they are no guess. Nor is
        # an example of a control, which somebody chose.
        known = self._users | set(controls).intersection(real)
        guessed = [d.name for d in self._inputs if d.name not in known and not _follows_shapes(d)]
        facts = ModelFacts(
            **vars(resolved),
            batch_axis=next(iter(resolved.batch_axes), None),
            batch_guessed=resolved.batch > 1 and not stated,
            steering=made_up,
        )
        settled = SettledInputs(feed, facts, guessed, controls)
        settled.record_deciding(facts, [tensor.name for tensor in self._inputs if tensor.sets_work])
        return settled


def _follows_shapes(declared: Input) -> bool:
    is_length = "int" in declared.dtype and _LENGTH.match(declared.name)
    return bool(is_length) or "mask" in declared.name.lower()


def by_input_name(real: dict[str, Any], inputs: list[Input], path: str) -> dict[str, Any]:
    """Return a file's arrays by the inputs that they are for, or raise Refusal."""
    names = [declared.name for declared in inputs if declared.container == "tensor"]
    if list(real) == ["arr_0"] and len(names) == 1:
        return {names[0]: real["arr_0"]}
    if not real or set(real) - set(names):
        raise Refusal(
            f"{path} holds {sorted(real)}, and the model's inputs are {names}; "
            "save each array under its input's name"
        )
    return real


def _given_sizes(inputs: list[Input], request: Request) -> Shapes:
    """Return the sizes of `--sizes`, by the model's own names for those dimensions."""
    keys = dynamic_axes(inputs)
    for declared, axis in list(keys.values()):
        if dim := declared.dims[axis]:
            keys[str(dim)] = declared, axis
    batch = batch_axes(inputs)
    usable = {key: owner for key, (owner, axis) in keys.items() if (owner.name, axis) not in batch}
    given = {}
    for name, size in request.sizes.items():
        key = name if name in keys else next((k for k in keys if k.lower() == name.lower()), name)
        if key not in usable:
            raise _unknown_dimension_error(name, inputs, list(usable), is_batch=key in keys)
        owners = [tensor.name for tensor in inputs if key in tensor.dims or tensor is usable[key]]
        for fixed in set(request.shapes) & {key, *owners}:
            raise Refusal(f"both --shape {fixed} and --sizes set {name}; leave it out of --shape")
        given[key] = [size]
    return given


def _unknown_dimension_error(
    name: str, inputs: list[Input], usable: list[str], is_batch: bool
) -> Refusal:
    if is_batch:
        return Refusal(f"--sizes: {name} is the batch, which --batch sets")
    listed = show_inputs(inputs)
    if not usable:
        return Refusal(
            f"--sizes needs a dynamic dimension besides the batch, and its inputs are {listed}; "
            "export the model with one"
        )
    example = next((key for key in usable if not key.endswith("]")), usable[0])
    return Refusal(
        f"--sizes: the model has no dynamic dimension '{name}'; its inputs are {listed}. "
        f"Name one, as in --sizes {example}=lengths.txt"
    )


def _given_shapes(inputs: list[Input], real: dict[str, Any], request: Request) -> Shapes:
    """Return the shapes that `--shape`, `--sizes` and `--inputs` give."""
    for name in set(real) & set(request.shapes):
        raise Refusal(f"both --shape and --inputs give '{name}'; leave it out of --shape")
    for declared in (declared for declared in inputs if declared.name in real):
        for axis, (dim, size) in enumerate(zip(declared.dims, real[declared.name].shape)):
            for key in (str(dim), f"{declared.name}[{axis}]"):
                if request.shapes.get(key, [size]) != [size]:
                    raise Refusal(f"--inputs gives {key} another size; leave it out of --shape")
    given = {**request.shapes, **{name: list(array.shape) for name, array in real.items()}}
    if not request.rows:
        given.update(_given_sizes(inputs, request))
    for declared in inputs:
        shape = given.get(declared.name)
        if declared.any_rank and shape is not None and len(shape) != len(declared.dims):
            declared.dims, declared.sizes = [None] * len(shape), {}
            if any(axis >= len(shape) for axis in declared.stated_axes or ()):
                raise Refusal(
                    f"--batch-axis {request.batch_axis} is not an axis of the shape {show(shape)} "
                    f"that '{declared.name}' was given; give it more axes, or correct --batch-axis"
                )
    if request.batch:  # Real rows are repeated or dropped to fill the batch.
        for name, axis in batch_axes(inputs):
            dynamic = not isinstance(next(i for i in inputs if i.name == name).dims[axis], int)
            if name in real and dynamic and axis < len(given[name]) and given[name][axis]:
                given[name][axis] = 1
    return given

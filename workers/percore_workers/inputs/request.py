"""What the user asked of a model's inputs, and what preparing the model settled."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from percore_workers.inputs.declared import Axis
from percore_workers.inputs.shapes import Resolved

if TYPE_CHECKING:
    from percore_workers.messages import ReferenceReply


@dataclass(frozen=True)
class Request:
    """What the user asked of a model's inputs."""

    batch: int | None = None
    shapes: dict[str, list[int]] = field(default_factory=dict)
    inputs: str | None = None
    seed: int = 0
    must_load: bool = True  # Refuse an ONNX file that this interpreter's ONNX Runtime rejects.
    batch_axis: str | None = None  # It is INPUT:AXIS, or the word `none`.
    check: bool = True  # Compute reference outputs.
    random_weights: bool = False
    values: dict[str, list[str]] = field(default_factory=dict)  # These are from --value, as typed.
    saved: str | None = None  # The inputs that `prepare` wrote, when a model is built again.
    sizes: dict[str, int] = field(default_factory=dict)  # These are the padded sizes of one call.
    rows: str | None = None  # The folder in which the job `rows` saved those of `inputs`.


@dataclass
class ModelFacts(Resolved):
    """A model with its shapes settled. It names files within the folder that it was prepared in."""

    details: dict[str, Any] = field(default_factory=dict)  # These become `Task.details`.
    model: str | None = None  # The file to load, if it is not the source's own.
    inputs: str | None = None
    batch_axis: Axis | None = None
    batch_guessed: bool = False  # A call counts as several items; neither model nor user said so.
    steering: dict[str, str] = field(default_factory=dict)  # The values made up for small inputs.
    sets_work: list[str] = field(default_factory=list)  # Those that decide how much work a call is.
    # The work depends on the values of these larger inputs, which were made up too.
    needs_real: list[str] = field(default_factory=list)
    generative: bool = False  # The model generates tokens, and a call is only one forward pass.
    dtype: str | None = None
    unit: str = "items/s"
    reference: ReferenceReply | None = None
    no_reference: str = "there is no reference to compare with"
    complexity: dict[str, Any] | None = None  # The fields of the result file's `Complexity`.

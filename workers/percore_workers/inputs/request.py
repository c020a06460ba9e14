"""What the user asked of a model's inputs."""

from __future__ import annotations

from dataclasses import dataclass, field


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

"""The forms that MODEL can take, and what is done to each before a backend sees it."""

from __future__ import annotations

from percore_workers.protocol import Refusal
from percore_workers.sources import (
    compiled_files,
    hub,
    named,
    onnx_file,
    operators,
    python_file,
    servers,
    torch_sources,
)
from percore_workers.sources.base import Source

# Prefixes are tried before endings, because a name may end in anything.
_FORMS: tuple[type[Source], ...] = (
    onnx_file.BuiltIn,
    hub.HubOnnx,
    named.HuggingFace,
    named.Timm,
    named.Torchvision,
    named.OpenClip,
    torch_sources.TorchFile,
    python_file.CallFile,
    servers.ServerCommand,
    servers.ServerUrl,
    operators.Generated,
    operators.BackendTest,
    onnx_file.OnnxFile,
    compiled_files.EnginePlan,
    compiled_files.NeuronTrace,
    torch_sources.ExportedFile,
    torch_sources.ScriptFile,
    torch_sources.LiveModule,
)
EXAMPLES = [form.example for form in _FORMS if form.example]


def form_of(model: str) -> type[Source] | None:
    """Return the form that MODEL has, if it has a known one."""
    return next((form for form in _FORMS if form.matches(model)), None)


def source_for(model: str) -> Source:
    """Return the source that MODEL names, or raise Refusal if it has no known form.

    It imports no runtime, so the coordinator may call it.
    """
    if form := form_of(model):
        return form(model)
    raise Refusal(
        f"cannot tell what kind of model '{model}' is; give one of: {', '.join(EXAMPLES)}"
    )

"""What keeps a measured case from becoming an order, and the commands that remove it."""

from __future__ import annotations

import re
import shlex

from percore import text
from percore.instance_types.pooling import MeasuredCase
from percore.results.models import Case, ModelRecord
from percore.settings.from_result import command_to_measure
from percore.settings.words import as_argument

# These are the transformers classes of the common decoders.
_DECODER = re.compile(
    r"(OpenAI)?GPT|Bloom|CodeGen|Cohere|Deepseek|Falcon|Gemma|Granite|Llama|Mamba|Mistral|Mixtral"
    r"|Mpt|Olmo|OPT|Phi|Qwen|SmolLM|StableLm|Starcoder|XGLM|\w+(CausalLM|LMHeadModel)$"
)


def made_up_sizes(record: ModelRecord) -> dict[str, int]:
    """Return the lengths and image sizes that percore guessed."""
    if record.made_up_sizes is not None:
        return record.made_up_sizes
    # An older file lists them among a batch of 1, 3 channels and an empty past.
    return {name: size for name, size in record.chosen_dimensions.items() if size > 3}


def is_generative(case: Case) -> bool:
    """Return whether only one forward pass was timed, of a model that generates tokens."""
    # A file from before `generative` shows a decoder by the empty past that percore gave it.
    return _is_an_older_decoder(case) or any(
        record.generative or any("past" in name for name in record.chosen_dimensions)
        for record in case.models
    )


def _is_an_older_decoder(case: Case) -> bool:
    """Return whether a file from before `generative` names a decoder as its torch module."""
    return case.made_up_sizes is None and bool(_DECODER.match(case.module or ""))


def generative_reason(case: Case) -> str:
    """Say why a generative model's rate gives no order."""
    if _is_an_older_decoder(case):
        return (
            f"{case.model} is a decoder ({case.module}), and percore timed only one forward pass. "
            "This older file does not say whether that is a whole request, so measure it again"
        )
    return (
        f"{case.model} generates tokens, and percore timed only one forward pass, where a request "
        "takes one for each token. To time whole requests, measure its server with --api chat, "
        "as the recipes in docs/language-models.md do"
    )


def described_guesses(case: Case) -> str:
    """List the sizes that percore made up for a case, or return an empty string."""
    sizes = (size for record in case.models for size in made_up_sizes(record).items())
    return text.listed(list(dict.fromkeys(f"{name}={size}" for name, size in sizes)))


def missing_flags(case: Case) -> str:
    """List the flags that would replace a case's other guesses, or return an empty string."""
    flags = [flag for record in case.models for flag in record.missing_flags]
    if any(record.effective.get("timing_only") for record in case.models):
        flags.append("--inputs FILE (to calibrate its INT8 scales)")
    return text.listed(flags)


def command_with_sizes(measured: MeasuredCase) -> str:
    """Return the command that measures a case again, with N for each size that was made up."""
    settings = dict(measured.result.settings)
    shapes = [{name: ["N"] for name in made_up_sizes(record)} for record in measured.case.models]
    if measured.case.has_parts:
        parts = settings.get("parts") or [{}] * len(shapes)
        settings["parts"] = [
            {**part, "shape": part.get("shape", {}) | shape}
            for part, shape in zip(parts, shapes, strict=False)
        ]
    else:
        settings["shape"] = (settings.get("shape") or {}) | shapes[0]
    return command_to_measure(measured.result, settings)


def deploy_command(file: str, folder: str, *flags: str) -> str:
    """Return the command that writes a server for a result, measures it, and saves that."""
    words = ["deploy", as_argument(file), *flags]
    return shlex.join(["percore", *words, "--out", folder, "--verify", "--save", f"{folder}.json"])

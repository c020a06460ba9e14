"""What keeps a measured case from becoming an order, and the commands that remove it."""

from __future__ import annotations

import re
import shlex
from typing import Any

from percore import text
from percore.commands import registry
from percore.errors import UsageError
from percore.instance_types.pooling import Found
from percore.results.models import Case, Part, Result
from percore.sizes.batching import ARRIVAL, BY_SIZE
from percore.targets import targets_in

# These are the transformers classes of the common decoders.
_DECODER = re.compile(
    r"(OpenAI)?GPT|Bloom|CodeGen|Cohere|Deepseek|Falcon|Gemma|Granite|Llama|Mamba|Mistral|Mixtral"
    r"|Mpt|Olmo|OPT|Phi|Qwen|SmolLM|StableLm|Starcoder|XGLM|\w+(CausalLM|LMHeadModel)$"
)


def made_up_sizes(record: Case | Part) -> dict[str, int]:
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
        "takes one for each token. To time whole requests, measure a function that generates "
        "them, as call:FILE.py:NAME"
    )


def described_guesses(case: Case) -> str:
    """Return the sizes that percore made up for a case in words, which are empty if it did not."""
    sizes = (size for record in case.models for size in made_up_sizes(record).items())
    return text.listed(list(dict.fromkeys(f"{name}={size}" for name, size in sizes)))


def missing_flags(case: Case) -> str:
    """Return the flags that would settle a case's other guesses in words, or nothing."""
    return text.listed([flag for record in case.models for flag in record.missing_flags])


def refuse_other_work(sources: list[Found]) -> None:
    """Raise UsageError if a case timed something other than the user's requests."""
    for source in sources:
        if is_generative(source.case):
            raise UsageError(f"{source.file} gives no order: {generative_reason(source.case)}")
        if guesses := described_guesses(source.case):
            raise UsageError(
                f"{source.file} gives no order: percore made up {guesses}, and the rate depends on "
                "that. Measure again with your size for each N, or for a mix of sizes, with "
                f"--sizes in place of --shape:\n  {command_with_sizes(source)}"
            )
        if flags := missing_flags(source.case):
            raise UsageError(
                f"{source.file} gives no order: its rate depends on a guess. "
                f"Measure again with {flags}"
            )


def command_with_sizes(source: Found) -> str:
    """Return the command that measures a case again, with N for each size that was made up."""
    settings = dict(source.result.settings)
    shapes = [{name: ["N"] for name in made_up_sizes(record)} for record in source.case.models]
    if source.case.parts:
        parts = settings.get("parts") or [{}] * len(shapes)
        settings["parts"] = [
            {**part, "shape": part.get("shape", {}) | shape}
            for part, shape in zip(parts, shapes, strict=False)
        ]
    else:
        settings["shape"] = (settings.get("shape") or {}) | shapes[0]
    return _measuring_command(source.result, settings)


def can_verify(source: Found, limits_ms: dict[int, float]) -> bool:
    """Return whether `deploy` would verify these limits. It takes all but a p99 from the result."""
    known = {
        (target.percentile, round(target.limit_s * 1e3, 6))
        for target in targets_in(source.result.settings)
    }
    return all(limit[0] == 99 or limit in known for limit in limits_ms.items())


def command_to_order(source: Found, limits_ms: dict[int, float], folder: str, load: str) -> str:
    """Return the command that measures a case through a server, or first makes it fit for one.

    `load` is the command that measures it under these limits without a server.
    """
    changes: dict[str, Any] = {"random_weights": False} if source.case.random_weights else {}
    if any(record.batching == BY_SIZE and record.batch > 1 for record in source.case.models):
        changes["batching"] = [ARRIVAL]
    if changes:
        settings = source.result.settings
        parts = [
            {name: value for name, value in part.items() if name not in changes}
            for part in settings.get("parts") or []
        ]
        return _measuring_command(source.result, {**settings, **changes, "parts": parts})
    if not can_verify(source, limits_ms):
        return load
    target = ["--p99", f"{limits_ms[99]:g}ms"] if 99 in limits_ms else []
    return deploy_command(source.file, folder, "--case", source.case.id, *target)


def deploy_command(file: str, folder: str, *flags: str) -> str:
    """Return the command that writes a server for a result, measures it, and saves that."""
    words = ["deploy", f"./{file}" if file.startswith("-") else file, *flags, "--for", "litserve"]
    return shlex.join(["percore", *words, "--out", folder, "--verify", "--save", f"{folder}.json"])


def _measuring_command(result: Result, settings: dict[str, Any]) -> str:
    """Return the command that made a result, with other settings."""
    kind = result.kind
    if result.deployed:  # It can only repeat the case that it was given.
        kind = "load" if targets_in(settings) else "run"
        settings = {**settings, "keep_samples": False}  # It set that itself.
    changed = result.model_copy(update={"settings": settings})
    return shlex.join(["percore", *registry.measuring(kind).words_to_repeat(changed)])

"""What a language model is asked for: the requests of `--inputs`, `--sizes` or `--trace`."""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import dataclass, field, replace
from itertools import cycle
from statistics import fmean

import numpy as np

from percore import text
from percore.artifacts import shared_prefixes
from percore.errors import UsageError
from percore.readers import observed_sizes, prompts, traces
from percore.settings.table import Settings
from percore_workers.http.openai import Prompt

PROMPT, OUTPUT = "prompt_tokens", "output_tokens"
_DRAWN = 1000  # This many requests stand for a mix of lengths.


@dataclass(frozen=True)
class TokenTraffic:
    """The requests of one pass through the traffic."""

    prompts: list[Prompt]
    caveats: list[str] = field(default_factory=list)
    # If there are any, each output is to be as long as one of these, by the server's count.
    replies: list[str] = field(default_factory=list)
    reused_share: float = 0  # So much of the real texts is read for an earlier one in the pass.
    missing_flags: list[str] = field(default_factory=list)  # They would replace a guess.

    @property
    def digest(self) -> str:
        """A digest of the work, whatever the order of its requests."""
        asked = zip(self.prompts, self.replies or [""] * len(self.prompts), strict=True)
        rows = (json.dumps([*p[:3], p.body, len(reply)], sort_keys=True) for p, reply in asked)
        return hashlib.sha256("".join(sorted(rows)).encode()).hexdigest()

    def typical(self) -> Prompt:
        """Return a request of the mean lengths, with about the usual prefix in a cache."""
        lengths, sizes = self.lengths, [prompt.size for prompt in self.prompts]
        usual = self.prompts[int(abs(np.array(sizes) - fmean(sizes)).argmin())]
        usual = usual._replace(output_tokens=round(lengths.get(OUTPUT, 0)))
        if usual.body:
            return shared_prefixes.with_cached_share(usual, self.reused_share)
        blocks = [block for prompt in self.prompts for block in prompt.blocks]
        hits = len(blocks) - len({block for block in blocks if block >= 0})
        length = round(lengths[PROMPT])
        reused = min(length, hits * usual.block_tokens // len(sizes))
        return Prompt(length, usual.output_tokens, reused, (-1,) if reused else (), reused)

    @property
    def lengths(self) -> dict[str, float]:
        """The mean lengths that it asks for, as far as they are known."""
        means = {name: fmean(getattr(p, name) for p in self.prompts) for name in (PROMPT, OUTPUT)}
        return {name: round(mean, 3) for name, mean in means.items() if mean}

    def with_replies_counted(self, tokens_per_byte: float) -> TokenTraffic:
        """Return it with each output as long as its reply."""
        lengths = (max(1, round(tokens_per_byte * len(reply.encode()))) for reply in self.replies)
        pairs = zip(self.prompts, lengths, strict=True)
        return replace(self, prompts=[p._replace(output_tokens=n) for p, n in pairs], replies=[])


def read(settings: Settings) -> TokenTraffic:
    """Return the traffic that some settings give, or raise UsageError if a length is missing."""
    if settings.trace:
        trace = trace_of(settings)
        left_out = f"{settings.trace} has {text.counted(trace.failed, 'row')} with no tokens"
        failed = [f"{left_out}, as for a request that failed; percore left out each."]
        asked = shared_prefixes.of_trace(trace.prompts, settings.shared_prefixes, settings.trace)
        return TokenTraffic(asked, failed if trace.failed else [])
    sizes = _sizes(settings)
    if settings.inputs:
        return _of_inputs(settings, sizes)
    wanted = [PROMPT, OUTPUT] if settings.generates else [PROMPT]
    if missing := [name for name in wanted if name not in sizes]:
        flags = " ".join(f"--sizes {name}=N" for name in missing)
        raise UsageError(
            f"the rate depends on the lengths of the requests, so give them: {flags}, where N may "
            "also be a mix or a file; or your requests in --inputs; or a --trace"
        )
    count = _DRAWN if any(len(values) > 1 for values, _ in sizes.values()) else 1
    outputs = _drawn(*sizes[OUTPUT], count, True) if settings.generates else [0] * count
    return TokenTraffic(list(map(Prompt, _drawn(*sizes[PROMPT], count, False), outputs)))


def trace_of(settings: Settings) -> traces.RequestTrace:
    """Return the requests of `--trace`, with their times if the command sends any on a schedule."""
    assert settings.trace
    timed, date_order = hasattr(settings, "arrivals"), getattr(settings, "date_order", None)
    return traces.read(settings.trace, settings.generates, timed, date_order)


def _sizes(settings: Settings) -> dict[str, tuple[list[int], list[float]]]:
    """Return the values of each length in `--sizes`, and their shares."""
    taken = [PROMPT] * (not settings.inputs) + [OUTPUT] * settings.generates
    lengths = {}
    for sizes in filter(None, (observed_sizes.read([entry]) for entry in settings.sizes)):
        name, *others = sizes.dimensions
        if others:
            raise UsageError("with --api, give a table of both lengths as --trace, and not --sizes")
        if name not in taken:
            given = f"--api {settings.api}" + (" and --inputs" if settings.inputs else "")
            takes = " and ".join(taken) or "nothing"
            raise UsageError(f"with {given}, --sizes takes {takes}; leave out {name}")
        if name in lengths:
            raise UsageError(f"--sizes gives {name} twice; a run has one mix of sizes")
        if sizes.values[-1][0] > traces.MOST_TOKENS:
            raise UsageError(f"--sizes gives {name} over {traces.MOST_TOKENS:,}; check its unit")
        lengths[name] = [value for [value] in sizes.values], sizes.shares
    return lengths


def _drawn(values: list[int], shares: list[float], count: int, shuffled: bool) -> list[int]:
    """Return so many lengths with the mean of a mix, from the shortest unless `shuffled`.

    Each is the mean of an equal share of the mix, so that rare long ones keep their part.
    """
    edges = np.cumsum([0, *shares]) / sum(shares)
    totals = np.cumsum([0, *np.multiply(values, shares)]) / sum(shares)
    lengths = np.diff(np.interp(np.linspace(0, 1, count + 1), edges, totals)) * count
    drawn = np.random.default_rng(0).permutation(lengths) if shuffled else lengths
    return [max(1, round(length)) for length in drawn.tolist()]


def _of_inputs(settings: Settings, sizes: dict[str, tuple[list[int], list[float]]]) -> TokenTraffic:
    assert settings.inputs and settings.api
    path = settings.inputs
    real, left_out = prompts.read(path, settings.api, settings.turns == "all")
    outputs, replies, caveats = [0] * len(real), [], []
    if left_out:
        caveats.append(
            f"percore left out {text.counted(left_out, 'conversation')} of {path} that did not "
            "begin with a question and its answer."
        )
    missing_flags = []
    if not settings.turns and (continued := sum(prompt.is_continued for prompt in real)):
        doubt = (
            f"{continued:,} of {text.counted(len(real), 'conversation')} in {path} go on after the "
            "first answer, and later turns have longer prompts"
        )
        if settings.policy.refuses_guesses:
            raise UsageError(
                f"{doubt}. Add --turns all to send each question with its history, or --turns "
                "first to send only the first, as vLLM's benchmark does"
            )
        caveats.append(f"{doubt}. Only first questions were sent; for the rest, add --turns all.")
        missing_flags = ["--turns all (or first)"]
    if OUTPUT in sizes:  # A few prompts are repeated, so that they can have the whole mix.
        repeats = math.ceil(_DRAWN / len(real)) if len(sizes[OUTPUT][0]) > 1 else 1
        outputs = _drawn(*sizes[OUTPUT], repeats * len(real), True)
    elif settings.generates and all(prompt.reply for prompt in real):
        replies = [prompt.reply for prompt in real]
    elif settings.generates and all(outputs := [prompt.max_tokens for prompt in real]):
        if not all(prompt.body.get("ignore_eos") or prompt.max_tokens == 1 for prompt in real):
            raise UsageError(
                f"the rate depends on the lengths of the answers, and the max_tokens in {path} is "
                f"only a limit; add --sizes {OUTPUT}=N, where N may also be a mix or a file. If "
                'every answer runs to its limit, put "ignore_eos": true in the bodies'
            )
    elif settings.generates:
        raise UsageError(
            f"the rate depends on the lengths of the answers, and {path} does not give them all; "
            f"add --sizes {OUTPUT}=N, where N may also be a mix or a file"
        )
    marked, reused_share = shared_prefixes.marked(
        [prompt.body for prompt in real], settings.shared_prefixes, path
    )
    # A prompt that is used again, for another length, counts on from its repeats in the file.
    asked = [
        prompt._replace(output_tokens=length, repeat=prompt.repeat + n // len(real) * len(real))
        for n, (length, prompt) in enumerate(zip(outputs, cycle(marked)))
    ]
    return TokenTraffic(asked, caveats, replies, reused_share, missing_flags)

"""Checks that a language model's server did the work that it was asked for, and no less."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from percore.artifacts.shared_prefixes import TOLERANCE
from percore.measure.servers.request_log import RequestLog
from percore_workers.http.log import OK, TIMED_OUT
from percore_workers.http.openai import TAG_WORDS, Dialect, Prompt

_REFUSALS = (400, 413, 422)
_LONG = 1.1  # A long request has over this many times the mean number of tokens.
# It is a fault if over that share of the answers of so many tokens come at once: in a tiny part of
# their latency, and with under the nanoseconds for each token.
_STREAMED_TOKENS, _AT_ONCE, _QUICKEST_NS = 8, 0.9, 500_000
_LONGER_CONTEXT = (
    "give it a longer context, or shorter requests. Some servers divide their context among "
    "their slots"
)


class UnlikeWork(Exception):
    """A server did other work than it was asked for, or does not say what it did."""


class Delivery:
    """Adds up what one server was asked for and what it delivered, over all its windows."""

    def __init__(self, prompts: Sequence[Prompt], dialect: Dialect) -> None:
        """The last of the `prompts` is the typical one. Raises UnlikeWork if many are too short."""
        asked, self._outputs, shared = np.array([prompt[:3] for prompt in prompts]).T
        made = {
            tokens: dialect.tokens_of(dialect.words_for(tokens)) for tokens in set(asked.tolist())
        }
        self._prompts = np.array([tokens and made[tokens] for tokens in asked.tolist()])
        # Every prompt begins with the same template, and a few words may be alike by chance.
        self._may_be_cached = shared + dialect.tokens_of(TAG_WORDS + 1)
        self._weights = np.array([prompt.size + prompt.output_tokens for prompt in prompts])
        self._is_forced, self._sums = bool(dialect.forcing), Counter[str]()
        least = dialect.tokens_of(1)
        if (least - asked[(asked > 0) & (asked < least)]).sum() > TOLERANCE * asked.sum():
            advice = ", or use --api completions" if dialect.api == "chat" else ""
            raise UnlikeWork(
                f"with its template, the shortest prompt is {least} tokens; ask for longer "
                f"ones{advice}"
            )

    def check(self, log: RequestLog, why_it_fails: Callable[[int], str]) -> None:
        """Add a window's requests, and raise UnlikeWork if the server has strayed too far.

        `why_it_fails` gives the server's answer to the prompt at an index, if that always fails.
        """
        assert log.tokens
        failed, good = log.outcome != OK, log.tokens.only(log.outcome == OK)
        weights, refused = self._weights[log.tokens.index], np.isin(log.outcome, _REFUSALS)
        prompts, outputs = self._prompts[good.index], self._outputs[good.index]
        streamed = good.output_tokens >= _STREAMED_TOKENS
        generating, waited = good.last - good.first, good.last - log.successes.sent
        amounts = {
            "sent": np.ones(len(log)),
            "weight": weights,
            "generated": prompts > 0,
            "prompts asked": prompts,
            "prompts got": good.prompt_tokens[prompts > 0],
            "outputs asked": outputs,
            "outputs got": good.output_tokens,
            "outputs off": abs(good.output_tokens - outputs),
            "prompts": good.prompt_tokens,
            "hits": np.maximum(0, good.cached_tokens - self._may_be_cached[good.index]),
            "streamed": streamed,
            "at once": streamed
            & (generating <= np.minimum(waited * TOLERANCE, _QUICKEST_NS * outputs)),
        }
        sums = self._sums
        sums.update({name: int(amount.sum()) for name, amount in amounts.items()})
        # Other failures change the traffic only if they fall on the long requests.
        mean = sums["weight"] / max(1, sums["sent"])
        suspect = refused | (failed & (log.outcome != TIMED_OUT) & (weights > _LONG * mean))
        sums.update(suspect=int(suspect.sum()), suspect_weight=int(weights[suspect].sum()))
        if suspect.any() and sums["suspect_weight"] > TOLERANCE * sums["weight"]:
            longest = int(log.tokens.index[suspect][weights[suspect].argmax()])
            if said := why_it_fails(longest):
                raise UnlikeWork(
                    f"it refused {sums['suspect']:,} of {sums['sent']:,} requests, so the rest are "
                    f"not your traffic. It said {said}. If they are too long for it, "
                    f"{_LONGER_CONTEXT}"
                )
        if cause := self._other_lengths() or self._less_work():
            raise UnlikeWork(cause)

    def _other_lengths(self) -> str:
        sums = self._sums
        # A prompt's first word has no space before it, and so may take another token.
        slack = TOLERANCE * sums["prompts asked"] + sums["generated"]
        if abs(sums["prompts got"] - sums["prompts asked"]) > slack:
            return (
                f"it counted {sums['prompts got']:,} tokens in prompts of "
                f"{sums['prompts asked']:,}. If it cuts long prompts short, {_LONGER_CONTEXT}"
            )
        if sums["outputs off"] <= TOLERANCE * sums["outputs asked"]:
            return ""
        got, asked = sums["outputs got"], sums["outputs asked"]
        counts = f"it generated {got:,} tokens where {asked:,} were asked for"
        if got > asked:
            return f"{counts}; have it obey max_tokens"
        if self._is_forced:
            return (
                f"{counts}. Either it does not obey ignore_eos, or a prompt and its answer do not "
                f"fit; then {_LONGER_CONTEXT}"
            )
        return f"{counts}, and it does not obey ignore_eos; ask for shorter answers"

    def _less_work(self) -> str:
        sums = self._sums
        if sums["hits"] > TOLERANCE * sums["prompts"]:
            return (
                f"its cache supplied {sums['hits'] / sums['prompts']:.0%} of the prompts' tokens, "
                "though it had never been sent them; turn off any cache that matches more than "
                "an exact prefix"
            )
        if sums["streamed"] >= 4 and sums["at once"] > _AT_ONCE * sums["streamed"]:
            return (
                "each answer came all at once, so its tokens cannot be timed; turn off the "
                "buffering in the server, or in a proxy before it"
            )
        return ""

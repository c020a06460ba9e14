"""Finds how a language model's server must be asked, and how it counts the tokens of a prompt."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from random import Random

import numpy as np

from percore import text
from percore.artifacts.token_traffic import TokenTraffic
from percore.measure.servers import warmup
from percore.measure.servers.delivery import UnlikeWork
from percore.measure.servers.load_client import Answer, LoadClient
from percore.measure.servers.traffic import Post, headers_of
from percore.settings.table import Settings
from percore_workers.http import openai
from percore_workers.http.event_stream import EventStream, reader_for
from percore_workers.http.log import NO_USAGE, OK, outcome_name
from percore_workers.http.openai import WORDS, Dialect
from percore_workers.sources.base import Source
from percore_workers.sources.servers import ServerUrl

_ROUTES = {"chat": "/chat/completions", "completions": "/completions", "embeddings": "/embeddings"}
_FORCING = ("ignore_eos", "generation_config")  # The second is for `transformers serve`.
_BRIEF_QUESTION, _LONGER_THAN_ITS_ANSWER = "Reply with the one word: yes", 24
_LONG_ANSWER = ". Write a very long story with these words."
_WORDS_IN_A_PROBE, _IN_A_SHORT_CONTEXT = 50, 4
_MOST_OF_THE_WORK, _NEVER_CUT = 0.98, 100  # No server cuts a prompt of so few tokens.
_EXCERPTS, _EXCERPT_LENGTH = 24, 200
_LEAST_TIMEOUT_S = 5  # The last try may take all of `--timeout`.
_TRIES = 3  # A server that fails now and then is still measured, with its failures counted.


def ask_for_stream(
    client: LoadClient, post: Post, api: str, timeout_s: float = 0
) -> tuple[Answer, EventStream, int]:
    """Send the first copy one request. Return its answer, that answer parsed, and its outcome."""
    [answer], stream = client.ask([(0, post)], timeout_s), reader_for(api)
    stream.feed(answer.body, 1)
    return answer, stream, stream.outcome(1) if answer.is_success else answer.status


class Probes:
    """Some brief requests to a server that is ready. Any method may raise UnlikeWork."""

    def __init__(
        self, client: LoadClient, source: Source, settings: Settings, scrub: Callable[[str], str]
    ) -> None:
        assert settings.api
        self._client, self._settings, self._scrub = client, settings, scrub
        route = source.route.rstrip("/") if isinstance(source, ServerUrl) else ""
        if not route or route.endswith("/v1"):
            route = (route or "/v1") + _ROUTES[settings.api]
        self.dialect = Dialect(
            settings.api,
            settings.secrets.revealed(settings.path or route),
            {"content-type": "application/json"} | headers_of(settings),
            settings.served_model,
        )

    def first_answers(self, copies: int, until: float) -> list[float]:
        """Find the model's name, and then do as `warmup.first_answers` does."""
        listed = [] if self.dialect.model else self._listed_models(until)
        if len(listed) == 1:
            self.dialect = self.dialect._replace(model=listed[0])
        fix = "check --api, --path, --header and --served-model"
        if listed[1:]:
            fix = f"choose one of {text.listed(listed, 8, 'or')} with --served-model"
        post = self._post(WORDS[0], 1)
        return warmup.first_answers(self._client, [post], copies, until, self._scrub, fix)

    def find_forcing(self, traffic: TokenTraffic) -> None:
        """Find what makes it go on to the length that it is asked for."""
        self._counted(WORDS[0])
        # A short context may have room only for the answers of the traffic.
        longest = max(prompt.output_tokens for prompt in traffic.prompts)
        lengths = [_LONGER_THAN_ITS_ANSWER, *[longest] * (0 < longest < _LONGER_THAN_ITS_ANSWER)]
        for length, forcing in product(lengths, _FORCING):
            self.dialect = self.dialect._replace(forcing=forcing)
            _, stream, outcome = self._answer(_BRIEF_QUESTION, length)
            if outcome == OK and stream.output_tokens >= length:
                return
        self.dialect = self.dialect._replace(forcing=None, ending=_LONG_ANSWER)

    def count_words(self) -> None:
        """Find how many tokens it makes of a word, and how many it adds to a prompt."""
        first, ending = WORDS[0], self.dialect.ending
        least = self._counted(first + ending)

        def added_by(count: int) -> int:
            runs = (WORDS[start : start + count] for start in range(0, len(WORDS), count))
            return sum(self._counted(" ".join([first, *run]) + ending) - least for run in runs)

        try:
            added = added_by(_WORDS_IN_A_PROBE)
        except UnlikeWork:
            added = added_by(_IN_A_SHORT_CONTEXT)
        if added <= 0:
            raise UnlikeWork("its count of a prompt's tokens does not grow with the prompt")
        per_word = added / len(WORDS)
        self.dialect = self.dialect._replace(
            fixed_tokens=least - per_word, tokens_per_word=per_word
        )

    def check_long_prompts(self, traffic: TokenTraffic) -> None:
        """Refuse a server that cuts real prompts short: more words must add to its count."""
        by_size = sorted(traffic.prompts, key=lambda prompt: prompt.size)
        work = np.cumsum([prompt.size for prompt in by_size])
        prompt = by_size[int(np.searchsorted(work, _MOST_OF_THE_WORK * work[-1]))]
        if not prompt.body or prompt.size < _NEVER_CUT:
            return
        counts, place = [], len(openai.text_of(prompt.body))
        for words in (1, _WORDS_IN_A_PROBE):
            fields = openai.tagged(prompt.body, " " + " ".join(WORDS[:words]), place)
            post = Post(
                self.dialect.path, openai.completed(fields, self.dialect, 1), self.dialect.headers
            )
            _, stream, outcome = ask_for_stream(self._client, post, self.dialect.api)
            counts.append(stream.prompt_tokens if outcome == OK else 0)
        if all(counts) and counts[1] - counts[0] < _WORDS_IN_A_PROBE / 4:
            raise UnlikeWork(
                f"it cuts your longer prompts short, to {counts[0]:,} tokens, and so does less "
                "work; give it a longer context, or shorter requests"
            )

    def with_replies_counted(self, traffic: TokenTraffic) -> TokenTraffic:
        """Return the traffic with its outputs as long as its replies, by a sample of them."""
        random, replies = Random(0), traffic.replies
        excerpts = []
        for reply in random.choices(replies, list(map(len, replies)), k=_EXCERPTS):
            start = random.randrange(max(1, len(reply) - _EXCERPT_LENGTH))
            excerpts.append(" " + reply[start : start + _EXCERPT_LENGTH].strip())
        least = self._counted(WORDS[0])
        tokens = sum(self._counted(WORDS[0] + excerpt) - least for excerpt in excerpts)
        return traffic.with_replies_counted(tokens / len("".join(excerpts).encode()))

    def _listed_models(self, until: float) -> list[str]:
        base, route, _ = self.dialect.path.partition(_ROUTES[self.dialect.api])
        get = Post(f"{base if route else '/v1'}/models", None, headers_of(self._settings))
        while (
            answer := self._client.ask([(0, get)])[0]
        ).status == 503 and time.monotonic() < until:
            time.sleep(0.25)
        with suppress(ValueError, TypeError, LookupError, RecursionError):
            return [str(model["id"]) for model in json.loads(answer.body)["data"]]
        return []

    def _counted(self, prompt: str) -> int:
        """Return the server's count of a prompt's tokens."""
        answer, stream, outcome = self._answer(prompt, 1)
        if outcome == OK:
            return stream.prompt_tokens
        if outcome == NO_USAGE:
            raise UnlikeWork(
                "its answers have no usage counts, so percore cannot tell how many tokens they "
                "hold; turn the counts on, or time whole requests with --request in place of --api"
            )
        said = self._scrub(stream.error or str(answer))[:600]
        if answer.is_success and b"data:" not in answer.body:
            raise UnlikeWork(f"it did not stream its answer, which was {said}")
        cause = f"failed ({outcome_name(outcome)})" if answer.is_success else "was refused"
        raise UnlikeWork(
            f"a request of {text.counted(len(prompt.split()), 'word')} {cause}: {said}"
        )

    def _answer(self, prompt: str, length: int) -> tuple[Answer, EventStream, int]:
        post, api = self._post(prompt, length), self.dialect.api
        for tries_left in reversed(range(_TRIES)):
            timeout_s = max(_LEAST_TIMEOUT_S, self._client.patience_s) if tries_left else 0
            answer, stream, outcome = ask_for_stream(self._client, post, api, timeout_s)
            if outcome == OK:
                break
        return answer, stream, outcome

    def _post(self, prompt: str, length: int) -> Post:
        dialect = self.dialect
        body = openai.completed(openai.holding(prompt, dialect.api), dialect, length)
        return Post(dialect.path, body, dialect.headers)

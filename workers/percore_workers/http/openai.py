"""Writes the bodies of OpenAI's protocol, so that no request finds another's prompt in a cache."""

from __future__ import annotations

import re
from itertools import takewhile
from random import Random
from typing import Any, NamedTuple, Sequence

import orjson

# The usual tokenizers make one token of each, and the others as many of one as of another.
WORDS = """able also area army away back ball band bank base best bill bird blue boat body book both
call camp card care case cell city club coal cold come cook copy cost dark data date deal deep door
down draw drop each east easy edge even face fact fall farm fast feel file film find fine fire fish
five flat food foot form four free full game gift girl give goal gold good hair half hall hand hard
head heat help here high hill hold home hope hour huge idea iron join just keep kind king know lake
land last late lead left life line link list live long look loss love main make many mark mind moon
more most move much name near need news next nice note once only open over page pair park part pass
past path plan play pool port post race rain rate read real rest rich ring rise road rock role room
root rule safe salt same sand seat seed ship shop show side sign site size skin snow soft soil song
soon star stay step talk task team tell term test text time tool town tree trip true turn type unit
very view wait walk wall warm wave week west wide wild wind wine wish wood word work year""".split()
TAG_WORDS = 3  # These mark a real text. There are so many that two passes hardly ever share them.
_BYTES_IN_A_TOKEN = 4
_AS_MANY_WORDS = re.compile(rf"(\S{{1,12}}\s+){{0,{TAG_WORDS}}}")


class Prompt(NamedTuple):
    """What one request of the traffic asks for. Lengths are in tokens."""

    prompt_tokens: int  # It is 0 for a real text, which only the server can count.
    output_tokens: int
    # The traffic says that at most so many of its first tokens begin another prompt too.
    shared: int = 0
    # Blocks with the same id have the same words: in one pass, or if the id is negative, in all.
    blocks: Sequence[int] = ()
    block_tokens: int = 0
    body: dict[str, Any] | None = None  # It has a real text, as `messages`, `prompt` or `input`.
    repeat: int = 0  # The traffic has had this text so many times before.
    tag_at: int = 0  # Its tag goes at this place in `text_of` it, after any prefix that lasts.
    tags_tools: bool = False  # Its tools do not last, so they get the tag too.

    @property
    def size(self) -> int:
        """Its tokens; for a real text, a rough guess at them."""
        return self.prompt_tokens or len(orjson.dumps(self.body)) // _BYTES_IN_A_TOKEN


class Dialect(NamedTuple):
    """How one server must be asked, and how it counts."""

    api: str
    path: str
    headers: dict[str, str]
    model: str | None = None
    # This field has it go on to the length: `ignore_eos`, or `generation_config`; or none does.
    forcing: str | None = None
    ending: str = ""  # A generated prompt ends with this.
    fixed_tokens: float = 0  # It counts these besides the words, as for its chat template.
    tokens_per_word: float = 1

    def words_for(self, tokens: int) -> int:
        """Return how many words make a prompt of so many tokens."""
        return max(1, round((tokens - self.fixed_tokens) / self.tokens_per_word))

    def tokens_of(self, words: int) -> int:
        """Return how many tokens a prompt of so many words has."""
        return round(self.fixed_tokens + words * self.tokens_per_word)


def body_of(prompt: Prompt, dialect: Dialect, salt: str, index: int) -> bytes:
    """Return the body of the traffic's prompt at `index`.

    The `salt` is a word for the client, and then one for the pass through the traffic.
    """
    if prompt.body:
        tag = Random(f"{salt} {prompt.repeat}").choices(WORDS, k=TAG_WORDS)
        fields = tagged(prompt.body, " ".join(tag), prompt.tag_at)
        if prompt.tags_tools and fields.get("tools"):
            first, *others = fields["tools"]
            function = first.get("function", {})
            description = " ".join([*tag, function.get("description") or ""])
            first = {**first, "function": {**function, "description": description}}
            fields["tools"] = [first, *others]
    else:
        fields = holding(_generated(prompt, dialect, salt, index), dialect.api)
    return completed(fields, dialect, prompt.output_tokens)


def completed(fields: dict[str, Any], dialect: Dialect, length: int) -> bytes:
    """Add to the fields that hold a prompt, and return the body that asks for so many tokens."""
    if dialect.model:
        fields["model"] = dialect.model
    if dialect.api != "embeddings":
        fields.update(max_tokens=length, stream=True, stream_options={"include_usage": True})
        if dialect.forcing == "ignore_eos":
            fields["ignore_eos"] = True
        elif dialect.forcing:
            fields[dialect.forcing] = f'{{"min_new_tokens": {length}}}'
    return orjson.dumps(fields)


def holding(text: str, api: str) -> dict[str, Any]:
    """Return the fields of a body that hold a text."""
    if api == "chat":
        return {"messages": [{"role": "user", "content": text}]}
    return {"input" if api == "embeddings" else "prompt": text}


def _generated(prompt: Prompt, dialect: Dialect, salt: str, index: int) -> str:
    count = dialect.words_for(prompt.prompt_tokens)
    words: list[str] = []
    for number, block in enumerate(prompt.blocks, 1):
        end = min(count, dialect.words_for(number * prompt.block_tokens))
        seed = salt.partition(" ")[0] if block < 0 else salt
        words += Random(f"{seed} block {block}").choices(WORDS, k=end - len(words))
    words += Random(f"{salt} {index}").choices(WORDS, k=count - len(words))
    return " ".join(words) + dialect.ending


def text_of(body: dict[str, Any]) -> str:
    """Return a real prompt as one text. Messages end at the first that is not plain text."""
    if "messages" not in body:
        return str(body.get("prompt") or body["input"])
    contents = (message.get("content") for message in body["messages"])
    return "\n".join(takewhile(lambda content: isinstance(content, str), contents))


def tagged(body: dict[str, Any], tag: str, place: int) -> dict[str, Any]:
    """Return a body with some words at a place in `text_of` it."""

    def within(text: str) -> str:
        return f"{text[:place]}{tag} {text[place:]}"

    if "input" in body and not place:  # It may be very short, so the tag replaces its first words.
        return {**body, "input": within(_AS_MANY_WORDS.sub("", body["input"], count=1))}
    if "messages" not in body:
        key = "prompt" if "prompt" in body else "input"
        return {**body, key: within(body[key])}
    messages = list(body["messages"])
    for index, message in enumerate(messages):
        content = message.get("content") or ""
        if isinstance(content, list):
            messages[index] = {**message, "content": [{"type": "text", "text": tag}, *content]}
            break
        if place <= len(str(content)):
            messages[index] = {**message, "content": within(str(content))}
            break
        place -= len(content) + 1
    return {**body, "messages": messages}

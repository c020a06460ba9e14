"""Reads the real prompts of `--inputs`: texts, ShareGPT's conversations, or OpenAI's batch file."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import orjson

from percore.errors import UsageError
from percore.readers import texts, typed_text
from percore.readers.traces import MOST_TOKENS
from percore_workers.http.openai import holding

MOST_PROMPTS = 20_000  # Every process of the client holds them all.
_MOST_CONVERSATIONS = 2000  # This holds if every turn is sent, since each repeats those before it.
_FIELDS = {"chat": "messages", "completions": "prompt", "embeddings": "input"}
# percore sets these itself, or they would end an answer before its length.
_REPLACED = ("model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "stop")
_USERS = ("human", "user")


@dataclass(frozen=True)
class RealPrompt:
    """One request of the file."""

    body: dict[str, Any]
    max_tokens: int = 0  # A batch file gives this, if anything.
    reply: str = ""  # A conversation gives this.
    is_continued: bool = False  # Its conversation has later turns, which are not sent.


def read(path: str, api: str, all_turns: bool = False) -> tuple[list[RealPrompt], int]:
    """Return a file's prompts, or a sample of too many, and how many records were left out."""
    return _read(typed_text.read(path), path, api, all_turns)


@lru_cache(maxsize=1)
def _read(content: str, path: str, api: str, all_turns: bool) -> tuple[list[RealPrompt], int]:
    records = [] if path.lower().endswith(".txt") else _records(content, path)
    keys = set(records[0][1]) if records and isinstance(records[0][1], dict) else set()
    if "conversations" in keys:
        records = texts.sampled(records, _MOST_CONVERSATIONS) if all_turns else records
        found = [_of_conversation(record, where, api, all_turns) for where, record in records]
    elif keys & {"body", "messages"} or keys >= {"prompt", "max_tokens"}:
        found = [[_of_request(record, where, api)] for where, record in records]
    elif path.lower().endswith(texts.ENDINGS):
        found = [[_of_text(text, path, api)] for text in texts.read(path)[0]]
    else:
        raise UsageError(
            f"{path} holds no prompts that percore knows; with --api, --inputs takes a .txt or "
            ".jsonl of texts, ShareGPT's conversations, or an OpenAI batch file"
        )
    if not (prompts := list(chain.from_iterable(found))):
        raise UsageError(f"{path} has no conversation that begins with a question and its answer")
    return texts.sampled(prompts, MOST_PROMPTS), found.count([])


def _records(content: str, path: str) -> list[tuple[str, Any]]:
    """Return the members of a JSON list, or else of JSON lines, each after its place."""
    is_list = content.lstrip().startswith("[") and not path.lower().endswith(".jsonl")
    records: list[tuple[str, Any]] = []
    for number, piece in enumerate([content] if is_list else content.split("\n"), 1):
        try:
            if is_list:
                records += ((f"{path}, entry {n}", r) for n, r in enumerate(json.loads(piece), 1))
            elif piece.strip():
                records.append((f"{path}, line {number}", json.loads(piece)))
        except (ValueError, RecursionError) as error:
            if is_list:
                raise UsageError(f"{path} is not JSON ({error}); mend it there") from None
            advice = "" if records else "; for plain lines, name it .txt"
            raise UsageError(f"{path}, line {number} is not JSON ({error}){advice}") from None
    return records


def _of_text(text: texts.Text, path: str, api: str) -> RealPrompt:
    if not isinstance(text, str):
        raise UsageError(f"{path} holds pairs of texts, and --api sends one text in each request")
    return RealPrompt(holding(text, api))


def _of_conversation(record: Any, where: str, api: str, all_turns: bool) -> list[RealPrompt]:
    """Return a conversation's first question, or each with its history, while they are answered."""
    try:
        turns = [(turn["from"], turn["value"].strip()) for turn in record["conversations"]]
    except (TypeError, KeyError, AttributeError):
        raise UsageError(f'{where} needs "conversations", each with "from" and "value"') from None
    system = turns.pop(0)[1] if turns and turns[0][0] == "system" else ""
    exchanges = []
    for (who, question), (_, answer) in zip(turns[::2], turns[1::2], strict=False):
        if who not in _USERS or not (question and answer):
            break
        exchanges.append((question, answer.encode(errors="replace").decode()))
    messages, prompts = [{"role": "system", "content": system}] if system else [], []
    for question, answer in exchanges if all_turns else exchanges[:1]:
        messages.append({"role": "user", "content": question})
        joined = "\n".join(message["content"] for message in messages)
        body = _encodable({"messages": messages} if api == "chat" else holding(joined, api), where)
        prompts.append(RealPrompt(body, 0, answer, len(exchanges) > 1 and not all_turns))
        messages.append({"role": "assistant", "content": answer})
    return prompts


def _of_request(record: Any, where: str, api: str) -> RealPrompt:
    body = record.get("body", record) if isinstance(record, dict) else None
    if not isinstance(body, dict) or not (
        given := [a for a, key in _FIELDS.items() if key in body]
    ):
        raise UsageError(f'{where} needs a "body" with {_FIELDS[api]}')
    if api not in given:
        raise UsageError(f"{where} is a request for {given[0]}; give --api {given[0]}")
    held = body[_FIELDS[api]]
    if api != "chat" and isinstance(held, list) and len(held) == 1:
        [held] = held
    if not held or not (_is_list_of_objects(held) if api == "chat" else isinstance(held, str)):
        form = "a list of messages" if api == "chat" else "one text; for others, use --request"
        raise UsageError(f"{where}: its {_FIELDS[api]} must be {form}")
    if body.get("n") not in (None, 1):
        raise UsageError(f"{where} asks for several answers, and percore times one; take out its n")
    length = body.get("max_completion_tokens") or body.get("max_tokens") or 0
    if not isinstance(length, int) or not 0 <= length <= MOST_TOKENS:
        raise UsageError(f"{where}: its max_tokens is not a length")
    if not _is_list_of_objects(body.get("tools") or []):
        raise UsageError(f"{where}: its tools must be a list of objects")
    if api == "chat":
        held = list(map(_with_plain_text, held))
    reply = ""
    if api == "chat" and body is record and held[1:] and held[-1].get("role") == "assistant":
        *held, answer = held  # A data set records the answer too.
        reply = str(answer.get("content") or answer).encode(errors="replace").decode()
    kept = {key: value for key, value in body.items() if key not in (*_REPLACED, *_FIELDS.values())}
    return RealPrompt(_encodable({**kept, _FIELDS[api]: held}, where), length, reply)


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(member, dict) for member in value)


def _with_plain_text(message: dict[str, Any]) -> dict[str, Any]:
    """Return a message with its parts joined, as a server joins them, if they are all text."""
    parts: Any = message.get("content")
    if _is_list_of_objects(parts) and all(isinstance(part.get("text"), str) for part in parts):
        return {**message, "content": "\n".join(part["text"] for part in parts)}
    return message


def _encodable(body: dict[str, Any], where: str) -> dict[str, Any]:
    """Return a body without any halves of surrogate pairs, which JSON can hold and UTF-8 cannot."""
    try:
        whole: dict[str, Any] = orjson.loads(
            json.dumps(body, ensure_ascii=False).encode(errors="replace")
        )
    except orjson.JSONDecodeError as error:
        raise UsageError(f"{where} is not JSON ({error})") from None
    return whole

"""Keeps the values of headers, and the secrets in a server's command or URL, out of all output.

As soon as the settings are read, each such value is replaced by a reference such as `${API_KEY}`.
Only the code that starts a server or sends a request looks it up: among the values that were
replaced, or else in the environment, which is where a saved result's references are found.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from percore.errors import UsageError
from percore_workers.protocol import Refusal
from percore_workers.sources.servers import PLACEHOLDER, ServerCommand, ServerUrl, split_command

REFERENCE = re.compile(r"\$\{(\w+)\}", re.ASCII)
_SECRET_NAME = (
    r"(?:[\w-]*(?:secret|passw|passphrase|credential)[\w-]*"
    r"|[\w-]*(?:token|key|pass|pwd|auth|authorization|cookie|sig|signature))"
)
is_secret_name = re.compile(_SECRET_NAME, re.IGNORECASE | re.ASCII).fullmatch
_FUNCTION_KEY = r"(?<=[?&])code=(?=[\w%=-]{20})"  # Azure Functions names its keys so.
# These find a secret inside a word, such as a shell's script, and inside a URL's query.
_NAMED_SECRET = re.compile(
    rf"(?<![\w-])({_SECRET_NAME}=|--{_SECRET_NAME} +|{_FUNCTION_KEY})"
    r"""("[^"]*"|'[^']*'|[^\s&;]+)""",
    re.I,
)
_JSON_SECRET = re.compile(rf'("{_SECRET_NAME}"\s*:\s*")((?:[^"\\]|\\.)+)', re.I)
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)([^/@\s]+)(?=@)")
# Any variable may hold a secret, so it is shown only if it looks like a setting: a list of small
# numbers, a precision, or a short word.
_PLAIN_VALUE = re.compile(
    r"(\d{1,6}([-,.|:]|$))*|(fp|bf|int)\d+|[a-z_]{1,8}|[A-Z_]{1,10}|[A-Z][a-z]{1,4}"
)
# percore on a cluster's node gets the values here. As variables of their own names, they would
# reach every process there, such as a server whose command does not set them.
HANDED_OVER = "PERCORE_SECRETS"
_SHORTEST_SCRUBBED = 4  # A shorter value, such as 1, would also match innocent text.


@dataclass(frozen=True)
class Secrets:
    """The values that were replaced, by the names of their references."""

    values: dict[str, str] = field(default_factory=dict, repr=False)

    def hide_in_header(self, header: str) -> str:
        """Return `NAME: VALUE` with a reference for its value."""
        name, _, value = header.partition(": ")
        return f"{name}: {self._reference(name, value)}"

    def hide_in_model(self, model: str) -> str:
        """Return a MODEL with a reference for each secret. Only servers have any."""
        if ServerUrl.matches(model):
            return self.hide_in_word(model)
        if not ServerCommand.matches(model):
            return model
        try:
            variables, words = split_command(model.removeprefix(ServerCommand.prefix))
        except Refusal as refusal:
            raise UsageError(str(refusal)) from None
        typed = [*(f"{name}={value}" for name, value in variables.items()), *words]
        hidden = [f"{name}={self._hide_variable(name, value)}" for name, value in variables.items()]
        for before, word in zip(["", *words], words, strict=False):
            if before.startswith("--") and is_secret_name(before) and not word.startswith("--"):
                hidden.append(self._reference(before, word))
            else:
                hidden.append(self.hide_in_word(word))
        return model if hidden == typed else ServerCommand.prefix + " ".join(map(_quoted, hidden))

    def revealed(self, text: str, may_be_script: bool = False) -> str:
        """Return text with the value of each reference, or raise UsageError if one has none."""

        def value(reference: re.Match[str]) -> str:
            known = {**os.environ, **self.values}
            if reference[1] in known:
                return known[reference[1]]
            if may_be_script and " " in text and not is_secret_name(reference[1]):
                return reference[0]  # The variable may be the shell's own.
            raise UsageError(
                f"{reference[0]} has no value, as percore saves no secret and no header's value; "
                f"set {reference[1]} in the environment"
            )

        return REFERENCE.sub(value, text)

    def scrubbed(self, text: str, sent: list[str]) -> str:
        """Return a server's log or reply without any secret that it was given or has inherited.

        `sent` are the texts whose references it was given.
        """
        named = {name for words in sent for name in REFERENCE.findall(words)}
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name in named or (is_secret_name(name) and name not in ("PWD", "OLDPWD"))
        }
        # A server may repeat only the last word of a value such as `Bearer KEY`.
        pieces = {
            piece: name
            for name, value in {**inherited, **self.values}.items()
            for piece in [value, *value.split()[-1:]]
            if len(piece) >= _SHORTEST_SCRUBBED
        }
        for piece in sorted(pieces, key=len, reverse=True):
            text = text.replace(piece, f"${{{pieces[piece]}}}")
        return _URL_PASSWORD.sub(r"\1***", text)

    def for_a_node(self, texts: list[str]) -> dict[str, str]:
        """Return the environment that gives another percore the values of these references."""
        known = {**os.environ, **self.values}
        values = {name: known[name] for name in REFERENCE.findall(" ".join(texts)) if name in known}
        return {HANDED_OVER: json.dumps(values)} if values else {}

    def settings_in(self, model: str) -> list[str]:
        """Return a MODEL's values that were hidden only in case, and may change what it does."""
        names = (name for name in REFERENCE.findall(model) if not is_secret_name(name))
        return [self.values.get(name, os.environ.get(name, "")) for name in names]

    def _hide_variable(self, name: str, value: str) -> str:
        is_plain = (
            _PLAIN_VALUE.fullmatch(value) or PLACEHOLDER.search(value) or os.path.exists(value)
        )
        if is_plain and not is_secret_name(name):
            return self.hide_in_word(value)
        return self._reference(name, value)

    def hide_in_word(self, word: str) -> str:
        """Return a word with a reference for any named secret or URL's password inside it."""
        word = _URL_PASSWORD.sub(
            lambda found: found[1] + self._reference("password", found[2]), word
        )

        def hide(found: re.Match[str]) -> str:
            quote = found[2][0] if re.fullmatch(r"""(["']).*\1""", found[2]) else ""
            value = found[2].removeprefix(quote).removesuffix(quote)
            return found[1] + quote + self._reference(found[1], value) + quote

        return _JSON_SECRET.sub(hide, _NAMED_SECRET.sub(hide, word))

    def _reference(self, label: str, value: str) -> str:
        """Keep a value, and return the reference that stands for it."""
        if not value or REFERENCE.fullmatch(value) or PLACEHOLDER.fullmatch(value):
            return value
        value = self.revealed(value)
        stem = name = re.sub(r"\W+", "_", label, flags=re.ASCII).strip("_").upper()
        number = 1
        while self.values.setdefault(name, value) != value:
            number += 1
            name = f"{stem}_{number}"
        return f"${{{name}}}"


def hidden(given: dict[str, Any]) -> dict[str, Any]:
    """Return parsed settings with references for their secrets, and with those as `secrets`."""
    secrets, given = Secrets(json.loads(os.environ.pop(HANDED_OVER, "{}"))), dict(given)
    for name, hide in (("models", secrets.hide_in_model), ("header", secrets.hide_in_header)):
        if given.get(name):
            given[name] = list(map(hide, given[name]))
    for name in ("path", "ready"):
        if given.get(name):
            given[name] = secrets.hide_in_word(given[name])
    return given | {"secrets": secrets} if secrets.values else given


def _quoted(word: str) -> str:
    """Quote a word for a shell's splitting, but leave placeholders and references readable."""
    return word if re.fullmatch(r"[\w@%+=:,./${}-]+", word, re.ASCII) else shlex.quote(word)

"""Models that are served over HTTP: by copies of the user's command, or at a URL."""

from __future__ import annotations

import ipaddress
import os
import re
import shlex
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from percore_workers.inputs.request import ModelFacts, Request
from percore_workers.protocol import Refusal
from percore_workers.sources.base import Source, identify_files
from percore_workers.sources.python_file import with_neighbours

if TYPE_CHECKING:
    from percore_workers.messages import IdentifyReply

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)
PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z][\w-]*)\}", re.ASCII)
PORTS = ("port", "port2", "port3")
FILLED_BY_PERCORE = (*PORTS, "index", "threads", "cpus", "devices", "device_ids")
_SHELL_OPERATORS = ("|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1")
# Other files in a command may be ones that the server writes, such as its log.
_CODE_AND_WEIGHTS = (".py", ".sh", ".js", ".onnx", ".gguf", ".safetensors", ".pt", ".pt2", ".plan")


class Served(Source):
    """A model that percore reaches only through requests."""

    formats = ("server",)
    takes_inputs = False
    runtime = "server"

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        return ModelFacts(1, unit="requests/s", no_reference="percore only times a server")


class ServerCommand(Served):
    """A command that starts one copy of a server."""

    example = "server:COMMAND"
    prefix = "server:"
    server = "command"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.variables, self.words = split_command(model[len(self.prefix) :])
        texts = [*self.variables.values(), *self.words]
        self.placeholders = {name.lower() for word in texts for name in PLACEHOLDER.findall(word)}
        if not self.words:
            raise Refusal("server: needs a command, as in 'server:uvicorn app:app --port {port}'")
        for word in (word for word in self.words if word in _SHELL_OPERATORS):
            raise Refusal(
                f"a server's command is run without a shell, so '{word}' would be an argument; "
                "put such a command in a script, or in sh -c '...'"
            )
        if "port" not in self.placeholders:
            raise Refusal(
                "a server's command needs {port}, since every copy must listen on a port of its "
                "own; add it as in 'server:uvicorn app:app --port {port}'. To measure a server "
                "that is already running, give its URL"
            )

    @property
    def files(self) -> list[str]:
        """The code and the weights that the command names, as far as its words show."""
        files = []
        for word in [*self.variables.values(), *self.words]:
            named = word.rpartition("=")[2]
            if module := re.fullmatch(r"([\w.]+):[\w.]+(\(\))?", named):  # As in `app:app`.
                named = module[1].replace(".", "/") + ".py"
            if named.lower().endswith(_CODE_AND_WEIGHTS) and os.path.isfile(named):
                files += with_neighbours(named) if named.endswith(".py") else [named]
        return list(dict.fromkeys(files))

    def identify(self, request: Request) -> IdentifyReply:
        return identify_files(self.files, self.model)


class ServerUrl(Served):
    """The address of a server that is already running."""

    example = "http://HOST:PORT/PATH"
    server = "url"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        try:
            url = urlsplit(model.strip())
            is_whole = bool(url.hostname) and url.port != 0
        except ValueError:
            is_whole = False
        if not is_whole:
            raise Refusal(f"that URL has no usable host and port; write it as {self.example}")
        if "@" in url.netloc:
            raise Refusal(
                "a URL cannot hold a user or a password, as it is saved in the result; give "
                "--header 'Authorization: Basic ...'"
            )
        self.origin = f"{url.scheme}://{url.netloc}"
        self.route = (url.path or "/") + f"?{url.query}" if url.query else url.path

    @classmethod
    def matches(cls, model: str) -> bool:
        return model.lower().startswith(("http://", "https://"))

    @property
    def is_local(self) -> bool:
        """Whether its host is the loopback address."""
        host = urlsplit(self.origin).hostname or ""
        try:
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False


def split_command(command: str) -> tuple[dict[str, str], list[str]]:
    """Split a command as a shell would. Return the variables that lead it, and its other words."""
    try:
        words = shlex.split(command.replace("\\\n", ""))
    except ValueError as error:
        raise Refusal(f"cannot split the server's command into words: {error}") from None
    variables = {}
    while words and (assignment := ASSIGNMENT.fullmatch(words[0])):
        variables[assignment[1]] = assignment[2]
        del words[0]
    return variables, words

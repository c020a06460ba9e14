"""Models given as `FORM:FILE.py:FUNC`."""

from __future__ import annotations

import ast
import contextlib
import glob
import importlib.util
import os
import re
import symtable
from typing import TYPE_CHECKING

from percore_workers.inputs.request import ModelFacts, Request
from percore_workers.protocol import Refusal
from percore_workers.sources.base import Source, identify_files

if TYPE_CHECKING:
    from percore_workers.messages import IdentifyReply

# The last two come of nesting too deeply.
_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


class PythonFile(Source):
    """A source that is a function in the user's Python file."""

    path: str

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.path, _, self.function = model.partition(":")[2].rpartition(":")
        if not self.path or not self.function.isidentifier():
            raise Refusal(f"'{model}' must name a file and a function, as in {self.example}")

    def at(self, path: str) -> str:
        return f"{self.prefix}{path}:{self.function}"

    def identify(self, request: Request) -> IdentifyReply:
        self.check_without_running()
        return identify_files(with_neighbours(self.path), self.function)

    def check_without_running(self) -> None:
        """Raise Refusal if the file is unreadable, is not Python, or lacks the function."""
        try:
            with open(self.path, "rb") as file:
                text = importlib.util.decode_source(file.read())
            symbols = symtable.symtable(text, self.path, "exec").get_symbols()
        except OSError as error:
            raise Refusal(f"cannot read {self.path}: {error.strerror}") from error
        except _UNPARSABLE as error:
            raise Refusal(f"{self.path} is not valid Python: {error}") from error
        bound = [
            symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()
        ]
        if self.function not in bound and not re.search(r"import \*|globals\(|__getattr__", text):
            functions = [symbol.get_name() for symbol in symbols if symbol.is_namespace()]
            raise Refusal(
                f"{self.path} has no function '{self.function}'; "
                f"it defines: {', '.join(functions) or 'none'}"
            )


class CallFile(PythonFile):
    """A function that is given the worker, and returns the function to time."""

    example = "call:FILE.py:FUNC"
    prefix = "call:"
    formats = ("call",)
    takes_inputs = False
    can_be_vetted = True
    runtime = "call"

    def vet(self, request: Request) -> None:
        self.check_without_running()

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        return ModelFacts(request.batch or 1, details={"function": self.function})


def with_neighbours(path: str) -> list[str]:
    """Return the file, and the modules beside it that it imports, without running any."""
    files = [path]
    for file in files:
        with contextlib.suppress(OSError, *_UNPARSABLE), open(file, "rb") as text:
            for node in ast.walk(ast.parse(text.read())):
                if isinstance(node, (ast.Import, ast.ImportFrom)):
                    aliases = [alias.name for alias in node.names]
                    for name in [getattr(node, "module", None), *aliases]:
                        stem = os.path.join(os.path.dirname(path), (name or "-").partition(".")[0])
                        matches = glob.glob(glob.escape(stem) + ".py")
                        matches += glob.glob(glob.escape(stem) + "/**/*.py", recursive=True)
                        files += sorted(set(matches) - set(files))
    return files

"""Imports the user's own files, and tells them from installed ones."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import os
import re
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, Callable

from percore_workers.protocol import Refusal


class _UncachedLoader(SourceFileLoader):
    """A loader that always compiles the source.

    Python's bytecode cache misses an edit that leaves a file's size the same, and its time the same
    to the second.
    """

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


@functools.lru_cache(maxsize=None)
def import_function(path: str, function: str) -> Any:
    """Import a file as Python would run it, with its neighbours importable; return `function`."""
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    name = os.path.splitext(os.path.basename(path))[0]
    if name in sys.modules:
        name = "percore_user_" + name
    loader = _UncachedLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return getattr(module, function)


def is_installed(path: str) -> bool:
    """Return whether a path belongs to Python or an installed package, and not to the user."""
    standard = os.path.dirname(os.__file__)
    return path.startswith(standard) or bool(re.search(r"/(site|dist)-packages(/|$)", path))


def user_module_files() -> list[str]:
    """Return the files of the user's own modules that are imported now."""
    files = {
        vars(module).get("__file__")
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType) and not name.startswith(("percore_workers", "__m"))
    }
    # torch writes modules of its own into temporary folders.
    existing = [file for file in files if file and os.path.isabs(file) and os.path.isfile(file)]
    return sorted(
        file for file in existing if not is_installed(file) and "_remote_module" not in file
    )


def check_keywords(
    function: Callable[..., object], name: str, sizes: dict[str, int], *leading: object
) -> None:
    """Raise Refusal unless a function of the user's takes the sizes as keyword arguments."""
    try:
        inspect.signature(function).bind(*leading, **sizes)
    except (TypeError, ValueError) as error:
        raise Refusal(
            f"--sizes calls {name} with the keyword arguments {', '.join(sizes)}, and it does not "
            f"take them ({error}); give it parameters of those names"
        ) from None

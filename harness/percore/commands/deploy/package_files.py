"""Finds the modules of the workers' package that a deployed folder can come to import."""

from __future__ import annotations

import ast
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import percore_workers

_PACKAGE = Path(percore_workers.__file__).parent
# A server never calls these methods of a backend or a source, nor enters these blocks.
_NEVER_CALLED = {
    "compile",
    "cores",
    "export",
    "identify",
    "locate",
    "model_inputs",
    "prepare",
    "vet",
}
_NEVER_TRUE = {"TYPE_CHECKING", "__name__ == '__main__'"}


def copy_imported(modules: Iterable[str], folder: Path) -> None:
    """Copy these modules, those that the folder's own files import, and all that they import."""
    pending = [*modules, *(name for file in folder.rglob("*.py") for name in _imports_of(file))]
    while pending:
        name = pending.pop()
        if not (source := _file_of(name)):
            continue
        copy = folder / source.relative_to(_PACKAGE.parent)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
            pending += [name.rpartition(".")[0], *_imports_of(source)]


def _file_of(module: str) -> Path | None:
    package, *inside = module.split(".")
    path = _PACKAGE.joinpath(*inside)
    files = (path / "__init__.py", path.with_suffix(".py")) if package == _PACKAGE.name else ()
    return next((file for file in files if file.is_file()), None)


def _imports_of(file: Path) -> list[str]:
    # Only the workers' own modules are known to keep to those names.
    is_ours = file.is_relative_to(_PACKAGE)
    try:
        return list(_imports(ast.parse(file.read_bytes()), _NEVER_CALLED if is_ours else set()))
    except SyntaxError:  # A user's file may be for a newer Python than percore's own.
        return []


def _imports(node: ast.AST, skipped: set[str]) -> Iterator[str]:
    """Yield every name that may be an imported module."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield node.module or ""
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    is_dead = isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE
    if not (is_dead or (isinstance(node, ast.FunctionDef) and node.name in skipped)):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, skipped)

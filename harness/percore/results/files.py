"""Saving and loading. A file is always either its old self or its new one."""

from __future__ import annotations

import glob
import json
import os
import secrets
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

from pydantic import ValidationError

from percore.errors import UsageError
from percore.results import soundness
from percore.results.models import SCHEMA_VERSION, Result

Given = Result | str | os.PathLike[str]

# Reports have these endings. They are JSON, and yet no results.
OTHER_JSON = (".trace.json", ".bencher.json", ".benchmark.json")


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read a result file of this release or an earlier one."""
    try:
        data = json.loads(Path(path).read_bytes(), parse_float=_number)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not JSON, or is cut short ({error}); give a file that percore saved"
        ) from error
    version = data.get("schema_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise UsageError(f"{path} is not a percore result: it has no schema_version")
    if version > SCHEMA_VERSION:
        raise UsageError(
            f"{path} has format {version}, and this percore reads up to {SCHEMA_VERSION}; "
            "upgrade percore"
        )
    try:
        result = Result.model_validate(data)
        soundness.ReadSettings.model_validate(result.settings)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise _damaged(path, where, first["msg"]) from error
    for index, case in enumerate(result.cases):
        if flaw := next(soundness.flaws(case), None):
            raise _damaged(path, f"cases.{index}.{flaw}", "no measurement gives that")
    return result


def _number(digits: str) -> float:
    if abs(float(digits)) > 1e100:
        raise ValueError(f"{digits} is out of range")
    return float(digits)


def _damaged(path: object, where: str, cause: str) -> UsageError:
    return UsageError(f"{path} is damaged at {where}: {cause}; restore it, or measure again")


def load_results(given: Iterable[Given]) -> dict[str, Result]:
    """Load results, and return them by name.

    A folder stands for the results in it, and a pattern for those that it matches.
    """
    results: dict[str, tuple[str, Result]] = {}
    for index, source in enumerate(given):
        if isinstance(source, Result):
            results[str(id(source))] = f"result {index + 1}", source
            continue
        for path in _expanded(os.path.expanduser(os.fspath(source))):
            result = load_result(path)
            # A copy of a file is not a second measurement.
            results.setdefault(result.model_dump_json(), (path, result))
    if not results:
        raise UsageError("give at least one result file")
    return dict(results.values())


def listed(given: Given | Sequence[Given]) -> list[Given]:
    """Return the results that one argument names: one, a list, or text with commas between."""
    if isinstance(given, str) and not os.path.exists(given):
        return list(given.split(","))
    return list(given) if isinstance(given, list | tuple) else [cast(Given, given)]


def _expanded(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path] if os.path.exists(path) else sorted(glob.glob(path)) or [path]
    inside = sorted(glob.glob(os.path.join(glob.escape(path), "*.json")))
    if not (inside := [file for file in inside if not file.endswith(OTHER_JSON)]):
        raise UsageError(f"{path} holds no result file (*.json)")
    return inside


def save_result(result: Result, path: str, replace: bool = True) -> bool:
    """Save a result atomically. Without `replace`, return False if the file exists."""
    data = json.dumps(result.model_dump(), separators=(",", ":")).encode() + b"\n"
    return write_atomically(path, data, replace)


def write_atomically(path: str, data: bytes, replace: bool = True) -> bool:
    """Write a file whole or not at all, and return whether it was written.

    Without `replace`, it returns False if the file exists: of two runs that want a name, one gets
    it.
    """
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".percore-{secrets.token_hex(4)}.tmp")
    try:
        with open(scratch, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            try:
                os.link(scratch, target)
            except OSError:  # It exists, or this file system has no links.
                open(target, "xb").close()
        os.replace(scratch, target)
    except FileExistsError:
        return False
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        scratch.unlink(missing_ok=True)
    return True


def check_writable(path: str) -> None:
    """Raise UsageError if a file cannot be written, without touching what is there."""
    if path.endswith(os.sep) or (os.path.exists(path) and not os.path.isfile(path)):
        raise UsageError(f"cannot write {path}: it is not a plain file; give a file's name")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise UsageError(f"cannot write {path}: it is read-only; give another name")
    try:
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def check_free(path: str, overwrite: bool) -> None:
    """Raise UsageError if a file cannot be written, or exists and may not be replaced."""
    check_writable(path)
    if os.path.exists(path) and not overwrite:
        raise UsageError(f"{path} exists; add --overwrite to replace it, or give another name")


def _unwritable(path: str, error: OSError) -> UsageError:
    return UsageError(
        f"cannot write {path}: {error.strerror}; give a writable folder that has room"
    )

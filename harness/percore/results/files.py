"""Saves and loads results. Writes are atomic, so a file is never left half written."""

from __future__ import annotations

import glob
import json
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

from pydantic import ValidationError

from percore.errors import UsageError
from percore.results.figures import Record
from percore.results.models import SCHEMA_VERSION, Case, Result
from percore.results.sizes import Sized

Given = Result | str | os.PathLike[str]

# Reports have these endings. They are JSON, and yet no results.
OTHER_JSON = (".trace.json", ".bencher.json", ".benchmark.json")
TUNED, SERVED, ORDER = "tune.json", "served.json", "order.json"  # `plan --save` writes these.


class _ReadSettings(Record):
    """The settings that reports read."""

    models: list[str] = []
    option: dict[str, list[str]] = {}
    shape: dict[str, list[int]] = {}
    value: dict[str, list[str]] = {}
    margin: float = 0
    max_wait: float | list[float] = 0
    threads: int = 0


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read a result file of this release or an earlier one."""
    try:
        data = json.loads(Path(path).read_bytes(), parse_float=_number)
    except OSError as error:
        hint = ". Before a function, write call: or torch:" if ".py:" in str(path) else ""
        raise UsageError(f"cannot read {path}: {error.strerror}{hint}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not JSON, or is cut short ({error}); give a file that percore saved"
        ) from error
    version = data.get("schema_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise UsageError(
            f"{path} is not a percore result: it has no schema_version. Give the file of a "
            "measurement, such as the served.json beside an order"
        )
    if version > SCHEMA_VERSION:
        raise UsageError(
            f"{path} has format {version}, and this percore reads up to {SCHEMA_VERSION}; "
            "upgrade percore"
        )
    try:
        result = Result.model_validate(data)
        _ReadSettings.model_validate(result.settings)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise _damaged(path, where, first["msg"]) from error
    for index, case in enumerate(result.cases):
        if flaw := next(_flaws(case), None):
            raise _damaged(path, f"cases.{index}.{flaw}", "no measurement gives that")
    return result


def _number(digits: str) -> float:
    if abs(float(digits)) > 1e100:
        raise ValueError(f"{digits} is out of range")
    return float(digits)


def _flaws(case: Case) -> Iterator[str]:
    """Yield the names of the fields whose values no measurement could have given."""
    figures = {name: getattr(case, name) for name in ("throughput", "relative", "speedup")}
    yield from (name for name, figure in figures.items() if figure and figure.mean <= 0)
    if case.batch < 1:
        yield "batch"
    if case.latency_ms and (case.latency_ms.p50 or 0) < 0:
        yield "latency_ms"
    if any((capacity.rate or 0) < 0 for capacity in case.capacity):
        yield "capacity"
    if any(worker.index != index for index, worker in enumerate(case.workers)):
        yield "workers"
    for name in ("workers", "trials"):
        histograms = (record.histogram for record in getattr(case, name) if record.histogram)
        buckets = (bucket for histogram in histograms for bucket in histogram.buckets.items())
        if any(abs(key) > 5000 or calls < 0 for key, calls in buckets):
            yield name
    for sized in (case, *case.parts):
        yield from _flawed_sizes(sized)
    if any(min(part.batch, part.per_request) < 1 for part in case.parts) or (
        case.has_parts and any(not 0 <= worker.part < len(case.parts) for worker in case.workers)
    ):
        yield "parts"
    for number, trial in enumerate(case.trials):
        complete = not case.workers or len(trial.workers) == len(case.workers)
        complete = complete and len(trial.parts) == len(case.parts)
        if trial.throughput <= 0 or (trial.p50_ms or 0) < 0 or not complete:
            yield f"trials.{number}"


def _flawed_sizes(model: Sized) -> Iterator[str]:
    if not (sizes := model.sizes):
        return
    shapes = [*sizes.values, *(model.call_shapes.shapes if model.call_shapes else [])]
    if (
        len(sizes.values) != len(sizes.shares)
        or not sum(sizes.shares) > 0
        or any(len(shape) != len(sizes.dimensions) or min(shape, default=0) < 1 for shape in shapes)
    ):
        yield "sizes"
    if calls := model.call_shapes:
        lengths = {len(calls.shapes), len(calls.of_calls), len(calls.of_items), len(calls.bands)}
        if len(lengths) > 1 or not calls.shapes:
            yield "call_shapes"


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
        for path in paths_of([source]):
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


def paths_of(given: Iterable[Given]) -> list[str]:
    """Return the files that `load_results` reads for these arguments."""
    names = (os.fspath(source) for source in given if not isinstance(source, Result))
    return [path for name in names for path in _expanded(os.path.expanduser(name))]


def _expanded(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path] if os.path.exists(path) else sorted(glob.glob(path)) or [path]
    inside = sorted(glob.glob(os.path.join(glob.escape(path), "*.json")))
    if {SERVED, ORDER} <= set(map(os.path.basename, inside)):  # Its verification stands for it.
        inside = [file for file in inside if os.path.basename(file) not in (TUNED, ORDER)]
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


def check_not_input(path: str, inputs: Iterable[str]) -> None:
    """Raise UsageError if writing a file could replace one of the command's own inputs.

    An input that is a folder stands for the files in it, apart from results and pages.
    """
    if not os.path.isfile(path):
        return
    target = Path(path).resolve()
    for given in inputs:
        if os.path.isfile(given) and target.samefile(given):
            spelling = "" if given == path else f" as {given}"
            raise UsageError(f"this command reads {path}{spelling}; give the output another name")
        inside = Path(given).rglob("*") if os.path.isdir(given) and not _is_output(target) else []
        if any(os.path.isfile(file) and file.samefile(target) for file in inside):
            raise UsageError(
                f"this command reads the folder {given}, which holds {path}; "
                "give the output another name"
            )
    # This protects what a model reads by itself, such as its weights or a module that it imports.
    if target.suffix.lower() != Path(path).suffix.lower():
        raise UsageError(
            f"{path} is a link to {target}, which is another kind of file; "
            "give the output another name"
        )


def _is_output(file: Path) -> bool:
    """Return whether a file is a result or a page, which is no part of a model or its data."""
    if file.name.lower().endswith((".html", ".md", *OTHER_JSON)):
        return True
    try:
        return file.suffix.lower() == ".json" and bool(load_result(file))
    except UsageError:
        return False


def check_free(path: str, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    """Raise UsageError if a file cannot be written, or exists and may not be replaced."""
    check_not_input(path, inputs)
    check_writable(path)
    if os.path.exists(path) and not overwrite:
        raise UsageError(f"{path} exists; add --overwrite to replace it, or give another name")


def _unwritable(path: str, error: OSError) -> UsageError:
    return UsageError(
        f"cannot write {path}: {error.strerror}; give a writable folder that has room"
    )

"""The run's result file. One that exists is never overwritten unasked."""

from __future__ import annotations

import glob
import itertools
import os
import time
from collections.abc import Sequence

from percore.errors import UsageError
from percore.results import files
from percore.results.models import Result
from percore.settings.input_files import input_paths
from percore.settings.table import Settings


class Output:
    """Names the result file, checks that it can be written, and saves to it."""

    def __init__(self, settings: Settings, dated: bool, inputs: Sequence[str] = ()) -> None:
        """With no `out`, the file is a new dated one if `dated`, and otherwise there is none.

        `inputs` are any files that the command reads, besides those in its settings.
        """
        self.path = settings.out
        self.saved = False
        self._flag, self._offered = settings.policy.result_flag, settings.offered()
        self._dated = dated and not settings.out
        exists = os.path.exists(settings.out or "")
        self._resumed = settings.resume and exists
        self._replaces = settings.overwrite and exists and not self._resumed
        self._may_exist = settings.overwrite or self._resumed
        if self._dated:
            files.check_writable("percore-DATE.json")
        if self.path:
            if not self.path.lower().endswith(".json"):
                report = "--report" if "report" in self._offered else "`percore report`"
                raise UsageError(
                    f"{self._flag} {self.path} must end in .json; for a report, use {report}"
                )
            files.check_not_input(self.path, [*input_paths(settings), *inputs])
            files.check_writable(self.path)
            if os.path.exists(self.path) and not self._may_exist:
                raise self._exists_error()

    def save(self, result: Result) -> None:
        """Write the result, if there is a file to write. The first save names a dated one."""
        first = not self.saved
        if self._replaces and not result.rounds and result.status == "partial":
            return  # The old file is worth more until a round has finished.
        if result.status == "partial" and "overwrite" not in self._offered:
            return  # Nothing could complete or replace the file, so it would only block a rerun.
        if not self._resumed:
            result.folder = os.path.relpath(".", os.path.dirname(self.path or "") or ".")
        if first and self._dated:
            stem = time.strftime("percore-%Y%m%d-%H%M%S")
            names = (f"{stem}-{n}.json" if n > 1 else f"{stem}.json" for n in itertools.count(1))
            self.path = next(name for name in names if files.save_result(result, name, False))
        elif self.path and not files.save_result(result, self.path, self._may_exist or not first):
            raise self._exists_error()
        self.saved = bool(self.path)

    def _exists_error(self) -> UsageError:
        ways = {"resume": "--resume to complete it", "overwrite": "--overwrite to replace it"}
        offered = [way for name, way in ways.items() if name in self._offered]
        add = f"add {', '.join(offered)}, or " if offered else ""
        return UsageError(f"{self.path} exists; {add}give another {self._flag}")


def newest_unfinished() -> str:
    """Return the newest dated result here that is unfinished, or raise UsageError."""
    for path in sorted(glob.glob("percore-*.json"), key=os.path.getmtime, reverse=True):
        try:
            if files.load_result(path).status == "partial":
                return path
        except UsageError:
            continue
    raise UsageError("--resume found no unfinished percore-*.json here; name the file with --out")

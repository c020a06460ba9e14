"""The folder of `--save`, which records what its results were measured with."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from percore import text
from percore.artifacts.cache import digest, file_digest
from percore.errors import UsageError
from percore.host import description
from percore.results import files
from percore.results.figures import Record
from percore.results.models import Host, Result

TUNED, SERVED, ORDER = files.TUNED, files.SERVED, files.ORDER
PAGE, SERVER, NODES = "order.html", "served", "nodes"
OUTPUTS = (ORDER, PAGE, SERVED, SERVER, TUNED, NODES)
_RECORD, _LOCK = ".measured.json", ".lock"
_HARDWARE = {"cpu", "architecture", "usable_cpus", "cpu_quota", "power_mode"}


class Verified(Record):
    """What a verification was given, besides the search's pick."""

    server: str  # It is a digest of the files of the server that a user might edit.
    headroom: float
    budget_s: float


class Experiment(Record):
    """All that a measurement depends on."""

    words: list[str]  # This is the command of the search, without its budget.
    digest: str  # It is of that command, and of the content of each file that it reads.
    host: Host | None = None  # It is null for a cluster, whose results have their own.
    verified: Verified | None = None

    def difference(self, now: Experiment) -> str | None:
        """Say why its results cannot stand for those of another experiment, if they cannot."""
        if self.digest != now.digest and self.words != now.words:
            return f"with other settings, as `percore {shlex.join(self.words)}`"
        if self.digest != now.digest:
            return "before the model, its inputs or its variables changed"
        then, here = (host and host.model_dump(include=_HARDWARE) for host in (self.host, now.host))
        if then != here or (self.host and not description.is_this_machine(self.host)):
            return "on another machine, or on other CPUs"
        return None


class Folder:
    """The files of one experiment. Nothing in it is reused for another, or replaced unasked."""

    def __init__(
        self,
        path: str,
        experiment: Experiment,
        overwrite: bool,
        is_installed: Callable[[str], bool] = lambda backend: False,
    ) -> None:
        """Refuse a folder that cannot be used, without changing anything."""
        self.path, self.experiment, self._is_outdated = path, experiment, True
        whole = Path(path).absolute()
        nearest = next(filter(os.path.lexists, [whole, *whole.parents]))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise UsageError(f"cannot write the folder {path}; give another --save")
        present = [name for name in OUTPUTS if os.path.lexists(self.file(name))]
        if not (earlier := self._recorded()):
            if present:
                raise UsageError(
                    f"{path} holds {text.listed(present)}, which `plan` has no record of writing; "
                    "give another --save"
                )
        elif not (difference := earlier.difference(experiment) or self._new_runtime(is_installed)):
            self.experiment, self._is_outdated = earlier, False
        elif self._has_measurements() and not overwrite:
            results = shlex.quote(path if earlier.host else self.file(NODES))
            raise UsageError(
                f"{path} was measured {difference}. Give another --save, or --overwrite to "
                f"replace it; to order from it as it is, run `percore plan {results}` "
                "with your target and traffic"
            )

    def file(self, name: str) -> str:
        """Return the path of something in the folder."""
        return os.path.join(self.path, name)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Make the folder if need be, and keep any other run out of it."""
        try:
            os.makedirs(self.path, exist_ok=True)
            lock = FileLock(self.file(_LOCK)).acquire(timeout=0)
        except Timeout:
            raise UsageError(f"another run is using {self.path}; give another --save") from None
        except OSError as error:
            raise UsageError(f"cannot write the folder {self.path}: {error.strerror}") from None
        with lock:
            yield

    def take_over(self) -> None:
        """Delete whatever another experiment left, and record this one."""
        if self._is_outdated:
            self.remove(*OUTPUTS)
            self._save()

    def result(self, name: str) -> Result | None:
        """Return one of this experiment's results, if it has been saved."""
        is_saved = not self._is_outdated and self._has(name)
        return files.load_result(self.file(name)) if is_saved else None

    def remove(self, *names: str) -> None:
        """Delete those of some files and folders that exist."""
        for path in (Path(self.file(name)) for name in names):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    def server_digest(self) -> str:
        """Return a digest of the server's own files, such as its handler and its models."""
        home, patterns = Path(self.file(SERVER)), ("*", "models/**/*", "processors/**/*")
        paths = sorted(path for pattern in patterns for path in home.glob(pattern))
        own = (path for path in paths if path.is_file() and path.suffix not in (".md", ".pyc"))
        return digest({str(path.relative_to(home)): file_digest(path) for path in own})

    def record(self, verified: Verified | None) -> None:
        """Save what the verification was given, or that there is none."""
        self.experiment.verified = verified
        self._save()

    def _save(self) -> None:
        files.write_atomically(self.file(_RECORD), self.experiment.model_dump_json().encode())
        self._is_outdated = False

    def _recorded(self) -> Experiment | None:
        try:
            return Experiment.model_validate_json(Path(self.file(_RECORD)).read_bytes())
        except (OSError, ValidationError):
            return None

    def _new_runtime(self, is_installed: Callable[[str], bool]) -> str | None:
        """Say which runtime the search lacked and could now try, if there is one."""
        search = files.load_result(self.file(TUNED)).search if self._has(TUNED) else None
        for name, why in search.left_out.items() if search else ():
            if "not installed" in why and is_installed(name):
                return f"before {name} was installed"
        return None

    def _has(self, name: str) -> bool:
        return os.path.exists(self.file(name))

    def _has_measurements(self) -> bool:
        if any(os.path.lexists(self.file(name)) for name in (SERVED, SERVER, NODES)):
            return True
        return self._has(TUNED) and bool(files.load_result(self.file(TUNED)).rounds)

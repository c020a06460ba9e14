"""Removing whatever could identify a user or a machine from a `check-hardware` report.

The rest is left as it was printed, so that the report can still be replayed.
"""

from __future__ import annotations

import getpass
import os
import platform
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from percore.artifacts.cache import Cache
from percore.cases import backends
from percore.commands.check_hardware.models import HardwareCheck
from percore.devices.registry import families
from percore.host.capture import Capture, ToolOutput

# Only these files and the drivers' are kept. /etc/machine-id is read too, and must not be.
_KEPT_FILES = ("/sys/", "/proc/", "/dev/")
_SYSTEM_FOLDERS = ("/sys/", "/proc/", "/dev/", "/usr/", "/lib/", "/opt/aws")
_CGROUPS = "/sys/fs/cgroup/"
# A machine comes with these names, so they identify nobody. Messages use them as plain words.
_FACTORY_NAMES = {"root", "ubuntu", "localhost", "gpu"}
# In a tool's JSON, text is kept only under these keys, so that a new field cannot leak.
_PLAIN_KEYS = re.compile(r"bdf|cpu_affinity|numa_node|error|\w*_(type|version)")

_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"(\s*:)?')
_JSON_START = re.compile(r"^\s*(\{|\[\s*\{)", re.MULTILINE)
# A path stands alone, or follows a compiler's flag, the scheme of a URL, or a step upwards.
_PATH = re.compile(r"(?:(?<![\w./~])|(?<=-[IL])|(?<=file://)|(?<=\.\.))(?:/[\w.@+-]+){2,}")
# A bare IPv4 address cannot be told from a version such as 10.3.0.26, so it needs its context.
_ADDRESS = re.compile(
    r"""(?<=://)[^\s/'"]+ | (?<=host=')[^']+ | \b\d{1,3}(\.\d{1,3}){3}:\d+
    | \b[0-9a-f]{2}(:[0-9a-f]{2}){5}\b""",
    re.IGNORECASE | re.VERBOSE,
)
_GPU_ID = re.compile(r"\b(GPU|MIG)-([0-9a-f][0-9a-f-]*)(?!\w)")
_UUID = re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", re.IGNORECASE)
_CLOUD_ID = re.compile(r"\b(i|ami|subnet|vpc)-[0-9a-f]{8,17}\b")
_SERIAL = re.compile(r"\b(serial(?:[ _]?(?:number|no))?[ \t]*[:=][ \t]*)\S+", re.IGNORECASE)


def redacted(report: HardwareCheck, python: str | None = None) -> HardwareCheck:
    """Return a copy of the report for a public bug report. `python` is the workers' interpreter."""
    folders = [Path.cwd(), Path(sys.prefix), Cache().root, Path(python or ".").absolute().parent]
    redactor = _Redactor(report.model_dump_json(), folders, _plain_words(report))
    without_captures: Any = {"survey": {"capture"}, "attempts": {"__all__": {"capture"}}}
    copy = HardwareCheck(**redactor.everywhere(report.model_dump(exclude=without_captures)))
    copy.host.fingerprint = copy.host.boot = None
    copy.survey.capture = redactor.capture(report.survey.capture)
    for attempt, original in zip(copy.attempts, report.attempts, strict=True):
        attempt.capture = redactor.capture(original.capture)
    return copy


def _plain_words(report: HardwareCheck) -> set[str]:
    """Return the names that identify nobody, and that the report needs for their usual meaning."""
    hardware = [report.survey.instance_type or "", *report.host.devices, *backends.addresses()]
    hardware += [vendor for family in families().values() for vendor in family.driver_files]
    return {*_FACTORY_NAMES, *families(), *re.findall(r"[^\W_]+", " ".join(hardware))}


class _Redactor:
    """Gives each private name the same substitute wherever it stands."""

    def __init__(self, whole_report: str, user_folders: list[Path], plain_words: set[str]) -> None:
        ids = dict.fromkeys(match[2] for match in _GPU_ID.finditer(whole_report))
        self._gpu_ids = sorted(ids, key=len, reverse=True)
        self._cgroups: dict[str, str] = {}
        self._home = os.path.expanduser("~")
        # The pattern for paths stops at a space, so the folders that have one are listed.
        folders = {str(path) for folder in user_folders for path in (folder, *folder.parents)}
        self._spaced = sorted((name for name in folders if " " in name), key=len, reverse=True)
        names = {platform.node(): "HOST", platform.node().partition(".")[0]: "HOST"}
        names[os.path.basename(self._home)] = names[os.environ.get("SUDO_USER", "")] = "USER"
        with suppress(KeyError, OSError):  # A container's user may have no name.
            names[getpass.getuser()] = "USER"
        self._names = {
            name: substitute
            for name, substitute in names.items()
            if name and name not in plain_words and not name.isdigit()
        }

    def everywhere(self, value: Any) -> Any:
        """Redact every text inside plain data."""
        if isinstance(value, dict):
            return {key: self.everywhere(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.everywhere(inner) for inner in value]
        return self._message(value) if isinstance(value, str) else value

    def capture(self, raw: Capture) -> Capture:
        # The files that name the cgroups are rewritten first, since other paths use those names.
        contents = {path: self._file(path, raw.files[path]) for path in _kept(raw.files)}
        return Capture(
            variables=self.everywhere(raw.variables),
            paths=[self._system_path(path) for path in _kept(dict.fromkeys(raw.paths))],
            files={self._system_path(path): content for path, content in contents.items()},
            unreadable={self._system_path(p): raw.unreadable[p] for p in _kept(raw.unreadable)},
            tools=list(map(self._tool, raw.tools)),
            monitors=list(map(self._tool, raw.monitors)),
            queries={self._identifiers(query): answer for query, answer in raw.queries.items()},
            sensor_errors=self.everywhere(raw.sensor_errors),
        )

    def _tool(self, raw: ToolOutput) -> ToolOutput:
        json_start = _JSON_START.search(raw.stdout)  # A warning may come before it.
        split = json_start.start() if json_start else len(raw.stdout)
        return ToolOutput(
            command=[raw.command[0], *map(self._message, raw.command[1:])],
            variables=self.everywhere(raw.variables),
            status=raw.status,
            stdout=self._message(raw.stdout[:split]) + self._json(raw.stdout[split:]),
            stderr=self._message(raw.stderr),
        )

    def _json(self, text: str) -> str:
        """Redact JSON as text, which keeps its layout, and works even if it is malformed."""
        key = ""

        def replace(match: re.Match[str]) -> str:
            nonlocal key
            if match[2]:
                key = match[1]
                return match[0]
            if key == "error":
                return self._message(match[0])
            harmless = _PLAIN_KEYS.fullmatch(key) or re.fullmatch(r"(percore-)?\d{0,7}", match[1])
            return match[0] if harmless else '"REDACTED"'

        return _JSON_STRING.sub(replace, text)

    def _message(self, text: str) -> str:
        """Redact free text, such as an error, a log or a path."""
        for folder in self._spaced:
            text = text.replace(folder, "/home/FOLDER")
        if self._home != "/":  # It goes before other paths, as it may hold a space.
            text = re.sub(rf"(?<![\w./]){re.escape(self._home)}(?![\w-])", "/home/USER", text)
        text = _ADDRESS.sub("ADDRESS", _PATH.sub(_shortened_path, text))
        for name, substitute in self._names.items():
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", substitute, text)
        return self._identifiers(text)

    def _identifiers(self, text: str) -> str:
        text = _GPU_ID.sub(self._gpu_id, text)
        text = _UUID.sub("REDACTED", text)
        text = _CLOUD_ID.sub(r"\1-REDACTED", text)
        return _SERIAL.sub(r"\1REDACTED", text)

    def _gpu_id(self, match: re.Match[str]) -> str:
        """Return a GPU id's substitute. Drivers accept a prefix of an id, so that gets the same."""
        numbers = (n for n, whole in enumerate(self._gpu_ids) if whole.startswith(match[2]))
        return f"{match[1]}-{next(numbers, len(self._gpu_ids)):08x}"

    def _file(self, path: str, content: str) -> str:
        if path == "/proc/self/cgroup":
            return re.sub(r"(?m)(?<=:)/.*$", lambda match: self._cgroup(match[0]), content)
        if path == "/proc/self/mountinfo":
            return "\n".join(filter(None, map(self._cgroup_mount, content.splitlines())))
        return self._identifiers(content)

    def _cgroup_mount(self, line: str) -> str | None:
        """Return a line of mountinfo if it is a cgroup's. Others name home folders and servers."""
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if filesystem[:1] not in (["cgroup"], ["cgroup2"]):
            return None
        mount[3] = self._cgroup(mount[3])
        mount[4] = self._system_path(mount[4])
        options = re.sub(r",release_agent=[^,]*", "", filesystem[-1])
        return " ".join([*mount, "-", filesystem[0], "cgroup", options])

    def _cgroup(self, path: str) -> str:
        """Rename the parts of a cgroup's path, which hold the ids of users, jobs and containers."""
        for part in path.split("/"):
            if part not in ("", ".."):
                self._cgroups.setdefault(part, f"group{len(self._cgroups)}")
        return "/".join(self._cgroups.get(part, part) for part in path.split("/"))

    def _system_path(self, path: str) -> str:
        if not path.startswith(_CGROUPS):
            return path
        parts = path.removeprefix(_CGROUPS).split("/")
        return _CGROUPS + "/".join(self._cgroups.get(part, part) for part in parts)


def _kept(paths: Iterable[str]) -> list[str]:
    drivers = [family.driver_files for family in families().values()]
    driver_files = {f"/{file}" for files in drivers for file in files.values()}
    return [path for path in paths if path.startswith(_KEPT_FILES) or path in driver_files]


def _shortened_path(match: re.Match[str]) -> str:
    """Keep a system's path whole; of any other, only the file's name or its place in a package."""
    path = match[0]
    if path.startswith(_SYSTEM_FOLDERS):
        return path
    _, in_package, rest = path.rpartition("-packages/")
    return f".../{rest if in_package else path.rpartition('/')[2]}"

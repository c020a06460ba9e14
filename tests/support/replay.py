"""Rebuilds a machine from the file that `check-hardware` wrote on it.

Its system files are written into a folder, and its vendors' tools become scripts that print what
the real ones printed. So a replay goes through the same code as the run that was recorded.
"""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

from percore.commands.check_hardware.hardware_survey import survey
from percore.commands.check_hardware.models import HardwareCheck
from percore.devices import inventory
from percore.host import sysfs

_TOOL = """#!{python} -S
import json, os, sys, time

with open(sys.argv[0] + ".json") as file:
    answers = json.load(file)
for answer in answers:
    same_variables = all(os.environ.get(k) == v for k, v in answer["variables"].items())
    while same_variables and answer["is_monitor"]:
        time.sleep(0.02)
        print(answer["stdout"], flush=True)
    if same_variables and answer["command"][1:] == sys.argv[1:]:
        sys.stdout.write(answer["stdout"])
        sys.stderr.write(answer["stderr"])
        sys.exit(answer["status"])
sys.exit("the capture holds no answer to this command")
"""


def replay(path, patch, folder):
    """Stand the recorded machine up in `folder`. Returns the recorded survey, and a new one."""
    report = HardwareCheck.model_validate_json(Path(path).read_bytes())
    capture = report.survey.capture
    _write_files(capture, folder / "root")
    _write_tools(capture, folder / "bin")
    patch.setattr(sysfs, "ROOT", folder / "root")
    patch.setenv("PATH", str(folder / "bin"))
    patch.setitem(sys.modules, "pynvml", _Nvml(capture.queries))
    for name in inventory.inherited_variables():
        patch.delenv(name, raising=False)
    for name, value in capture.variables.items():
        patch.setenv(name, value)
    return report.survey, survey(report.host.usable_cpus)


def _write_files(capture, root):
    root.mkdir(parents=True)
    for name, content in capture.files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    # A folder is found by a search and fails a read, even for root.
    for name in {*capture.paths, *capture.unreadable} - set(capture.files):
        os.makedirs(root / name.lstrip("/"), exist_ok=True)


def _write_tools(capture, folder):
    folder.mkdir()
    answers = {}
    for outputs, is_monitor in ((capture.tools, False), (capture.monitors, True)):
        for output in outputs:
            answer = {**output.model_dump(), "is_monitor": is_monitor}
            answers.setdefault(output.command[0], []).append(answer)
    for name, tool_answers in answers.items():
        (folder / f"{name}.json").write_text(json.dumps(tool_answers))
        (folder / name).write_text(_TOOL.format(python=sys.executable))
        (folder / name).chmod(0o755)


class _Nvml:
    """Takes the place of the module pynvml."""

    NVML_CLOCK_SM, NVML_TEMPERATURE_GPU = 1, 0
    NVMLError = LookupError

    def __init__(self, answers):
        self._answers = answers
        self.nvmlInit = self.nvmlShutdown = lambda: None
        self.nvmlDeviceGetHandleByUUID = str

    def __getattr__(self, function):
        if not function.startswith("nvmlDeviceGet"):
            raise AttributeError(function)

        def query(uuid, *_):
            answer = self._answers[f"{function} {uuid}"]
            if isinstance(answer, str):
                raise self.NVMLError(answer)
            if function.endswith("UtilizationRates"):
                return SimpleNamespace(gpu=answer)
            return range(answer) if function.endswith("Processes") else answer

        return query

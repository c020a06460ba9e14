"""A real sweep's answer fits in a terminal."""

import shlex
from pathlib import Path

import pytest

import percore
from support import graphs
from support.reporting import shown
from support.running import BRIEF_FLAGS, invoke

pytestmark = pytest.mark.usefixtures("forked_children")


def test_eight_cases_fit_in_25_lines_of_100_columns(monkeypatch):
    monkeypatch.delenv("COLUMNS")
    flags = ["--layout=2x1,1x2", "--batch=1,2,4,8", *BRIEF_FLAGS, "--trials=2", "--duration=0.05"]
    done = invoke("run", graphs.relu(), *flags)
    [path] = Path().glob("percore-*.json")
    result = percore.load_result(path)
    for case in result.cases:  # Other tests disturb the run, which is then rightly warned of.
        case.findings, case.warnings = [], []
    lines = (done.stderr + shown({path.name: result})).splitlines()
    assert done.stdout.splitlines()[-5:] == lines[-5:]
    assert sum(" batch " in line and " to " in line for line in lines) >= 8
    assert len(lines) <= 25 and max(map(len, lines)) <= 100, done.stdout
    words = shlex.split(lines[-1].replace("RATE", "1000"))
    assert words[:2] == ["percore", "plan"] and "at least 1 x " in invoke(*words[1:]).stdout

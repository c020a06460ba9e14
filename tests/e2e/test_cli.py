"""What the commands print, and the files that they write."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import percore
from support import graphs
from support.running import BRIEF_FLAGS, call, cli, invoke, start


def test_a_run_prints_its_answer_and_saves_a_dated_file():
    flags = ["--duration=0.2", "--trials=2", "--layout=2x1,1x1", "--oversubscribe", "--warmup=9"]
    done = cli("run", graphs.embedding(), *flags, "--report=r.md", "--verbose")
    [path] = Path().glob("percore-2*.json")
    result = percore.load_result(path)
    assert sum(line.startswith("round ") for line in done.stderr.splitlines()) == 4
    assert "\x1b" not in done.stdout + done.stderr
    for words in ["sequence_length=128", "95% interval", "efficiency", "p99", "cpu:"]:
        assert words in done.stdout
    assert all(f"{case.throughput.mean:,.0f}" in done.stdout for case in result.cases)
    assert "items/s" in done.stdout.split("\n\n")[-1].splitlines()[0]
    assert invoke("report", path, "--verbose").stdout == done.stdout
    assert "| 2 workers of 1 thread |" in Path("r.md").read_text()


def test_a_terminal_shows_the_time_left():
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    start("run", call("sleeps"), *BRIEF_FLAGS, stderr=theirs, env=environment).communicate()
    assert " left)\x1b[K" in os.read(ours, 1 << 16).decode()


def test_a_failed_case_exits_1_and_its_text_stays_text():
    arguments = [call("raises_loading"), *BRIEF_FLAGS, "--layout=2x1", "--report=r.md"]
    done = cli("run", *arguments, "--instance-type=<b>|x", status=1)
    assert "no \\x1b[31mweights [bold]" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr + Path("r.md").read_text()
    assert "&lt;b&gt;\\|x" in Path("r.md").read_text()


@pytest.mark.parametrize("arguments", [["run", "--batch=x"], ["run", "--nope"], ["report", "."]])
def test_bad_usage_exits_2_without_a_traceback(arguments):
    done = cli(*arguments, status=2)
    assert not done.stdout and "Traceback" not in done.stderr


def test_a_dry_run_lists_and_leaves_nothing(empty_cache):
    model = graphs.relu()
    done = invoke("run", model, "--dry-run", "--layout=1x1,2x1", "--oversubscribe", "--batch=1,2")
    assert "4 set-ups, 2 compiles. Expected time: about" in done.stdout
    assert done.stdout.count("shared with a set-up above") == 2 and "cached" not in done.stdout
    assert os.listdir() == [model]


def test_a_dry_run_counts_only_what_will_run():
    from openvino import Core

    has_bf16 = "BF16" in Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    flags = ["--dry-run", "--layout=1x1", "--trials=1", "--no-solo", "--duration=20"]
    types = ["--backend=onnxruntime,openvino", "--dtype=int8,bf16", "--recompile=3"]
    last = invoke("run", graphs.linear(), *flags, *types).stdout.splitlines()[-1]
    assert last.startswith(
        "2 set-ups, 6 compiles; 2 more cannot run. Expected time: about 48 s"
        if has_bf16
        else "1 set-up, 3 compiles; 3 more cannot run. Expected time: about 24 s"
    )


def test_help_lists_every_key_and_loads_nothing_heavy():
    assert "onnxruntime.spin=on|off|calls" in cli("run", "--help").stdout
    command = [sys.executable, "-X", "importtime", "-m", "percore", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports
    assert not [name for name in ("pydantic", "numpy", "scipy") if name in imports]


def test_doctor():
    machine = json.loads(cli("doctor", "--json").stdout)
    assert machine["cores"] and machine["layouts"]
    assert {"onnxruntime", "call"} <= {
        backend["name"] for backend in machine["backends"] if backend["available"]
    }


def test_a_dry_run_prints_its_cases_as_json():
    done = invoke("compare", call("sleeps"), call("noop"), "--layout=1x1", "--dry-run", "--json")
    assert [case["side"] for case in json.loads(done.stdout)["cases"]] == ["old", "new"]

"""No output replaces what its command reads, and `--json` prints only JSON."""

import json
import os
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from percore import UsageError
from percore.cli.app import app
from percore.results.files import check_not_input, save_result
from support import results
from support.running import WORKLOADS, call

MODEL = "call:w.py:sleeps"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def inputs():
    shutil.copy(WORKLOADS, "w.py")
    os.mkdir("runs")
    os.mkdir("local")
    for name in ("r.json", "runs/r.trace.json", "runs/r.json"):
        save_result(results.result("t", results.case(100)), name)
    Path("prices.csv").write_text("instance_type,price_per_hour\nt,1\n")
    Path("day.csv").write_text(
        "timestamp,requests_per_second\n2026-01-01 00:00,5\n2026-01-01 01:00,9\n"
    )
    for name in ("times.csv", "out.trials.csv"):
        Path(name).write_text("timestamp\n" + "".join(f"{1767225600 + n}\n" for n in range(200)))
    Path("sizes.csv").write_text("n\n" + "8\n16\n" * 50)
    Path("local/config.json").write_text("{}")
    Path("e.toml").write_text(f'models = ["{MODEL}"]\nsizes = "sizes.csv"')
    os.symlink("prices.csv", "link.csv")
    os.link("prices.csv", "hard.csv")
    os.symlink(".", "here")
    os.symlink("w.py", "w.json")
    os.symlink("e.toml", "e.json")
    os.symlink("runs/r.json", "r.html")


@pytest.mark.parametrize(
    "command",
    [
        "plan r.json --target 5 --prices prices.csv --report prices.csv",
        "plan r.json --target 5 --prices prices.csv --out link.csv",
        "plan r.json --target 5 --prices link.csv --out here/runs/../hard.csv",
        "plan r.json --traffic day.csv --report day.csv",
        "report runs/r.trace.json --out runs/r.trace.json",
        "report runs --out r.html",
        "compare r.json runs/*.json --out r.html",
        "diagnose r.json --out ./r.json",
        f"load {MODEL} --arrivals times.csv --report times.csv",
        f"load {MODEL} --arrivals out.trials.csv --report out.csv",
        f"tune {MODEL} --sizes sizes.csv --report sizes.csv",
        f"run {MODEL} --sizes sizes.csv --ray x --send missing --report sizes.csv",
        f"run {MODEL} --out w.json",
        "run resnet50 --reference hf:local --out local/config.json",
        f"run {MODEL} --out new.trace.json --report new.trace.json",
        "run e.toml --report sizes.csv",
        "run e.toml --out e.json",
        "check-hardware --python w.py --out w.py",
    ],
)
def test_overwrite_never_replaces_an_input(inputs, command):
    before = contents()
    error = CliRunner().invoke(app, [*command.split(), "--overwrite"]).exception
    assert isinstance(error, UsageError) and str(error).endswith(" another name"), error
    assert contents() == before


def test_an_earlier_result_in_a_folder_of_inputs_may_be_replaced(inputs):
    check_not_input("runs/r.json", ["runs"])
    with pytest.raises(UsageError, match="reads the folder runs"):
        check_not_input(shutil.copy("prices.csv", "runs"), ["runs"])


def test_a_run_on_a_cluster_prints_each_nodes_answer_as_json(monkeypatch):
    sides = [results.case(100, side="old"), results.case(50, side="new")]
    node = results.result("t", *sides).model_copy(update={"settings": {"threshold": 0.05}})
    monkeypatch.setattr("percore.fleet.driver.ClusterRun.run", lambda fleet: {"t.json": node})
    done = CliRunner().invoke(app, ["compare", call("sleeps"), call("noop"), "--ray=x", "--json"])
    assert (done.exit_code, json.loads(done.stdout)["t.json"]["verdict"]) == (1, "worse")

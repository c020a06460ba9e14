"""`compare`, `diagnose` and the reports, on real servers that sleep."""

import csv
import html
import json
import re
import shlex
import sys
import venv
from pathlib import Path

import pytest

import percore
from support import http_servers, locking_server
from support.http_servers import command
from support.running import BRIEF, BRIEF_FLAGS, invoke, needs_two_cpus

SECRET = "s3cr3t-v4lu3"


def test_two_servers_are_compared_under_like_load():
    old, new = command("--ms=10"), command("--ms=10", "--slots=4", "--every=2")
    [match] = percore.compare(old, new, **BRIEF | {"layout": "1x1", "duration": 0.4}).cases
    assert match.in_flight >= 4 and match.latency_p50_ms.ratio.mean < 0.5
    assert (match.verdict, match.failures.old, match.outputs) == ("worse", 0, None)


def test_each_side_runs_its_own_python(monkeypatch):
    venv.create("new", symlinks=True)
    site = next(Path("new").glob("lib/*/site-packages"))
    (site / "outer.pth").write_text("\n".join(sys.path))
    script = f"import sys, runpy; open('ran', 'a').write(sys.prefix + ' '); runpy.run_path({http_servers.__file__!r}, run_name='__main__')"  # noqa: E501
    model = f"server:python -c {shlex.quote(script)} --port {{port}}"
    pythons = {"old_python": sys.executable, "new_python": "new/bin/python"}
    percore.compare(model, layout="1x1", streams=1, **pythons, **BRIEF)
    assert set(Path("ran").read_text().split()) == {sys.prefix, str(Path("new").absolute())}


@needs_two_cpus
def test_copies_that_share_a_lock_are_found_out():
    model = f"server:{sys.executable} -S {locking_server.__file__} {{port}} lock"
    result = percore.diagnose(model, layout="2x1", streams=2, trials=1, duration=0.6, warmup=1)
    assert "serialized" in [finding.code for finding in result.cases[0].findings]
    with pytest.raises(percore.UsageError, match="cannot see the copies behind a URL"):
        percore.diagnose("http://127.0.0.1:1/model.json")


def test_the_reports_of_a_server_and_the_command_that_repeats_it(monkeypatch):
    Path("b.jsonl").write_text('{"n": 1}\n{"n": 2}\n')
    model = command("--every=2", "{n}", "<b>x</b>|\x1b[31m$\\frac$")
    model = model.replace("server:", f"server:API_KEY={SECRET}1 ")
    flags = ["--request=b.jsonl", f"--header=X-Auth: {SECRET}2", "--option=server.n=7", "-v"]
    endings = ["html", "md", "png", "csv", "trace.json", "bencher.json", "benchmark.json"]
    flags += [f"--report=r.{ending}" for ending in endings]
    done = invoke("run", model, "--layout=1x1", "--streams=4", "--out=r.json", *flags, *BRIEF_FLAGS)
    written = "".join(file.read_text(errors="replace") for file in Path().glob("r.*"))
    page = Path("r.html").read_text()
    assert SECRET not in written + done.stdout + done.stderr
    assert "\x1b" not in done.stdout + done.stderr + page and "<b>x" not in page
    assert not re.search(r"items/s|per call|\bimport  |skipped", done.stdout)
    [row] = csv.DictReader(Path("r.csv").read_text("utf-8-sig").splitlines())
    assert 30 < float(row["failed_percent"]) < 70 and float(row["client_cpus"]) > 0
    assert "First set API_KEY and X_AUTH" in page

    [line] = re.findall(r">(percore run &#[^<]*)<", page)
    monkeypatch.setenv("API_KEY", f"{SECRET}1")
    monkeypatch.setenv("X_AUTH", f"{SECRET}2")
    words = shlex.split(html.unescape(line).replace("\\x1b", "\x1b"))[1:]
    invoke(*words, "--out=again.json")
    first, again = (json.loads(Path(name).read_text()) for name in ("r.json", "again.json"))
    assert first["settings"] == again["settings"]
    assert first["cases"][0]["model_digest"] == again["cases"][0]["model_digest"]

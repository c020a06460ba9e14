"""`percore deploy --verify`, with the real server."""

import os
import re
from pathlib import Path
from statistics import geometric_mean

import psutil
import pytest

import percore
from percore import text
from percore_workers.deployed import manifest
from support import graphs
from support.running import BRIEF, brief, call, cli, invoke, needs_two_cpus


@needs_two_cpus
@pytest.mark.long
def test_the_server_is_verified_and_one_without_its_pinning_fails(tmp_path):
    percore.run(graphs.linear(), **BRIEF, layout="2x1", batch=2, out="r.json")
    flags = ["r.json", "--out=served", "--verify", "--budget=6s", "--p99=20s"]
    shown = " ".join(cli("deploy", *flags, "--save=v.json").stdout.split())
    assert "Every worker is pinned as measured, and its outputs are right" in shown
    assert not re.search(r" 0(\.0*)?% of the", shown)
    served, bare = percore.load_result("v.json").cases
    assert (served.server, served.check.status, bare.of) == ("local", "passed", served.id)
    assert served.throughput.mean < bare.throughput.mean and served.capacity[0].predicted
    for latency in ({}, {"p99": "20s"}):
        [option] = percore.plan("v.json", target=10, **latency, partial=True).options
        assert option.case_id == served.id and "through percore's server" in option.setup
    assert percore.deploy("v.json", "systemd", "again").case_id == bare.id
    assert manifest.read("again")["limits"]["queue_s"] == 20

    source = Path("served/percore_workers/deployed/worker_places.py")
    source.write_text(source.read_text().replace("pinning.pin_every_thread(cpus)", "pass"))
    assert "is not pinned" in cli("deploy", *flags, status=1).stdout
    here = (
        process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(tmp_path)
    )
    assert [process.pid for process in here] == [os.getpid()]


@pytest.mark.slow
def test_bodies_of_several_items_are_counted_as_requests(forked_children):
    brief(call("sleeps"), out="r.json")
    Path("body.json").write_text('{"items": 4}')
    flags = ["--verify", "--request=body.json", "--budget=1s", "--save=v.json"]
    shown = " ".join(invoke("deploy", "r.json", *flags).stdout.split())
    served, bare = percore.load_result("v.json").cases
    assert "requests/s at its peak" in shown and "requests of 4 items" in shown
    assert f"of the {text.number(bare.throughput.mean / 4)} without a server" in shown
    pairs = zip(served.trials, bare.trials, strict=True)
    ratios = [4 * through.throughput / direct.throughput for through, direct in pairs]
    assert served.speedup.mean == pytest.approx(geometric_mean(ratios))
    assert percore.plan("v.json", target=100, partial=True).unit == "requests/s"
    with pytest.raises(percore.UsageError, match="leave out --items-per-request"):
        percore.plan("v.json", target=100, items_per_request=4, partial=True)

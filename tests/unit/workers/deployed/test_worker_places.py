"""Which CPUs and devices a deployed worker takes."""

import os
from pathlib import Path

import pytest

from percore_workers.deployed import worker_places
from support.running import CPUS


def test_cpus_and_devices_are_relative_to_those_that_the_server_is_given(monkeypatch):
    worker = {"cpus": [1, 2], "device_variable": "VISIBLE", "environment": {"VISIBLE": "2"}}
    assert worker_places.cpus_of(worker, [8, 12, 13]) == [12, 13]
    monkeypatch.setenv("VISIBLE", "4-5,9")
    worker_places.place(worker, CPUS)
    assert os.environ["VISIBLE"] == "9"
    with pytest.raises(SystemExit, match="was measured on 1000 CPUs"):
        worker_places.given_cpus({"workers": [{"cpus": [999]}]})


@pytest.mark.parametrize(
    ("quota", "given", "is_shared"),
    [("200000", 16, True), ("200000", 2, False), ("100000", 2, False), ("max", 16, False)],
)
def test_a_container_with_only_a_share_of_a_nodes_cpus_is_not_pinned(quota, given, is_shared):
    Path("cpu.max").write_text(f"{quota} 100000\n")
    deployment = {"workers": [{"cpus": [0]}, {"cpus": [1]}]}
    assert worker_places.shares_cpus(deployment, range(given), ".") == is_shared

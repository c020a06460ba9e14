"""Which CPUs and devices a deployed worker takes."""

import os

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

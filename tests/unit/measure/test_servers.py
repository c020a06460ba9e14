"""The arithmetic of a server's windows, the search for its streams, and refusals of bad input."""

from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import percore
from percore.analysis.servers import is_lower_bound, warnings
from percore.commands.common.results_report import _measured_on
from percore.commands.load.report import verdicts
from percore.measure.servers import copies
from percore.measure.servers.load_client import ClosedWindow, even_order
from percore.measure.servers.request_log import RequestLog
from percore.measure.servers.warmup import saturating_streams, warm_up
from percore.reports.sections.verdict import verdict
from percore.results.figures import Estimate
from percore.results.models import ClientUse
from percore_workers.http.log import OK, TIMED_OUT
from percore_workers.http.open_loop import OpenCounts
from support import served_results

SERVER = "server:app --port {port}"


def log_of(spans):
    rows = [(0, sent, sent, ended, outcome) for sent, ended, outcome in spans]
    return RequestLog.of(np.array(rows, np.int64).tobytes())


@given(st.integers(1, 8), st.integers(10, 5000), st.integers(0, 999), st.integers(1, 3000))
def test_any_window_of_a_steady_server_gives_its_rate(streams, latency, opened, length):
    starts = [
        offset + n * latency for offset in range(streams) for n in range(-2, 4100 // latency + 2)
    ]
    log = log_of([(sent, sent + latency, OK) for sent in starts])
    counted = log.counted(opened, opened + length, 100, 0, 0)
    assert sum(counted["bins"]) == pytest.approx(streams * length / latency)


def test_failures_are_no_work_and_no_latency():
    log = log_of([(0, 10, OK), (10, 11, 500), (11, 90, TIMED_OUT), (12, 13, 500), (90, 110, OK)])
    counted = log.counted(0, 100, 100, 0, 1)
    assert (counted["bins"], counted["latency"]["total"]) == ([1.5], 30)
    assert (log.failures, counted["kept"]) == ({"500": 2, "timed out": 1}, [(0, 10)])


@pytest.mark.parametrize(
    "rates, refusing, listeners, expected",
    [
        ([100, 101, 100], (), 1, 2),
        ([100, 200, 400, 800, 810, 805], (), 1, 16),
        ([100, 200, 150, 800, 800, 800], (), 1, 16),  # One window stalled.
        ([100, 200, 150, 120], (), 1, 2),
        ([100, 200, 200, 200], (4, 8), 1, 2),
        ([100, 100, 100, 200, 400, 400, 400], (), 4, 32),  # One process accepted the first four.
        ([100, 200, 400, 400, 400, 400], (), 4, 32),  # The next trial may be less lucky.
        ([100, 200, 200, 200], (4, 8), 4, 2),
        ([100] * 9, (), None, 16),
        ([100] * 7 + [400, 800, 800, 800], (), None, 512),  # One process accepted the first 64.
    ],
)
def test_the_streams_that_fill_a_server(rates, refusing, listeners, expected):
    def peak(streams, seconds):
        inside = SimpleNamespace(failures={"429": 1} if streams in refusing else {})
        rate = rates[streams.bit_length() - 1]
        return SimpleNamespace(rate=rate, inside=inside, log=log_of([(0, 10, OK)]))

    assert saturating_streams(peak, listeners)[0] == expected


def test_a_port_that_another_percore_has_chosen_is_not_chosen_again(monkeypatch):
    [port] = copies.free_ports(1)
    monkeypatch.setattr(copies, "_PORTS", range(port, port + 1))
    with ExitStack() as of_the_other, pytest.raises(percore.UsageError, match="ports from"):
        monkeypatch.setattr(copies, "_reserved", of_the_other)
        copies.free_ports(1)


def test_one_window_can_show_that_a_server_is_warm():
    def windows_needed(*gaps_of_windows):
        waiting = list(gaps_of_windows)

        def peak(streams, seconds):
            ends = np.cumsum([0, *waiting.pop(0)]).tolist()
            log = log_of([(sent, ended, OK) for sent, ended in pairwise(ends)])
            return ClosedWindow(0, ends[-1], log, None)

        client = SimpleNamespace(peak=peak, lone_s=0.01)
        assert warm_up(client, SimpleNamespace(warmup_s=None, warmup_calls=None), 8).steady
        return len(gaps_of_windows) - len(waiting)

    steady, climbing = [100] * 40, range(200, 100, -2)
    assert windows_needed(steady, steady) == 1
    assert windows_needed(climbing, steady, steady, steady) == 3


def test_what_the_client_took_is_a_share_of_the_whole_rate():
    case = served_results.case(100)
    for trial in case.trials:
        trial.client.cpu, trial.client.shared_cpus = 1.3, 2
    [warning] = warnings(case)
    assert "took 65%" in warning and "about 2.86x" in warning


@pytest.mark.parametrize("cpu, words", [(0.8, "gives at least 100"), (0.02, "gives 100")])
def test_a_rate_that_the_client_lowered_is_given_as_a_bound(cpu, words):
    case = served_results.case(100, capacity=served_results.limit(90))
    case.relative = case.throughput
    for trial in case.trials:
        trial.client.cpu, trial.client.shared_cpus = cpu, 2
    assert words in verdict([case], 0.02)
    assert ("held the server back" in _measured_on(served_results.result(case))) == (cpu == 0.8)
    assert ("may be 67% higher" in verdicts([case], 1)[0]) == (cpu == 0.8)


@pytest.mark.parametrize("rate, is_unsure", [(90, True), (50, False)])
def test_a_set_up_does_not_lose_by_the_cpu_time_that_the_client_took(rate, is_unsure):
    leader, other = served_results.case(100), served_results.case(rate, label="held")
    leader.relative, other.relative = Estimate(mean=1), Estimate(mean=rate / 100)
    leader.standing, other.standing = "best", "slower"
    for trial in other.trials:
        trial.client.cpu, trial.client.shared_cpus = 0.6, 2
    assert ("held may be faster" in verdict([leader, other], 0.02)) == is_unsure


def test_a_client_on_a_cpu_that_the_server_left_idle_lowers_nothing():
    case = served_results.case(100)
    for trial in case.trials:
        trial.client = ClientUse(processes=1, cpu=0.85, shared_cpus=2, server_waiting=0.02)
    assert not warnings(case) and not is_lower_bound(case)


def test_a_short_run_of_a_sorted_file_has_the_whole_mix():
    sizes = even_order(range(1000))
    assert sorted(sizes) == list(range(1000))
    means = np.convolve(sizes, np.ones(50) / 50, "valid")
    assert np.abs(means / np.mean(sizes) - 1).max() < 0.06


def test_the_least_busy_copy_is_found_across_processes():
    Path("counts").write_bytes(bytes(8 * 2 * 3))
    first, second = (OpenCounts("counts", slot, 3) for slot in range(2))
    assert {first.least_busy() for _ in range(3)} == {0, 1, 2}
    first.add(0, 1)
    second.add(2, 1)
    assert {counts.least_busy() for counts in (first, second, first)} == {1}


@pytest.mark.parametrize(
    "model, settings, words",
    [
        ("server:app --port 8000", {}, "needs {port}"),
        ("server:app 'open {port}", {}, "cannot split"),
        ("server:app {port} > log", {}, "without a shell"),
        (SERVER, {"option": "server.slots=1,2"}, "no {slots}"),
        (SERVER, {"option": "server.port=1"}, "fills in {port} itself"),
        (SERVER, {"batch": 8}, "--batch is not for a server"),
        (SERVER, {"form": "file"}, "give that too"),
        (SERVER, {"path": "http://elsewhere/x"}, "only the path"),
        (SERVER, {"request": "absent.json"}, "cannot read absent.json"),
        (SERVER, {"request": "bad.jsonl"}, "line 3, is not JSON"),
        (SERVER, {"request": "empty.json"}, "holds no request"),
        ("http://me:pw@127.0.0.1:1/", {}, "cannot hold a user"),
        ("http://127.0.0.1:99999/", {}, "no usable host"),
        ("http://127.0.0.1:1/", {"layout": "2x1"}, "not for a URL"),
        ("resnet50", {"request": "empty.json"}, "is for a server"),
    ],
)
@pytest.mark.usefixtures("forked_children")
def test_bad_input_is_refused_before_anything_starts(model, settings, words):
    Path("bad.jsonl").write_text('{}\n\n{"text": \n')
    Path("empty.json").write_text("\n")
    with pytest.raises(percore.UsageError) as refusal:
        percore.run(model, dry_run=True, **settings)
    assert words in str(refusal.value)

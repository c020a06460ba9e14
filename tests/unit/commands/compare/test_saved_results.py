"""`percore compare` on saved results."""

import json

import pytest

import percore
from percore.results.figures import Latency
from percore.results.files import save_result
from percore.results.models import Capacity, Finding, HostChange
from support.results import case, gate, result
from support.running import invoke


def compared(old, new, **settings):
    return percore.compare(result("t", old), result("t", new), **settings)


def test_the_gate_rarely_cries_wolf_and_catches_a_real_loss():
    assert gate(100, 0, cases=2) <= 0.02 and gate(150, 0.15) >= 0.9


@pytest.mark.parametrize(
    ("rate", "verdict", "status"),
    [(100, "same", 0), (120, "better", 0), (97, "cannot tell", 3), (80, "worse", 1)],
)
def test_verdicts_and_exit_statuses(rate, verdict, status):
    save_result(result("t", case(100)), "old.json")
    save_result(result("u", case(rate), case(1, id="b", model="added")), "new.json")
    comparison = json.loads(
        invoke("compare", "old.json", "new.json", "--json", status=status).stdout
    )
    assert comparison["verdict"] == verdict and comparison["differences"] == {
        "instance_type": ["t", "u"]
    }
    assert comparison["cases"][0]["latency_p50_ms"]["ratio"]["mean"] == pytest.approx(100 / rate)
    assert "added" in comparison["only_new"][0]


@pytest.mark.parametrize("side", ["OLD", "NEW"])
def test_a_run_that_other_processes_slowed_gives_no_verdict(side):
    halved = case(50, findings=[Finding(code="foreign_load", message="They took 50%.", loss=0.5)])
    comparison = compared(halved, case(70)) if side == "OLD" else compared(case(100), halved)
    assert comparison.verdict == "cannot tell"
    assert comparison.cases[0].notes == [
        f"Other processes slowed {side}; measure it on an idle machine."
    ]


def test_other_hardware_is_not_taken_for_the_change():
    save_result(result("t", case(100), cpu="Xeon"), "old.json")
    save_result(result("t", case(70), cpu="EPYC"), "new.json")
    shown = invoke("compare", "old.json", "new.json", status=3).stdout
    assert "--other-hardware" in shown and "trials" not in shown
    invoke("compare", "old.json", "new.json", "--other-hardware", status=1)


def test_latency_alone_can_be_worse():
    assert compared(case(100), case(100, latency_ms=Latency(p50=30))).verdict == "worse"


def test_the_trials_that_it_asks_for_decide():
    def rates(count):  # A deviation of 5%, whatever the count.
        swing = 5 * ((count - 1) / (count - count % 2)) ** 0.5
        return [100 - swing, 100 + swing] * (count // 2) + [100] * (count % 2)

    def change(count):
        same = case(0, rates=rates(count))
        return compared(same, same, run_noise="1%").cases[0].throughput

    more = change(3).more_trials
    assert (change(2 + more).verdict, change(3 + more).verdict) == ("cannot tell", "same")


def test_it_says_when_only_more_runs_can_decide():
    save_result(result("t", case(100)), "old.json")
    save_result(result("t", case(98)), "new.json")
    assert "separate runs" in invoke("compare", "old.json", "new.json", status=3).stdout


def test_several_files_a_side_give_the_noise():
    old, new = ([result("t", case(r * f)) for r in (99.5, 100, 100.5)] for f in (1, 0.93))
    [match] = percore.compare(old, new).cases
    assert match.verdict == "worse" and match.throughput.run_noise == pytest.approx(0.005, rel=0.01)


def test_a_new_failure_is_worse_and_no_match_is_an_error():
    assert compared(case(1), case(1, status="failed", error="it died")).verdict == "worse"
    assert compared(case(0, rates=[1]), case(0, rates=[1])).verdict == "cannot tell"
    with pytest.raises(percore.UsageError, match="no set-up is in both"):
        compared(case(1), case(1, id="b"))


def test_a_figure_that_was_withheld_as_unsettled_decides_nothing():
    withheld = case(1, status="failed", error="its rate had not settled, so it has no figure")
    for side, old, new in (("NEW", case(1), withheld), ("OLD", withheld, case(1))):
        [match] = compared(old, new).cases
        assert match.verdict == "cannot tell" and f"In {side}, its rate had not" in match.notes[0]


def test_a_lost_target_and_an_unfinished_run_do_not_pass():
    met, unmet = (case(100, capacity=[Capacity(target="p99 1 ms", rate=r)]) for r in (50, None))
    assert compared(met, unmet).verdict == "worse"
    cut = result("t", met).model_copy(update={"status": "partial"})
    assert percore.compare(result("t", met), cut).verdict == "cannot tell"


def loaded(target="p99 60 ms", rate=50, **fields):
    capacity = Capacity(target=target, rate=rate, predicted=rate, searched=True)
    return result("t", case(100, spread=0.001, capacity=[capacity], **fields))


def slowed(kind, **fields):
    change = HostChange(kind=kind, seconds=8, call_ms=20, usual_call_ms=10, **fields)
    return loaded(host_change=change)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (loaded(), loaded("p99 200 ms"), "Only one side has a limit for p99 60 ms"),
        (loaded(), result("t", case(100)), "Only one side has a limit for p99 60 ms"),
        (loaded(), slowed("lasting"), "NEW slowed during its run"),
        (slowed("lasting"), loaded(), "OLD slowed during its run"),
        (loaded(), slowed("set aside"), "NEW slowed during its run"),
        (result("t", case(100), case(1, id="b")), result("t", case(100)), "NEW lacks some"),
        (*[result("t", case(100, latency_ms=Latency()))] * 2, "Latency was not judged"),
    ],
)
def test_what_could_not_be_compared_does_not_pass(old, new, reason):
    save_result(old, "old.json")
    save_result(new, "new.json")
    assert reason in " ".join(invoke("compare", "old.json", "new.json", status=3).stdout.split())


def test_a_slowdown_that_was_seen_to_end_does_not_prevent_a_pass():
    assert percore.compare(loaded(), slowed("set aside", recovered=True)).verdict == "same"


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([50, None], [50, None], "cannot tell"),
        ([50, 50], [50, None], "cannot tell"),
        ([50, None], [None, None], "cannot tell"),
        ([50, None], [50, 50], "same"),
        ([50, 50], [None, None], "worse"),
    ],
)
def test_a_target_is_lost_only_if_every_old_run_met_it_and_no_new_one_did(old, new, verdict):
    sides = ([loaded(rate=rate) for rate in rates] for rates in (old, new))
    assert percore.compare(*sides).verdict == verdict

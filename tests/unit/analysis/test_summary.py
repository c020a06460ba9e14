"""Intervals, standings and stopping rules, from made-up trials."""

import pytest

import percore
from percore import registry
from percore.analysis.latency import latency
from percore.analysis.statistics import stopping_rules
from percore.analysis.summary import summarise, summarised
from percore.reports.sections.verdict import verdict
from percore.results.models import Result
from support.cases import case_of_rounds, case_of_workers, histogram_of
from support.running import ROOT


def ranked(*cases):
    rounds = len(cases[0].trials)
    result = Result(cases=list(cases), rounds=rounds, measuring_s=10 * rounds)
    return summarise(result, 0.02, adaptive=False)


def standings(result):
    return [case.standing for case in result.cases]


def test_the_interval_is_students_t_over_trials():
    [only] = ranked(case_of_rounds("a", [90, 100, 110])).cases
    assert only.throughput.high == pytest.approx(100 + 4.3027 * 10 / 3**0.5, abs=0.001)
    assert only.standing == "best"


def test_pairing_cancels_drift():
    result = ranked(case_of_rounds("a", [100, 200, 50]), case_of_rounds("b", [90, 181, 45]))
    assert standings(result) == ["best", "slower"]
    assert result.cases[1].relative.mean == pytest.approx(0.9017, abs=1e-4)
    assert verdict(result.cases, 0.02) == (
        "a is best, at 116.7 items/s.\nIt is 1.11x as fast as b. "
        "The rates varied from round to round, so they are compared within each round."
    )


def test_a_ratio_that_its_two_figures_do_not_give_says_how_it_was_taken():
    result = ranked(
        case_of_rounds("a", [100, 100, 100, 200, 200]), case_of_rounds("b", [50, 50.1, 49.9])
    )
    assert "It is 2.00x as fast as b when timed side by side." in verdict(result.cases, 0.02)


def test_a_tie_names_the_lower_latency():
    result = ranked(
        case_of_rounds("a", [100, 100.1, 100], ms=20), case_of_rounds("b", [99.9, 100, 100], ms=10)
    )
    assert standings(result) == ["tied", "tied"]
    assert "tied with b, within 2%" in verdict(result.cases, 0.02)
    assert "b has the shortest calls, at 10.0 ms." in verdict(result.cases, 0.02)


def test_a_sure_but_negligible_gap_is_a_tie():
    assert standings(ranked(case_of_rounds("a", [100] * 3), case_of_rounds("b", [99.7] * 3))) == [
        "tied",
        "tied",
    ]


def test_not_knowing_is_not_a_tie_and_has_a_price():
    close_rates = [100, 94, 97]
    result = ranked(
        case_of_rounds("a", [100] * 3),
        case_of_rounds("b", close_rates),
        case_of_rounds("c", [50] * 3),
    )
    assert standings(result) == ["undecided", "undecided", "slower"]
    need = result.cases[1].to_decide
    assert need.seconds == 10 * need.rounds
    assert f"(--trials {need.rounds})" in verdict(result.cases, 0.02)
    longer = [
        case_of_rounds(n, rates * -(-need.rounds // 3))
        for n, rates in zip("abc", ([100] * 3, close_rates, [50] * 3), strict=True)
    ]
    assert standings(ranked(*longer)) == ["best", "slower", "slower"]


def test_more_cases_widen_the_ratios():
    def width(*others):
        relative = (
            ranked(case_of_rounds("a", [100] * 3), case_of_rounds("b", [90, 91, 92]), *others)
            .cases[1]
            .relative
        )
        return relative.high - relative.low

    assert width(case_of_rounds("c", [50] * 3)) > 1.5 * width()


def test_one_trial_has_no_interval_and_no_winner():
    result = ranked(case_of_rounds("a", [100]), case_of_rounds("b", [10]))
    assert standings(result) == ["undecided", "undecided"]
    assert result.cases[0].throughput.low is result.cases[1].relative.high is None


def test_a_failed_case_has_no_figures():
    result = ranked(case_of_rounds("a", [100, 100]), case_of_rounds("b", [500], status="failed"))
    failed = result.cases[1]
    assert failed.throughput is failed.latency_ms is failed.standing is None
    assert verdict(result.cases, 0.02) == "a gives 100.0 items/s.\n1 other set-up failed."


def test_efficiency_fills_in_unsampled_workers_from_their_kind():
    workers = [(90, 100), (90, None), (5, 10), (5, None), (5, None)]
    [only] = ranked(case_of_rounds("a", [workers], kinds="PPEEE")).cases
    assert only.efficiency.mean == pytest.approx(195 / 230)
    assert only.efficiency_estimated
    assert {kind: subtotal.mean for kind, subtotal in only.subtotals.items()} == {"P": 180, "E": 15}


def test_too_few_calls_give_no_p99():
    assert latency([histogram_of(*[10**6] * 99)]).p99 is None
    assert latency([histogram_of(*[10**6] * 99), histogram_of(10**6)]).p99 == 1


@pytest.mark.parametrize(
    ("rates", "fixed", "budget", "reason"),
    [
        ([100] * 4, None, 999, None),
        ([100] * 5, None, 999, "margin"),
        ([100] * 5, 6, 1, None),
        ([100] * 6, 6, 999, "trials"),
        ([50, 100], None, 1, None),
        ([50, 100, 70], None, 39, "budget"),
        ([50, 100, 70], None, 40, None),
    ],
)
def test_stopping(rates, fixed, budget, reason):
    assert (
        stopping_rules.reason_to_stop(ranked(case_of_rounds("a", rates)), fixed, 0.02, budget)
        == reason
    )


def in_rounds(label, rates):
    """Return a case with a trial in each round whose rate is not None."""
    partial = case_of_rounds(label, [rate or 1 for rate in rates])
    partial.trials = [trial for trial in partial.trials if rates[trial.round]]
    return partial


def test_trials_are_paired_by_their_round_and_not_their_position():
    # The host is twice as fast in the last three rounds, which are all that `late` ran in.
    steady = in_rounds("steady", [100, 100, 200, 202, 198])
    late = in_rounds("late", [None, None, 180, 181.8, 178.2])
    result = ranked(steady, late)
    assert standings(result) == ["best", "slower"]
    assert result.cases[1].relative.mean == pytest.approx(0.9)


def test_cases_that_share_no_round_are_undecided():
    result = ranked(in_rounds("a", [100, 101, None, None]), in_rounds("b", [None, None, 50, 51]))
    assert standings(result) == ["undecided", "undecided"] and result.cases[1].relative is None


def test_analysis_changes_nothing_that_it_is_given():
    for path in sorted((ROOT / "tests/data").glob("**/*.json")):
        if "schema_version" in path.read_text():
            result = percore.load_result(path)
            for stale in result.cases:
                stale.throughput, stale.standing, stale.findings, stale.memory = None, None, [], {}
                for worker in stale.workers:
                    worker.throughput = None
            before = result.model_dump_json()
            analysed = registry.measuring(result.kind).analyse(result, 0.02, adaptive=False)
            assert result.model_dump_json() == before != analysed.model_dump_json()


def test_hopeless_cases_do_not_leave_a_clear_lead_undecided():
    """The leader is 2.3 to 3.1 times the runner-up in every round."""
    rates = [[1073, 1150, 990], [466, 371, 380]]
    rates += [[rate * 1.05, rate * 0.9, rate] for rate in (350, 300, 250)]
    rates += [[rate * 0.92, rate * 1.1, rate] for rate in (200, 150, 100)]
    result = ranked(*(case_of_rounds(str(index), rounds) for index, rounds in enumerate(rates)))
    assert standings(result) == ["best"] + ["slower"] * 7


def test_one_erratic_case_does_not_blur_the_others():
    result = ranked(
        case_of_rounds("a", [100, 110, 90]),
        case_of_rounds("b", [95, 104.6, 85.4]),
        case_of_rounds("c", [20, 90, 5]),
    )
    assert standings(result)[1] == "slower"


def test_an_undecided_verdict_says_what_is_known():
    cases = {"a": [100, 102, 99, 101], "b": [101, 100, 100, 99], "c": [50, 51, 50, 50]}
    result = ranked(
        *(case_of_rounds(*labelled) for labelled in {**cases, "d": [30, 30, 30.3, 29.8]}.items())
    )
    _, close, nearest, _ = (rival.relative for rival in result.cases)
    assert 1.03 < 1 / close.low < 1.04 and 1.89 < close.low / nearest.high < 1.9
    lead, doubt, known = verdict(result.cases, 0.02).splitlines()
    assert lead == "a leads, at 100.5 items/s."
    assert doubt.startswith("But b may be as fast. Deciding ")
    assert known == (
        "They are within 4% of each other, and either is at least 1.89x as fast as the others."
    )


@pytest.mark.parametrize("server, per_joule", [("command", 10), ("url", None)])
def test_the_clients_power_is_not_taken_for_a_urls(server, per_joule):
    case = case_of_workers([100], sensors={"cpu.watts": 10}, server=server)
    assert summarised(case, 0.05).items_per_joule == per_joule

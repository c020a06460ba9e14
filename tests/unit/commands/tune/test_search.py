"""The choices of `tune`, on made-up landscapes and with no process."""

import math
from dataclasses import replace

import numpy as np
import pytest

from percore.commands.tune import finals
from percore.commands.tune.screening.candidates import BuildStep, Candidate, Fault, ruled_out
from percore.commands.tune.screening.planned_round import Allowance
from percore.commands.tune.screening.scheduler import Screening
from percore.results.models import Capacity, Result, Screen, Search
from percore.targets import Target
from support import landscapes, searching
from support.cases import case_of_rounds

PLENTY = Allowance(1e6, 1e6, 1e6, 1e6)


@pytest.mark.parametrize("family", landscapes.FAMILIES)
def test_the_pick_is_near_the_best_within_the_budget(family):
    for seed in range(3):
        rates = landscapes.FAMILIES[family](seed)
        budget_s = 0.145 * searching.sweep_s(rates)
        outcome = searching.tune(rates, seed, budget_s)
        assert len(rates) >= 200 and outcome.share_of_best >= 0.97
        assert outcome.seconds <= 1.01 * budget_s


def grid(runtimes="ab", workers=(1, 2), batches=(1, 2, 4, 8), **fields):
    return [
        Candidate(("m", runtime, str(count)), batch, runtime, count, **fields)
        for runtime in runtimes
        for count in workers
        for batch in batches
    ]


def key_of(candidate):
    return candidate.runtime, candidate.workers, candidate.batch


def excluded(space, *screens, free_bytes=math.inf):
    """Each screen is a candidate's runtime, workers and batch, and what its trial showed."""
    named = {key_of(candidate): index for index, candidate in enumerate(space)}
    records = [Screen(candidate=named[key], round=0, **shown) for key, shown in screens]
    return {key for key, index in named.items() if index in ruled_out(space, records, free_bytes)}


@pytest.mark.parametrize(
    ("fault", "runtimes", "workers", "batches"),
    [
        (Fault.MEMORY, "a", (1, 2), (4, 8)),
        (Fault.LATENCY, "a", (1,), (4, 8)),
        (Fault.BATCH, "ab", (1, 2), (4, 8)),
        (Fault.AGREEMENT, "a", (1, 2), (1, 2, 4, 8)),
        (Fault.SERVING, "a", (1, 2), (2, 4, 8)),
        (Fault.ERROR, "a", (1,), (4,)),
    ],
)
def test_each_fault_rules_out_what_must_share_it(fault, runtimes, workers, batches):
    expected = set(map(key_of, grid(runtimes, workers, batches)))
    assert excluded(grid(), (("a", 1, 4), {"fault": fault})) == expected


def test_a_runtime_is_given_up_only_if_it_has_never_run():
    errors = [(("a", workers, 1), {"fault": Fault.ERROR}) for workers in (1, 2)]
    assert len(excluded(grid(), *errors)) == 8
    assert len(excluded(grid(), *errors, (("a", 1, 2), {"throughput": 5}))) == 2


def test_a_runtime_that_fails_is_tried_at_another_batch():
    screening = Screening(grid("a"), 0.5)
    screening.add([Screen(candidate=0, round=0, fault=Fault.ERROR)])
    assert [screening.space[index].batch for index in screening.next_round(PLENTY)] == [2]


def test_a_batch_that_would_not_fit_is_never_tried():
    seen = [(("a", 1, b), {"throughput": 5, "worker_bytes": 100 + 50 * b}) for b in (1, 2)]
    assert excluded(grid(), *seen, free_bytes=550) == {("a", 2, 4), ("a", 2, 8)}


def screened(space, rate_of, rounds=12, allowance=PLENTY, **settings):
    """Screen without noise, and return the search with every candidate that it tried."""
    screening, chosen, tried = Screening(space, 0.5, **settings), [0], []
    for number in range(rounds):
        screening.add(
            [Screen(candidate=i, round=number, throughput=rate_of(space[i])) for i in chosen]
        )
        tried += [space[index] for index in chosen]
        if not (chosen := screening.next_round(allowance)):
            break
    return screening, tried


def test_batches_are_climbed_only_while_they_gain():
    space = grid("a", (1,), [2**power for power in range(11)])
    _, flat = screened(space, lambda candidate: 1e5)
    assert max(candidate.batch for candidate in flat) == 4
    rising, _ = screened(space, lambda candidate: 1e5 * candidate.batch / (candidate.batch + 300))
    assert space[rising.leaders()[0][0]].batch == 1024


def test_a_target_turns_the_search_from_the_peak_to_a_quicker_batch():
    space = grid("a", (2,), (1, 2, 4, 8, 16, 32))

    def rate_of(candidate):
        return 2 * candidate.batch / (0.01 + 0.002 * candidate.batch)

    for target, batch in ((None, 32), (Target(99, 0.045), 8)):
        screening, _ = screened(space, rate_of, target=target)
        assert space[screening.leaders()[0][0]].batch == batch


def test_a_batch_that_barely_meets_the_target_is_never_rated_above_its_peak():
    screening = Screening(grid("a", (1,), (1, 2, 4, 8)), 0.5, target=Target(99, 0.5))
    rates = [(44, 39), (43, 35), (43, 33), (30, 25)]
    screening.add(
        [
            Screen(candidate=index, round=0, throughput=peak, capacity=capacity)
            for index, (peak, capacity) in enumerate(rates)
        ]
    )
    leaders = screening.leaders()
    assert leaders[0][0] == 0 and all(rate < 40 for _, rate in leaders)


def test_set_ups_that_share_an_artifact_go_first_and_the_compile_budget_holds():
    space = [
        replace(candidate, steps=(BuildStep("compile", f"batch {candidate.batch}", "a", 300),))
        for candidate in grid("a", (1, 2, 3, 4), (1, 2, 4))
    ]
    for compiling_s, artifacts in ((299, 1), (400, 2)):
        allowance = Allowance(100, compiling_s, 100, 3600)
        _, tried = screened(space, lambda candidate: 100, rounds=2, allowance=allowance)
        assert len({candidate.steps for candidate in tried}) == artifacts
        assert sum(candidate.batch == 1 for candidate in set(tried)) >= 3


def test_a_slow_export_is_not_charged_again_to_the_set_ups_that_share_it():
    def steps(candidate):
        return BuildStep("export", str(candidate.batch), "m", 10), BuildStep(
            "compile", str(candidate), candidate.runtime, 2
        )

    screening = Screening(
        [replace(candidate, steps=steps(candidate)) for candidate in grid("a", batches=(1, 2))], 0.5
    )
    screening.add(
        [Screen(candidate=0, round=0, throughput=50, step_s={"export": 17, "compile": 1})]
    )
    assert list(screening.compile_s(np.arange(4))) == [0, 18, 1, 18]


def test_padding_that_cannot_win_is_never_compiled():
    def padded(candidate):
        step = BuildStep("compile", str(candidate.batch), "a", 2)
        return replace(candidate, filled=1 / candidate.batch**0.5, steps=(step,))

    screening = Screening(list(map(padded, grid("a", (2,)))), 0.5)
    screening.add([Screen(candidate=0, round=0, throughput=100, ceiling=150)])
    # Even at 1.4 times the ceiling, a batch of 8 gives 74, and a batch of 4 gives 105.
    assert screening.ruled_out == {3: Fault.PADDING}


def test_buckets_are_tried_for_the_leading_runtime_although_their_padding_says_they_lose():
    plain = grid("ab", (2,))
    step = BuildStep("compile", "buckets", "buckets", 12)
    fixed = {"has_buckets": True, "steps": (step,)}
    space = [replace(c, choices=(*c.choices, "none")) for c in plain] + [
        replace(c, choices=(*c.choices, "auto:6"), filled=0.8 / c.batch, **fixed) for c in plain
    ]

    def rate_of(candidate):
        gain = 1.4 if candidate.has_buckets else 1
        return {"a": 50, "b": 100}[candidate.runtime] * candidate.filled * gain

    allowance = Allowance(30, math.inf, 30, 0, True)
    screening, tried = screened(space, rate_of, rounds=3, allowance=allowance)
    assert [key_of(candidate) for candidate in tried if candidate.has_buckets] == [("b", 2, 1)]
    assert space[screening.leaders()[0][0]].has_buckets


def test_the_obvious_goes_first_at_any_cost_and_a_slow_compiler_only_if_time_allows():
    space = grid("abc", (1, 2), (1, 2))
    slow = {"is_optional": True, "steps": (BuildStep("compile", "c", "c", 60),)}
    space = [
        replace(c, threads=2 // c.workers, **(slow if c.runtime == "c" else {})) for c in space
    ]
    _, hurried = screened(space, lambda _: 100, allowance=Allowance(0, math.inf, 1, 0, True))
    assert set(map(key_of, hurried)) == {("a", 1, 1), ("a", 2, 1), ("b", 2, 1)}
    for seconds, is_tried in ((100, False), (200, True)):
        allowance = Allowance(seconds, math.inf, seconds, 0, True)
        _, tried = screened(space, lambda _: 100, allowance=allowance)
        assert any(candidate.runtime == "c" for candidate in tried) == is_tried


def test_the_best_in_the_original_precision_is_a_finalist_beside_a_lower_one():
    space = [replace(c, is_lowered=c.runtime == "b") for c in grid("ab", (1, 2), (1,))]
    screening, _ = screened(space, lambda c: 100 * c.workers * (3 if c.is_lowered else 1))
    assert [key_of(space[index]) for index in screening.finalists(1)] == [("b", 2, 1), ("a", 2, 1)]


def test_a_lower_precision_does_not_win_while_the_original_still_gains_from_its_batch():
    space = [replace(c, is_lowered=c.runtime == "b") for c in grid("ab", (2,), (1, 4, 16, 64))]
    space = [candidate for candidate in space if candidate.batch == 1 or not candidate.is_lowered]
    no_time = Allowance(0, math.inf, 0, 0, True)
    _, tried = screened(space, lambda c: 1000 if c.is_lowered else 100 * c.batch, allowance=no_time)
    assert ("a", 2, 16) in map(key_of, tried)


def test_real_load_and_not_the_peak_ranks_servers():
    def server(name, peak, limit):
        case = case_of_rounds(name, [peak, peak + 1, peak - 1])
        interval = {"predicted_low": 0.9 * limit, "predicted_high": 1.1 * limit}
        case.capacity = [Capacity(target="p99", rate=0.8 * limit, predicted=limit, **interval)]
        return case.model_copy(update={"server": "command"})

    cases = [server("large", 200, 60), server("quick", 120, 100), server("close", 130, 95)]
    search = Search(space=3, default="large", finalists=[case.id for case in cases])
    result = finals.summarise(Result(cases=cases, search=search), 0.02, adaptive=False)
    assert result.pick.id == "quick"
    assert [case.standing for case in result.cases] == ["slower", "undecided", "undecided"]


def test_a_default_outside_the_space_never_leads():
    space = grid("a", (1, 2), (1,))
    space[0] = replace(space[0], choosable=False)
    screening, _ = screened(space, lambda candidate: 1000 / candidate.workers)
    assert screening.finalists(3) == [1]


def test_only_finalists_are_ranked_and_a_lucky_screen_is_never_the_pick():
    cases = [
        case_of_rounds("default", [50, 51, 49]),
        case_of_rounds("pick", [100, 101, 99]),
        case_of_rounds("lucky", [500]),
    ]
    search = Search(space=3, default="default", finalists=["pick", "default"])
    result = finals.summarise(Result(cases=cases, search=search), 0.02, adaptive=True)
    assert [ranked.standing for ranked in result.cases] == ["slower", "best", "screened"]
    assert (result.pick.id, result.pick.speedup.mean) == ("pick", pytest.approx(2, rel=0.001))
    # With two finalists, the interval is built for 97.5%, where t is 6.205.
    assert result.pick.throughput.high == pytest.approx(100 + 6.205 / 3**0.5, abs=0.01)


def test_under_a_target_finalists_are_ranked_by_the_rate_that_meets_it():
    quick, large = case_of_rounds("quick", [100, 101, 99]), case_of_rounds("large", [200, 201, 199])
    for finalist, capacity in ((quick, 80), (large, 40)):
        for trial in finalist.trials:
            trial.capacity = capacity + trial.round
    search = Search(space=2, default="large", finalists=["quick", "large"])
    result = finals.summarise(Result(cases=[quick, large], search=search), 0.02, adaptive=True)
    assert (result.pick.id, result.pick.throughput.mean) == ("quick", 100)


@pytest.mark.parametrize(
    ("narrow_rates", "proves", "pick"),
    [
        ([288, 261, 187], False, "narrow"),
        ([288, 261, 187], True, "wide"),
        ([250, 239, 205], False, "wide"),  # It is shown to be slower.
        ([288, 161, 137], False, "wide"),
    ],
)
def test_a_close_race_for_a_server_goes_to_the_narrower_workers(narrow_rates, proves, pick):
    wide, narrow = case_of_rounds("wide", [278, 265, 228]), case_of_rounds("narrow", narrow_rates)
    wide.workers[0].cpus, narrow.workers[0].cpus = [0, 1], [0]
    search = Search(space=2, default="wide", finalists=["narrow", "wide"])
    result = Result(cases=[wide, narrow], search=search, settings={"proves": proves})
    assert finals.summarise(result, 0.02, adaptive=False).pick.id == pick

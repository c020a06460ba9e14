"""Orders for servers that generate tokens."""

import pytest

import percore
from percore.commands.plan import export
from percore.commands.plan.order_report import OrderReport
from percore.reports.sections import next_steps
from support import served_results
from support.served_results import result
from support.token_results import case, limit

TARGET = {"ttft": "2s", "tpot": "100ms"}


def plan(*results, **settings):
    return percore.plan(*results, target=72, price=1.8, **settings)


def test_an_order_prices_a_million_output_tokens():
    order = plan(result(case(20, capacity=limit(10))), **TARGET)
    [option] = order.options
    # Nine instances of 8 requests/s cost 16.20 an hour, and give 72 x 200 x 3,600 tokens.
    assert (option.instances, option.operating_rate) == (9, 8)
    assert option.busy_share is None
    assert option.cost_per_million_tokens == pytest.approx(0.3125)
    assert export.options(order)[0]["cost_per_million_tokens"] == pytest.approx(0.3125)
    answer = OrderReport(order).blocks()[0].text
    assert "99% within TTFT 2000 ms and TPOT 100 ms" in answer
    assert "A million output tokens cost $0.31" in answer


def test_embeddings_are_priced_by_their_input_tokens():
    [option] = plan(result(case(10, api="embeddings", lengths={}))).options
    assert (option.priced_tokens, option.tokens_per_request) == ("input", 1000)
    assert option.cost_per_million_tokens == pytest.approx(option.cost_per_million / 1000)


def test_the_highest_limit_wins_and_not_the_highest_peak():
    many, few = case(30, id="a", capacity=limit(5)), case(20, id="b", capacity=limit(10))
    assert plan(result(many, few), **TARGET).options[0].case_id == "b"


@pytest.mark.parametrize(
    "asked",
    [{**TARGET, "ttft": "3s"}, {**TARGET, "attainment": "90%"}, {"tpot": "0.1s"}],
    ids=str,
)
def test_a_stricter_target_answers_a_looser_question(asked):
    [option] = plan(result(case(20, capacity=limit(10))), **asked).options
    assert option.instances == 9 and any("stricter" in line for line in option.warnings)


@pytest.mark.parametrize(
    "measured, asked, flags",
    [
        (limit(10), {**TARGET, "tpot": "50ms"}, "--ttft 2s --tpot 50ms"),
        (limit(10), {**TARGET, "attainment": "99.9%"}, "--attainment"),
        (limit(10, tpot_ms=None), TARGET, "--tpot"),
        (limit(10), {"p99": "60s"}, "--p99"),
        (served_results.limit(10), TARGET, "--ttft"),
    ],
)
def test_any_other_target_must_be_measured(measured, asked, flags):
    with pytest.raises(percore.UsageError, match=f"first run:\n.*percore load .*{flags}"):
        plan(result(case(20, capacity=measured)), **asked)


def test_a_target_that_no_rate_met_gives_no_order():
    order = plan(result(case(20, capacity=limit(None))), ttft="1s", tpot="100ms")
    assert not order.options and "no rate has 99% within TTFT 2000" in order.unranked[0].reason


def test_a_tpot_under_that_of_a_lone_request_needs_no_more_load():
    measured = case(20, capacity=limit(10))
    measured.capacity[0].lone_tpot_ms = 12
    [unranked] = plan(result(measured), tpot="5ms").unranked
    assert "a lone request has TPOT 12.0 ms" in unranked.reason and not unranked.command


def test_an_order_without_a_proof_says_what_one_may_save():
    unproven = limit(10)
    unproven[0].confirmed, unproven[0].at_least, unproven[0].rate = False, None, 2.5
    order = plan(result(case(20, capacity=unproven)), **TARGET)
    [option] = order.options
    assert option.instances == 36
    assert OrderReport(order).blocks()[0].text.startswith("You may need 36 x")
    assert "for 2.00/s each" in option.warnings[-1] and "9 instances will do" in option.warnings[-1]


def test_token_limits_need_a_server_that_generates():
    with pytest.raises(percore.UsageError, match="not measured with --api chat"):
        plan(result(served_results.case(20)), **TARGET)
    with pytest.raises(percore.UsageError, match="--attainment is the share"):
        plan(result(case(20)), attainment="90%")


def test_the_next_step_carries_the_target():
    measured = result(case(20, capacity=limit(10, attainment=0.9)))
    words = "--ttft 2000ms --tpot 100ms --attainment 90% --target RATE"
    assert next_steps.to_plan({"a.json": measured})[-1].text.endswith(words)

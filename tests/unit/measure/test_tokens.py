"""The arithmetic of a language model's log, and the checks of what it delivered."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from percore.analysis import tokens
from percore.measure.servers import length_mix
from percore.measure.servers.delivery import Delivery, UnlikeWork
from percore.measure.servers.load_client import ClosedWindow
from percore.measure.servers.request_log import Mix, RequestLog
from percore.measure.servers.token_warmup import filling_burst
from percore.results.models import ClientUse
from percore_workers.http.log import OK, STALLED
from percore_workers.http.openai import Dialect, Prompt
from support.token_server import Costs, simulate

MS = 1_000_000


def row(due=0, first=100, last=1100, outcome=OK, prompt=100, output=11, cached=0):
    times = [due * MS, (due + 5) * MS, last * MS]
    return (
        0,
        *times,
        outcome,
        0,
        first * MS,
        last * MS,
        300 * MS,
        prompt,
        output,
        cached,
        output - 1,
    )


def log_of(*rows):
    return RequestLog.of(np.array(rows, np.int64).tobytes(), has_tokens=True)


def test_times_run_from_the_arrival_and_only_successes_count():
    log = log_of(row(cached=25), row(10, 40, 50, STALLED), row(995, 1200, 3000, output=1))
    found = tokens.figures([[log.token_counts(0, 2000 * MS)]])
    assert (found.ttft_ms.min, found.ttft_ms.max, found.ttft_ms.samples) == (100, 205, 2)
    assert (found.tpot_ms.mean, found.tpot_ms.samples, found.longest_gap_ms.max) == (100, 1, 300)
    assert found.input_per_second.mean == (100 + 100 / 2) / 2
    assert found.output_per_second.mean == (11 + 1 / 2) / 2
    assert found.cached_share == 25 / 200


def test_under_arrivals_a_queued_request_has_no_tokens_until_they_come():
    counts = log_of(row(0, 500, 1500), row(10, 1500, 2500)).token_counts(0, 1000 * MS, True)
    assert (counts.input_inside, counts.output_inside) == (100, pytest.approx(5.5))
    assert counts.ttft.most == 1490 * MS


def test_copies_add_up_and_trials_give_the_interval():
    slow, fast = (log_of(row(cached=-1)).token_counts(0, end * MS) for end in (4000, 2000))
    found = tokens.figures([[slow, slow], [fast, fast]])
    assert found.input_per_second.low < found.input_per_second.mean == 75
    assert found.cached_share is None


@pytest.mark.parametrize(
    "change, message",
    [
        ({"output": 6}, "generated 600 tokens where 1,100"),
        ({"output": 16}, "obey max_tokens"),
        ({"prompt": 64}, "counted 6,400 tokens in prompts of 10,000"),
        ({"cached": 99}, "its cache supplied"),
        ({"outcome": 400}, "refused 100 of 100 requests.*too long"),
        ({"first": 1099}, "all at once"),
    ],
)
def test_other_work_is_refused_unless_it_is_rare(change, message):
    def check(*rows):
        dialect = Dialect("chat", "/", {}, forcing="ignore_eos", fixed_tokens=8)
        Delivery([Prompt(100, 11)], dialect).check(log_of(*rows), lambda index: "too long")

    check(*[row(cached=8)] * 99, row(**change))
    with pytest.raises(UnlikeWork, match=message):
        check(*[row(**change)] * 100)


@pytest.mark.parametrize("kinds", [[0] * 9 + [1], [0, 0, 1], [0, 1, 1]])
def test_a_window_gives_the_rates_of_the_whole_mix_whichever_requests_it_had(kinds):
    """The mix is three short requests to one long, so the mean one takes 200 + 300 ms."""
    prompts, outputs, rows, now = np.array([100, 500]), np.array([20, 60]), [], 0
    for kind in kinds:
        first = now + prompts[kind]
        last = first + 10 * outputs[kind]
        rows.append(row(now - 5, first, last, prompt=prompts[kind], output=outputs[kind]))
        now = last
    log = log_of(*rows)
    mix = Mix(prompts / 200, outputs / 30, 0.4)
    log = replace(log, tokens=replace(log.tokens, index=np.array(kinds)), mix=mix)
    counts, seconds = log.token_counts(0, now * MS), now / 1e3
    assert log.work_between(0, now * MS) / seconds == pytest.approx(2)
    assert counts.input_inside / seconds == pytest.approx(2 * 200)
    assert counts.output_inside / seconds == pytest.approx(2 * 30)


def test_questions_on_one_document_are_sent_together_so_that_a_window_has_its_cache_hits():
    texts = [f"{n // 2} {'word ' * 50}{'why? ' * (1 + n * 7 % 40)}" for n in range(40)]
    order = length_mix.sending_order([Prompt(0, 9, body={"prompt": text}) for text in texts])
    assert sorted(order) == list(range(40)) != order.tolist()
    assert (order[::2] + 1 == order[1::2]).all()


def test_a_prompt_cannot_be_shorter_than_its_template():
    with pytest.raises(UnlikeWork, match="shortest prompt is 31 tokens"):
        Delivery([Prompt(16, 4)], Dialect("chat", "/", {}, fixed_tokens=30))


@pytest.mark.parametrize("slots, streams", [(1, 2), (4, 5), (6, 8), (48, 60), (64, 80)])
@pytest.mark.parametrize("output", [32, 1])
def test_bursts_find_enough_requests_to_fill_the_slots(slots, streams, output):
    def burst(size):
        served = simulate(Costs(slots, 0.1, 20, 0.1), [0] * size, itertools.repeat((64, output)))
        log = log_of(*(row(-5, 1e3 * r.first, 1e3 * r.last, output=output) for r in served))
        return ClosedWindow(0, int(log.ended.max()), log, ClientUse(processes=1, cpu=0))

    assert filling_burst(burst)[0] == (streams if output > 1 else 2)

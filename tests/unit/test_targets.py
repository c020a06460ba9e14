"""Which of a language model's requests are good, and the flags that say so."""

import numpy as np
import pytest

from percore.capacity.replies import Replies
from percore.errors import UsageError
from percore.results.models import ClientUse
from percore.settings import table, toml_file
from percore.settings.load import LoadSettings
from percore.targets import Target, TokenTarget, targets_in


def settings_of(**typed):
    return LoadSettings(**toml_file.parsed(typed, LoadSettings))


def test_a_request_is_good_if_it_succeeds_within_both_limits():
    ms = 1_000_000
    times = {"ttft": np.array([90, 110, 90, 90]) * ms, "tpot": np.array([9, 9, 11, 9]) * ms}
    failed = np.array([False, False, False, True])
    client = ClientUse(processes=1, cpu=0)
    replies = Replies(np.full(4, 5000 * ms), failed, {}, 0, 1, False, client, token_times=times)
    assert TokenTarget.of(0.1, 0.01).missed(replies).tolist() == [False, True, True, True]
    assert TokenTarget.of(None, 0.01).missed(replies).tolist() == [False, False, True, True]
    assert Target(99, 6).missed(replies).tolist() == failed.tolist()


def test_lists_of_limits_multiply_and_each_target_gives_its_flags():
    first, second, third = settings_of(
        ttft="2s", tpot="50ms,0.1s", attainment=99.9, p99="9s"
    ).targets
    assert str(first) == "99.9% within TTFT 2000 ms and TPOT 50 ms"
    assert (first.allowed, third) == (pytest.approx(0.001), Target(99, 9))
    words = second.flags()
    assert settings_of(**dict(zip(words[::2], words[1::2], strict=True))).targets == [second]
    assert targets_in({"attainment": 0.9}) == []


@pytest.mark.parametrize(
    "typed, message",
    [
        ({"ttft": "200"}, "needs a unit"),
        ({"ttft": "2s"}, "give --api chat"),
        ({"attainment": "90%", "p99": "1s"}, "share within --ttft and --tpot"),
        ({"attainment": "1%"}, "under 50%"),
        ({"trace": "t.csv"}, "add --api"),
        ({"trace": "t.csv", "arrivals": "poisson"}, "--trace gives the arrivals"),
    ],
)
def test_a_flag_that_would_mislead_is_refused(typed, message):
    with pytest.raises(UsageError, match=message):
        table.check(settings_of(**typed))


def test_a_server_that_generates_gets_a_longer_budget_unless_one_is_given():
    typed = [{"api": "chat"}, {"api": "chat", "budget": "3m"}, {"api": "embeddings"}]
    assert [settings_of(**given).budget for given in typed] == [600, 180, 180]


@pytest.mark.parametrize(
    "target, flags, words",
    [
        (Target(99, 0.2), "--p99 200ms", "within p99 200 ms"),
        (TokenTarget.of(2, None), "--ttft 2000ms", "with 99% within TTFT 2000 ms"),
        (
            TokenTarget.of(None, 0.05, 0.9),
            "--tpot 50ms --attainment 90%",
            "with 90% within TPOT 50 ms",
        ),
    ],
)
def test_a_target_gives_its_flags_and_its_words(target, flags, words):
    assert (target.flags(), target.after_a_rate) == (flags.split(), words)

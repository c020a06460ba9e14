"""`--api` against the planted server. Its own notes say what it was sent."""

import json
from pathlib import Path

import pytest

import percore
from percore.measure.servers import load_client
from support.running import brief, invoke, needs_two_cpus
from support.token_server import command

QUICK = ["--prefill-ms=0.01", "--step-ms=2", "--slot-ms=0", "--notes=notes"]
SIZES = ["prompt_tokens=64", "output_tokens=12"]


def notes():
    return [json.loads(line) for line in Path("notes").read_text().splitlines()]


def measured(*flags, **settings):
    given = {"api": "chat", "sizes": SIZES, "streams": 4, **settings}
    [case] = brief(command(*QUICK, *flags), **given).cases
    return case


@needs_two_cpus
def test_copies_get_new_prompts_of_the_asked_lengths_and_their_tokens_add_up():
    case = measured("--merge=4", "--strict", "--closes", layout="2x1", trials=2)
    found = case.tokens
    assert case.failed_share == 0
    assert (found.prompt_tokens, found.output_tokens, found.cached_share) == (64, 12, 8 / 64)
    assert found.output_per_second.mean == pytest.approx(12 * case.throughput.mean)
    copies = [worker.tokens.input_per_second.mean for worker in case.workers]
    assert sum(copies) == pytest.approx(found.input_per_second.mean)
    assert found.output_per_second.high == pytest.approx(12 * case.throughput.high)
    assert found.median_tpot_ms.high
    assert found.ttft_ms.mean + 11 * found.tpot_ms.mean <= case.latency_ms.mean
    sent = [note["body"] for note in notes() if note["prompt"] == 64]
    assert len({str(body["messages"]) for body in sent}) == len(sent)
    assert json.loads(sent[0]["generation_config"]) == {"min_new_tokens": 12}


def test_a_window_too_brief_for_a_rare_long_request_still_has_the_lengths_of_the_mix():
    case = measured(
        sizes=["prompt_tokens=32:9,132:1", "output_tokens=4:49,54:1"], iterations=8, duration=None
    )
    assert case.tokens.input_per_second.mean == pytest.approx(42 * case.throughput.mean)
    assert case.tokens.output_per_second.mean == pytest.approx(5 * case.throughput.mean)


def test_a_trace_is_played_with_its_lengths_and_its_shared_prefix_under_a_target():
    rows = [
        {
            "timestamp": 25 * n + n % 7,
            "input_length": 600 + n,
            "output_length": 8,
            "hash_ids": [0, n],
        }
        for n in range(1, 41)
    ]
    Path("trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("it.toml").write_text('api = "completions"\ntrace = "trace.jsonl"\ntpot = "1ms"\n')
    with Path("it.toml").open("a") as file:
        file.write(f"models = [{json.dumps(command(*QUICK))}]\n")
    flags = [
        "--layout=1x1",
        "--streams=2",
        "--trials=1",
        "--rate=40",
        "--duration=1s",
        "--budget=9s",
    ]
    said = invoke("load", "it.toml", *flags, "--out=a.json", "--report=a.html", status=1).stdout
    [case] = percore.load_result("a.json").cases
    [point], [capacity] = case.curve, case.capacity
    assert point.missed[capacity.target]["tpot"] > point.requests / 2 and capacity.binds == "tpot"
    assert point.tokens.cached_share == pytest.approx(512 / 620, abs=0.05)
    assert "a lone request to 1 copy of 1 thread has TTFT" in " ".join(said.split())
    assert "out tokens/s" in said and "longest gap ms" in Path("a.html").read_text()
    # The load began before the first judged request.
    assert (
        len([note for note in notes() if note["at"] > notes()[-1]["at"] - point.seconds])
        > point.requests
    )


def test_a_context_that_only_just_holds_the_requests_is_enough():
    case = measured("--context=24", sizes=["prompt_tokens=16", "output_tokens=8"])
    assert (case.tokens.prompt_tokens, case.tokens.output_tokens) == (16, 8)
    assert notes()[-1]["body"]["ignore_eos"]


def test_embeddings_of_real_texts_have_only_input_tokens():
    Path("texts.txt").write_text("one two three four five\n")
    found = measured(api="embeddings", sizes=None, inputs="texts.txt").tokens
    assert (found.prompt_tokens, found.output_per_second, found.ttft_ms) == (5, None, None)


def test_an_answer_is_as_long_as_the_server_counts_the_conversations():
    turns = [
        {"from": "human", "value": "Why?"},
        {"from": "gpt", "value": " ".join(["because"] * 9)},
    ]
    Path("chats.json").write_text(json.dumps([{"conversations": turns}]))
    assert measured(sizes=None, inputs="chats.json").lengths == {"output_tokens": 9}


@pytest.mark.parametrize(
    "fault, name",
    [
        ("error", "error in the stream"),
        pytest.param("cut", "cut off", marks=pytest.mark.slow),
        pytest.param("stall", "stalled", marks=pytest.mark.slow),
    ],
)
def test_a_stream_that_fails_is_counted_and_gives_no_tokens(fault, name):
    case = measured("--every=10", f"--fault={fault}", iterations=40, duration=None)
    assert list(case.trials[0].failures) == [name]
    assert case.failed_share == pytest.approx(0.1, abs=0.05)
    assert case.tokens.output_per_second.mean == pytest.approx(12 * case.throughput.mean)


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--context=62", "exceeds the context (62 tokens)"),
        ("--stop-after=5", "5 tokens where 12 were asked for, and it does not obey ignore_eos"),
        ("--no-usage", "no usage counts"),
        pytest.param("--always-cached", "its cache supplied", marks=pytest.mark.slow),
    ],
)
def test_other_work_fails_the_case(flag, message):
    case = measured(flag, "--template=4")
    assert (case.status, case.throughput, case.tokens) == ("failed", None, None)
    assert message in case.error


@pytest.mark.slow
def test_of_several_models_one_must_be_chosen():
    with pytest.raises(percore.UsageError, match="choose one of a or b with --served-model"):
        measured("--models=a,b")
    assert measured("--models=a,b", served_model="b").status == "ok"


@pytest.mark.slow
def test_a_server_that_always_stalls_is_given_up_long_before_the_timeout():
    assert "the last got stalled" in measured("--every=1", "--fault=stall").error


@pytest.mark.slow
@needs_two_cpus
def test_a_client_that_grows_sends_each_request_once_and_keeps_the_load_on(monkeypatch):
    monkeypatch.setattr(load_client, "_BUSY", 0)
    model = command(*QUICK, "--slots=32", "--step-ms=20")
    given = {"api": "chat", "sizes": SIZES, "layout": "2x1", "streams": 8, "trials": 1}
    result = percore.load(model, **given, rate=20, arrivals="constant", duration="2s", ttft="2s")
    [point] = result.cases[0].curve
    assert (point.client.processes, point.requests, point.failures) == (2, 40, {})
    assert point.tokens.output_per_second.mean == pytest.approx(20 * 12)
    sent = [str(note["body"]) for note in notes() if note["prompt"] == 64]
    assert len(set(sent)) == len(sent)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overflow, message", [("500", "exceeds the context"), ("cut", "cuts your longer")]
)
def test_real_prompts_that_are_too_long_fail_the_case_and_are_not_quoted(overflow, message):
    Path("texts.txt").write_text("".join(f"line {n}\n" for n in range(19)) + "private " * 900)
    given = {"inputs": "texts.txt", "sizes": "output_tokens=4"}
    case = measured("--context=512", f"--overflow={overflow}", **given)
    assert message in case.error and "private" not in case.error

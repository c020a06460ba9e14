"""Streams in the forms that real servers send them, cut at any byte."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from percore_workers.http.event_stream import Embedding, EventStream
from percore_workers.http.log import CUT, ERROR_IN_STREAM, NO_USAGE, OK

USAGE = {"prompt_tokens": 37, "completion_tokens": 12}
COUNTS = {"choices": [], "usage": USAGE}


def delta(reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": reason}]}


def text(piece, reason=None, **more):
    return {"choices": [{"text": piece, "finish_reason": reason}], **more}


def written(event, end="\n", after_colon=" "):
    data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
    return f"data:{after_colon}{data}{end}{end}".encode()


def read(*events):
    """Feed each event at its own moment, from 1 on."""
    stream = EventStream()
    for moment, event in enumerate(events, 1):
        stream.feed(event if isinstance(event, bytes) else written(event), moment)
    return stream, stream.outcome(99)


@pytest.mark.parametrize("role", [{"content": None}, {"content": ""}, {}])
@pytest.mark.parametrize(
    "token",
    [{"content": "a"}, {"reasoning_content": "a"}, {"reasoning": "a"}, {"tool_calls": [{}]}],
)
def test_the_first_token_comes_after_the_role_and_no_done_is_needed(role, token):
    stream, outcome = read(delta(role="assistant", **role), delta(**token), delta("stop"), COUNTS)
    assert (outcome, stream.first, stream.last) == (OK, 2, 3)
    assert (stream.prompt_tokens, stream.output_tokens, stream.cached_tokens) == (37, 12, -1)


def test_tokens_with_no_text_are_timed_and_comments_are_not():
    events = [
        delta(content="a"),
        delta(content=""),
        b": ping\n\n",
        b":\n",
        delta("length", content=""),
    ]
    stream, _ = read(*events, COUNTS, "[DONE]")
    assert (stream.first, stream.last, stream.longest_gap) == (1, 5, 3)
    silent, _ = read(delta(role="assistant"), delta(content=""), delta("length"), COUNTS)
    assert (silent.first, silent.last) == (2, 3)


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["", " "]), st.data())
def test_any_line_end_and_any_cut_give_the_same_counts(end, after_colon, data):
    usage = {**USAGE, "prompt_tokens_details": {"cached_tokens": 5}}
    whole = written(text("🦩"), end, after_colon)
    whole += f'data: {{"choices":{end}data: [{{"text": "é"}}]}}{end}{end}'.encode()
    whole += written(text("", "length", usage=usage), end, after_colon)
    cuts = sorted(data.draw(st.sets(st.integers(1, len(whole) - 1), max_size=40)))
    stream, outcome = read(*(whole[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)))
    assert (outcome, stream.output_tokens, stream.cached_tokens) == (OK, 12, 5)


@pytest.mark.parametrize(
    "ending, outcome",
    [
        ([{"error": {"code": 500, "message": "Context size has been exceeded."}}], ERROR_IN_STREAM),
        ([{"object": "error", "message": "no"}, "[DONE]"], ERROR_IN_STREAM),
        ([text("", "abort"), COUNTS], ERROR_IN_STREAM),
        ([b"error: no slot\n\n"], ERROR_IN_STREAM),
        (["[1, 2", text("", "stop"), COUNTS], ERROR_IN_STREAM),
        ([text("", "stop", usage={"prompt_tokens": "many"})], ERROR_IN_STREAM),
        ([COUNTS, "[DONE]"], CUT),
        ([text("", "stop"), "[DONE]"], NO_USAGE),
        (
            [
                b'data: {"choices": [{"text": "\xf0\x9f\\ud83e", "finish_reason": "stop"}]}\n\n',
                COUNTS,
            ],
            OK,
        ),
    ],
)
def test_success_is_a_finish_with_counts_and_no_error(ending, outcome):
    assert read(text("a"), *ending)[1] == outcome


@pytest.mark.parametrize("sizes, later", [([1] * 12, 11), ([1, 4, 4, 3], 11), ([3, 3, 3, 3], 9)])
def test_tpot_is_over_the_tokens_that_came_after_the_first_chunk(sizes, later):
    stream, _ = read(*(text("word" * size) for size in sizes), text("", "length"), COUNTS)
    assert stream.later_tokens == later


def test_an_embedding_needs_its_count():
    counted, uncounted = Embedding(), Embedding()
    counted.feed(b'{"data": [], "usage": {"prompt_', 1)
    counted.feed(b'tokens": 21}}', 2)
    uncounted.feed(b'{"data": []}', 1)
    assert (counted.outcome(3), counted.prompt_tokens, uncounted.outcome(3)) == (OK, 21, NO_USAGE)

"""A language model's requests, from lengths, real prompts and traces, to their bodies."""

import json
from pathlib import Path

import pytest

from percore.artifacts import token_traffic
from percore.errors import UsageError
from percore.settings import toml_file
from percore.settings.load import LoadSettings
from percore.settings.table import Settings
from percore_workers.http.openai import WORDS, Dialect, body_of

CHAT = Dialect("chat", "/", {}, "m", "ignore_eos", fixed_tokens=8)
NEW = {"shared_prefixes": "new"}
AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2023-11-16 18:15:50.0000000,300,30
2023-11-16 18:15:46.5000000,100,10
2023-11-16 18:15:47.0000000,200,20
"""
BURST_GPT = """Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type
5,ChatGPT,100,10,110,Conversation log
45,ChatGPT,900,0,900,Conversation log
118,GPT-4,200,20,220,API log
"""


def settings_of(**typed):
    return LoadSettings(**toml_file.parsed({"api": "chat", **typed}, LoadSettings))


def read(**typed):
    return token_traffic.read(settings_of(**typed))


def saved(name, content):
    lines = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
    Path(name).write_text(lines)
    return name


def words_sent(traffic, index, salt="a"):
    body = json.loads(body_of(traffic.prompts[index], CHAT, salt, index))
    return " ".join(message["content"] for message in body["messages"]).split()


def batch(*contents, **more):
    messages = [[{"role": "user", "content": content}] for content in contents]
    return [{"custom_id": "1", "body": {"model": "x", "messages": m, **more}} for m in messages]


def test_a_mix_keeps_its_means_however_rare_its_long_requests():
    traffic = read(sizes=["prompt_tokens=100:9999,100000:1", "output_tokens=10:3,50:1"])
    assert traffic.lengths == pytest.approx({"prompt_tokens": 109.99, "output_tokens": 20}, 1e-3)


def test_generated_prompts_have_their_length_and_differ_from_their_first_words():
    traffic = read(sizes=["prompt_tokens=40,41", "output_tokens=7"])
    first, second, again = (
        words_sent(traffic, 0),
        words_sent(traffic, 1),
        words_sent(traffic, 0, "b"),
    )
    assert len(first) == 40 - 8 and len({tuple(words[:3]) for words in (first, second, again)}) == 3
    assert len(set(WORDS)) == len(WORDS) and {len(word) for word in WORDS} == {4}
    body = json.loads(body_of(traffic.prompts[0], CHAT, "a", 0))
    assert (body["max_tokens"], body["ignore_eos"], body["model"]) == (7, True, "m")
    assert body["stream"] and body["stream_options"] == {"include_usage": True}


def test_a_trace_is_in_the_order_of_its_times_with_each_gap_before_its_row():
    trace = token_traffic.trace_of(settings_of(trace=saved("t.csv", "\ufeff" + AZURE)))
    assert [prompt[:2] for prompt in trace.prompts] == [(100, 10), (200, 20), (300, 30)]
    assert trace.gaps == pytest.approx([1.75, 0.5, 3])


def test_failed_rows_are_left_out_and_counted():
    traffic = read(trace=saved("t.csv", BURST_GPT))
    assert [prompt[:2] for prompt in traffic.prompts] == [(100, 10), (200, 20)]
    assert "1 row with no tokens" in traffic.caveats[0]
    assert token_traffic.trace_of(settings_of(trace="t.csv")).gaps[1] == 113


def test_prompts_share_just_the_blocks_that_the_trace_records():
    rows = [(0, 1100, [1, 2, 3]), (40, 1500, [1, 2, 4]), (95, 600, [5, 6])]
    lines = [
        {"timestamp": t, "input_length": n, "output_length": 5, "hash_ids": ids}
        for t, n, ids in rows
    ]
    with pytest.raises(UsageError, match=r"33% of the blocks in t\.jsonl .* --shared-prefixes"):
        read(trace=saved("t.jsonl", lines))
    traffic = read(trace="t.jsonl", **NEW)
    first, second, third = (words_sent(traffic, index) for index in range(3))
    assert [prompt.shared for prompt in traffic.prompts] == [1024, 1024, 0]
    next_pass = words_sent(traffic, 0, "a 1")
    assert first[:3] != next_pass[:3]
    alike = read(trace=saved("alike.jsonl", lines[:2]))  # Blocks that all prompts have last.
    assert words_sent(alike, 0)[:1016] == words_sent(alike, 0, "a 1")[:1016]
    assert first[:1016] == second[:1016] and first[1016:1019] != second[1016:1019]
    assert (len(second), third[:3] != first[:3] != words_sent(traffic, 0, "b")[:3]) == (1492, True)


def test_max_tokens_is_a_length_only_where_an_answer_cannot_end_sooner():
    with pytest.raises(UsageError, match="only a limit; add --sizes output_tokens=N"):
        read(inputs=saved("limit.jsonl", batch("Why?", max_tokens=4096)))
    for length, more in ((9, {"ignore_eos": True}), (1, {})):
        traffic = read(inputs=saved(f"{length}.jsonl", batch("Why?", max_tokens=length, **more)))
        assert traffic.lengths == {"output_tokens": length} and not traffic.caveats


def test_real_texts_keep_their_common_prefix_and_never_repeat():
    path = saved("b.jsonl", batch("Be brief. Why?", "Be brief. How?", max_tokens=9, temperature=0))
    traffic = read(inputs=path, sizes="output_tokens=9")
    first, second = words_sent(traffic, 0), words_sent(traffic, 1)
    later = words_sent(traffic, 0, "b")
    assert first[:2] == second[:2] == later[:2] == ["Be", "brief."] and first[2:5] != later[2:5]
    assert traffic.lengths == {"output_tokens": 9}
    assert json.loads(body_of(traffic.prompts[0], CHAT, "a", 0))["temperature"] == 0
    mixed = read(inputs=saved("t.txt", "Why?"), sizes="output_tokens=10,30")
    assert {prompt.output_tokens for prompt in mixed.prompts} == {10, 30}
    assert words_sent(mixed, 0) != words_sent(mixed, 1)


def test_a_document_that_only_two_prompts_share_is_read_again_in_each_pass():
    lines = "".join(f"Read this: text {n // 2} is long. Question {n}\n" for n in range(10))
    traffic = read(inputs=saved("t.txt", lines), sizes="output_tokens=9")
    assert {prompt.tag_at for prompt in traffic.prompts} == {len("Read this: text ")}
    assert words_sent(traffic, 0)[:-1] == words_sent(traffic, 1)[:-1]


def cached_words(traffic, index):
    first, later = (words_sent(traffic, index, salt) for salt in ("a 0", "a 1"))
    return next(n for n, pair in enumerate(zip(first, later, strict=True)) if len(set(pair)) > 1)


@pytest.mark.parametrize("sharers", [range(40), (3, 40, 90), (3, 4)])
def test_only_the_user_says_that_a_start_which_some_prompts_share_stays_cached(sharers):
    lines = [f"Hi. {'Obey these rules. ' * 20 * (n in sharers)}{WORDS[n]}?\n" for n in range(100)]
    given = {"inputs": saved("t.txt", "".join(lines)), "sizes": "output_tokens=9"}
    with pytest.raises(UsageError, match=f"{len(sharers)} prompts in t.txt .* --shared-prefixes"):
        read(**given)
    for told, words in (("cached", 61), ("new", 1)):
        traffic = read(**given, shared_prefixes=told)
        assert [cached_words(traffic, index) for index in (3, 99)] == [words, 1]


def test_a_shared_start_that_is_too_small_a_part_of_the_work_to_matter_needs_no_flag():
    lines = [f"{'Obey these rules. ' * 20 * (n < 2)}{WORDS[n] * 99}\n" for n in range(100)]
    traffic = read(inputs=saved("t.txt", "".join(lines)), sizes="output_tokens=9")
    assert cached_words(traffic, 0) == 0


@pytest.mark.parametrize(("sharers", "words"), [(100, 512 - 8), (99, 0)])
def test_a_traces_block_stays_cached_only_if_every_row_has_it_or_the_user_says_so(sharers, words):
    lengths = {"input_length": 600, "output_length": 5}
    rows = [{"timestamp": n, **lengths, "hash_ids": [n // sharers, 9 + n]} for n in range(100)]
    assert cached_words(read(trace=saved("t.jsonl", rows)), 0) == words
    assert cached_words(read(trace="t.jsonl", shared_prefixes="cached"), 0) == 512 - 8


def test_the_typical_request_finds_the_usual_prefix_cached_though_not_every_prompt_has_it():
    rules = ["Obey these rules. " * 20, "Mind your manners. " * 20]
    lines = [f"{rules[n % 2]}{' '.join(WORDS[n % 190 :][:9])} {n}?\n" for n in range(2000)]
    traffic = read(inputs=saved("t.txt", "".join(lines)), sizes="output_tokens=9", **NEW)
    assert traffic.typical().tag_at >= len(rules[0])
    lengths = {"input_length": 600, "output_length": 5}
    rows = [{"timestamp": n, **lengths, "hash_ids": [n % 2, 9 + n]} for n in range(100)]
    assert read(trace=saved("t.jsonl", rows)).typical()[2:5] == (501, (-1,), 501)


@pytest.mark.parametrize("kind", ["text", "image_url"])
def test_a_system_prompt_stays_cached_before_content_in_parts(kind):
    system = {"role": "system", "content": [{"type": "text", "text": "Obey these rules."}]}
    asked = ({"role": "user", "content": [{"type": kind, kind: word}]} for word in WORDS[:20])
    records = [{"messages": [system, question]} for question in asked]
    traffic = read(inputs=saved("f.jsonl", records), sizes="output_tokens=9")
    first, later = (json.loads(body_of(traffic.prompts[0], CHAT, s, 0))["messages"] for s in "ab")
    assert first[0] == later[0] == {"role": "system", "content": "Obey these rules."}
    assert first[1] != later[1]


def test_tools_that_differ_stay_cached_only_if_the_user_says_so():
    tools = [[{"type": "function", "function": {"name": word}}] for word in WORDS[:3]]
    records = [record for tool in tools for record in batch("Why?", tools=tool)]
    given = {"inputs": saved("f.jsonl", records), "sizes": "output_tokens=9"}
    with pytest.raises(UsageError, match="3 different sets of tools"):
        read(**given)
    for told in ("cached", "new"):
        prompt = read(**given, shared_prefixes=told).prompts[0]
        first, later = (json.loads(body_of(prompt, CHAT, salt, 0))["tools"] for salt in "ab")
        assert (first == later) == (told == "cached")


def test_a_conversation_is_read_again_in_each_pass_but_its_system_prompt_is_not():
    turns = [(user, turn) for turn in range(1, 6) for user in range(1, 4)]
    lines = [f"Be brief. {f'{user} asks. ' * turn}\n" for user, turn in turns]
    texts = read(inputs=saved("t.txt", "".join(lines)), sizes="output_tokens=9")
    assert {prompt.tag_at for prompt in texts.prompts} == {len("Be brief. ")}
    long = saved("long.txt", "".join(lines).replace("asks. ", "asks. " * 50))
    for told in ({}, {"shared_prefixes": "cached"}):
        assert cached_words(read(inputs=long, sizes="output_tokens=9", **told), -1) == 2
    rows = [
        {
            "timestamp": n,
            "input_length": 512 * (1 + turn) + 9,
            "output_length": 5,
            "hash_ids": [0, *range(10 * user, 10 * user + turn), 100 + n],
        }
        for n, (user, turn) in enumerate(turns)
    ]
    prompts = read(trace=saved("t.jsonl", rows), **NEW).prompts
    assert {block for prompt in prompts for block in prompt.blocks if block < 0} == {-1}


def test_a_repeated_line_is_another_prompt_and_a_recorded_answer_is_no_prompt():
    traffic = read(inputs=saved("t.txt", "Why is it so?\n" * 2), sizes="output_tokens=9")
    assert words_sent(traffic, 0)[:3] != words_sent(traffic, 1)[:3]
    system, answer = (
        {"role": "system", "content": "Be brief"},
        {"role": "assistant", "content": "So."},
    )
    records = [{"messages": [system, {"role": "user", "content": q}, answer]} for q in ("A?", "B?")]
    traffic = read(inputs=saved("f.jsonl", records))
    messages = json.loads(body_of(traffic.typical(), CHAT, "a", 0))["messages"]
    assert (messages[0], len(messages[1]["content"].split()), messages[2:]) == (system, 4, [])
    assert traffic.replies == ["So.", "So."]


def test_a_conversation_gives_its_first_question_and_the_length_of_its_answer():
    turns = [[("human", "Why?"), ("gpt", "x" * 40)], [("gpt", "Hello")], []]
    records = [{"conversations": [{"from": who, "value": said} for who, said in t]} for t in turns]
    traffic = read(inputs=saved("s.json", json.dumps(records)))
    assert words_sent(traffic, 0)[-1] == "Why?" and "2 conversations" in traffic.caveats[0]
    assert traffic.with_replies_counted(0.25).lengths == {"output_tokens": 10}


def chats_of_two_turns():
    def turns(topic):
        said = [f"Why {topic}?", "x" * 40, "And then? " * 50, "y" * 200]
        return [{"from": ("human", "gpt")[n % 2], "value": value} for n, value in enumerate(said)]

    return saved("s.json", json.dumps([{"conversations": turns(topic)} for topic in "ab"]))


def test_later_turns_are_not_left_out_of_a_capacity_unasked():
    with pytest.raises(UsageError, match=r"2 of 2 conversations .* --turns all .* --turns first"):
        read(inputs=chats_of_two_turns())
    explored = token_traffic.read(Settings(api="chat", inputs="s.json"))
    assert explored.missing_flags and "Only first questions" in explored.caveats[0]
    first = read(inputs="s.json", turns="first")
    assert (first.digest, first.caveats, first.missing_flags) == (explored.digest, [], [])


def test_every_turn_is_sent_with_its_history():
    traffic = read(inputs=chats_of_two_turns(), turns="all")
    assert traffic.with_replies_counted(0.25).lengths == {"output_tokens": 30}
    first, second = (json.loads(body_of(p, CHAT, "a", 0))["messages"] for p in traffic.prompts[:2])
    assert [message["role"] for message in second] == ["user", "assistant", "user"]
    assert second[0] == first[0] and second[1]["content"] == "x" * 40


def test_the_digest_covers_the_work():
    sizes = [["prompt_tokens=64", f"output_tokens={length}"] for length in (8, 8, 9)]
    first, same, other = (read(sizes=entries).digest for entries in sizes)
    assert first == same != other


@pytest.mark.parametrize(
    "typed, content, message",
    [
        ({}, "", "--sizes prompt_tokens=N --sizes output_tokens=N"),
        ({"sizes": "sequence_length=9"}, "", "takes prompt_tokens and output_tokens"),
        ({"inputs": "f.txt"}, "Why?", "add --sizes output_tokens=N"),
        ({"inputs": "f.txt", "sizes": "prompt_tokens=9"}, "Why?", "leave out prompt_tokens"),
        ({"inputs": "f.jsonl"}, batch("Why?"), "add --sizes output_tokens=N"),
        ({"inputs": "f.jsonl"}, batch("Why?", n=2), "several answers"),
        ({"inputs": "f.jsonl", "api": "completions"}, batch("Why?"), "give --api chat"),
        ({"inputs": "f.jsonl"}, '{"body": {}}\n{"body', "line 2 is not JSON"),
        ({"inputs": "f.json"}, "[1]", "holds no prompts"),
        ({"trace": "f.csv"}, "timestamp,tokens\n1,2\n", "headed ContextTokens"),
        ({"trace": "f.csv"}, "prompt_tokens,output_tokens\n9,2\n3,4\n", "timestamp"),
        ({"trace": "f.csv"}, AZURE.replace("200,", "-200,"), "line 4.*not a length"),
    ],
)
def test_what_is_missing_is_asked_for(typed, content, message):
    saved(typed.get("inputs") or typed.get("trace") or "unused", content)
    with pytest.raises(UsageError, match=message):
        read(**typed)

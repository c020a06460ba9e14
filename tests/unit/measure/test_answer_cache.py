"""Servers with and without a cache, as functions that say how long a body takes."""

import base64
import contextlib
import io
import itertools
import json
import math
import random
import re
import uuid
import zlib
from collections import Counter

import numpy as np
import pytest
import soundfile
from PIL import Image

from percore.artifacts.request_bodies import JSON, Body
from percore.measure.servers import answer_cache
from percore.measure.servers.address_inputs import AddressInputs
from percore.measure.servers.body_variants import ways_to_alter
from percore.measure.servers.delivery import UnlikeWork

PICTURE = bytes(range(100))


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def body_of(value):
    if isinstance(value, bytes):
        return Body(value, "image/png", "b.png")
    return Body(json.dumps(value).encode(), JSON, "b.json")


def server(key, size=10**6, evicts=True):
    """Return a server that takes 50 ms, or 1 ms for a `key` that it holds. None is a refusal."""
    held = []

    def seconds(body):
        name = key(json.loads(body.content) if body.media_type == JSON else body.content)
        if name is None:
            return math.nan
        was_held = name in held
        if evicts or (not was_held and len(held) < size):
            held[:] = [*(other for other in held if other != name), name][-size:]
        return 0.001 if was_held else 0.05

    return seconds


def text_in_english(value):
    return value["text"] if value["language"] == "English (US)" else None


@pytest.mark.parametrize(
    ("value", "key"),
    [
        ({"text": "hi", "language": "English (US)"}, text_in_english),
        ({"model": "m", "input": ["猫"]}, lambda v: v["input"] if v["model"] == "m" else None),
        ({"messages": [{"role": "user", "content": "a b c"}]}, lambda v: str(v)[:45]),
        ({"url": "http://a/b.jpg", "threshold": 0.5}, lambda v: v["url"]),
        ({"ids": [101, 7, 102]}, lambda v: v["ids"]),
        ({"user_id": 7, "top": 3}, lambda v: v["user_id"] if v["top"] == 3 else None),
        (
            {"shape": [1, 4], "x": [[0.0] * 4]},
            lambda v: v["x"] if v["shape"] == [1, 4] else None,
        ),
        ({"image": base64.b64encode(PICTURE).decode()}, lambda v: base64.b64decode(v["image"])),
        (PICTURE, lambda content: content),
        (PICTURE, lambda content: content[:100]),
    ],
)
def test_a_cache_is_found_whatever_it_is_keyed_by(value, key):
    assert answer_cache.cache_gain(server(key), [body_of(value)]) == pytest.approx(50)


def image_file(kind, mode="RGB", size=(64, 48)):
    file = io.BytesIO()
    Image.new(mode, size).save(file, kind)
    return file.getvalue()


def as_a_model_sees_it(file):
    image = Image.open(io.BytesIO(file)).convert("RGB")
    return image.resize((32, 32)).crop((4, 4, 28, 28)).tobytes()


@pytest.mark.parametrize("is_encoded", [False, True])
@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", "RGB"), ("PNG", "RGBA"), ("PNG", "L"), ("JPEG", "RGB"), ("WEBP", "RGB"), ("BMP", "L")],
)
def test_a_cache_that_is_keyed_by_pixels_is_found(kind, mode, is_encoded):
    file, key = image_file(kind, mode, (128, 96)), as_a_model_sees_it
    if is_encoded:
        file = {"image": base64.b64encode(file).decode()}
        key = lambda value: as_a_model_sees_it(base64.b64decode(value["image"]))  # noqa: E731
    assert answer_cache.cache_gain(server(key), [body_of(file)]) == pytest.approx(50)
    assert answer_cache.cache_gain(server(key, size=0, evicts=False), [body_of(file)]) == 1


def test_a_cache_that_is_keyed_by_the_samples_of_an_encoded_recording_is_found():
    timer = server(lambda value: base64.b64decode(value["audio"])[44:100])
    body = body_of({"audio": base64.b64encode(PICTURE).decode()})
    assert answer_cache.cache_gain(timer, [body]) == pytest.approx(50)


def sound_file(kind):
    file = io.BytesIO()
    soundfile.write(file, np.sin(np.arange(16_000) / 9) / 2, 16_000, format=kind)
    return file.getvalue()


def rows_of(content):
    header, *rows = content.decode().splitlines()
    return header == "age,weight" and [list(map(float, row.split(","))) for row in rows]


def decoded_image(value):
    return as_a_model_sees_it(base64.urlsafe_b64decode(value["image"] + "=="))


@pytest.mark.parametrize(
    ("value", "key"),
    [
        (sound_file("WAV"), lambda file: soundfile.read(io.BytesIO(file), 800)[0].tobytes()),
        (sound_file("FLAC"), lambda file: soundfile.read(io.BytesIO(file))[0].tobytes()),
        (b"age,weight\n31,70.5\n48,82.25\n", rows_of),
        ("Ça va très bien".encode(), bytes.decode),
        (image_file("PNG")[:-30] + bytes(30), lambda file: file),
        (image_file("JPEG"), lambda file: Image.open(io.BytesIO(file)).resize((8, 8)).tobytes()),
        ({"image": base64.encodebytes(image_file("JPEG")).decode()}, decoded_image),
        ({"image": base64.urlsafe_b64encode(image_file("JPEG")).decode()}, decoded_image),
        ({"length": 5.1, "width": 3.5}, lambda v: (round(v["length"], 2), round(v["width"], 2))),
        ({"q": "shoes", "mode": "semantic"}, lambda v: v["q"] if v["mode"] == "semantic" else None),
    ],
    ids="wav flac csv text damaged thumbnail wrapped url-safe rounded choice".split(),
)
def test_a_variant_is_still_valid_and_is_new_once_decoded(value, key):
    assert answer_cache.cache_gain(server(key), [body_of(value)]) == pytest.approx(50)
    assert answer_cache.cache_gain(server(key, size=0, evicts=False), [body_of(value)]) == 1


def test_a_cache_is_found_where_unknown_ids_get_a_quick_default():
    holds, users = server(lambda value: value["user"]), [f"U{n:04}" for n in range(1000)]
    bodies = [body_of({"user": user}) for user in users[:50]]

    def seconds(body):
        return holds(body) if json.loads(body.content)["user"] in users else 0.001

    assert answer_cache.cache_gain(seconds, bodies) == pytest.approx(50)


def test_a_key_in_a_body_is_never_altered():
    body = body_of({"api_key": "Zx81kQpLm02Vt7RrYw55AaBb", "text": "hi", "image_key": "a/b.jpg"})
    assert {way.name for way in ways_to_alter(body)} == {
        "values of 'text'",
        "values of 'image_key'",
    }


@pytest.mark.parametrize(
    ("name", "url", "is_input"),
    [
        ("url", "http://a/wiki/{}", False),
        ("url", "http://a/{}.jpg", True),
        ("image", "s3://{}", True),
    ],
)
def test_a_url_beside_a_longer_text_is_an_input_if_it_names_media(name, url, is_input):
    bodies = [body_of({"text": f"a long text, number {n}", name: url.format(n)}) for n in range(4)]
    assert any(way.is_url for way in ways_to_alter(bodies[0], bodies)) == is_input


def test_a_file_with_a_checksum_is_not_taken_to_have_no_cache():
    timer = server(lambda content: content[:100] if content.startswith(PICTURE) else None)
    with pytest.raises(UnlikeWork, match="refused the altered files"):
        answer_cache.cache_gain(timer, [body_of(PICTURE)])


def with_metadata(n):
    ids = {name: str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{name}{n}")) for name in ("a", "b", "c")}
    return {"text": f"shoes {n}", "timestamp": "2026-12-31T10:00:00Z", **ids}


def between_special_tokens(value):
    return value["ids"] if (value["ids"][0], value["ids"][-1]) == (101, 102) else None


def tensors_of_bert(n):
    rows = {"ids": [101, 2000 + n, 3000, 102], "mask": [1] * 4, "types": [0] * 4}
    return {"inputs": [{"name": name, "data": data} for name, data in rows.items()]}


def if_valid_for_bert(value):
    ids, mask, types = value["inputs"]
    return ids["data"] if ids["name"] == "ids" and max(mask["data"] + types["data"]) < 2 else None


def chat(n):
    turns = [("user", f"question number {n}"), *[("assistant", "an answer"), ("user", "more")] * n]
    return {"messages": [{"role": role, "content": words} for role, words in turns]}


def if_roles_are_known(value):
    return value if {turn["role"] for turn in value["messages"]} <= {"user", "assistant"} else None


@pytest.mark.parametrize("count", [2, 8])
@pytest.mark.parametrize(
    ("make", "key"),
    [
        (with_metadata, lambda v: v["text"] if re.fullmatch("[0-9a-f-]+", v["a"]) else None),
        (lambda n: {"ids": [101, 7000 + n, 102], "mask": [1, 1, 1]}, between_special_tokens),
        (lambda n: {"item": 1000 + n, "user": "same", "top_k": 5}, lambda v: v["item"]),
        (lambda n: {"url": f"http://a/{n}.jpg"}, lambda v: v["url"].partition("#")[0]),
        (tensors_of_bert, if_valid_for_bert),
        (chat, if_roles_are_known),
    ],
)
def test_the_input_is_found_among_the_other_fields(make, key, count):
    bodies = [body_of(make(n)) for n in range(count)]
    assert answer_cache.cache_gain(server(key), bodies) == pytest.approx(50)
    assert answer_cache.cache_gain(server(key, size=0, evicts=False), bodies) == 1


def gain_at_once(answer_of, bodies, may_refuse=False):
    """Test a server that takes 1 ms, and adds a serial number and an echo to its answers."""
    answers = []

    def seconds(body):
        answer = answer_of(value := json.loads(body.content))
        answers.append(json.dumps([answer, f"#{len(answers)}x", value]).encode())
        return math.nan if answer is None else 0.001

    bodies = [body_of(body) for body in bodies]
    return answer_cache.cache_gain(seconds, bodies, 1, may_refuse, lambda: answers[-1])


MAY_BE_KEYED = [
    lambda n: {"user_id": n, "top_k": 5},
    lambda n: {"sku": 1000 + n, "threshold": 0.5},
    lambda n: {"user": f"U{n:04}", "context": "the home page"},
    lambda n: {"user": 7 + n, "recent": [10 * n + 2, 10 * n + 3, 10 * n + 4]},
    lambda n: {"inputs": [{"name": "user", "shape": [1, 1], "data": [f"alice{n}"]}]},
    lambda n: {"item_ids": [10 * n + 2, 10 * n + 3, 10 * n + 4]},
    lambda n: {"age": 39 + n, "education": "Bachelors"},
]


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("make", MAY_BE_KEYED)
def test_made_up_ids_that_get_one_default_do_not_rule_out_a_cache(make, count):
    bodies = [make(n) for n in range(count)]
    with pytest.raises(UnlikeWork, match="cannot tell whether it caches"):
        gain_at_once(lambda value: "yours" if value in bodies else "popular", bodies)


def score(value):
    return f"score{zlib.crc32(str(value).encode())}"


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("default", ["popular", None])
@pytest.mark.parametrize("make", MAY_BE_KEYED[:-1])
def test_a_server_that_scores_the_ids_that_it_knows_has_no_cache(make, default, count):
    def answer_of(value):
        return default if re.search(r"\d{9}", str(value)) else score(value)

    assert gain_at_once(answer_of, [make(n) for n in range(count)]) == 1


def test_a_lone_body_of_a_number_and_a_word_may_be_a_setting_and_an_id():
    with pytest.raises(UnlikeWork, match="cannot tell whether it caches"):
        gain_at_once(score, [{"age": 39, "education": "Bachelors"}])


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("defaults", [5, 10**9])
@pytest.mark.parametrize("make", [*MAY_BE_KEYED, lambda n: {"user_id": str(uuid.UUID(int=3**n))}])
def test_a_default_that_depends_on_the_id_does_not_rule_out_a_cache(make, defaults, count):
    def answer_of(value):
        value = value | {key: "the home page" for key in value if key == "context"}
        return "yours" if value in bodies else score(zlib.crc32(str(value).encode()) % defaults)

    bodies = [make(n) for n in range(count)]
    with pytest.raises(UnlikeWork, match="cannot tell whether it caches"):
        gain_at_once(answer_of, bodies)


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize(
    "make",
    [
        with_metadata,
        chat,
        lambda n: {"q": f"shoes{n}", "user_id": n},
        lambda n: {"inputs": f"a few words, {n}", "top_k": 5},
        lambda n: {"input": f"hello{n}"},
        lambda n: {"length": 5.1 + n, "width": 3.5},
        lambda n: {"inputs": [{"name": "x", "datatype": "FP32", "data": [5.1 + n, 3.5, 1.4]}]},
        lambda n: {"amount": 9.5 + n, "age": 0.5, "score": 0.2, "country": "DE", "hour": n},
        lambda n: {"input_ids": [101, 2000 + n, 102]},
        lambda n: {"steps": 20 + n},
        lambda n: {"image": base64.b64encode(PICTURE * (n + 1)).decode(), "camera": "A7"},
    ],
)
def test_a_quick_classifier_may_give_altered_data_the_same_label(make, count):
    assert gain_at_once(lambda _: "positive", [make(n) for n in range(count)]) == 1


def customer(n):
    return {"age": 20 + n, "plan": "free", "country": "DE", "income": 9000.5 + 3000 * n}


def test_a_quick_classifier_of_a_table_has_no_cache_if_its_label_follows_a_column():
    bodies = [customer(n) for n in range(30)]
    assert gain_at_once(lambda value: value["income"] > 20_000, bodies) == 1
    with pytest.raises(UnlikeWork, match="cannot tell whether it caches"):
        gain_at_once(lambda _: True, bodies)


def test_a_number_that_the_answer_follows_does_not_stand_for_an_id():
    def answer_of(value):
        return ["yours" if value["user_id"] == 7 else "popular", value["income"] > 20_000]

    with pytest.raises(UnlikeWork, match="cannot tell whether it caches"):
        gain_at_once(answer_of, [customer(n) | {"user_id": 7} for n in range(30)])


@pytest.mark.parametrize("default", ["popular", None])
@pytest.mark.parametrize("name", ["user_id", "user", "/recommend/..."])
@pytest.mark.parametrize("setting", [{"count": 10}, {"page": 1000000}, {"diversity": 0.3}])
def test_a_setting_with_answers_of_its_own_does_not_stand_for_an_id(name, setting, default):
    def answer_of(value):
        known = "yours" if value[name] == "alice" else default
        return known and f"{known}{zlib.crc32(str([value[key] for key in setting]).encode())}"

    with pytest.raises(UnlikeWork, match=f"altered values of '{name}'"):
        gain_at_once(answer_of, [{name: "alice", **setting}])


def test_an_id_with_answers_of_its_own_stands_for_a_field_that_is_ignored():
    body = {"user_id": 7, "ui": "web"}
    assert gain_at_once(lambda value: f"for{max(0, value['user_id'])}", [body]) == 1


def test_a_search_that_finds_nothing_for_altered_words_does_not_rule_out_a_cache():
    with pytest.raises(UnlikeWork, match="cannot tell whether it caches"):
        gain_at_once(lambda value: ["item1"] if value["q"] == "laptop" else [], [{"q": "laptop"}])


def test_a_random_default_is_no_answer_of_its_own():
    def sample():
        return [f"item{n}" for n in random.sample(range(30), 10)]

    with pytest.raises(UnlikeWork, match="cannot tell whether it caches"):
        gain_at_once(lambda value: ["yours"] if value["user"] == 7 else sample(), [{"user": 7}])
    assert gain_at_once(lambda value: sample() if value["user"] > 0 else None, [{"user": 7}]) == 1


def test_a_cache_is_found_though_every_id_gets_the_same_label():
    timer, bodies = server(lambda value: value["user"]), [body_of({"user": 300})]
    assert answer_cache.cache_gain(timer, bodies, 1, False, lambda: b"yes") == pytest.approx(50)


def test_noise_in_a_quick_server_with_one_answer_is_not_taken_for_a_cache():
    bodies = [body_of({"user_id": 7})]
    for _ in range(100):
        with contextlib.suppress(UnlikeWork):
            noisy = lambda _: random.expovariate(1000)  # noqa: E731
            assert answer_cache.cache_gain(noisy, bodies, 1, False, lambda: b"popular") == 1


def test_a_cache_is_found_though_most_made_up_ids_get_the_default():
    holds, answers = server(lambda value: value["user"]), []

    def seconds(body):
        is_known = (user := json.loads(body.content)["user"]) % 3 == 0
        answers.append(f"for-{user}".encode() if is_known else b"popular")
        return holds(body) if is_known else 0.001

    gain = answer_cache.cache_gain(seconds, [body_of({"user": 300})], 1, False, lambda: answers[-1])
    assert gain == pytest.approx(50)


@pytest.mark.parametrize("words", ["a b", "", "?", "7", "bad"])
def test_the_shortest_texts_have_enough_variants(words):
    for _ in range(100):
        timer = server(lambda value: value["text"])
        assert answer_cache.cache_gain(timer, [body_of({"text": words})]) > 1


@pytest.mark.parametrize("name", ["user_id", "item"])
def test_a_cache_is_found_where_the_bodies_have_every_low_number(name):
    timer, bodies = server(lambda v: v[name]), [body_of({name: n}) for n in range(1000)]
    for body in bodies:
        timer(body)
    assert answer_cache.cache_gain(timer, bodies) == pytest.approx(50)


def test_bodies_with_every_number_that_a_server_knows_leave_it_untested():
    bodies = [body_of({"item": n, "trace": f"request {n}"}) for n in range(300)]
    with pytest.raises(UnlikeWork, match="refused the altered values of 'item'"):
        answer_cache.cache_gain(server(lambda v: v["item"] if v["item"] < 300 else None), bodies)


def test_a_lone_body_may_be_cached_by_a_number_of_any_name():
    body = body_of({"sku": 7, "client": "the shop's front page", "max_tokens": 4})
    assert answer_cache.cache_gain(server(lambda v: v["sku"]), [body]) == pytest.approx(50)
    assert all(json.loads(w.variant().content)["max_tokens"] == 4 for w in ways_to_alter(body))


@pytest.mark.parametrize(
    ("seen_ms", "new_ms", "busy_ms", "is_found"),
    [(50, 58, 50, True), (0.4, 1.2, 0.4, True), (80, 83, 1, True), (80, 83, 80, False)],
    ids=["a part of the work", "a quick model", "behind a long wait", "too little to matter"],
)
def test_a_cache_is_found_if_it_raises_the_peak_by_a_tenth(seen_ms, new_ms, busy_ms, is_found):
    holds = server(str)

    def seconds(body):
        return (seen_ms if holds(body) < 0.01 else new_ms) / 1e3 * random.gauss(1, 0.01)

    gain = answer_cache.cache_gain(seconds, [body_of({"text": "some words"})], busy_ms / 1e3)
    assert gain == pytest.approx(new_ms / seen_ms if is_found else 1, rel=0.02)


@pytest.mark.parametrize("every", [2, 3, 4, 10])
def test_a_server_that_fails_at_a_fixed_period_can_be_tested(every):
    numbers, bodies = itertools.count(), [body_of({"text": "some words"})]
    for _ in range(every):
        gain = answer_cache.cache_gain(
            lambda _: 0.02 if next(numbers) % every else math.nan, bodies
        )
        assert gain == 1


def test_new_requests_that_time_out_do_not_rule_out_a_cache():
    holds, body = server(str), body_of({"text": "some words"})
    holds(body)
    with pytest.raises(UnlikeWork, match="refused the altered"):
        answer_cache.cache_gain(lambda sent: 0.001 if holds(sent) < 0.01 else math.nan, [body])


@pytest.mark.parametrize(
    ("address", "has_body", "variant"),
    [
        ("/v1/embed?text=a+b%21&top_k=5", False, r"/v1/embed\?text=\w%20\w%21\w+&top_k=5"),
        ("/run?key=${KEY}&model=m&x=0.5", True, r"/run\?key=\$\{KEY}&model=m&x=0\.\d+"),
        ("/users/42/similar", True, r"/users/\d+/similar"),
        ("/api/v2/classify/cat.jpg?raw=true", False, r"/api/v2/classify/\w{3}\.\w{3}\?raw=true"),
        ("/users/alice/similar?k=3", False, r"/users/(\w{5}/similar|alice/\w{7})\?k=3"),
    ],
)
def test_only_the_inputs_of_an_address_are_altered(address, has_body, variant):
    inputs = AddressInputs(address, has_body)
    assert inputs.address_with(inputs.bodies[0]) == address
    altered = [inputs.address_with(way.variant()) for way in ways_to_alter(inputs.bodies[0])]
    assert altered and address not in altered
    assert all(re.fullmatch(variant, other) for other in altered)


@pytest.mark.parametrize(
    ("address", "has_body"), [("/", False), ("/v1/predict", False), ("/v2/m/resnet/infer", True)]
)
def test_an_address_may_have_no_input(address, has_body):
    assert not AddressInputs(address, has_body).bodies


def test_a_number_that_sets_the_work_is_no_key_of_a_cache():
    def seconds(body):
        return 0.01 * (1 + json.loads(body.content)["steps"])

    assert answer_cache.cache_gain(seconds, [body_of({"steps": n}) for n in (1, 2, 3)]) == 1


def test_a_cache_that_waits_for_a_second_use_is_found():
    uses = Counter()

    def seconds(body):
        uses[body.content] += 1
        return 0.001 if uses[body.content] > 2 else 0.05

    assert answer_cache.cache_gain(seconds, [body_of({"text": "hi"})]) == pytest.approx(50)


def test_a_full_cache_that_evicts_nothing_is_found():
    timer = server(lambda value: value["text"], size=30, evicts=False)
    bodies = [body_of({"text": f"text {n}"}) for n in range(90)]
    for body in bodies:
        timer(body)
    assert [round(answer_cache.cache_gain(timer, bodies)) for _ in range(20)] == [50] * 20


def test_variants_that_take_twice_the_work_are_no_cache():
    body = body_of({"text": "a few words"})
    assert answer_cache.cache_gain(lambda sent: 0.02 if sent == body else 0.04, [body]) == 1


@pytest.mark.parametrize("count", [1, 8])
def test_accepting_another_field_does_not_make_up_for_refusing_the_input(count):
    files, user = [f"photos/cat{n}.jpg" for n in range(count)], "a name that is the longer"
    timer = server(lambda value: value["file"] if value["file"] in files else None)
    with pytest.raises(UnlikeWork, match="refused the altered values of 'file'"):
        answer_cache.cache_gain(timer, [body_of({"file": file, "user": user}) for file in files])


def test_slow_first_calls_at_a_few_lengths_are_no_cache():
    timer = server(lambda value: (len(value["text"]), sum(map(ord, value["text"])) % 4))
    assert answer_cache.cache_gain(timer, [body_of({"text": "a few words"})]) == 1


def test_a_runtime_that_is_quicker_with_the_last_shape_again_has_no_cache():
    """OpenVINO takes a third longer over MiniLM if the length differs from the last call's."""
    shapes = [None]

    def seconds(body):
        shapes.append(sum(body.content) % 7)
        return 0.0044 if shapes[-1] == shapes[-2] else 0.0058

    bodies = [body_of({"text": "a few words"})]
    assert {answer_cache.cache_gain(seconds, bodies) for _ in range(50)} == {1}


def test_a_cache_of_the_last_answer_is_found():
    timer = server(str, size=1)
    assert answer_cache.cache_gain(timer, [body_of({"text": "hi"})]) == pytest.approx(50)


def test_a_latency_that_varies_widely_is_hardly_ever_taken_for_a_cache():
    bodies = [body_of({"text": "a few words"})]
    gains = {answer_cache.cache_gain(lambda _: random.expovariate(20), bodies) for _ in range(200)}
    assert gains == {1}


def test_a_server_that_refuses_every_variant_is_not_taken_to_have_no_cache():
    with pytest.raises(UnlikeWork, match="refused the altered values of 'text'"):
        answer_cache.cache_gain(server(lambda value: None), [body_of({"text": "hi"})])


@pytest.mark.parametrize(
    ("count", "cache", "is_too_many"),
    [
        (1, {"size": 1}, True),
        (12, {"size": 10, "evicts": False}, True),
        (2000, {}, True),
        (2000, {"size": 600}, True),
        (2000, {"size": 20}, False),
        (30, {"size": 1}, False),
    ],
)
def test_a_cache_matters_only_if_it_holds_many_of_the_bodies(count, cache, is_too_many):
    timer, bodies = server(str, **cache), [body_of({"text": f"text {n}"}) for n in range(count)]
    for body in bodies:
        timer(body)
    assert answer_cache.holds_too_many(timer, bodies, 50) == is_too_many


@pytest.mark.parametrize(("count", "is_too_many"), [(1, True), (2000, False)])
def test_stalls_neither_make_a_body_seem_held_nor_hide_that_it_is(count, is_too_many):
    timer, bodies = server(str, size=2), [body_of({"text": f"text {n}"}) for n in range(count)]

    def stalling(body):
        return timer(body) + 0.02 * (random.random() < 0.15)

    verdicts = {answer_cache.holds_too_many(stalling, bodies, 50) for _ in range(50)}
    assert verdicts == {is_too_many}


def test_a_variant_keeps_its_length_its_address_and_its_encoded_file():
    image = "data:image/png;base64," + base64.b64encode(image_file("PNG")).decode()
    value = {"image": image, "url": "http://a/b.jpg", "text": "some words"}
    file, url, words = (json.loads(way.variant().content) for way in ways_to_alter(body_of(value)))
    altered = Image.open(io.BytesIO(base64.b64decode(file["image"].partition(",")[2])))
    assert (altered.format, altered.size, bool(altered.getbbox())) == ("PNG", (64, 48), True)
    assert url["url"].startswith("http://a/b.jpg?")
    assert words["text"] != "some words" and list(map(len, words["text"].split())) == [4, 5]

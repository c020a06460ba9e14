import base64
import json

import pytest

from percore.artifacts.request_bodies import JSON, Body
from percore.measure.servers.answer_cache import variant_of


def variants(value):
    body = Body(json.dumps(value).encode(), JSON, "b.json")
    return [json.loads(variant_of(body).content) for _ in range(2)]


def test_every_text_is_new_from_its_start_and_names_are_kept():
    first, second = variants({"model": "org/name", "input": ["a b", "猫"], "top": 3})
    assert (first["model"], first["top"]) == ("org/name", 3)
    assert [text.partition(" ")[2] for text in first["input"]] == ["a b", "猫"]
    assert first["input"] != second["input"]


def test_a_lone_word_is_a_text():
    assert variants({"text": "happy"})[0]["text"].endswith(" happy")


def test_a_tensor_keeps_its_shape_and_its_kind_of_values():
    ids, features = list(range(30)), [5.1, 3.5]
    first, _ = variants({"shape": [1, 30], "ids": [ids], "features": features})
    assert first["shape"] == [1, 30] and sorted(first["ids"][0]) == ids != first["ids"][0]
    assert features != first["features"] == pytest.approx(features, rel=0.002)


@pytest.mark.parametrize("prefix", ["", "data:image/png;base64,"])
def test_an_encoded_file_still_begins_with_itself(prefix):
    picture = bytes(range(100))
    first, second = variants({"image": prefix + base64.b64encode(picture).decode()})
    assert first != second and first["image"].startswith(prefix)
    assert base64.b64decode(first["image"].removeprefix(prefix)).startswith(picture)

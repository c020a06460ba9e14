"""Result files that are damaged, or from a later release."""

import json
from pathlib import Path

import pytest

import percore
from support.running import DATA, invoke


def test_unknown_fields_and_codes_are_kept():
    data = json.loads((DATA / "format-1.json").read_text())
    data["cases"][0].update(novelty=1, findings=[{"code": "new", "message": "Something new."}])
    Path("r.json").write_text(json.dumps(data))
    assert percore.load_result("r.json").cases[0].novelty == 1
    assert "Something new." in invoke("report", "r.json").stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"schema_version": 1, "ca', "cut short"),
        ("[]", "not a percore result"),
        ('{"schema_version": 99}', "upgrade percore"),
        ('{"schema_version": 1, "cases": [{}]}', r"damaged at cases\.0\.model"),
    ],
)
def test_a_bad_result_file_gets_the_cause(content, cause):
    Path("r.json").write_text(content)
    with pytest.raises(percore.UsageError, match=cause):
        percore.load_result("r.json")


def test_a_function_that_is_taken_for_a_result_gets_the_prefix_that_it_lacks():
    assert "write call: or torch:" in invoke("compare", "a.py:f", "b.py:f", status=2).stderr

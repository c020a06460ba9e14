"""Settings from flags, experiment files and Python."""

import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import percore
from percore import registry
from percore.cases import expansion
from percore.cases.machine import Machine
from percore.host import cpu
from percore.settings import toml_file
from percore.settings.table import Settings, parse


@pytest.mark.parametrize(
    ("name", "forms", "value"),
    [
        ("duration", ["1500ms", "1.5 s", 1.5, "0.025m"], 1.5),
        ("margin", ["2%", "2", 2, 0.02], 0.02),
        ("margin", ["1%", "1", 1, 0.01], 0.01),
        ("layout", ["2x1,1x2", ["2X1", "1 x 2"], "2x1, 1x2, 2x1,"], ["2x1", "1x2"]),
        ("batch", ["1,8", [1, 8], ("1", "8")], [1, 8]),
        ("warmup", [5, "5"], "5"),
        ("warmup", ["2s", "2000ms", 2.0], "2s"),
        ("slice", ["off", False], 0),
        ("shape", ["x=1x8", {"x": [1, 8]}, {"x": "1x8"}], {"x": [1, 8]}),
        (
            "option",
            ["a.b=on,off", ["a.b=on", "a.b=off"], {"a": {"b": [True, False]}}],
            {"a.b": ["on", "off"]},
        ),
    ],
)
def test_flags_toml_and_python_agree(name, forms, value):
    assert [parse({name: form})[name] for form in forms] == [value] * len(forms)


anything = st.recursive(
    st.text() | st.text("0123456789.,x=%-ems ") | st.integers() | st.floats() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@given(anything)
def test_no_value_crashes_a_parser(value):
    for kind in (registry.measuring(name).settings_type for name in registry.MEASURING):
        for name in kind.offered():
            with contextlib.suppress(percore.UsageError):
                assert name in parse({name: value}, kind)


def test_lists_multiply_into_cases():
    given = {"models": "resnet50", "layout": "1x1,2x1", "batch": "1,2,3", "oversubscribe": True}
    settings = Settings(**parse({**given, "option": "onnxruntime.spin=on,off"}))
    specs = expansion.expand(settings, Machine(cpu.discover(), inventory=None))
    parts = [part for spec in specs for part in spec.parts]
    distinct = {(part.placement.layout, part.batch, part.options["spin"]) for part in parts}
    assert len(distinct) == len(specs) == 12


TOML = """Models = ["a.onnx", "resnet50", "call:w.py:f"]
per-core = 1
no_solo = true
duration = "2s"
[option]
onnxruntime.spin = "off"
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_experiment_file_is_read_as_saved_and_flags_override_it(encoding):
    Path("sub").mkdir()
    Path("sub/e.toml").write_bytes(TOML.replace("\n", "\r\n").encode(encoding))
    assert toml_file.parsed({"models": ["sub/e.toml"], "iterations": 5}, Settings) == {
        "models": ["sub/a.onnx", "resnet50", "call:sub/w.py:f"],
        "per_core": [1],
        "solo": False,
        "iterations": 5,
        "option": {"onnxruntime.spin": ["off"]},
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('models = ["resnet50"]\n\nbatchs = 1', "line 3: unknown setting 'batchs'; did you mean"),
        ('models = ["resnet50"]\nduration = 3s', "line 2"),
        ("batch = 1", "names no model"),
        pytest.param("models = " + "[" * 5000, "too deeply", id="lists"),
        pytest.param("option" + ".a" * 2000 + " = 1", "too deeply", id="keys"),
        pytest.param("batch = " + "9" * 5000, "not valid TOML", id="digits"),
    ],
)
def test_a_bad_experiment_file_gets_the_line_and_the_cause(content, cause):
    Path("e.toml").write_text(content)
    with pytest.raises(percore.UsageError, match=cause):
        percore.run("e.toml")

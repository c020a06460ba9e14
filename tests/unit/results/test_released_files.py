"""The result files that a release saved still open, with the same figures."""

import json
from pathlib import Path

import pytest

import percore
from percore import registry
from percore.reports.sections.setup import layout_in_words
from percore.results.files import save_result
from support.running import DATA

RELEASED = sorted([*DATA.glob("*.json"), *DATA.glob("stand-ins/*.json")])
STORED = sorted([*DATA.glob("format-*.json"), *DATA.glob("stand-ins/*.json")])


def differences(stored, now, path=""):
    """Where a stored value is not as it was. One that was null may be known by now."""
    if isinstance(stored, dict):
        return [d for key in stored for d in differences(stored[key], now[key], f"{path}.{key}")]
    if isinstance(stored, list) and len(stored) == len(now):
        pairs = enumerate(zip(stored, now, strict=True))
        return [d for index, pair in pairs for d in differences(*pair, f"{path}.{index}")]
    is_same = now == (pytest.approx(stored) if isinstance(stored, float) else stored)
    return [] if is_same or stored is None else [f"{path}: {stored!r} became {now!r}"]


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_stored_trials_give_the_stored_figures_findings_and_standings(path):
    stored, result = json.loads(path.read_text()), percore.load_result(path)
    for case in result.cases:
        case.throughput = case.efficiency = case.latency_ms = case.relative = case.standing = None
        case.placement, case.speedup, case.findings, case.warnings = None, None, [], []
    command, settings = registry.measuring(result.kind), result.settings
    result = command.analyse(result, settings["margin"], adaptive=not settings["trials"])
    if result.kind == "load":  # Its open loop has added to the time of a round since.
        stored["cases"][1]["to_decide"]["seconds"] = None
    assert differences(stored["cases"], json.loads(result.model_dump_json())["cases"]) == []


@pytest.mark.parametrize("path", sorted(DATA.glob("release-2-*.json")), ids=lambda path: path.stem)
def test_a_file_of_the_second_release_opens_whole_and_is_reported(path):
    stored, result = json.loads(path.read_text()), percore.load_result(path)
    assert differences(stored, json.loads(result.model_dump_json())) == []
    percore.report(path, "report.md")
    case = result.cases[0]
    named = case.model if result.kind == "ops" else layout_in_words(case)
    assert named and named in Path("report.md").read_text()


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_released_file_opens_whole(path):
    save_result(percore.load_result(path), "again.json")

    def kept(before, after):
        if isinstance(before, dict):
            return all(kept(value, after[key]) for key, value in before.items())
        if isinstance(before, list):
            return all(kept(*pair) for pair in zip(before, after, strict=True))
        return before == after

    assert kept(json.loads(path.read_text()), json.loads(Path("again.json").read_text()))


@pytest.mark.parametrize(
    ("files", "kinds"),
    [
        ("format-1*.json", {"run", "load", "diagnose", "ops"}),
        ("release-2-*.json", {"run", "load", "diagnose", "ops", "tune", "compare", "deploy"}),
    ],
)
def test_a_file_of_each_kind_is_kept_from_each_release(files, kinds):
    assert {percore.load_result(path).kind for path in DATA.glob(files)} == kinds

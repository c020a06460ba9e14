"""Report files, from real results of each kind."""

import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from random import Random

import jsonschema
import numpy as np
import openpyxl
import pytest
from PIL import Image

import percore
from percore import registry
from percore.reports.charts import curves
from percore.reports.charts.shapes import Bar, Bars, Plot, Series
from percore.reports.formats import png, spreadsheets
from percore.results.figures import Latency
from percore.results.models import Capacity, Point
from percore.settings.table import parse
from support import reporting, results
from support.reporting import FIRST_RELEASE, NASTY, csv_rows, nasty
from support.running import DATA, ROOT, invoke

ENDINGS = (".html", ".md", ".png", ".csv", ".xlsx", ".trace.json")


def repeating(result):
    return shlex.join(["percore", *registry.measuring(result.kind).words_to_repeat(result)])


def test_every_kind_of_result_in_every_format():
    for index, subject in enumerate([*FIRST_RELEASE, FIRST_RELEASE]):
        written = percore.report(subject, *(f"{index}{ending}" for ending in ENDINGS))
        assert all(map(os.path.getsize, written)) and len(written) > len(ENDINGS)
        assert Path(f"{index}.png").read_bytes().startswith(b"\x89PNG")
        assert "**" in Path(f"{index}.md").read_text().splitlines()[0], "the verdict is first"
    with pytest.raises(percore.UsageError, match=r"0\.html exists"):
        percore.report(FIRST_RELEASE[0], "new.md", "0.html")
    assert not Path("new.md").exists()


@pytest.mark.parametrize("path", FIRST_RELEASE, ids=lambda path: path.stem)
def test_a_chart_that_is_sent_alone_says_where_it_was_measured(path):
    result = percore.load_result(path)
    chart = reporting.headline({"r.json": result})
    assert f"{result.host.cpu}, 2 CPUs, on {result.created[:10]}" in chart.note
    if result.kind == "run":
        assert "ONNX Runtime, fp32, batch 1; inputs: input 1x3x224x224" in chart.note


def test_the_chart_of_a_load_marks_the_answer_and_has_whiskers():
    result = percore.load_result(DATA / "format-1-load.json")
    point = next(point for point in result.cases[0].curve if point.measured)
    point.latency_intervals_ms, point.settle_s = {95: (30, None)}, None
    chart = reporting.headline({"r.json": result})
    assert [label for series in chart.series for label in series.labels] == ["63.3/s predicted"]
    assert [whisker for series in chart.series for whisker in series.whiskers] == [
        (point.rate, 30, None)
    ]
    assert "lies under its line" in chart.note
    point.outcomes = {result.cases[0].capacity[0].target: "passed"}
    [whisker] = (
        whisker for s in reporting.headline({"r": result}).series for whisker in s.whiskers
    )
    assert whisker == (point.rate, 30, 60)


def test_the_chart_of_a_load_marks_every_answer_that_the_words_give():
    def loaded(rate, confirmed, queue=None):
        capacity = Capacity(
            target="p99 9 ms", percentile=99, limit_ms=9, rate=rate, confirmed=confirmed
        )
        curve = [Point(rate=rate, measured=False, requests=1, latency_ms=Latency(p99=5))]
        return results.case(100, id=str(rate), capacity=[capacity], curve=curve, queue=queue)

    hopeful = [loaded(90 + number, False) for number in range(7)]
    [chart] = curves.latency_against_rate([*hopeful, loaded(50, True), loaded(30, True, "own")])
    marks = [label for series in chart.series for label in series.labels]
    assert marks == ["50.0/s proven", "30.0/s proven"]


def test_a_proven_rate_is_charted_as_a_floor():
    proof = Capacity(target="p99 9 ms", percentile=99, limit_ms=9, rate=50, confirmed=True)
    names = {"a.json": "a", "b.json": "b", "c.json": "b"}
    chart = reporting.headline(
        {file: results.result(n, results.case(100, capacity=[proof])) for file, n in names.items()}
    )
    bars = [(bar.value_text, bar.high) for bar in chart.bars]
    assert bars == [("50.00 or more (proven)", None)] * 2


def test_users_text_stays_text():
    percore.report(nasty(), *(f"r{ending}" for ending in ENDINGS))
    unfenced = "".join(Path("r.md").read_text().split("```")[::2])
    assert "<img" not in Path("r.html").read_text() + unfenced
    assert not any("\x1b" in Path(f"r{end}").read_text() for end in (".html", ".md", ".csv"))
    assert csv_rows("r.csv")[0]["model"].startswith("'=1+1 <img")
    cells = [cell for sheet in openpyxl.load_workbook("r.xlsx") for row in sheet for cell in row]
    assert {cell.data_type for cell in cells if str(cell.value).startswith("=")} == {"s"}
    assert spreadsheets.csv_file([{"a": "x;=1", "b": -1.0}]) == b"a,b\r\nx;'=1,-1.0\r\n"


def pixels(chart):
    """Return the chart's PNG as rows of red, green and blue, from 0 to 255."""
    return np.asarray(Image.open(io.BytesIO(png.render(chart))).convert("RGB"), int)


def blue_pixels(chart):
    """Return the rows and the columns of the pixels that have the first series' colour."""
    return (pixels(chart) == (0x00, 0x72, 0xB2)).all(axis=-1).nonzero()


def test_a_png_draws_bars_to_scale():
    def length(value):
        bars = [Bar("a", [value], ""), Bar("b", [100], "", muted=True)]
        _, columns = blue_pixels(Bars("title", "unit", bars))
        return columns.max() - columns.min()

    assert length(25) == pytest.approx(length(100) / 4, abs=2)


def test_a_png_cuts_a_line_at_the_top_of_its_plot():
    def top_of_line(last_y):
        series = Series("a", [[(0, 0), (1, 100), (2, last_y)]])
        line_rows, columns = blue_pixels(Plot("title", "x", "y", [series], y_limit=100))
        return line_rows[columns > 100].min()  # The legend's key is to the left of this.

    assert top_of_line(1000) == pytest.approx(top_of_line(100), abs=2)


@pytest.mark.parametrize("title", ["title", NASTY, "</text>&", "\uffff\ud800\0", "模型"])
def test_a_png_has_its_title_whatever_the_characters(title):
    assert pixels(Bars(title, "", [])).min() < 100
    assert pixels(Bars("", "", [])).min() == 255


def test_a_png_says_that_there_is_no_chart():
    assert pixels(None).min() < 100


def test_drawing_libraries_are_imported_only_to_draw():
    code = "import sys, percore.cli, percore.reports.report_files; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jinja2", "resvg_py", "ttf_opensans"} & set(modules)


def test_the_coefficient_of_variation():
    percore.report(results.result("t", results.case(0, rates=[90, 100, 110])), "r.csv")
    assert float(csv_rows("r.csv")[0]["cv_percent"]) == pytest.approx(10)


def test_the_command_on_the_page_gives_the_same_settings():
    given = {"layout": "2x1,1x2", "slice": "off", "no_solo": True, "margin": "0.5%", "warmup": "2s"}
    given |= {"option": "onnxruntime.spin=on,off", "models": "resnet50", "oversubscribe": True}
    given |= {"shape": "input=1x3x64x64", "instance_type": "a 'b' $c", "duration": "90s"}
    line = repeating(percore.Result(settings=parse(given)))
    assert line == (
        "percore run resnet50 --layout 2x1,1x2 --oversubscribe --option onnxruntime.spin=on,off "
        "--shape input=1x3x64x64 --duration 90s --warmup 2s --margin 0.5% --slice off --no-solo "
        "--instance-type " + shlex.quote("a 'b' $c")
    )


def test_the_published_schema_admits_real_files():
    schema = json.loads((ROOT / "docs/result.schema.json").read_text())
    for path in FIRST_RELEASE:
        jsonschema.validate(json.loads(path.read_text()), schema)


@pytest.mark.parametrize("path", FIRST_RELEASE, ids=lambda path: path.stem)
def test_a_damaged_file_is_reported_or_refused(path):
    random, text, crashes = Random(0), path.read_text(), []
    for _ in range(int(os.environ.get("DAMAGES", 40))):
        data = owner = json.loads(text)
        trail = []
        while True:
            keys = list(owner) if isinstance(owner, dict) else list(range(len(owner)))
            trail.append(
                key := "cases" if owner is data and random.random() < 0.7 else random.choice(keys)
            )
            if not (owner[key] and isinstance(owner[key], dict | list) and random.random() < 0.9):
                break
            owner = owner[key]
        owner[key] = random.choice([None, 0, -1, 1e300, "x", [], {}])
        Path("r.json").write_text(json.dumps(data))
        try:
            percore.report("r.json", "r.html", "r.csv", "r.trace.json", overwrite=True)
            percore.diagnose("r.json")
            percore.compare("r.json", path)
            percore.plan("r.json", target=5)
        except percore.UsageError:
            pass
        except Exception as error:
            crashes.append(f"{trail} = {owner[key]!r}: {error!r}")
    assert not crashes, "\n".join(crashes)


def test_plan_and_compare_write_pages():
    invoke("plan", FIRST_RELEASE[-1], "--target=100", "--report=p.png")
    with pytest.raises(percore.UsageError, match="--json"):
        percore.report(percore.compare(FIRST_RELEASE[-1], FIRST_RELEASE[-1]), "c.csv")
    assert Path("p.png").stat().st_size


def test_a_result_prints_briefly_and_as_a_table_in_a_notebook():
    result = results.result("t", results.case(100, model="<b>.onnx"))
    assert str(result) == "<Result of run, complete: 1 case>\n  <Case <b>.onnx 2x1: 100.0 items/s>"
    assert "<td>&lt;b&gt;.onnx</td><td>2x1</td>" in result._repr_html_()

"""One chart as a PNG file, rendered from the same SVG as the page has."""

from __future__ import annotations

import re
from dataclasses import replace

from percore.reports.charts.shapes import Bars, Chart
from percore.reports.formats.templates import render_template

_MOST_BARS = 40


def render(chart: Chart | None) -> bytes:
    """Return a picture of the chart with its title and note, or one that says there is no chart."""
    import resvg_py
    import ttf_opensans

    chart = chart or Bars("Nothing was measured that a chart could show", "", [])
    if isinstance(chart, Bars) and len(chart.bars) > _MOST_BARS:
        note = f"{chart.note} Only the first {_MOST_BARS} of {len(chart.bars)} are drawn."
        chart = replace(chart, bars=chart.bars[:_MOST_BARS], note=note)
    svg = render_template("picture.svg", chart=chart)
    return resvg_py.svg_to_bytes(
        re.sub("[\ufffe\uffff]", "\ufffd", svg),  # XML does not allow these two characters.
        style_sheet=_without_variables(render_template("charts.css")),
        background="white",
        zoom=1.5,
        # A container may have no fonts of its own.
        font_dirs=[str(ttf_opensans.TTF_BIN_FOLDER)],
        font_family="Open Sans",
    )


def _without_variables(css: str) -> str:
    """Replace each CSS variable by its value, because resvg does not support variables."""
    values = dict(re.findall(r"(--[\w-]+): (#\w+)", css))
    return re.sub(r"var\((--[\w-]+)\)", lambda match: values[match[1]], css)

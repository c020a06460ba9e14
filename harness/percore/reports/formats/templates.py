"""Loads the templates in `page/`: the HTML page, which fetches nothing, and the PNG's SVG."""

from __future__ import annotations

import textwrap
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from percore import text
from percore.reports.charts.shapes import Axis, Series

if TYPE_CHECKING:
    from jinja2 import Environment


def render_template(name: str, **values: object) -> str:
    """Return a template filled with the values, whose text is escaped."""
    return _environment().get_template(name).render(values)


@cache
def _environment() -> Environment:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.globals.update(kind=lambda block: type(block).__name__, path=_path, wrap=_wrap)
    return environment


def _printable(value: object) -> object:
    """Spell out the control characters in plain text. Markup, a subclass of str, is left alone."""
    return text.printable(value) if type(value) is str and not value.isprintable() else value


def _wrap(words: str, columns: int, most_lines: int = 2) -> list[str]:
    return textwrap.wrap(text.printable(words), columns, max_lines=most_lines, placeholder="...")


def _path(series: Series, x: Axis, y: Axis, size: tuple[int, int], dots: bool = False) -> str:
    """Return the SVG path of a series' lines or dots, in a box of the given width and height.

    A dot is a stroke of no length, whose round cap stays round however the plot is stretched.
    """
    width, height = size
    steps = []
    for segment in series.segments:
        for index, (x_value, y_value) in enumerate(segment):
            across = width * x.percent(x_value) / 100
            down = height * (1 - y.percent(y_value) / 100)
            steps.append(f"{'M' if dots or index == 0 else 'L'}{across:.4g} {down:.4g}")
            if dots or len(segment) == 1:
                steps.append("h0")
    return "".join(steps)

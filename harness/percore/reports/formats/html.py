"""One HTML page that needs nothing else: no script, no font, no request."""

from __future__ import annotations

from percore.reports.formats.templates import render_template
from percore.reports.report import Page


def render(page: Page) -> str:
    """Return the page as an HTML document, with its styles and charts inside it."""
    return render_template("page.html", page=page)

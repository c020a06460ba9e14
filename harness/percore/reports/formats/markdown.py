"""Markdown, as GitHub and GitLab render it."""

from __future__ import annotations

import re

from percore import text
from percore.reports.document import Block, Heading, Log, Page, Paragraph


def render(page: Page) -> str:
    """Return the page's answers, text and tables as Markdown. Its charts are left out."""
    lines = [
        (f"{_escaped(about)}: " if about else "") + f"**{_escaped(answer)}**"
        for about, answer in page.answers
    ]
    lines += [_block(block) for block in page.body if isinstance(block, Block)]
    return "\n\n".join(lines) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"## {_escaped(block.text)}"
    if isinstance(block, Paragraph):
        return f"**{_escaped(block.text)}**" if block.style == "answer" else _escaped(block.text)
    if isinstance(block, Log):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
        return f"{fence}text\n{text.printable(block.text)}\n{fence}"
    rule = [":--" if i < block.names else "--:" for i in range(len(block.header))]
    header, *rows = ([_escaped(cell) for cell in row] for row in [block.header, *block.rows])
    table = "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
    title = block.title and f"### {_escaped(block.title)}"
    return "\n\n".join(filter(None, [title, table, _escaped(block.note)]))


def _escaped(plain: str) -> str:
    plain = text.printable(plain).replace("\n", " ").strip()
    plain = plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|~$#@!]|:(?=//)|^[-+=](?=.)", r"\\\g<0>", plain)

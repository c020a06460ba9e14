"""The README of a deployed folder."""

from __future__ import annotations

import json
from pathlib import Path

from percore import text
from percore.capacity.host_slowdowns import current_peak
from percore.commands.deploy import client
from percore.commands.deploy.setup import DeployedSetup
from percore.reports.document import Block, Heading, Log, Page, Paragraph, Table
from percore.reports.formats import markdown
from percore.reports.sections.setup import setup_of
from percore.results.models import Case


def expected_rate(case: Case) -> str:
    """Say what a case was measured to serve."""
    peak = current_peak(case)
    assert peak
    line = f"{text.number(peak.mean, 3)} {case.unit} at its peak"
    for capacity in case.capacity:
        if capacity.rate:
            figure = "at least" if capacity.confirmed else "a predicted"
            line += f", and {figure} {text.number(capacity.rate, 3)} within {capacity.target}"
    return line


def write(setup: DeployedSetup, folder: Path, start: str, is_litserve: bool) -> None:
    """Write how to start the server, what to expect of it, and how to call it."""
    case, host = setup.case, setup.result.host
    machine = host.instance_type or f"{host.cpu} with {text.counted(host.online_cpus or 0, 'CPU')}"
    rows = [
        [str(index), place.core, text.ranges(map(setup.cpus.index, place.cpus)), str(place.threads)]
        for index, place in enumerate(setup.places)
    ]
    blocks: list[Block] = [
        Paragraph(f"This folder serves {setup.name}: {setup_of(case, setup.result)}."),
        Paragraph(
            f"On {machine}, percore measured {expected_rate(case)}. That was without a server, "
            "which takes some CPU too. Its compiled files suit only that kind of machine."
        ),
        Heading("Start it"),
        Log(start),
        Paragraph(f"It listens on {setup.host}, port {setup.port}."),
        *(Paragraph(note) for note in setup.notes),
        *(_how_to_call(setup, folder) if is_litserve else []),
        Heading("Workers"),
        Paragraph(f"It needs {len(setup.cpus)} CPUs, counted from 0 among those that it is given."),
        Table(["worker", "core", "CPUs", "threads"], rows, 3),
    ]
    page = markdown.render(Page("", [], [*blocks]))
    (folder / "README.md").write_text(f"# {setup.name}\n\n{page}", encoding="utf-8")


def _how_to_call(setup: DeployedSetup, folder: Path) -> list[Block]:
    commands = []
    for model in setup.models:
        file, url = f"request-{model.name}.json", f"http://localhost:{setup.port}{model.path}"
        (folder / file).write_text(json.dumps(client.example(model)) + "\n")
        commands.append(f"curl {url} -H 'Content-Type: application/json' -d @{file}")
    return [
        Heading("Call it"),
        Log("\n".join(commands)),
        Paragraph(
            "A request has one item or more along the batch axis. An input is nested lists; or, "
            "which is far quicker for large arrays, an object with its dtype, its shape and its "
            "bytes as base64. The outputs come back in the same form. In lists, values that are "
            'not finite are written "NaN", "Infinity" and "-Infinity".'
        ),
    ]

"""The README of a deployed folder."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

from percore import text
from percore.capacity.host_slowdowns import current_peak
from percore.commands.deploy import traffic
from percore.commands.deploy.served_model import ServedModel
from percore.commands.deploy.setup import DeployedSetup
from percore.reports.document import Block, Heading, Log, Page, Paragraph, Table
from percore.reports.formats import markdown
from percore.reports.sections.setup import setup_of
from percore.results.models import Case
from percore_workers.deployed import manifest
from percore_workers.deployed.manifest import Manifest, ModelEntry
from percore_workers.deployed.processors import TOKENIZER


def expected_rate(case: Case) -> str:
    """Say what a case was measured to serve."""
    peak = current_peak(case)
    assert peak
    line = f"{text.number(peak.mean, 3)} {case.unit} at its peak"
    for capacity in case.capacity:
        if capacity.rate:
            figure = "at least" if capacity.confirmed else "a predicted"
            within = "with" if capacity.attainment else "within"
            line += f", and {figure} {text.number(capacity.rate, 3)} {within} {capacity.target}"
    if case.agreement:
        line += f", with answers that agree {case.agreement.value:.1%} with the original model's"
    return line


def write(setup: DeployedSetup, folder: Path, start: str, is_ours: bool) -> None:
    """Write how to start the server, what to expect of it, and how to call it."""
    case, host = setup.case, setup.result.host
    machine = host.instance_type or f"{host.cpu} with {text.counted(host.online_cpus or 0, 'CPU')}"
    rows = [
        [
            str(index),
            ", ".join(place.devices) or place.core,
            text.ranges(map(setup.cpus.index, place.cpus)),
            str(place.threads),
        ]
        for index, place in enumerate(setup.places)
    ]
    blocks: list[Block] = [
        Paragraph(f"This folder serves {setup.name}: {setup_of(case, setup.result)}."),
        Paragraph(
            f"On {machine}, percore measured {expected_rate(case)}. That was without a server, "
            "so send it no more than the operating rate that `percore plan` gives for it. The "
            "compiled files in this folder suit only that kind of machine."
        ),
        Heading("Start it"),
        Log(start),
        Paragraph(
            f"It was measured on Python {setup.python_version}. It listens on {setup.host}, "
            f"port {setup.port}."
        ),
        *(Paragraph(note) for note in setup.notes),
        *(_how_to_use(setup, folder) if is_ours else []),
        Heading("Workers"),
        Paragraph(f"It needs {len(setup.cpus)} CPUs, counted from 0 among those that it is given."),
        Table(["worker", "core", "CPUs", "threads"], rows, 3),
    ]
    page = markdown.render(Page("", [], [*blocks]))
    (folder / "README.md").write_text(f"# {setup.name}\n\n{page}", encoding="utf-8")


def _how_to_use(setup: DeployedSetup, folder: Path) -> list[Block]:
    deployment = manifest.read(str(folder))
    blocks: list[Block] = [Heading("Call it")]
    for model, entry in zip(setup.models, deployment["models"], strict=True):
        for lead, command in _examples(setup, model, entry, folder):
            blocks += [Paragraph(lead), Log(command)]
    return [
        *blocks,
        Paragraph(
            "A request of arrays has one item or more along the batch axis. An array is nested "
            "lists; or, which is far quicker for large ones, an object with its dtype, its shape "
            "and its bytes as base64. The outputs come back in the same form."
        ),
        Paragraph("To take or to give anything else, edit the two functions in handler.py."),
        Heading("Limits"),
        Table(["limit", "beyond it"], _limits(deployment), 2),
        Paragraph(f"To change a limit on waiting, bodies or items, edit {manifest.FILE}."),
        Heading("Watch it"),
        Paragraph(
            "GET /health gives 200 while it can answer, and GET /metrics is for Prometheus. Errors "
            "go to stderr. SIGTERM stops it once the requests in flight are answered."
        ),
    ]


def _examples(
    setup: DeployedSetup, model: ServedModel, entry: ModelEntry, folder: Path
) -> list[tuple[str, str]]:
    """Return a sentence and a command for each way to call a model, with the measured one first."""
    origin, processing = f"http://localhost:{setup.port}", entry["processing"]

    def curl(path: str, body: str) -> str:
        return f"curl {origin}{path} -H 'Content-Type: application/json' -d {shlex.quote(body)}"

    file = f"request-{model.name}.json"
    (folder / file).write_text(json.dumps(traffic.example(model)) + "\n")
    what = "its inputs as arrays" if model.part.task.inputs else "a request"
    arrays = [(f"Send {model.name} {what}:", curl(model.path, f"@{file}"))]
    if not processing:
        return arrays
    if processing["takes"] != "text":
        name = "photo.jpg" if processing["takes"] == "image" else "speech.wav"
        command = f"curl {origin}{model.path} --data-binary @{name}"
        return [(f"Send {model.name} an {processing['takes']} file:", command), *arrays]
    query, answer = "What is the capital of France?", "Paris is the capital of France."
    named = {"model": model.name} if setup.models[1:] else {}
    body: dict[str, str] = {"text": query}
    lead = f'Send {model.name} a text or a list of them, with any second texts as "text_pair":'
    others = []
    if manifest.RERANK in entry["routes"]:
        body["text_pair"] = answer
        ranking = json.dumps({**named, "query": query, "texts": ["Cats purr.", answer]})
        others = [("Or rank some texts for a query:", curl(manifest.RERANK, ranking))]
    if manifest.EMBEDDINGS in entry["routes"]:
        code = (
            f'client = openai.OpenAI(base_url="{origin}/v1", api_key="unused")\n'
            f'client.embeddings.create(model="{model.name}", input=["{query}"])'
        )
        others = [("Or use OpenAI's Python client:", f"import openai\n{code}")]
    return [(lead, curl(model.path, json.dumps(body))), *others, *arrays]


def _limits(deployment: Manifest) -> list[list[str]]:
    limits = deployment["limits"]
    rows = [
        [f"Waiting {limits['queue_s'] * 1e3:,.0f} ms for a worker", "429 or 503"],
        [f"A body of {limits['body_bytes']:,} bytes", "413"],
    ]
    for model in deployment["models"]:
        name, processing = model["name"], model["processing"]
        rows.append([f"{model['most_items']} items in a request for {name}", "413"])
        if processing and processing["takes"] == "text":
            tokenizer = json.loads(Path(processing["folder"], TOKENIZER).read_bytes())
            tokens = tokenizer["truncation"]["max_length"]
            rows.append([f"A text of {tokens:,} tokens for {name}", "It is truncated."])
        for length in model["requests"]["lengths"] if model["requests"] else []:
            if length["most"]:
                rows.append([f"A {length['name']} of {length['most']:,} for {name}", "400"])
    return rows

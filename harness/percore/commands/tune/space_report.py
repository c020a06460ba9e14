"""What a dry run says about the set-ups that a search would choose among."""

from __future__ import annotations

from collections.abc import Iterable

from percore.cases.specs import PartSpec
from percore.reports.document import Block, Paragraph, Table
from percore.reports.sections.setup import runtime_name, spelt_layout


def describe(specs: list[PartSpec]) -> list[Block]:
    """Return a row for each backend, and then the options that vary."""
    header = ["runtime", "layouts", "LNC", "types", "batch", "calls in flight", "buckets"]
    rows = [
        _backend_row([spec for spec in specs if spec.backend.name == backend])
        for backend in dict.fromkeys(spec.backend.name for spec in specs)
    ]
    table = Table([*header, "set-ups"], rows, len(header))
    return [table.without_empty_columns(), *_layout_key(specs[0]), *_options(specs)]


def _backend_row(specs: list[PartSpec]) -> list[str]:
    """Return the values that one backend's set-ups have, and their number."""
    batches = sorted({spec.batch or 1 for spec in specs})
    streams = sorted({spec.streams for spec in specs})
    return [
        runtime_name(specs[0].backend.name),
        _distinct(spec.placement.layout for spec in specs),
        _distinct(spec.placement.lnc for spec in specs),
        _distinct(spec.dtype for spec in specs),
        f"{batches[0]} to {batches[-1]}" if len(batches) > 4 else _distinct(batches),
        _distinct(streams) if streams != [1] else "",
        _distinct(spec.bucketing for spec in specs),
        f"{len(specs):,}",
    ]


def _layout_key(spec: PartSpec) -> list[Block]:
    """Explain the table's layouts by one example."""
    typed = spec.placement.layout
    words = spelt_layout(typed, spec.placement.accelerated, bool(spec.source.server))
    return [Paragraph(f"The layout {typed} is {words}.", "aside")] if words else []


def _options(specs: list[PartSpec]) -> list[Block]:
    """Return a line for each option that the search varies, with its values and its meaning."""
    tried: dict[tuple[str, str], dict[str, None]] = {}
    for spec in specs:
        for key, value in spec.options.items():
            meaning = "" if spec.source.server else f": {spec.backend.about.options[key].help}"
            tried.setdefault((f"{spec.backend.name}.{key}", meaning), {})[value] = None
    return [
        Paragraph(f"It tries {name}={','.join(values)}{meaning}.", "aside")
        for (name, meaning), values in tried.items()
        if len(values) > 1
    ]


def _distinct(values: Iterable[object]) -> str:
    return ", ".join(str(value) for value in dict.fromkeys(values) if value)

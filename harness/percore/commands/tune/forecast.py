"""What to say before a search begins, and in a dry run."""

from __future__ import annotations

from collections.abc import Iterable

from percore import text
from percore.commands.tune.case_builder import compile_budget_s
from percore.commands.tune.report import left_out
from percore.commands.tune.search import planned
from percore.commands.tune.settings import TuneSettings
from percore.commands.tune.space import Space
from percore.reports.document import Block, Heading, Paragraph, Table
from percore.reports.sections import run
from percore.results.models import Result, Search


def intention(search: Search, settings: TuneSettings, space: Space) -> str:
    """Say how large the space is, and the most time and compiles that the search will take."""
    screening, budget = planned(settings, space)
    line = f"{text.counted(search.space, 'set-up')} to choose from, in "
    if (least_s := budget.least_s(screening, 0)) > settings.budget:
        line += f"about {text.duration(least_s)} of measuring (the least, although over --budget)"
    else:
        line += f"at most {text.duration(settings.budget)} of measuring"
    if not search.artifacts:
        return f"{line}."
    compiles = f"up to {text.counted(search.planned_compiles, 'compile')}"
    if search.planned_compiles < search.artifacts:
        compiles += f" (of the {search.artifacts:,} that trying all would take)"
    within = text.duration(compile_budget_s(settings, space))
    return f"{line}, and {compiles} within a --compile-budget of {within}."


def describe(result: Result, settings: TuneSettings, space: Space) -> list[Block]:
    """List what a search would choose among, by backend."""
    assert result.search
    specs = [spec for spec, own in zip(space.specs, space.candidates, strict=True) if own.choosable]
    rows = []
    for backend in dict.fromkeys(spec.backend.name for spec in specs):
        own = [spec for spec in specs if spec.backend.name == backend]
        batches = sorted({spec.batch or 1 for spec in own})
        rows.append(
            [
                backend,
                _each(spec.placement.layout for spec in own),
                _each(spec.placement.lnc for spec in own),
                _each(spec.dtype for spec in own),
                f"{batches[0]} to {batches[-1]}" if len(batches) > 4 else _each(batches),
                _each(spec.streams for spec in own),
                _each(spec.bucketing for spec in own),
                _each(key for spec in own for key in spec.changed_options),
                f"{len(own):,}",
            ]
        )
    header = [
        "backend",
        "layouts",
        "LNC",
        "types",
        "batch",
        "streams",
        "buckets",
        "options",
        "set-ups",
    ]
    [default, *_] = result.cases
    return [
        Paragraph(run.host_line(result.host), "aside", detail=True),
        Heading(default.model),
        Paragraph(run.setup_line([default]), "aside"),
        Table(header, rows, 8).without_empty_columns(),
        Paragraph(f"The default to compare with is {default.label}.", "aside"),
        *left_out(result.search),
        *(Paragraph(caveat, "warning") for caveat in default.caveats),
        Paragraph(intention(result.search, settings, space), "answer"),
    ]


def _each(values: Iterable[object]) -> str:
    return ", ".join(str(value) for value in dict.fromkeys(values) if value)

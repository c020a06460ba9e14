"""What to say before a search begins, and in a dry run."""

from __future__ import annotations

from collections.abc import Iterable

from percore import text
from percore.cases.specs import PartSpec
from percore.commands.tune.budget_split import Budget
from percore.commands.tune.report import left_out
from percore.reports.document import Block, Heading, Paragraph, Table
from percore.reports.sections import run
from percore.results.models import Result, Search


def intention(search: Search, budget: Budget, least_s: float) -> str:
    """Say how large the space is, and the most time and compiles that the search will take."""
    line = f"{text.counted(search.space, 'set-up')} to choose from, in "
    if least_s > budget.measuring_s:
        line += f"about {text.duration(least_s)} of measuring (the least, although over --budget)"
    else:
        line += f"at most {text.duration(budget.measuring_s)} of measuring"
    if not search.artifacts:
        return f"{line}."
    compiles = f"up to {text.counted(search.planned_compiles, 'compile')}"
    if search.planned_compiles < search.artifacts:
        compiles += f" (of the {search.artifacts:,} that trying all would take)"
    within = text.duration(budget.compiling_s)
    return f"{line}, and {compiles} within a --compile-budget of {within}."


def describe(result: Result, specs: list[PartSpec]) -> list[Block]:
    """List the set-ups that a search would choose among, by backend."""
    assert result.search
    header = ["backend", "layouts", "LNC", "types", "batch", "streams", "buckets", "options"]
    rows = [
        _row([spec for spec in specs if spec.backend.name == backend])
        for backend in dict.fromkeys(spec.backend.name for spec in specs)
    ]
    default = result.cases[0]
    return [
        Paragraph(run.host_line(result.host), "aside", detail=True),
        Heading(default.model),
        Paragraph(run.setup_line([default]), "aside"),
        Table([*header, "set-ups"], rows, len(header)).without_empty_columns(),
        Paragraph(f"The default to compare with is {default.label}.", "aside"),
        *left_out(result.search),
        *(Paragraph(caveat, "warning") for caveat in default.caveats),
    ]


def _row(specs: list[PartSpec]) -> list[str]:
    """Return the values that one backend's set-ups have, and their number."""
    batches = sorted({spec.batch or 1 for spec in specs})
    return [
        specs[0].backend.name,
        _distinct(spec.placement.layout for spec in specs),
        _distinct(spec.placement.lnc for spec in specs),
        _distinct(spec.dtype for spec in specs),
        f"{batches[0]} to {batches[-1]}" if len(batches) > 4 else _distinct(batches),
        _distinct(spec.streams for spec in specs),
        _distinct(spec.bucketing for spec in specs),
        _distinct(key for spec in specs for key in spec.changed_options),
        f"{len(specs):,}",
    ]


def _distinct(values: Iterable[object]) -> str:
    return ", ".join(str(value) for value in dict.fromkeys(values) if value)

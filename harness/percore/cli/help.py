"""Lays out `--help`: the commands by the user's question, and the flags by their subject."""

from __future__ import annotations

from typing import Any

from typer.core import TyperCommand, TyperGroup

_QUESTIONS = {
    "How many instances should I order?": ("plan",),
    "Which set-up is fastest?": ("tune", "run", "ops"),
    "How much can it serve, and how do I serve it?": ("load", "deploy"),
    "Why is it slow, or did my change slow it?": ("diagnose", "compare"),
    "Is this machine fit for measuring?": ("doctor", "check-hardware"),
}
_SUBJECTS = {
    "Demand": "target traffic items-per-request rate arrivals arrivals-unit",
    "Latency target": "p99 p95 p90 p50 ttft tpot attainment",
    "Prices": "price prices price-period region spot-share",
    "Room to spare": "headroom spares zones start-time",
    "Output": "save out report json overwrite resume verbose dry-run keep-samples nvtx "
    "instance-type",
    "The model and its inputs": "inputs sizes shape value batch-axis random-weights together "
    "per-request side-by-side same-model model python",
    "Your own server": "request api trace shared-prefixes turns served-model form path ready "
    "header skip-cache-check",
    "Set-ups to measure": "backend layout batch dtype min-agreement option cores partial lnc "
    "per-core streams oversubscribe buckets batching max-wait queue compiler-args recompile",
    "Time and precision": "budget compile-budget quick duration iterations warmup trials margin "
    "slice solo seed timeout",
    "Checking the model's outputs": "check reference skip-output",
    "If a file is ambiguous": "traffic-unit traffic-column traffic-sum traffic-gaps "
    "traffic-bursts date-order "
    "decimal-mark",
    "On a Ray cluster": "ray node send node-timeout",
}
_MOST_IN_ONE_LIST = 25


class CommandsByQuestion(TyperGroup):
    """Lists each command under the question that it answers."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write the questions, and then the commands that answer none of them."""
        rows = {name: (f"{name:14}", command.short_help) for name, command in self.commands.items()}
        for question, names in _QUESTIONS.items():
            formatter.write(f"\n{question}\n")
            with formatter.indentation():
                formatter.write_dl([rows.pop(name) for name in names if name in rows] or [("", "")])
        with formatter.section("Other commands"):
            formatter.write_dl(list(rows.values()))


class FlagsBySubject(TyperCommand):
    """A command whose help groups a long list of flags."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the command's own arguments and flags, and then the others by their subjects."""
        records = {param.opts[0]: param.get_help_record(ctx) for param in self.get_params(ctx)}
        if len(records) <= _MOST_IN_ONE_LIST:
            return super().format_options(ctx, formatter)
        sections = {
            subject: [records.pop(f"--{name}", None) for name in names.split()]
            for subject, names in _SUBJECTS.items()
        }
        for title, rows in {"Arguments and options": [*records.values()], **sections}.items():
            if any(rows):
                with formatter.section(title):
                    formatter.write_dl(list(filter(None, rows)))

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """End a measuring command's help with the forms of MODEL and every backend's keys."""
        if not any(param.name == "option" for param in self.params):
            return
        from percore.cases.backends import option_help
        from percore_workers.sources import EXAMPLES

        takes_models = any("MODEL" in (param.metavar or "") for param in self.params)
        sections = {
            "MODEL is one of": EXAMPLES if takes_models else [],
            "Keys of --option (and their defaults)": option_help(),
        }
        for title, lines in sections.items():
            if lines:
                formatter.write(f"\n{title}:\n" + "".join(f"  {line}\n" for line in lines))

"""What `doctor` prints."""

from __future__ import annotations

from percore import text
from percore.commands.doctor.command import Checkup
from percore.reports.document import Block, Paragraph, Table
from percore.reports.sections import next_steps
from percore.reports.sections.preamble import host_line


def describe(checkup: Checkup) -> list[Block]:
    """Return the cores, the backends and the warnings, for a terminal."""
    host = checkup.host
    shape = [
        text.counted(host.physical_cores or 0, "physical core"),
        text.counted(host.numa_nodes or 0, "NUMA node"),
        text.counted(host.l3_domains or 0, "L3 domain"),
    ]
    rows = []
    for backend in checkup.backends:
        if backend.available:
            details = [f"{name} {version}" for name, version in backend.versions.items()]
            details += [f"not on {kind}: {why}" for kind, why in backend.cannot_use.items()]
            rows.append([backend.name, "ready", ", ".join(details)])
        else:
            fix = f"; {backend.install}" if backend.install else ""
            rows.append([backend.name, "missing", f"{backend.problem}{fix}"])
    pythons = dict.fromkeys(backend.python for backend in checkup.backends if backend.python)
    verdict = "Nothing was found that would spoil a measurement."
    if checkup.warnings:
        verdict = (
            f"The {text.counted(len(checkup.warnings), 'warning')} above may spoil a measurement."
        )
    return [
        Paragraph(host_line(host)),
        Paragraph(f"Cores: cpu:{text.ranges(host.usable_cpus)} ({', '.join(shape)})"),
        Paragraph(f"Accelerators: {', '.join(_accelerators(checkup.cores)) or 'none'}"),
        Paragraph(f"Default layouts: {', '.join(checkup.layouts)}"),
        Paragraph(f"Workers' interpreter: {', '.join(pythons)}"),
        Paragraph(f"Cache: {checkup.cache}"),
        Paragraph(f"Sensors: {', '.join(checkup.sensors) or 'none'}"),
        Paragraph(f"Sensors that need root: {'; '.join(checkup.sensors_needing_root) or 'none'}"),
        Table(["backend", "state", "details"], rows, 3),
        *(Paragraph(warning, "warning") for warning in checkup.warnings),
        Paragraph(verdict, "answer"),
        *next_steps.step("to search for the best set-up of a model", "tune", "MODEL"),
    ]


def _accelerators(cores: list[str]) -> list[str]:
    pairs = [core.split(":") for core in cores if not core.startswith("cpu")]
    return [
        f"{family}:{text.ranges(int(n) for kind, n in pairs if kind == family)}"
        for family in dict(pairs)
    ]

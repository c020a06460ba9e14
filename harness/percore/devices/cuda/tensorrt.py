"""What GPUs and DLAs have in common when TensorRT runs them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from percore.artifacts.prepared import PreparedPart
from percore.cases.specs import PartSpec
from percore.devices.accelerator import Accelerator
from percore.devices.family import Experiment
from percore.host.outcome import Outcome, agreement
from percore.host.places import Place, index_of
from percore.host.tools import run_tool


class NvidiaAccelerator(Accelerator):
    """A family whose cores TensorRT can run on."""

    def vendor_checks(self, part: PreparedPart, place: Place, rate: float) -> dict[str, Outcome]:
        """Compare a worker's calls per second with what `trtexec` gets from the same engine."""
        if part.spec.backend.name != "tensorrt":
            return {}
        engine = os.path.join(part.task_for(place).artifact or "", "model.engine")
        command = ["trtexec", f"--loadEngine={engine}", "--duration=2"]
        if place.family == "dla":
            command.append(f"--useDLACore={index_of(place.core)}")
        newer = int(part.runtime.versions["tensorrt"].partition(".")[0]) >= 11
        command.append("--noCudaGraph" if newer else "--noDataTransfers")
        answer = run_tool(command, ["/usr/src/tensorrt/bin"], **place.environment)
        if not answer:
            outcome = Outcome(status="skipped", detail="it is not installed, or did not answer")
        elif match := re.search(r"Throughput: ([\d.]+) qps", answer.stdout):
            # It keeps two calls in flight, which can double the rate of a model this small.
            outcome = agreement(rate, float(match[1]), least=0.5)
        else:
            outcome = Outcome(status="failed", detail=(answer.stderr or answer.stdout)[-500:])
        return {"trtexec": outcome}


def with_option(spec: PartSpec, name: str, key: str, value: str) -> Iterator[Experiment]:
    """Yield the experiment that sets one of TensorRT's options, unless the case has it already."""
    if spec.backend.name == "tensorrt" and spec.options[key] != value:
        yield Experiment(name, options={key: value})


def as_threads(spec: PartSpec, details: dict[str, Any]) -> Iterator[Experiment]:
    """Yield the experiment that makes a case's processes the threads of one CUDA context."""
    places = spec.placement.places
    if len(places) > 1 and spec.streams == 1:
        merged = replace(places[0], cpus=sorted({cpu for place in places for cpu in place.cpus}))
        yield Experiment(
            "as threads in one context", [merged], streams=len(places), details=details
        )

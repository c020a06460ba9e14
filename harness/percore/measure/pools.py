"""Chooses the kind of pool that runs a case."""

from __future__ import annotations

from percore.artifacts.prepared import PreparedCase
from percore.host.process import Child
from percore.measure.generating_pool import GeneratingPool
from percore.measure.measurement import Measurement
from percore.measure.resident_workers import ResidentPool
from percore.measure.servers.server_pool import ServerPool
from percore.measure.worker_pool import WorkerPool


def new_pool(
    run: Measurement, prepared: PreparedCase, spare: dict[str, Child] | None = None
) -> WorkerPool:
    """Return a pool of a case's workers, which has not been started."""
    if run.residents and ResidentPool.suits(prepared):
        return ResidentPool(prepared, run.settings, run.progress, run.sampler, run.residents)
    kind = WorkerPool
    if prepared.parts[0].spec.source.server:
        kind = GeneratingPool if run.settings.generates else ServerPool
    return kind(prepared, run.settings, run.progress, run.sampler, spare)

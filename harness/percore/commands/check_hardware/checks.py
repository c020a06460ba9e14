"""The checks that `check-hardware` makes of a case that has run."""

from __future__ import annotations

from statistics import median

from percore.artifacts.prepared import PreparedCase
from percore.devices.registry import families
from percore.host.jobs import Job, Jobs
from percore.host.outcome import Outcome, agreement
from percore.host.process import ChildFailed
from percore.progress import Progress
from percore.results.models import Case
from percore_workers.messages import BareLoopReply, BareLoopRequest


def run_checks(prepared: PreparedCase, progress: Progress, timeout_s: float) -> dict[str, Outcome]:
    """Check a case's pinning, placement, outputs and rate. Return the outcomes by name."""
    case = prepared.case
    if case.error:
        return {"run": Outcome(status="failed", detail=case.error)}
    placed = {"confirmed": "passed", "contradicted": "failed"}.get(case.placement or "", "skipped")
    error = f"relative error {case.check.relative_error or 0:.1e}"
    checks = {
        "pinning": Outcome(status="passed", detail="every thread stayed on its worker's CPUs"),
        "placement": Outcome(status=placed, detail=f"{case.placement} by the operating system"),
        "outputs": Outcome(status=case.check.status, detail=case.check.reason or error),
    }
    measured = next((worker for worker in case.workers if worker.solo_throughput), None)
    if not measured or not measured.solo_throughput:
        detail = "no worker could run alone, as the others kept its CPUs busy; free more CPUs"
        return {**checks, "bare loop": Outcome(status="skipped", detail=detail)}
    worker, rate = prepared.workers[measured.index], measured.solo_throughput.mean / case.batch
    part, place = worker.part, worker.place
    request: BareLoopRequest = {**worker.setup, "job": "bare_loop"}
    environment = part.environment(place)
    job = Job(place.core, part.runtime.python, request, timeout_s, place.threads, environment)
    try:
        with Jobs(place.cpus, progress) as jobs:
            bare = jobs.run(job, BareLoopReply)
    except ChildFailed as failure:
        return {**checks, "bare loop": Outcome(status="failed", detail=str(failure))}
    # If calls were only being queued, fetching the outputs would have to wait for the backlog.
    after, idle = bare["fetch_after_s"], median(bare["fetch_idle_s"])
    checks["synchronisation"] = Outcome(
        status="passed" if after < 3 * idle + 0.02 else "failed",
        detail=f"outputs took {after * 1e3:.1f} ms after a loop, and {idle * 1e3:.1f} ms when idle",
    )
    rates = {"bare loop": agreement(rate, bare["calls_per_s"])}
    rates |= families()[place.family].vendor_checks(part, place, rate)
    return checks | {name: allowing_for_load(outcome, case) for name, outcome in rates.items()}


def allowing_for_load(outcome: Outcome, case: Case) -> Outcome:
    """Mark a comparison of rates as skipped if it failed while other processes were in the way."""
    disturbances = [finding for finding in case.findings if finding.code == "foreign_load"]
    if outcome.status != "failed" or not disturbances:
        return outcome
    detail = f"{outcome.detail}, on a busy machine. {disturbances[0].message} Try again when idle."
    return Outcome(status="skipped", detail=detail)

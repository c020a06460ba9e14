"""Causes in percore's own client, which sends a server its requests."""

from __future__ import annotations

from percore.analysis.findings.evidence import Evidence, finding
from percore.analysis.servers import NOTICEABLE, client_share, is_client_bound
from percore.results.models import Finding


def client_bound(evidence: Evidence) -> Finding | None:
    """Report a client that could not fill the copies, which then seem to scale badly."""
    if not (is_client_bound(evidence.case) and evidence.lossy):
        return None
    return finding(
        "client_bound",
        "percore's client could send no faster, so the copies were not kept busy. The loss is the "
        "client's, and not the server's.",
        "Leave the client more CPUs, by giving the copies fewer with --cores.",
        evidence.loss,
    )


def client_load(evidence: Evidence) -> Finding | None:
    """Report a client that took CPU time which the copies would have used."""
    case = evidence.case
    if is_client_bound(case) or case.accelerated or not evidence.lossy:
        return None
    cpus = len({cpu for worker in case.workers for cpu in worker.cpus})
    taken = client_share(case) * cpus
    # A copy that went solo left the client the other copies' CPUs. Idle copies lose nothing.
    wanted = (evidence.usage("cpu", "solo") or 0) * len(case.workers)
    loss = min(evidence.loss, 1 - (cpus - taken) / wanted) if wanted else 0
    if taken / cpus > evidence.loss / 2:  # Copies that wait for a busy client look as if locked.
        loss = min(evidence.loss, taken / cpus)
    if min(taken / cpus, loss) < NOTICEABLE:
        return None
    return finding(
        "client_load",
        f"percore's client shared the copies' CPUs, and took {taken / cpus:.0%} of their time.",
        "Leave it a CPU with --cores. Clients on other machines will not cost this.",
        loss,
        client_cpus=taken,
    )


RULES = (client_bound, client_load)

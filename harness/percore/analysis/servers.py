"""What a server's trials show besides its rate: its failures, and the cost of the client."""

from __future__ import annotations

from collections import Counter
from statistics import fmean

from percore import text
from percore.results.models import Case, ClientUse, Trial

NOTICEABLE = 0.03  # Taking this share of the server's CPUs is worth saying.
_CROWDING = 0.5  # With over this share, the peak says more of the client than of the server.


def failed_share(trials: list[Trial]) -> float | None:
    """Return the share of some trials' requests that failed, or None if they sent none."""
    sent = sum(trial.requests or 0 for trial in trials)
    return sum(sum(trial.failures.values()) for trial in trials) / sent if sent else None


def client_cpus_shared(case: Case) -> float:
    """Return how many of the server's CPUs the client took, on average."""
    return fmean(use.cpu for use in uses) if (uses := _sharing(case)) else 0.0


def client_share(case: Case) -> float:
    """Return the share of the server's CPU time that it lost to the client.

    What the client used is a loss only as far as the server was waiting for a CPU.
    """
    shares = [
        min(use.cpu, use.cpu if use.server_waiting is None else use.server_waiting)
        / use.shared_cpus
        for use in _sharing(case)
    ]
    return fmean(shares) if shares else 0.0


def _sharing(case: Case) -> list[ClientUse]:
    return [trial.client for trial in case.trials if trial.client and trial.client.shared_cpus]


def is_client_bound(case: Case) -> bool:
    """Return whether the client could send no faster, so that a case's peak is only a floor."""
    saturated = any(trial.client and trial.client.saturated for trial in case.trials)
    cpus = max((use.shared_cpus for use in _sharing(case)), default=0)
    return saturated or client_cpus_shared(case) > _CROWDING * cpus


def is_lower_bound(case: Case) -> bool:
    """Return whether the server's rates would be higher with the client on another machine."""
    return is_client_bound(case) or client_share(case) > NOTICEABLE


def at_least(case: Case) -> str:
    """Return the words that go before a case's rate if that is only a bound, or else nothing."""
    return "at least " if is_lower_bound(case) else ""


def gain_without(share_taken: float) -> float:
    """Return how many times as fast a server would be, if it had lost no CPU time."""
    return 1 / (1 - min(share_taken, 0.99))


def may_overtake(case: Case, leader: Case) -> bool:
    """Return whether a case may be behind the leader only because the client held it back more."""
    ours, theirs = client_share(case), client_share(leader)
    relative = case.relative.mean if case.relative else 0
    is_hidden = ours > theirs + NOTICEABLE and relative * gain_without(ours) > gain_without(theirs)
    return is_hidden or is_client_bound(case)


def warnings(case: Case) -> list[str]:
    """Return a sentence on any failed requests, and on a client that lowered the rate."""
    sentences = []
    if case.failed_share:
        failures = sum((Counter(trial.failures) for trial in case.trials), Counter[str]())
        causes = text.listed([name for name, _ in failures.most_common()])
        share = text.number(100 * case.failed_share, 2)
        sentences.append(
            f"At peak load, {share}% of the requests failed ({causes}), and are not in the rate."
        )
    if (taken := client_share(case)) > NOTICEABLE:
        sentences.append(
            f"No CPU was spare for percore's client, which took {taken:.0%} of the server's CPU "
            "time. With clients on other machines, the rate may be about "
            f"{gain_without(taken):.2f}x as high."
        )
    return sentences

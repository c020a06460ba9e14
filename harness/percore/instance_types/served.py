"""What sets the result of a user's own server, or of a URL, apart from that of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from percore.results.models import Case, Result
from percore.settings.table import GENERATING
from percore_workers.http.log import BUSY


def is_users_server(case: Case) -> bool:
    """Return whether a case's MODEL is a server's command or a URL."""
    return case.backend == "server"


def items_per_request(case: Case) -> float:
    """Return the mean number of items in the requests that a deployed model was measured with."""
    return float(case.effective.get("items_per_request", 1))


def is_in_requests(case: Case) -> bool:
    """Return whether a server's rate counts the user's own requests, whatever each one holds."""
    return is_users_server(case) or items_per_request(case) != 1


def generates(case: Case) -> bool:
    """Return whether a case is of a server that was asked to generate tokens."""
    return case.api in GENERATING


def untried(result: Result) -> list[str]:
    """Return the set-ups that a search did not try, of those that it cannot predict."""
    if not (search := result.search):
        return []
    return search.untried if any(map(generates, result.cases)) else search.obvious_untried


def tokens_per_request(case: Case) -> tuple[str, float | None]:
    """Return the kind of token that a case is priced by, and how many a mean request has.

    The lengths that were asked for are of the whole traffic, and a window has only a sample.
    """
    kind, name = ("output", "output_tokens") if generates(case) else ("input", "prompt_tokens")
    return kind, case.lengths.get(name) or getattr(case.tokens, name, None)


def is_of_urls(result: Result) -> bool:
    """Return whether a result's host only ran the client, and so says nothing of the server."""
    return bool(result.cases) and all(case.server == "url" for case in result.cases)


def requests_digest(result: Result) -> str | None:
    """Return the digest of the bodies that a result's servers were sent, if there were any."""
    return next(filter(None, (case.requests_digest for case in result.cases)), None)


def failed_and_sent(cases: Iterable[Case], with_refusals: bool) -> tuple[int, int]:
    """Count the requests that failed at some cases' peaks, and all that were sent."""
    trials = [trial for case in cases for trial in case.trials]
    failures = sum((Counter(trial.failures) for trial in trials), Counter[str]())
    left_out = 0 if with_refusals else sum(failures[str(status)] for status in BUSY)
    return failures.total() - left_out, sum(trial.requests or 0 for trial in trials) - left_out

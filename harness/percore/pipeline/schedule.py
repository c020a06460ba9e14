"""How one budget is divided among the steps, and how each step shows its progress."""

from __future__ import annotations

import time
from dataclasses import dataclass

from percore import text
from percore.progress import Progress
from percore.settings.table import Settings
from percore_workers.sources.servers import ServerCommand

# A search needs only to rank, and does that in about this long. Real load alone can rank servers.
_SEARCH_S, _SEARCH_OF_SERVERS_S = 150.0, 240.0
_LEAST_SEARCH_SHARE, _MOST_SEARCH_SHARE = 0.25, 0.5
_ENDING_S, _MOST_ENDING_SHARE = 15.0, 0.1  # The server stops, and the order is written.
# A server starts and gives its peak in about half of this, and a p99 takes hundreds of requests.
_USEFUL_VERIFICATION_S, _LEAST_VERIFYING_SHARE = 60.0, 0.2


@dataclass
class Schedule:
    """A budget, and the moment of the monotonic clock from which it runs."""

    budget_s: float
    began: float
    is_server: bool
    generates: bool = False

    @classmethod
    def of(cls, settings: Settings, began: float) -> Schedule:
        """Return the schedule for some settings."""
        is_server = any(map(ServerCommand.matches, settings.models))
        return cls(settings.budget, began, is_server, settings.generates)

    @property
    def search_s(self) -> float:
        """The budget of the search. The verification gets all that it leaves."""
        usual_s = _SEARCH_OF_SERVERS_S if self.is_server else _SEARCH_S
        least_s, most_s = _LEAST_SEARCH_SHARE * self.budget_s, _MOST_SEARCH_SHARE * self.budget_s
        if self.generates:  # Its requests last seconds, so ranking takes as long as a proof.
            return most_s
        return max(least_s, min(usual_s, most_s))

    @property
    def deadline(self) -> float:
        """The moment by which measuring must end."""
        return self.began + self.budget_s - min(_ENDING_S, _MOST_ENDING_SHARE * self.budget_s)

    @property
    def left_s(self) -> float:
        """The time until the deadline, and at least a second."""
        return max(1.0, self.deadline - time.monotonic())

    @property
    def has_time_to_verify(self) -> bool:
        """Whether a verification could be of any use in the time that is left."""
        return self.left_s >= min(_USEFUL_VERIFICATION_S, _LEAST_VERIFYING_SHARE * self.budget_s)

    def leave_out(self, seconds: float) -> None:
        """Move the deadline, for time that is no part of the budget."""
        self.began += seconds

    def intention(self, searches: bool) -> str:
        """Say how long the steps that remain will take."""
        whole, search_s = text.duration(self.budget_s), self.search_s * searches
        line = f"Verifying the server takes up to {whole}."
        if searches:
            line = (
                f"This takes up to {whole}: {text.duration(search_s)} to search, and the rest to "
                "verify the server, which may end sooner."
            )
        if self.budget_s - search_s < _USEFUL_VERIFICATION_S:
            line += " That may be too short to prove a rate, and a slow model will overrun it."
        return line


def of_its_share(line: str) -> str:
    """Reword what a step says of its own budget."""
    return line.replace("over --budget", "over its share of --budget")


class StepProgress(Progress):
    """Shows a step's progress under its name. The pipeline has said how long the step takes."""

    def __init__(self, progress: Progress, step: str) -> None:
        self._progress, self._step = progress, step

    def note(self, line: str) -> None:
        if "over --budget" in line:
            self._progress.note(of_its_share(line))
        elif line.startswith("Verifying takes") or "to choose from" in line:
            self.detail(line)
        else:
            self._progress.note(line)

    def detail(self, line: str) -> None:
        self._progress.detail(f"{self._step}: {line}")

    def status(self, doing: str, seconds_left: float | None = None) -> None:
        self._progress.status(f"{self._step}: {doing}", seconds_left)

    def tick(self) -> None:
        self._progress.tick()

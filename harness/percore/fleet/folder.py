"""The folder of a run through Ray: a result file for each node, a failed one too."""

from __future__ import annotations

import glob
import os
import re
import time

from percore.errors import UsageError
from percore.fleet.cluster import ClusterNode
from percore.results import files
from percore.results.models import Result
from percore.settings.table import Settings


class ResultsFolder:
    """The nodes' result files, with any that an earlier run left."""

    def __init__(self, settings: Settings, experiment: str) -> None:
        if settings.resume and not settings.out:
            raise UsageError("with --ray, --resume needs the whole command again, and its --out")
        self.path = settings.out or time.strftime("percore-%Y%m%d-%H%M%S")
        if self.path.lower().endswith(".json") or os.path.isfile(self.path):
            raise UsageError(f"with --ray, --out names a folder, and {self.path} is a file's name")
        present = glob.glob(os.path.join(glob.escape(self.path), "*.json"))
        self.results = files.load_results([self.path]) if present else {}
        if self.results and not (settings.resume or settings.overwrite):
            raise UsageError(
                f"{self.path} holds results; add --resume to complete them, --overwrite to "
                "replace them, or give another --out"
            )
        for path, result in self.results.items():
            if not result.node or (settings.resume and result.node.experiment != experiment):
                raise UsageError(
                    f"{path} is from another command, or its files have changed; "
                    "repeat the command as it was, or give another --out"
                )
        self.outdated = list(self.results) if settings.overwrite else []
        self.results = {} if settings.overwrite else self.results

    def create(self) -> None:
        """Make the folder, and check that it can be written."""
        try:
            os.makedirs(self.path, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make {self.path}: {error.strerror}") from error
        files.check_writable(os.path.join(self.path, "node.json"))

    def missing(self, machines: list[ClusterNode]) -> list[tuple[ClusterNode, str]]:
        """Return the nodes to run, each with its file.

        A new node takes over the file of a node of its type that has left the cluster.
        """
        nodes = {path: result.node for path, result in self.results.items() if result.node}
        live = {machine.id for machine in machines}
        lost = [path for path, node in nodes.items() if node.id not in live]
        to_run = []
        for machine in machines:
            path = next((path for path, node in nodes.items() if node.id == machine.id), None)
            alike = [path for path in lost if machine.label and nodes[path].label == machine.label]
            if not path and alike:
                path = min(alike, key=self._is_complete)
                lost.remove(path)
            if not path:
                name = re.sub(r"[^\w.-]+", "_", machine.label or "node").strip(".-")[:60]
                to_run.append((machine, os.path.join(self.path, f"{name}-{machine.id[:8]}.json")))
            elif not self._is_complete(path):
                to_run.append((machine, path))
        return to_run

    def save(self, path: str, result: Result) -> None:
        """Save a node's result. Under `--overwrite`, old files go once a round has finished."""
        self.results[path] = result
        if self.outdated and not result.rounds:
            return  # The old files are worth more until a round has finished.
        outdated, self.outdated = self.outdated, []
        for file in outdated:
            os.unlink(file)
        for file in list(self.results) if outdated else [path]:
            files.save_result(self.results[file], file)

    def _is_complete(self, path: str) -> bool:
        result = self.results[path]
        return result.status == "complete" and result.stopped_by != "failure"

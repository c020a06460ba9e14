"""Runs the experiment on every chosen node at once, and gathers the results as they are saved."""

from __future__ import annotations

import re
import shlex
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from percore import text
from percore.errors import UsageError
from percore.fleet import bundle, cluster
from percore.fleet.cluster import ClusterNode, Hold, NodeFailed
from percore.fleet.folder import Folder
from percore.progress import Progress
from percore.reports import report_files
from percore.results.models import Host, Node, Result
from percore.settings.table import Settings, check

_CHUNK_BYTES = 16 * 2**20  # A model may be larger than a node's object store.
_POLL_S = 2.0  # An answer costs the node about a millisecond.


class ClusterRun:
    """One experiment, run on the nodes of a Ray cluster."""

    def __init__(self, given: dict[str, Any], kind: type[Settings], progress: Progress) -> None:
        self.settings, self._progress = kind(**given).filled(), progress
        check(self.settings)
        report_files.check_reports(self.settings, self.settings.overwrite or self.settings.resume)
        self._bundle = bundle.pack(given, kind, progress)
        self.folder = Folder(self.settings, self._bundle.digest)
        self._stopping, self._lock = threading.Event(), threading.Lock()

    def run(self) -> dict[str, Result]:
        """Run every chosen node that lacks a whole result, and return the results by path."""
        self._progress.status("connecting to Ray")
        with cluster.connected(self.settings.ray or "") as live:
            work = self.folder.missing(self._chosen(live))
            names = text.listed([Path(path).stem for _, path in work], 9) or "no node"
            self._progress.note(f"on {names}: {shlex.join(['percore', *self._bundle.words])}")
            if self.settings.dry_run:
                return {}
            self.folder.create()
            with ThreadPoolExecutor(len(work) or 1) as threads:
                try:
                    running = {
                        threads.submit(self._on_node, machine, path) for machine, path in work
                    }
                    while running:
                        with self._lock:
                            self._progress.status(
                                f"waiting for {text.counted(len(running), 'node')}"
                            )
                        done, running = wait(running, 0.5, FIRST_EXCEPTION)
                        for future in done:
                            future.result()
                finally:
                    self._stopping.set()
        results = dict(sorted(self.folder.results.items()))
        if self.folder.outdated:
            raise UsageError(
                f"no round finished, so {self.folder.path} still holds the old results"
            )
        return results

    def _chosen(self, live: list[ClusterNode]) -> list[ClusterNode]:
        chosen = [machine for machine in live if all(map(machine.matches, self.settings.node))]
        usable = [machine for machine in chosen if machine.resources.get("CPU")]
        if not usable:
            known = {
                f"{key}={value}"
                for machine in live
                for key, value in machine.labels.items()
                if "node-id" not in key
            }
            known |= {
                name
                for machine in live
                for name in machine.resources
                if not name.startswith("node:")
            }
            raise UsageError(
                f"no live node with a CPU matches; they have {', '.join(sorted(known))}"
            )
        if skipped := len(chosen) - len(usable):
            self._progress.note(f"left out: {text.counted(skipped, 'node')} that Ray gives no CPU")
        return usable

    def _on_node(self, machine: ClusterNode, path: str) -> None:
        node = Node(id=machine.id, label=machine.label, experiment=self._bundle.digest)
        label = machine.label or self.settings.instance_type
        before = self.folder.results.get(path)
        earlier = None
        same_node = before is not None and before.node is not None and before.node.id == node.id
        if before and same_node and before.status == "partial" and before.rounds:
            earlier = before.model_dump_json().encode()
        if not earlier:
            self._save(path, Result(kind=self.settings.kind, host=Host(instance_type=label)), node)
        try:
            with closing(Hold(machine, self.settings.node_timeout, self._stopping)) as hold:
                hold.ask("ready")
                self._send(hold)
                words = [*self._bundle.words, *([f"--instance-type={label}"] if label else [])]
                hold.ask("start", words, earlier, self._bundle.folder)
                self._follow(hold, path, node)
        except NodeFailed as failure:
            node.error = str(failure)
            self._save(path, self.folder.results[path], node)
            self._note(path, f"failed: {failure}")

    def _send(self, hold: Hold) -> None:
        for name, path in self._bundle.files.items():
            hold.ask("append", name, b"")
            with open(path, "rb") as file:
                while data := file.read(_CHUNK_BYTES):
                    hold.ask("append", name, data)

    def _follow(self, hold: Hold, path: str, node: Node) -> None:
        tail, status = "", None
        while status is None:
            said, saved, status, still_s = hold.ask("news", _POLL_S)
            if still_s > self.settings.node_timeout:
                raise NodeFailed(
                    f"percore there was stopped, or waited for another run, for "
                    f"{text.duration(still_s)} (--node-timeout)"
                )
            tail = (tail + said)[-4000:]
            for line in said.splitlines():
                if line.strip() and not line.startswith(("saved ", "percore: error")):
                    self._note(path, line)
            try:
                if saved:
                    self._save(path, Result.model_validate_json(saved), node)
            except ValidationError:
                raise NodeFailed("its result cannot be read; install this percore there") from None
        if status not in (0, 1) or self.folder.results[path].status != "complete":
            raise NodeFailed(why(tail, status))

    def _save(self, path: str, result: Result, node: Node) -> None:
        result.node = node
        with self._lock:
            self.folder.save(path, result)

    def _note(self, path: str, line: str) -> None:
        with self._lock:
            self._progress.note(f"{Path(path).stem}: {line}")


def why(said: str, status: int) -> str:
    """Return why percore failed on a node, from its error output and exit status."""
    if missing := re.search(r"(\S+): No module named percore$", said, re.MULTILINE):
        return f"percore is not installed there; install it for {missing[1]}"
    if "percore: error: " in said:
        return said.rpartition("percore: error: ")[2].strip()
    return f"percore ended with status {status}: {' '.join(said.splitlines()[-2:])}"

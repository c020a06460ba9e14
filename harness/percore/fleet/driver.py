"""Runs the experiment on every chosen node at once, and gathers the results as they are saved."""

from __future__ import annotations

import os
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
from percore.fleet.cluster import ClusterNode, NodeFailed, ReservedNode
from percore.fleet.folder import ResultsFolder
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
        self.folder = ResultsFolder(self.settings, self._bundle.digest)
        self._stopping, self._lock = threading.Event(), threading.Lock()

    def run(self) -> dict[str, Result]:
        """Run every chosen node that lacks a complete result, and return the results by path."""
        self._progress.status("connecting to Ray")
        with cluster.connected(self.settings.ray or "") as live:
            work = self.folder.missing(self._matching_nodes(live))
            names = text.listed([Path(path).stem for _, path in work], 9) or "no node"
            self._progress.note(f"on {names}: {shlex.join(['percore', *self._bundle.words])}")
            if self.settings.dry_run:
                return {}
            self.folder.create()
            self._run_all(work)
        if self.folder.outdated:
            raise UsageError(
                f"no round finished, so {self.folder.path} still holds the old results"
            )
        return dict(sorted(self.folder.results.items()))

    def _run_all(self, work: list[tuple[ClusterNode, str]]) -> None:
        with ThreadPoolExecutor(len(work) or 1) as threads:
            try:
                running = {threads.submit(self._run_node, machine, path) for machine, path in work}
                while running:
                    with self._lock:
                        self._progress.status(f"waiting for {text.counted(len(running), 'node')}")
                    done, running = wait(running, 0.5, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
            finally:
                self._stopping.set()

    def _matching_nodes(self, live: list[ClusterNode]) -> list[ClusterNode]:
        chosen = [machine for machine in live if all(map(machine.matches, self.settings.node))]
        usable = [machine for machine in chosen if machine.resources.get("CPU")]
        if not usable:
            known = set()
            for machine in live:
                labels = machine.labels.items()
                known |= {f"{key}={value}" for key, value in labels if "node-id" not in key}
                known |= {name for name in machine.resources if not name.startswith("node:")}
            raise UsageError(
                f"no live node with a CPU matches; they have {', '.join(sorted(known))}"
            )
        if skipped := len(chosen) - len(usable):
            self._progress.note(f"left out: {text.counted(skipped, 'node')} that Ray gives no CPU")
        return usable

    def _run_node(self, machine: ClusterNode, path: str) -> None:
        node = Node(id=machine.id, label=machine.label, experiment=self._bundle.digest)
        label = machine.label or self.settings.instance_type
        before, earlier = self.folder.results.get(path), None
        same_node = before and before.node and before.node.id == node.id
        if before and same_node and before.status == "partial" and before.rounds:
            earlier = before.model_dump_json().encode()
        else:
            self._save(path, Result(kind=self.settings.kind, host=Host(instance_type=label)), node)
        try:
            agent = ReservedNode(machine, self.settings.node_timeout, self._stopping)
            with closing(agent):
                agent.ask("ready")
                self._send_files(agent)
                words = [*self._bundle.words, *([f"--instance-type={label}"] if label else [])]
                agent.ask("start", words, earlier, self._bundle.folder, self._bundle.environment)
                self._follow(agent, path, node)
        except NodeFailed as failure:
            node.error = str(failure)
            self._save(path, self.folder.results[path], node)
            self._note(path, f"failed: {failure}")

    def _send_files(self, agent: ReservedNode) -> None:
        for name, path in self._bundle.files.items():
            agent.ask("append", name, b"", os.access(path, os.X_OK))
            with open(path, "rb") as file:
                while data := file.read(_CHUNK_BYTES):
                    agent.ask("append", name, data)

    def _follow(self, agent: ReservedNode, path: str, node: Node) -> None:
        tail, status = "", None
        while status is None:
            output, saved, status, idle_s = agent.ask("news", _POLL_S)
            if idle_s > self.settings.node_timeout:
                raise NodeFailed(
                    f"percore there was stopped, or waited for another run, for "
                    f"{text.duration(idle_s)} (--node-timeout)"
                )
            tail = (tail + output)[-4000:]
            for line in output.splitlines():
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


def why(output: str, status: int) -> str:
    """Return why percore failed on a node, from its error output and exit status."""
    if missing := re.search(r"(\S+): No module named percore$", output, re.MULTILINE):
        return f"percore is not installed there; install it for {missing[1]}"
    if "percore: error: " in output:
        return output.rpartition("percore: error: ")[2].strip()
    return f"percore ended with status {status}: {' '.join(output.splitlines()[-2:])}"

"""Starts a folder of copies, and measures it through its proxy and beside that without."""

from __future__ import annotations

import ipaddress
import os
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from statistics import median

import psutil

from percore import text
from percore.analysis import tokens
from percore.artifacts.case_record import marked
from percore.artifacts.prepared import PreparedCase
from percore.capacity.costs import Times
from percore.capacity.replies import Replies
from percore.capacity.void_windows import ClientTooSlow
from percore.commands.deploy import served_load
from percore.commands.deploy.copies import description
from percore.commands.deploy.copies.description import Description
from percore.commands.deploy.recorded_case import DeploySettings
from percore.commands.deploy.server import ServerFailed
from percore.commands.deploy.setup import LOOPBACK
from percore.host.cpu import Topology
from percore.host.process import ChildFailed, usual_variables
from percore.measure import pretest
from percore.measure.measurement import Measurement
from percore.measure.servers import clients, traffic, warmup
from percore.measure.servers.copies import Copy, free_ports, stop_copies, wait_until_ready
from percore.measure.servers.delivery import UnlikeWork
from percore.measure.servers.load_client import ClosedWindow, LoadClient
from percore.measure.servers.process_tree import ProcessTree
from percore.results.models import Case
from percore.results.tokens import TokenCounts
from percore_workers.deployed import manifest

SERVER, WITHOUT = "haproxy", "without the proxy"
# Only a whole trial shows these.
_FROM_THE_RESULT = (
    "in_flight", "memory", "rest_gain", "least_warmup_s", "effective", "start_s", "placement",
    "lengths",
)  # fmt: skip
_LONE_REQUESTS = 3
_PEAK_SHARE = 0.25
_NOTICEABLE = 0.01  # Taking this share of the copies' CPUs is worth saying.


@dataclass(frozen=True)
class _Running:
    """A copy or the proxy, as the kernel shows it."""

    reaper: psutil.Process
    tree: ProcessTree
    host: str  # Its first port is bound to this address.


class CopiesVerifier:
    """Verifies one folder. The result gets the case through the proxy, and the same without it."""

    def __init__(
        self, run: Measurement, settings: DeploySettings, topology: Topology, recorded: Case
    ) -> None:
        self._run, self._settings, self._topology = run, settings, topology
        [self._prepared] = run.cases
        self._bare = self._prepared.case.model_copy(
            update={name: getattr(recorded, name) for name in _FROM_THE_RESULT}
            | {"timing": "sustained"}
        )
        self._workers, self._bare.workers = self._bare.workers, []  # No trial counts them apart.
        if recorded.queue:
            self._bare = marked(self._bare, {"queue": recorded.queue})
        self._served = marked(self._bare.model_copy(deep=True), {"server": SERVER})
        self._source = self._prepared.parts[0].spec.source
        self._posts = traffic.posts_for(self._source, settings)
        self._in_flight = recorded.in_flight or 1
        self._copies: list[_Running] = []
        self.call_s = 0.0  # This is the latency of a request at the peak rate.

    def verify(self, folder: str, written: Description, gaps: list[float] | None) -> None:
        """Check and measure a folder that is so described, and mark the result complete."""
        run, served, failure = self._run, self._served, None
        try:
            with ExitStack() as stack:
                _check_entries(written, self._prepared)
                self._start(stack, folder, written)
                self._measure_peaks(stack, written)
                # A language model's peak takes too long to measure twice.
                flat_out = None if self._settings.api else self._flat_out
                served_load.offer_load(run, self._settings, served, self._offer, gaps, flat_out)
                self._check_pinning()
        except (ChildFailed, ClientTooSlow, ServerFailed, UnlikeWork) as error:
            failure = error
        served_load.conclude(run, served, self._bare, WITHOUT, failure)

    def run_uncounted(self, seconds: float, pieces: int = 1) -> list[float]:
        """Load the proxy flat out, and return the rate in each piece of the time."""
        in_flight = self._in_flight * len(self._copies)
        return [self._client.peak(in_flight, seconds / pieces).rate for _ in range(pieces)]

    def _flat_out(self) -> ClosedWindow:
        in_flight, seconds = self._in_flight * len(self._copies), self._prepared.timing.duration_s
        return served_load.peak_window(self._client, in_flight, seconds, self._copies_cpus)

    def rest(self, seconds: float) -> None:
        """Send nothing for so long."""
        time.sleep(seconds)

    def _start(self, stack: ExitStack, folder: str, written: Description) -> None:
        """Start the folder on the loopback address, and find its processes by their ports."""
        run, settings, began = self._run, self._settings, time.monotonic()
        run.progress.status("starting the copies and the proxy")
        theirs = [port for copy in written["copies"] for port in copy["ports"]]
        port = next(port for port in free_ports(len(theirs) + 1) if port not in theirs)
        script = os.path.abspath(os.path.join(folder, "server.py"))
        command = [sys.executable, "-IS", script, f"--host={LOOPBACK}", f"--port={port}"]
        cleared = dict.fromkeys(usual_variables(1))  # It must set these for itself.
        self._folder = Copy(
            "the folder", command, [port], self._topology.numbers, 1, cleared, self._scrubbed
        )
        grace_s = written["limits"]["stop_s"] if self._prepared.spec.accelerated else 2
        stack.callback(stop_copies, [self._folder], grace_s)
        # Until the proxy listens, only the copies do, and that is no sign of a wrong port.
        while port not in self._folder.tree.listening():
            self._watch()
            time.sleep(0.1)
        path, statuses = written["ready"]["path"], written["ready"]["statuses"]
        wait_until_ready(
            [self._folder], settings.secrets.revealed(path), settings.timeout, run.progress.tick,
            traffic.headers_of(settings), statuses,
        )  # fmt: skip
        self._served.start_s["load"] = time.monotonic() - began
        if settings.generates:  # As in `load`, its start is no part of the budget.
            run.origin += self._served.start_s["load"]
        by_port: dict[int, _Running] = {}
        for reaper in psutil.Process(self._folder.child.pid).children():
            tree = ProcessTree(reaper.pid)
            by_port |= {n: _Running(reaper, tree, host) for n, host in tree.listening().items()}
        for index, copy in enumerate(written["copies"]):
            if copy["ports"][0] not in by_port:
                raise self._folder.child.fail(f"copy {index} does not listen on its port")
            self._copies.append(by_port[copy["ports"][0]])
        self._proxy = by_port[port]
        if not all(ipaddress.ip_address(copy.host).is_loopback for copy in self._copies):
            self._served.caveats.append(
                "The copies listen on every address, so other machines can reach them without the "
                "proxy. To prevent that, have your command listen on 127.0.0.1."
            )
        self._check_pinning()

    def _measure_peaks(self, stack: ExitStack, written: Description) -> None:
        """Load the same processes in turn directly and through the proxy."""
        served, bare, timing = self._served, self._bare, self._prepared.timing
        hosts = ["[::1]" if ":" in copy.host else LOOPBACK for copy in self._copies]
        ports = [copy["ports"][0] for copy in written["copies"]]
        origins = [f"http://{host}:{port}" for host, port in zip(hosts, ports, strict=True)]
        self._run.progress.status("warming up the copies")
        direct = self._new_client(stack, origins)
        self._client = self._new_client(stack, [self._folder.origin])
        self.call_s = warmup.mean_latency_s(clients.warm_up(direct, timing, self._in_flight).last)
        if self._settings.generates:  # From this, it learns how much load must precede a window.
            clients.warm_up(self._client, timing, self._in_flight * len(origins))
        if bare.least_warmup_s:
            direct.peak(self._in_flight, bare.least_warmup_s)
        turns = [(bare, direct, 1), (served, self._client, len(origins))]
        proxy_s = wall_s = 0.0
        counted: dict[str, list[list[TokenCounts]]] = {bare.id: [], served.id: []}
        for _ in range(served_load.ROUNDS):
            began_s = self._run.elapsed_s
            for case, client, copies in turns:
                self._run.progress.status("loading the copies flat out")
                self._drain()
                before = self._proxy.tree.counters()
                window = served_load.peak_window(
                    client, self._in_flight * copies, timing.duration_s, self._copies_cpus
                )
                served_load.add_trial(case, window)
                if counts := window.log.token_counts(window.opened, window.closed):
                    counted[case.id].append([counts])
                    case.tokens = tokens.figures(counted[case.id])
                self._check_pinning()
                if case is served:
                    after = self._proxy.tree.counters()
                    proxy_s += after["cpu"] - before["cpu"]
                    wall_s += after["wall"] - before["wall"]
            turns.reverse()
            # A language model's windows hold whole requests, so they may be long.
            next_end_s = 2 * self._run.elapsed_s - began_s
            if self._settings.generates and next_end_s > _PEAK_SHARE * self._settings.budget:
                break
        direct.close()
        bare.status = "ok"
        served_load.compare_peaks(served, bare)
        cpus = len(self._copies_cpus)
        if cpus == len(self._topology.numbers) and (share := proxy_s / wall_s / cpus) > _NOTICEABLE:
            served.caveats.append(f"The proxy took {share:.0%} of the copies' CPUs.")

    def _new_client(self, stack: ExitStack, origins: list[str]) -> LoadClient:
        """Return a client whose requests are known to succeed at each origin."""
        settings, source, cpus = self._settings, self._source, self._copies_cpus
        client = clients.new_client(
            source, settings, origins, self._topology, cpus, self._watch, [settings.seed]
        )
        stack.enter_context(closing(client))
        until = time.monotonic() + settings.timeout
        try:
            if settings.api:
                clients.first_answers(client, source, settings, self._scrubbed)
                return client
            client.lone_s = median(
                max(warmup.first_answers(client, self._posts, len(origins), until, self._scrubbed))
                for _ in range(_LONE_REQUESTS)
            )
        except warmup.NeverAnswered as never:
            cause = f"no request succeeded, and the last got {self._scrubbed(str(never.answer))}"
            raise self._folder.child.fail(cause[:600]) from None
        return client

    def _offer(self, arrivals: Times, limit_s: float, rows: Times | None) -> Replies:
        self._drain()
        replies = self._client.offer(arrivals, limit_s, rows=rows)
        self._check_pinning()
        return replies

    def _drain(self) -> None:
        if self._bare.rest_gain:
            pretest.drain(self, self._bare.rest_gain)

    @property
    def _copies_cpus(self) -> set[int]:
        return {cpu for worker in self._workers for cpu in worker.cpus}

    def _check_pinning(self) -> None:
        """Read back every thread of every copy."""
        self._watch()
        for worker, copy in zip(self._workers, self._copies, strict=True):
            if escape := copy.tree.escape(worker.cpus):
                raise ServerFailed(f"copy {worker.index} is not pinned as measured: {escape}")

    def _watch(self) -> None:
        self._run.progress.tick()
        self._folder.check_alive()
        for index, copy in enumerate(self._copies):
            if not copy.reaper.is_running():  # Its restart would hide this.
                raise self._folder.child.fail(f"copy {index} died")

    def _scrubbed(self, said: str) -> str:
        settings = self._settings
        return settings.secrets.scrubbed(said, [*settings.models, *settings.header])


def _check_entries(written: Description, prepared: PreparedCase) -> None:
    """Refuse a folder whose copies have been changed, as its rate would be filed as this case's."""
    entries = written["copies"]
    if len(entries) != len(prepared.workers):
        raise ServerFailed(f"its {manifest.FILE} does not have the measured number of copies")
    for entry, worker in zip(entries, prepared.workers, strict=True):
        measured = description.copy_entry(worker, entry["ports"])
        if changed := [key for key, value in measured.items() if entry.get(key) != value]:
            raise ServerFailed(
                f"{manifest.FILE} has changed the {text.listed(changed)} of copy {worker.index}; "
                "measure that set-up, and deploy it to another --out"
            )

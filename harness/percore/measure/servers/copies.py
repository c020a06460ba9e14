"""Starts the copies of a server under their reapers, and waits until each is ready on its port."""

from __future__ import annotations

import atexit
import contextlib
import http.client
import ipaddress
import random
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from percore import text
from percore.errors import UsageError
from percore.host.process import Child, stop
from percore.measure.servers.process_tree import ProcessTree
from percore_workers.messages import ServerRequest

# The kernel gives outgoing connections the ports from 32768 up, and could take one of ours there.
_PORTS = range(20_000, 32_000)
# A port stays free until its server binds it, which can take minutes. Meanwhile the UDP port of the
# same number is held here, so that no other percore chooses it.
_reserved = contextlib.ExitStack()
atexit.register(_reserved.close)
_POLL_S = 0.1
# A copy has ignored its port if it answers on another for this long, and uses under this share of
# a CPU meanwhile. A busy one may be serving its metrics while it loads its model.
_ELSEWHERE_S, _IDLE = 10.0, 0.1
_SUCCESSES = (200, 204)
# These say that a server has no such route, and not that it is still loading.
_NO_SUCH_ROUTE = (301, 302, 303, 307, 308, 400, 401, 403, 404, 405, 415, 422, 501)
_MOST_LOG_BYTES = 8 * 2**20  # An access log is not a fault, so its older lines are dropped.


class Copy:
    """One pinned copy of a server. Always end it with `stop_copies`."""

    def __init__(
        self,
        name: str,
        command: list[str],
        ports: Sequence[int],
        cpus: list[int],
        threads: int,
        environment: Mapping[str, str | None],
        scrub: Callable[[str], str] = str,
    ) -> None:
        """It must answer on the first of its `ports`. `scrub` takes secrets out of its log."""
        self.port, self.cpus, self._ports = ports[0], cpus, ports
        self.host: str | None = None  # It is known once the copy listens.
        self.ready_at: float | None = None
        request = ServerRequest(job="server", command=command, cpus=cpus)
        self.child = Child(name, "starting", sys.executable, request, threads, environment, scrub)
        self.tree = ProcessTree(self.child.reaper_pid)
        self._idle_since: dict[str, float] = {}  # Its counters, since it has answered elsewhere.

    @property
    def origin(self) -> str:
        """The URL of its port."""
        host = f"[{self.host}]" if ":" in (self.host or "") else self.host
        return f"http://{host}:{self.port}"

    def check_alive(self) -> None:
        """Raise ChildFailed if it has ended."""
        child = self.child
        while not child.failure and select.select([child], [], [], 0)[0]:
            child.read()
        if child.failure:
            raise child.failure
        child.shorten_log(_MOST_LOG_BYTES)

    def check_pinning(self) -> None:
        """Raise ChildFailed if it has ended, or if any of its threads may use another CPU."""
        self.check_alive()
        if escape := self.tree.escape(self.cpus):
            raise self.child.fail(escape, "refusal")

    def probe(self, path: str, headers: Mapping[str, str]) -> tuple[int, str] | None:
        """Return the status and body of a GET, or None if the copy does not answer on its port.

        Only a port that one of its own processes listens on is ever contacted.
        """
        self.check_alive()
        listening = self.tree.listening()
        if self.port in listening:
            self.host = _reachable(listening[self.port])
            return _get(self.host, self.port, path, headers)
        others = {port: host for port, host in listening.items() if port not in self._ports}
        answering = [
            port for port, host in others.items() if _get(_reachable(host), port, path, {})
        ]
        now = self.tree.counters()
        since = self._idle_since or now
        is_idle = now["cpu"] - since["cpu"] < _IDLE * _ELSEWHERE_S
        self._idle_since = since if answering and is_idle else {}
        if self._idle_since and now["wall"] > since["wall"] + _ELSEWHERE_S:
            raise self.child.fail(
                f"it listens on port {answering[0]}, and was given {self.port}; put {{port}} where "
                "the server takes its port, and {port2} where it takes one for metrics",
                "refusal",
            )
        return None


def free_ports(count: int) -> list[int]:
    """Return ports that nothing listens on, and reserve them until the next call."""
    _reserved.close()
    ports = []
    for port in random.SystemRandom().sample(_PORTS, len(_PORTS)):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            _reserved.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
            ports.append(port)
        if len(ports) == count:
            return ports
    raise UsageError(f"fewer than {count} ports from {_PORTS[0]} to {_PORTS[-1]} are free")


def ready_statuses(ready: str | None) -> Sequence[int]:
    """Return the statuses of a ready copy. With no `--ready`, it need have no such route."""
    return _SUCCESSES if ready else _SUCCESSES + _NO_SUCH_ROUTE


def wait_until_ready(
    copies: Sequence[Copy],
    path: str,
    timeout_s: float,
    tick: Callable[[], None],
    headers: Mapping[str, str] = {},
    accepted: Sequence[int] = _SUCCESSES,
) -> None:
    """Return once every copy owns its port, and answers a GET with an `accepted` status."""
    deadline = time.monotonic() + timeout_s
    while not all(copy.ready_at for copy in copies):
        time.sleep(_POLL_S)
        tick()
        for copy in copies:
            if copy.ready_at:
                copy.check_alive()
                continue
            status, body = copy.probe(path, headers) or (0, "")
            asked, said = (copy.child.scrub(" ".join(w.split()))[:500] for w in (path, body))
            if status in accepted:
                copy.ready_at, copy.child.phase = time.monotonic(), "warming up"
            elif status in _NO_SUCH_ROUTE:
                raise UsageError(
                    f"the server answered {status} to GET {asked}: {said or 'nothing more'}. Give "
                    "--ready a path that answers 200 once it is ready"
                )
            elif time.monotonic() > deadline:
                seen = (
                    f"GET {asked} gave {status} {said}".strip() if status else "it did not answer"
                )
                seen = seen if copy.host else f"it did not listen on port {copy.port}"
                raise copy.child.fail(
                    f"it was not ready within {text.duration(timeout_s)}, as {seen}; if it is only "
                    "slow, raise --timeout"
                )


def stop_copies(copies: Iterable[Copy], grace_s: float = 2) -> None:
    """Ask the copies to stop, so that they can tidy up. Then kill all that is left of them."""
    running = [copy for copy in copies if not copy.child.log.closed]
    try:
        for copy in running:
            copy.tree.resume()
            copy.child.signal(signal.SIGTERM)
    finally:
        stop([copy.child for copy in running], grace_s if any(c.child.pid for c in running) else 0)


def _reachable(bound: str) -> str:
    """Return the address at which a socket that is bound to this one is reached."""
    if not ipaddress.ip_address(bound).is_unspecified:
        return bound
    return "::1" if ":" in bound else "127.0.0.1"


def _get(host: str, port: int, path: str, headers: Mapping[str, str]) -> tuple[int, str] | None:
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=5)) as connection:
        try:
            connection.request("GET", path, headers=dict(headers))
            response = connection.getresponse()
            return response.status, response.read(2**16).decode(errors="replace")
        except (OSError, http.client.HTTPException):
            return None

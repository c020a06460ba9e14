"""Runs a deployed folder's server as its user would, with no percore on its path."""

import contextlib
import http.client
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import psutil


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, folder):
        self._log = Path(folder, "log")
        environment = {name: v for name, v in os.environ.items() if name != "PYTHONPATH"}
        with self._log.open("w") as log:
            command = [sys.executable, "server.py", "--port=0"]
            self.process = psutil.Popen(
                command, cwd=folder, env=environment, stderr=log, start_new_session=True
            )

    @property
    def log(self):
        return self._log.read_text()

    def wait_until_ready(self):
        wait_for(lambda: "ready on" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.port = int(re.search(r"ready on .*port (\d+)", self.log)[1])

    def send(self, body, path="/predict"):
        """Send a request, and return the connection that its answer will come on."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, content)
        return connection

    def ask(self, body, path="/predict"):
        return answer_on(self.send(body, path))

    def metric(self, name, **labels):
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        lines = self.ask(None, "/metrics")[1].splitlines()
        series = [line for line in lines if re.match(rf"percore_{name}[ {{]", line)]
        return sum(float(s.split()[-1]) for s in series if all(label in s for label in wanted))


def answer_on(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        content = response.read().decode()
    is_json = response.getheader("Content-Type") == "application/json"
    return response.status, json.loads(content) if is_json else content


@contextlib.contextmanager
def running(folder, ready=True):
    server = Server(folder)
    try:
        if ready:
            server.wait_until_ready()
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.process.pid, signal.SIGKILL)
        server.process.wait(60)

"""Writes the folder of a server's copies: its launcher, the proxy's settings, a unit, a README."""

from __future__ import annotations

import getpass
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from percore import text
from percore.commands.deploy.copies import launcher
from percore.commands.deploy.copies.description import Description
from percore.commands.deploy.readme import expected_rate
from percore.commands.deploy.services import write_unit
from percore.instance_types.served import generates
from percore.reports.document import Block, Heading, Log, Page, Paragraph, Table
from percore.reports.formats import markdown
from percore.results.models import Case, Host
from percore_workers.deployed import manifest

START = "python server.py"
_PROXY = """\
# server.py starts HAProxy with this file, and sets the variables that it refers to.

global
    # Without this, a second HAProxy could share the port and take half the requests.
    noreuseport
    # There is no maxconn, so only the limit on open files bounds the connections.

defaults
    mode http
    timeout connect 10s
    timeout http-request 1m
    timeout http-keep-alive 1h
    # A request or a stream may be silent for this long.
    timeout client 1h
    timeout server 1h
    # Each piece of a stream is passed on at once.
    option http-no-delay

frontend clients
    bind "${{LISTEN}}" v4v6
    option forwardfor
    default_backend copies

backend copies
    balance {balance}
    {reuse}
    # A request goes to another copy if it could not connect. None is ever sent twice.
    retries 3
    option redispatch 1
    option httpchk
    http-check send meth GET uri "${{READY_PATH}}" ver HTTP/1.1{headers}
    http-check expect status {statuses}
    # A copy that is only busy must not be taken out.
    timeout check 1m
    default-server check inter 1s fastinter 200ms downinter 500ms fall 3 rise 1
"""


def write(
    description: Description, case: Case, host: Host, notes: list[str], home: str, folder: Path
) -> str:
    """Write into `folder`, which will be moved to `home`. Return the commands that start it."""
    shutil.copyfile(launcher.__file__, folder / "server.py")
    (folder / manifest.FILE).write_text(json.dumps(description, indent=2) + "\n")
    (folder / "haproxy.cfg").write_text(_proxy_settings(description, case))
    start = START
    if description["written_for"]["--for"] == "systemd":
        start = _write_unit(description, os.path.abspath(home), folder)
    page = markdown.render(Page("", [], [*_readme(description, case, host, notes, start)]))
    (folder / "README.md").write_text(f"# Copies of your server\n\n{page}", encoding="utf-8")
    return start


def _proxy_settings(description: Description, case: Case) -> str:
    ready = description["ready"]
    headers = "".join(
        f' hdr {shlex.quote(name)} "${{READY_HEADER_{index}}}"'
        for index, name in enumerate(ready["headers"])
    )
    settings = _PROXY.format(
        balance="roundrobin" if case.queue else "leastconn",
        # llama-server may close a connection just after a stream, and so cut off its next request.
        reuse="option http-server-close" if generates(case) else "http-reuse safe",
        headers=headers if "host" in ready["headers"] else f" hdr host localhost{headers}",
        statuses=",".join(map(str, ready["statuses"])),
    )
    return settings + "".join(
        f'    server copy{index} "${{COPY_{index}}}"\n'
        for index in range(len(description["copies"]))
    )


def _write_unit(description: Description, home: str, folder: Path) -> str:
    """Write a unit that runs the folder where it is, as the user whose files the copies read."""
    name = re.sub(r"[^a-z0-9]+", "-", os.path.basename(home).lower()).strip("-")[:50] or "served"
    words = [os.path.realpath(sys.executable), os.path.join(home, "server.py")]
    service = [
        f"ExecStart=/usr/bin/env {' '.join(map(_unit_word, words))}",
        f"EnvironmentFile={'' if description['secrets'] else '-'}/etc/{name}.env",
        f"User={getpass.getuser()}",
        "# server.py pins each copy within these CPUs, and the proxy to any that are left.",
        f"CPUAffinity={text.ranges(os.sched_getaffinity(0))}",
        f"TimeoutStopSec={2 * description['limits']['stop_s'] + 5:g}",
        "# If a copy runs out of memory, server.py starts it again while the others go on.",
        "OOMPolicy=continue",
        "RestartSec=2",
    ]
    write_unit(folder, name, service)
    commands = [
        f"sudo cp {name}.service /etc/systemd/system",
        f"sudo systemctl enable --now {name}",
    ]
    if secrets := description["secrets"]:
        lines = text.listed([f"{secret}=VALUE" for secret in secrets])
        commands.insert(0, f"sudo sh -c 'umask 077; touch /etc/{name}.env'")
        commands.insert(1, f"sudoedit /etc/{name}.env  # Add {lines}, one to a line.")
    return "\n".join(commands)


def _unit_word(word: str) -> str:
    """Quote a word for a unit's command, in which %, $, quotes and backslashes are special."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\x%02x" % found[0][0], os.fsencode(word))
    return '"' + escaped.decode().replace("%", "%%").replace("$", "$$") + '"'


def _readme(
    description: Description, case: Case, host: Host, notes: list[str], start: str
) -> list[Block]:
    copies, stop_s = description["copies"], description["limits"]["stop_s"]
    machine = host.instance_type or f"{host.cpu} with {text.counted(host.online_cpus or 0, 'CPU')}"
    rule = "to the copies in turn" if case.queue else "to the copy with the fewest open"
    rows = [
        [str(index), text.ranges(copy["cpus"]), ", ".join(map(str, copy["ports"]))]
        for index, copy in enumerate(copies)
    ]
    return [
        Paragraph(f"This folder starts {case.label} of this command, behind HAProxy:"),
        Log(case.model.removeprefix("server:")),
        Paragraph(
            f"On {machine}, percore measured {expected_rate(case)}. That was without the proxy, "
            "which takes some CPU too."
        ),
        Heading("Start it"),
        Log(start),
        Paragraph(
            "It needs Python 3.8 or later, HAProxy 2.2 or later, and your server, installed as it "
            f"was when it was measured. The copies run in {description['working_folder']}. Once "
            f"all are ready, it listens on {description['host']}, port {description['port']}, "
            f"and sends requests {rule}. server.py takes --host and --port."
        ),
        *(Paragraph(note) for note in notes),
        Paragraph(
            "A copy that dies is started again. SIGTERM stops everything, after up to "
            f"{stop_s:g} s for the requests in flight. Logs go to stdout and stderr."
        ),
        Heading("Copies"),
        Paragraph(
            f"{manifest.FILE} has each copy's command and variables, and the working folder. Any "
            "other variable is inherited from whatever starts server.py."
        ),
        Table(["copy", "CPUs", "ports"], rows, 3),
    ]

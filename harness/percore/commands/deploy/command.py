"""Prepares a measured case again, writes the folder that serves it, and verifies that."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from percore import text
from percore.artifacts import request_bodies, servable
from percore.artifacts.case_record import marked
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.cases.specs import CaseSpec
from percore.commands.common.base import MeasuringCommand
from percore.commands.deploy import (
    kubernetes,
    limits,
    readme,
    recorded_case,
    report,
    server_files,
    services,
    triton,
    verifier,
)
from percore.commands.deploy.copies import command as copies
from percore.commands.deploy.new_folder import new_folder
from percore.commands.deploy.recorded_case import DeploySettings
from percore.commands.deploy.replicas import replicas_for
from percore.commands.deploy.report import Deployment
from percore.commands.deploy.served_model import served_models
from percore.commands.deploy.setup import LOOPBACK, DeployedSetup
from percore.errors import UsageError, unknown
from percore.host.cpu import Topology
from percore.measure import closed_loop
from percore.measure.measurement import Measurement
from percore.measure.open_loop import arrival_gaps
from percore.measure.session import Session
from percore.progress import Progress
from percore.reports.charts.shapes import Chart
from percore.reports.sections.setup import setup_of
from percore.results.figures import Record
from percore.results.files import load_result
from percore.results.models import Case, Deployed, Host, Result
from percore.settings import table, values
from percore.settings.from_result import words_to_verify
from percore.settings.values import checked
from percore_workers.deployed import manifest
from percore_workers.inputs.pooling import POOLING

_TRITON = "triton"
_WRITERS = {
    verifier.SERVER: server_files.local,
    "systemd": services.systemd,
    "compose": services.compose,
    "kubernetes": kubernetes.write,
    _TRITON: triton.write,
}
_HOSTS = (LOOPBACK, "0.0.0.0", "::")


class Deploy(MeasuringCommand[DeploySettings]):
    """A run of one recorded case, which hands that case to `finish` once it is compiled."""

    settings_type = DeploySettings
    describe = staticmethod(report.describe)
    recorded: Case
    finish: Callable[[Measurement], None]
    announcement: str = ""

    def prepare(
        self, specs: list[CaseSpec], preparer: Preparer, topology: Topology, earlier: Result | None
    ) -> list[PreparedCase]:
        recorded = self.recorded
        for spec in (spec for spec in specs if _may_be(spec, recorded)):
            duration_s = closed_loop.duration_s(self.settings, 1, spec.accelerated)
            preparer.check_backends(spec.parts)
            prepared = preparer.case(replace(spec, timing={"duration": duration_s}))
            case = prepared.case
            case_id = marked(case, {"queue": recorded.queue}).id if recorded.queue else case.id
            if case_id != recorded.id:
                continue
            if case.model_digest != recorded.model_digest:
                is_built = any(part.source.model.startswith("torch:") for part in spec.parts)
                seed = ", and see that it builds the same weights each time" if is_built else ""
                raise UsageError(
                    f"{case.model} has changed since it was measured; measure it again{seed}"
                )
            if doubt := servable.unchecked_conversion(prepared, recorded):
                raise UsageError(f"{recorded.label} cannot be deployed: {doubt}")
            case.label, case.agreement = recorded.label, recorded.agreement
            for model, measured in zip(case.models, recorded.models, strict=True):
                model.buckets, model.bucket_choice = measured.buckets, measured.bucket_choice
            return [prepared]
        raise UsageError(
            f"{recorded.label} cannot be rebuilt on this machine; deploy it on the machine that "
            "measured it"
        )

    def intention(self, cases: list[PreparedCase]) -> str:
        return self.announcement

    def measure(self, measurement: Measurement) -> None:
        if error := measurement.cases[0].case.error:
            raise UsageError(f"{self.recorded.label} cannot be deployed: {error}")
        self.finish(measurement)

    @classmethod
    def headlines(cls, result: Result) -> list[Chart]:
        return [report.chart(result)]

    @classmethod
    def words_to_repeat(cls, result: Result) -> list[str]:
        if result.deployed:
            return words_to_verify(result.deployed)
        return ["deploy", "RESULT", "--out", "FOLDER", "--verify"]


def deploy(
    result: Result | str | os.PathLike[str],
    target: str = verifier.SERVER,
    out: str | os.PathLike[str] = "served",
    *,
    case: str | None = None,
    host: str | None = None,
    port: int | str | None = None,
    image: str | None = None,
    pooling: str | None = None,
    plan: Record | str | os.PathLike[str] | None = None,
    verify: bool = False,
    p99: str | None = None,
    request: str | os.PathLike[str] | None = None,
    budget: float | str | None = None,
    save: bool | str | os.PathLike[str] = False,
    side_by_side: bool = False,
    headroom: float = 0,
    deadline: float | None = None,
    progress: Progress | None = None,
) -> Deployment:
    """Write the folder that serves a result's best case, as `percore deploy` does.

    `save` names a file for the result of `verify`. With True, that is a new dated one.
    `verify` proves the limit less the `headroom`. Its `budget` leaves out compiling, and its
    `deadline`, a moment of `time.monotonic`, does not.
    """
    file = None if isinstance(result, Result) else os.fspath(result)
    source = result if isinstance(result, Result) else load_result(result)
    recorded, notes = recorded_case.choose(source, case)
    verified = source.cases[0] if source.deployed else None
    folder, target, progress = os.fspath(out), target.strip().lower(), progress or Progress()
    _check_flags(target, verify, image, plan, for_verify=bool(request or budget or save))
    if pooling and (recorded.server or target == _TRITON):
        raise UsageError("--pooling is only for percore's own server; leave it out")
    if recorded.server:
        copies.check_flags(recorded, target, verify, bool(request))
    if recorded.server and file and (measured_in := copies.other_working_folder(source, file)):
        progress.note(f"The copies run in {measured_in}, where they were measured.")
        file, folder = os.path.abspath(file), os.path.abspath(folder)
        save = save if isinstance(save, bool) else os.path.abspath(save)
        with copies.working_in(measured_in):
            there = deploy(
                file, target, folder, case=case, host=host, port=port, verify=verify, p99=p99,
                budget=budget, save=save, headroom=headroom, deadline=deadline, progress=progress,
            )  # fmt: skip
            there.saved = there.saved and os.path.abspath(there.saved)
        return there
    address, port_number = _address(target, host, port)
    order, zones = replicas_for(plan, recorded, verifier.SERVER) if plan else (None, 1)
    written_for = {
        "model": recorded.model_digest,
        "--for": target,
        "--host": host,
        "--port": port and port_number,
        "--image": image,
        "--pooling": pooling and checked("--pooling", values.one_of(*POOLING), pooling),
        "--plan": order and f"of {order.min_instances} to {order.instances} in {zones} zones",
    }
    is_written = _is_written(folder, recorded, written_for, verify)
    written_for |= {"--host": address, "--port": port_number}

    if request and recorded.has_parts:
        raise UsageError("--request is for one model; give each of these its own --inputs")
    bodies = request_bodies.read(os.fspath(request)) if request else []

    given = recorded_case.settings_of(source, recorded, file)
    given |= recorded_case.targets_met(verified or recorded, given, p99)
    given |= table.parse({"budget": budget}, DeploySettings) | {"headroom": headroom}
    if side_by_side or (recorded.has_parts and not verify):  # Only verifying gives a latency.
        given["side_by_side"] = True
    given["out"] = None if isinstance(save, bool) else os.fspath(save)
    session = Session(Deploy, given, progress, dated=save is True)
    command, start = session.command, "python server.py"
    assert isinstance(command, Deploy)
    settings = command.settings
    own = copies.Copies(source, recorded, settings, session.topology) if recorded.server else None

    def finish(run: Measurement) -> None:
        nonlocal start
        run.result.deployed = Deployed(result=file, case=recorded.id, target=target, folder=folder)
        if request:  # `plan` then keeps its rate apart from one for other requests.
            run.result.settings["request"] = run.result.deployed.request = os.fspath(request)
        if own:
            start = start if is_written else own.write(run, folder, written_for, notes)
            if verify:
                own.verify(run, folder, _ending_by(deadline, settings, run))
            return
        [prepared], tools = run.cases, run.toolchain
        with run.paused(), tools.jobs:
            if cause := servable.case_obstacle(prepared, tools.preparer):
                raise UsageError(f"{recorded.label} cannot be deployed: {cause}")
            models = served_models(recorded, prepared, settings, tools)
        setup = DeployedSetup(
            source, recorded, prepared, models, written_for, session.topology, settings.max_wait,
            limits.limits_for(models, settings.targets), address, port_number, image, order, zones,
            notes,
        )  # fmt: skip
        notes.extend(_differences(setup, run.result.host))
        notes.extend(note for model in models for note in model.notes)
        if is_written:
            notes.extend(_other_queue_limit(folder, settings))
        else:
            start = _write(setup, target, folder)
        if verify:
            gaps = arrival_gaps(settings, progress)
            in_time = _ending_by(deadline, settings, run)
            verifier.Verifier(run, in_time, setup, bodies).verify(folder, gaps)

    command.recorded, command.finish = recorded, finish
    writing = f"Writing {folder} for {recorded.label}."
    command.announcement = _verify_intention(settings) if verify else writing
    verification = session.run()
    if is_written:
        notes.append(f"{folder} was there already, and was verified as it is.")
    elif verify and target != verifier.SERVER:
        notes.append(f"The server was started directly, and not through {target}.")
    return Deployment(
        folder=folder,
        case_id=recorded.id,
        setup=f"{text.without_folders(recorded.model)} ({setup_of(recorded, source)})",
        rate=readme.expected_rate(recorded),
        start=start,
        notes=notes,
        can_verify=target != _TRITON,
        has_proxy=bool(own),
        verification=verification if verify else None,
        saved=session.output.path,
    )


def _ending_by(
    deadline: float | None, settings: DeploySettings, run: Measurement
) -> DeploySettings:
    """Return the settings, with no more of a budget than the deadline leaves."""
    if deadline is None:
        return settings
    left_s = max(1.0, deadline - time.monotonic())
    return replace(settings, budget=min(settings.budget, run.elapsed_s + left_s))


def _may_be(spec: CaseSpec, case: Case) -> bool:
    """Return whether a spec could be the recorded case, as far as shows before preparing it."""
    return all(
        (part.backend.name, part.placement.layout, part.streams)
        == (model.backend, model.layout, model.streams)
        and part.batch in (None, model.batch)
        for part, model in zip(spec.parts, case.models, strict=False)
    )


def _check_flags(target: str, verify: bool, image: str | None, plan: Any, for_verify: bool) -> None:
    if target not in _WRITERS:
        raise unknown("--for", target, _WRITERS)
    if verify and target == _TRITON:
        raise UsageError("--verify cannot start Triton; it starts the server of the other targets")
    if for_verify and not verify:
        raise UsageError("--request, --budget and --save are for --verify; add that")
    if plan and target != "kubernetes":
        raise UsageError(f"--plan gives Kubernetes its replicas, and {target} starts one server")
    if image and target not in ("compose", "kubernetes"):
        raise UsageError("--image is for compose and kubernetes")
    if image and not re.fullmatch(r"[a-z0-9][\w./:@-]*", image, re.ASCII):
        raise UsageError(f"--image {image!r} is not the name of an image, such as team/model:1")


def _address(target: str, host: str | None, port: int | str | None) -> tuple[str, int]:
    if host not in (None, *_HOSTS):
        raise unknown("--host", host or "", _HOSTS)
    number = checked("--port", values.whole(1024, 65_533), 8000 if port is None else port)
    # A pod has a network of its own, and only its Service leads there.
    return host or ("0.0.0.0" if target == "kubernetes" else LOOPBACK), number


def _is_written(folder: str, case: Case, written_for: dict[str, Any], verify: bool) -> bool:
    """Return whether the folder already serves this case as asked, and only needs verifying."""
    if not os.path.lexists(folder) or (os.path.isdir(folder) and not os.listdir(folder)):
        return False
    if not (verify and Path(folder, manifest.FILE).exists()):
        raise UsageError(f"{folder} exists, and is never overwritten; give another --out")
    try:
        deployment = manifest.read(folder)
        earlier, _ = deployment["written_for"], deployment["limits"]
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{folder} is not from this release; give another --out") from None
    if (deployment["case_id"], earlier["model"]) != (case.id, case.model_digest):
        raise UsageError(f"{folder} serves another set-up or model; give another --out")
    for flag, value in written_for.items():
        if value is not None and value != earlier.get(flag):
            raise UsageError(
                f"{folder} was written with {flag} {earlier.get(flag) or 'left out'}, and is never "
                f"overwritten; for {flag} {value}, give another --out"
            )
    return True


def _differences(setup: DeployedSetup, now: Host) -> Iterator[str]:
    """Yield a note for each way in which the server will differ from the case as measured."""
    then = setup.result.host
    for name, version in now.versions.items():
        if then.versions.get(name, version) != version:
            yield f"It was measured with {name} {then.versions[name]}, and has {version} now."
    if then.cpu != now.cpu:
        yield f"It was measured on {then.cpu}, and has been compiled for {now.cpu}."
    inherited = [model.effective.get("inherited_variables", []) for model in setup.case.models]
    if names := text.listed(sorted(set(chain(*inherited)))):
        yield f"It was measured with {names} set; start the server with the same values."
    if setup.case.queue:
        yield (
            "It was measured with a queue for each worker. The server has one shared queue, "
            "which is no slower."
        )
    if not all(part.task.inputs for part in setup.prepared.parts):
        yield "A call: workload is run as it is. It takes no data, and returns none."


def _other_queue_limit(folder: str, settings: DeploySettings) -> Iterator[str]:
    """Yield a note if the folder was written for another latency target."""
    written_s = manifest.read(folder)["limits"]["queue_s"]
    if (wanted_s := limits.queue_s(settings.targets)) and round(wanted_s, 6) != written_s:
        yield (
            f"It refuses requests that would wait {written_s * 1e3:g} ms, as it was not written "
            "for this target. For one that is, give another --out."
        )


def _write(setup: DeployedSetup, target: str, folder: str) -> str:
    """Write the folder whole or not at all, and return the commands that start its server."""
    with new_folder(folder) as new:
        start = _WRITERS[target](setup, new)
        readme.write(setup, new, start, is_ours=target != _TRITON)
    return start


def _verify_intention(settings: DeploySettings) -> str:
    if settings.targets:
        return f"Verifying takes up to {text.duration(settings.budget)}, if the server starts soon."
    return (
        "Verifying takes about a minute, and longer for a slow model. To find its rate within a "
        "latency target, add --p99."
    )

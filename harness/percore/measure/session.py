"""A run from end to end: settings, cases, artifacts, trials, result."""

from __future__ import annotations

import os
import resource
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from percore import text
from percore.artifacts import hub_files, interpreters
from percore.artifacts.cache import Cache, file_digest, size_limit
from percore.artifacts.compiler import Compiler, forecast
from percore.artifacts.model_jobs import ModelJobs, Probes
from percore.artifacts.prepared import PreparedCase
from percore.artifacts.preparer import Preparer
from percore.cases import backends
from percore.cases.machine import Machine
from percore.cases.specs import Registered
from percore.devices.inventory import Inventory, power_mode
from percore.errors import UsageError
from percore.host import cpu, description
from percore.host.jobs import Jobs
from percore.host.places import MOST_WORKERS
from percore.measure import locks, output, resume
from percore.measure.measurement import Measurement, Toolchain
from percore.measure.sampler import SensorSampler
from percore.progress import Progress
from percore.results.files import load_result
from percore.results.models import Result
from percore.settings.table import INCIDENTAL, Settings, check

if TYPE_CHECKING:
    from percore.commands.common.base import MeasuringCommand


class Session:
    """One run of a measuring command.

    `given` holds its parsed settings, with those of any experiment file (see `toml_file.parsed`).
    Making it checks the settings against the machine. Nothing is compiled until `run`.
    """

    def __init__(
        self,
        command: type[MeasuringCommand[Any]],
        given: dict[str, Any],
        progress: Progress,
        dated: bool = False,
    ) -> None:
        self.progress = progress
        # The kernel's clock for files is a few milliseconds coarser than this one.
        self._cache_limit, self._began = size_limit(), time.time() - 0.02
        self.settings, self._earlier = _settings_from(given, command.settings_type)
        self.command = command(self.settings, progress)
        self.topology = cpu.discover()
        self._probes: Probes = {}
        inventory = Inventory(self._count_cores)
        random_weights = self.settings.random_weights
        fetch = partial(hub_files.fetched, random_weights=random_weights, progress=progress)
        self.specs = self.command.specs(Machine(self.topology, inventory, fetch, self._installed))
        self.cases: list[PreparedCase] = []
        self.output = output.Output(self.settings, dated and not self.settings.dry_run)
        self._places = [place for spec in self.specs for place in spec.places]
        self.cpus = sorted({number for place in self._places for number in place.cpus})
        self.host = description.describe(self.topology, self.settings.instance_type)
        self.host.instance_type = self.host.instance_type or inventory.instance_type
        if any(spec.parts[0].source.server == "url" for spec in self.specs):
            self.host.instance_type = self.settings.instance_type  # This one only has the client.
        self.host.devices = sorted({place.target for place in self._places if place.target})
        self.host.power_mode = power_mode()
        if self._earlier:
            resume.check_host(self._earlier, self.host)

    def run(self, compile_timeout_s: float | None = None) -> Result:
        """Compile and measure. A compile that outlasts `compile_timeout_s` fails its case."""
        if self._earlier and self._earlier.status == "complete":
            self.progress.note(f"{self.settings.out} is already complete")
            return self._earlier
        if self.settings.dry_run:
            return self._dry_run()
        _allow_many_files()
        result = self._measure(compile_timeout_s)
        if removed := Cache().trim(self._cache_limit, self._began):
            self.progress.note(
                f"removed {text.size(removed)} of the least recently used files from the cache, "
                f"whose limit is {text.size(self._cache_limit)} (PERCORE_CACHE_LIMIT)"
            )
        return result

    def _measure(self, compile_timeout_s: float | None) -> Result:
        with ExitStack() as stack:
            cache = Cache() if self.settings.policy.caches_artifacts else _scratch_cache(stack)
            stack.enter_context(cache.in_use())
            vet = partial(self._vet, cache)
            # Preparing and compiling would disturb another run just as measuring would.
            stack.enter_context(locks.holding(self._cores_to_lock(), self.progress, vet))
            jobs = Jobs(self.cpus, self.progress)
            preparer = Preparer(self.settings, cache, jobs, self._probes)
            compiler = Compiler(self.settings, cache, jobs, preparer, compile_timeout_s)
            with jobs:
                result, cases = self._begin(preparer)
                self.output.save(result)
                if not self._earlier:
                    self.progress.note(self.command.intention(cases))
                    self._note_chosen_sizes(result)
                for prepared in sorted(cases, key=lambda prepared: prepared.case.backend):
                    compiler.compile(prepared)
            sampler = stack.enter_context(closing(SensorSampler(self.cpus, self._places)))
            measurement = Measurement(
                result, cases, self.settings, self.progress, sampler, self.output,
                self.command.analyse, Toolchain(jobs, preparer, compiler),
            )  # fmt: skip
            self.command.measure(measurement)
        return measurement.result

    def _note_chosen_sizes(self, result: Result) -> None:
        """Tell the user which dynamic sizes percore chose, before any time is spent on them."""
        records = (record for case in result.cases for record in case.models)
        chosen = {
            f"{name}={size}"
            for record in records
            for name, size in record.chosen_dimensions.items()
        }
        if chosen and self.settings.policy.notes_chosen_sizes:
            sizes = text.listed(sorted(chosen))
            self.progress.note(f"percore chose {sizes}; for your own, give --shape or --sizes.")

    def _vet(self, cache: Cache) -> None:
        """Run the cheap checks of the cases, on a CPU that no case uses if there is one."""
        unused = sorted(set(self.topology.numbers) - set(self.cpus))
        with Jobs((unused or self.cpus)[-1:], self.progress) as jobs:
            Preparer(self.settings, cache, jobs, self._probes).vet(self.specs)

    def _begin(self, preparer: Preparer) -> tuple[Result, list[PreparedCase]]:
        # Another run may have added to the file while this one waited for the cores.
        earlier = load_result(self.settings.out or "") if self._earlier else None
        cases = self.cases = self.command.prepare(self.specs, preparer, self.topology, earlier)
        for probed in self._probes.values():
            if not probed.missing:
                self.host.versions.update(probed.versions)
        if earlier:
            resume.adopt(earlier, cases, self.host.versions)
            return earlier, cases
        result = Result(
            kind=self.settings.kind,
            created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            settings=resume.recorded(self.settings),
            arrivals_digest=_arrivals_digest(self.settings),
            host=self.host,
            cases=[prepared.case for prepared in cases],
        )
        self.command.begin(result)
        return result, cases

    def _dry_run(self) -> Result:
        with ExitStack() as stack, Jobs(self.cpus, self.progress) as jobs:
            preparer = Preparer(self.settings, _scratch_cache(stack), jobs, self._probes)
            result, cases = self._begin(preparer)
        forecast(cases, Cache(), self.settings.recompile)
        return result

    def _cores_to_lock(self) -> list[str]:
        """Return the names of the hardware that the run locks.

        Hardware threads of one physical core slow each other, so they are locked as one.
        """
        used = self.topology.only(self.cpus).cpus
        devices = [part for place in self._places for part in place.occupies]
        return [f"cpu:{thread.siblings[0]}" for thread in used] + devices

    def _installed(self, backend: Registered) -> bool:
        with Jobs(self.topology.numbers, self.progress) as jobs:
            models = ModelJobs(self.settings, Cache(), jobs, self._probes)
            return not models.probe(backend, self.settings.python).missing

    def _count_cores(self, name: str, family: str) -> int | None:
        backend = backends.find(name)
        self.progress.status(f"looking for {family} cores")
        with Jobs(self.topology.numbers, self.progress) as jobs:
            probed = interpreters.probe(backend, self.settings.python, jobs, 300, family)
        if probed.missing:
            raise interpreters.absent(probed, f"{name} on {family}", backend.about.install)
        return probed.cores


def _settings_from(given: dict[str, Any], table: type[Settings]) -> tuple[Settings, Result | None]:
    """Return the settings, and the result to resume if there is one."""
    values = dict(given)
    if not values.get("models"):
        values.pop("models", None)
    earlier = None
    if values.get("resume"):
        values["out"] = values.get("out") or output.newest_unfinished()
        if os.path.exists(values["out"]):
            earlier = load_result(values["out"])
            if earlier.kind != table.kind:
                raise UsageError(
                    f"{values['out']} is from `percore {earlier.kind}`; resume it with that command"
                )
        elif set(values) <= set(INCIDENTAL):
            raise UsageError(f"cannot resume {values['out']}: there is no such file")
    settings = resume.settings_for(earlier, values, table) if earlier else table(**values).filled()
    check(settings)
    if settings.ray:
        raise UsageError("a cluster gives a result for each node; call percore.run_on_ray")
    return settings, earlier


def _arrivals_digest(settings: Settings) -> str | None:
    """Return the digest of the file that some settings take their arrivals from, if they do."""
    path = Path(getattr(settings, "arrivals", ""))
    return file_digest(path)[:12] if path.is_file() else None


def _scratch_cache(stack: ExitStack) -> Cache:
    return Cache(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="percore-"))))


def _allow_many_files() -> None:
    """Raise the limit on open files.

    A worker takes three descriptors, and the usual soft limit is 1,024.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, max(soft, 8 * MOST_WORKERS)), hard))

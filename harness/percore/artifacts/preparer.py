"""Turns specs into prepared cases, and refuses bad input before anything is compiled."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

from percore import text
from percore.artifacts import interpreters
from percore.artifacts.cache import Cache, digest
from percore.artifacts.case_record import new_case
from percore.artifacts.model_jobs import ModelJobs, Probes, bad_model
from percore.artifacts.parts import PartPreparer
from percore.artifacts.prepared import (
    REAL_INPUTS,
    PreparedCalls,
    PreparedCase,
    PreparedModel,
    PreparedPart,
)
from percore.cases.specs import CaseSpec, PartSpec, Registered
from percore.errors import UsageError, unknown
from percore.host.jobs import Job, Jobs
from percore.host.process import ChildFailed
from percore.results.models import Agreement
from percore.results.sizes import Sizes
from percore.settings.parts import IN_STEP, PER_PART
from percore.settings.sizes import UNPADDED
from percore.settings.table import Settings
from percore.settings.timing import timing_of
from percore.sizes.padding import ONE_SHAPE
from percore_workers.messages import (
    AgreementReply,
    AgreementRequest,
    AnswersReply,
    IsolationReply,
    ServingReply,
)
from percore_workers.runtimes.base import ShapeSupport

_OWN_WORKERS = "give each model its own workers, with + in --layout or --cores"


class Preparer:
    """Prepares cases, sharing the work on each model between them."""

    def __init__(self, settings: Settings, cache: Cache, jobs: Jobs, probes: Probes) -> None:
        self._settings, self.jobs = settings, jobs
        self._answers: dict[str, tuple[Path, AnswersReply]] = {}
        self._new_jobs = partial(ModelJobs, cache=cache, jobs=jobs, probes=probes)
        self._by_settings = {_settings_key(settings): self._new_jobs(settings)}

    def cases(self, specs: list[CaseSpec]) -> list[PreparedCase]:
        """Return the cases that some specs ask for, each once."""
        self.check_backends(_parts_of(specs))
        cases = list({prepared.case.id: prepared for prepared in map(self.case, specs)}.values())
        errors = [prepared.case.error for prepared in cases]
        if all(errors) and not self._settings.policy.skips_declined:
            raise UsageError(errors[0])
        parts = [part for prepared in cases for part in prepared.parts]
        references = [part.reference for part in parts if part.reference]
        outputs = dict.fromkeys(name for reference in references for name in reference["outputs"])
        tables = [part.settings or self._settings for part in _parts_of(specs)]
        for name in dict.fromkeys(name for settings in tables for name in settings.skip_output):
            if outputs and name not in outputs:
                raise unknown("output for --skip-output:", name, outputs)
        return cases

    def vet(self, specs: list[CaseSpec]) -> None:
        """Refuse a missing backend, and shapes that cannot run, without running any model."""
        parts = _parts_of(specs)
        for part in parts:
            self._check_backend(part)
        distinct = {(part.source.model, part.batch, id(self._models(part))): part for part in parts}
        for part in distinct.values():
            if part.source.can_be_vetted:
                with _refusing_bad_model(part):
                    self._models(part).vet(part)

    def unbatched_inputs(self, spec: PartSpec) -> list[str]:
        """Return the inputs that have no batch axis, and in which the real rows differ."""
        rows = self._models(spec).rows(spec)
        return rows.facts["unbatched"] if rows else []

    def experiment(self, spec: CaseSpec, of: PreparedCase) -> PreparedCase:
        """Return a variation of a case. It is measured beside that case, and is never ranked."""
        prepared = self.case(spec)
        case = prepared.case
        case.role, case.experiment, case.of = "experiment", spec.experiment, of.case.id
        case.id = digest(case.of, spec.experiment)[:12]
        case.label = f"{of.case.label}, {spec.experiment}"
        case.status = "skipped"
        return prepared

    def check_backends(self, parts: list[PartSpec]) -> None:
        """Raise UsageError if a backend, an option's value or a model's library is unavailable."""
        for part in parts:
            self._check_backend(part)
            self._models(part).interpreter_for(part.source)

    def is_installed(self, backend: Registered) -> bool:
        """Return whether the workers' interpreter has a backend."""
        models = self._by_settings[_settings_key(self._settings)]
        return not models.probe(backend, self._settings.python).missing

    def python_for(self, spec: PartSpec) -> str:
        """Return the interpreter of a part's workers, or raise UsageError if there is none."""
        self._check_backend(spec)
        return self._models(spec).probe(spec.backend, self._settings.python).python

    def _check_backend(self, spec: PartSpec) -> None:
        backend = spec.backend
        probed = self._models(spec).probe(backend, (spec.settings or self._settings).python)
        # The model's extra brings torch along, so one command will do.
        install = spec.source.install if backend.name.startswith("torch") else backend.about.install
        if probed.missing:
            raise interpreters.absent(probed, backend.name, install)
        for key, choices in probed.choices.items():
            if spec.options[key] not in choices:
                what = f"or unavailable value for {backend.name}.{key}:"
                raise unknown(what, spec.options[key], choices)

    def case(self, spec: CaseSpec) -> PreparedCase:
        """Prepare one case. A backend's refusal is recorded in it; a bad model raises an error."""
        parts = [self._part(part) for part in spec.parts]
        for part in parts:
            _check_representative(part, self._settings)
        timing = timing_of(replace(self._settings, **spec.timing), spec.accelerated)
        if spec.shares_workers:
            _fit_in_one_worker(parts)
        return PreparedCase(spec, parts, timing, new_case(spec, parts, self._settings, timing))

    def shape_support(self, spec: PartSpec, padded: bool) -> ShapeSupport | None:
        """Return how a part would serve several shapes, or None if its items have one size."""
        with _refusing_bad_model(spec):
            part = self._parts(spec).largest(spec)
            return self._parts(spec).shape_support(part, padded) if part.spec.sizes else None

    def takes_any_shape(self, spec: PartSpec) -> bool:
        """Return whether one artifact would serve a part as fast at every batch and size."""
        parts, sizes = self._parts(spec), self.sizes(spec)
        varies = sizes and sizes.values[1:] and spec.bucketing == UNPADDED
        with _refusing_bad_model(spec):
            return parts.shape_support(parts.largest(spec), padded=not varies) == "any"

    def sizes(self, spec: PartSpec) -> Sizes | None:
        """Return the sizes of a part's items, from `--sizes` or `--inputs`, if they differ."""
        with _refusing_bad_model(spec):
            return self._parts(spec).largest(spec).spec.sizes

    def model(self, spec: PartSpec) -> PreparedModel:
        """Return a part's model with its shapes settled, at the largest of any sizes."""
        with _refusing_bad_model(spec):
            return self._parts(spec).largest(spec).model

    def isolation(self, spec: PartSpec) -> IsolationReply | None:
        """Return how batching and padding change outputs, or None if the model takes no inputs."""
        if not spec.source.takes_inputs:
            return None
        with _refusing_bad_model(spec):
            return self._models(spec).isolation(self._parts(spec).largest(spec))

    def padding_fault(self, part: PreparedPart) -> str | None:
        """Return how padding changes a part's answers, if it pads and its outputs are checked."""
        if not (part.pads and part.reference and (isolation := self.isolation(part.spec))):
            return None
        return isolation["padding"]["fault"] if isolation["padding"]["changes_outputs"] else None

    def serving(self, part: PreparedPart, prepared: list[str]) -> tuple[Path, ServingReply]:
        """Return what a server must know of a part, and the folder of the files that it names."""
        with _refusing_bad_model(part.spec):
            return self._models(part.spec).serving(part, prepared)

    def refusal(self, spec: PartSpec) -> str | None:
        """Return why a part's backend or machine cannot run it, if that is known beforehand."""
        with _refusing_bad_model(spec):
            return self._parts(spec).largest(spec).error

    def answers(self, spec: PartSpec) -> tuple[Path, AnswersReply]:
        """Return what the original model answers to the user's rows, and the folder with that."""
        if spec.name not in self._answers:
            one_row = replace(spec, batch=1)
            try:
                self.vet([CaseSpec([one_row])])
            except UsageError:  # Its batch is fixed.
                one_row = replace(spec, batch=self.model(spec).batch)
            with _refusing_bad_model(spec):
                part = self._parts(spec).largest(one_row)
                self._answers[spec.name] = self._models(spec).answers(part)
        return self._answers[spec.name]

    def agreement(self, prepared: PreparedCase, original: PartSpec) -> Agreement:
        """Compare a compiled case's answers with the original's, or raise ChildFailed."""
        worker, (folder, answers) = prepared.workers[0], self.answers(original)
        part, rows = worker.part, self._models(worker.part.spec).rows(worker.part.spec)
        assert rows
        request: AgreementRequest = {
            **worker.setup,
            "job": "agreement",
            "answers": answers,
            "folder": str(folder),
            "rows": str(rows.folder),
            "repository": original.source.tokenizer,
        }
        self.jobs.progress.status(f"comparing the answers of {prepared.name}")
        threads, environment = worker.place.threads, worker.environment
        job = Job(part.spec.name, part.runtime.python, request, None, threads, environment)
        return Agreement(**self.jobs.run(job, AgreementReply))

    def with_buckets(self, part: PreparedPart, buckets: list[list[int]]) -> PreparedPart:
        """Return a part again, with the buckets that were chosen for it."""
        padded = self._parts(part.spec).with_buckets(part, buckets)
        padded.is_one_of_many, padded.shares_artifact = part.is_one_of_many, part.shares_artifact
        return padded

    def _part(self, spec: PartSpec) -> PreparedPart:
        try:
            return self._parts(spec).part(spec)
        except ChildFailed as failure:
            if not self._settings.policy.skips_declined:
                raise bad_model(spec, failure) from None
            return self._parts(spec).declined(spec, failure.cause)

    def _models(self, spec: PartSpec) -> ModelJobs:
        """Return the jobs on a part's model, which depend on that model's own settings."""
        settings = spec.settings or self._settings
        if _settings_key(settings) not in self._by_settings:
            self._by_settings[_settings_key(settings)] = self._new_jobs(settings)
        return self._by_settings[_settings_key(settings)]

    def _parts(self, spec: PartSpec) -> PartPreparer:
        return PartPreparer(spec.settings or self._settings, self._models(spec))


@contextmanager
def _refusing_bad_model(spec: PartSpec) -> Iterator[None]:
    """Turn the failure of a job on a part's model into a UsageError."""
    try:
        yield
    except ChildFailed as failure:
        raise bad_model(spec, failure) from None


def _check_representative(part: PreparedPart, settings: Settings) -> None:
    """Refuse a call that may not match real requests, in the commands that measure capacity."""
    name, model = part.spec.name, part.model
    if settings.policy.serves and model.generative:
        raise UsageError(
            f"{name} generates tokens, and percore would time only one forward pass, so "
            f"`{settings.kind}` cannot say what it serves. Measure a server that runs it, as in "
            "'server:vllm serve NAME --port {port}' --api chat; docs/language-models.md has "
            "recipes. If one pass is a whole request, wrap it in a torch:FILE.py:FUNC"
        )
    if settings.policy.refuses_guesses and model.made_up:
        shapes = shlex.join(word for dim in model.made_up for word in ("--shape", f"{dim}=N"))
        sizes = shlex.quote(f"{next(iter(model.made_up))}=FILE")
        raise UsageError(
            f"{name} takes any {text.listed(list(model.made_up), 6)}, and the rate depends on "
            f"that. Give your real inputs with --inputs, their sizes with --sizes {sizes}, or "
            f"one size for all with {shapes}"
        )
    # Random values can rank set-ups, which all meet the same ones, but give no capacity or order.
    flags = model.missing_flags
    flags = [flag for flag in flags if settings.serves_arrivals or not flag.startswith(REAL_INPUTS)]
    if settings.policy.refuses_guesses and flags:
        raise UsageError(
            f"the rate of {name} depends on something that percore would have to guess; give "
            f"{text.listed(flags)}"
        )


def _settings_key(settings: Settings) -> str:
    return digest(
        {
            name: getattr(settings, name)
            for name in PER_PART
            if name not in (*IN_STEP, "per_request")
        }
    )


def _parts_of(specs: list[CaseSpec]) -> list[PartSpec]:
    return [part for spec in specs for part in spec.parts]


def _fit_in_one_worker(parts: list[PreparedPart]) -> None:
    """Set parts up to take turns in one worker. If two conflict, set the first part's error."""
    for part in parts:
        part.calls = part.calls or PreparedCalls(ONE_SHAPE, serves=False)
    for first, second in combinations(parts, 2):
        if (conflict := _conflict(first, second)) and not parts[0].error:
            names = f"{first.spec.name} and {second.spec.name}"
            parts[0].error = f"one worker cannot serve both {names}, as {conflict}; {_OWN_WORKERS}"


def _conflict(first: PreparedPart, second: PreparedPart) -> str | None:
    """Return why two parts cannot run in one process, or None if they can."""
    if len({part.spec.backend.plugin for part in (first, second)} - {None}) > 1:
        return "they need different plug-ins"
    if any(part.task.options.get("cast") == "autocast" for part in (first, second)):
        return "autocast would apply to both"
    # A compiler's cache may differ: the first model then only compiles again as it loads.
    place = first.spec.placement.places[0]
    first_values, second_values = (
        part.environment(place, replace(part.task_for(place), artifact=""))
        for part in (first, second)
    )
    differing = [
        name for name, value in first_values.items() if second_values.get(name, value) != value
    ]
    return f"they need different values of {differing[0]}" if differing else None

"""The jobs that read a model, and the interpreters that they and the workers run on."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import cast

from percore.artifacts import hub_files, interpreters
from percore.artifacts.cache import Cache, code_digest, digest, file_digest
from percore.artifacts.interpreters import Probed
from percore.artifacts.prepared import Identity, PreparedModel, PreparedPart
from percore.cases import backends, expansion
from percore.cases.specs import PartSpec, Registered
from percore.errors import UsageError
from percore.host.jobs import Job, Jobs, Reply
from percore.host.process import ChildFailed
from percore.readers import texts
from percore.results.sizes import Sizes
from percore.settings.table import Settings
from percore.sizes import mix
from percore_workers import messages
from percore_workers.counts.formulas import coarsest
from percore_workers.inputs import media
from percore_workers.inputs.request import Request
from percore_workers.inputs.shapes import follows_others
from percore_workers.messages import JobRequest
from percore_workers.sources.base import Source

# A short --timeout is meant for workers, and importing torch from a cold disk takes this long.
_LEAST_TIMEOUT_S = 90


# What each interpreter has for each backend, by the backend's name and the interpreter asked for.
Probes = dict[tuple[str, str | None], Probed]


@dataclass(frozen=True)
class RealRows:
    """The rows of `--inputs`, as the job `rows` saved and described them."""

    folder: Path
    facts: messages.RowsReply


class ModelJobs:
    """Runs `probe` and the jobs that read a model, and caches their replies.

    A job on a model raises ChildFailed, which `bad_model` turns into an error for the user.
    """

    def __init__(self, settings: Settings, cache: Cache, jobs: Jobs, probes: Probes) -> None:
        self._settings, self._cache, self._jobs = settings, cache, jobs
        self._timeout_s = max(settings.timeout, _LEAST_TIMEOUT_S)
        self._inputs = _inputs_digest(settings.inputs)
        self._probes = probes
        self._identities: dict[tuple[str, bool], Identity] = {}
        self._rows: dict[str, RealRows] = {}

    def probe(self, backend: Registered, python: str | None) -> Probed:
        """Return what an interpreter has for a backend."""
        if (backend.name, python) not in self._probes:
            self._jobs.progress.status(f"looking for {backend.name}")
            probed = interpreters.probe(backend, python, self._jobs, self._timeout_s)
            self._probes[backend.name, python] = probed
        return self._probes[backend.name, python]

    def interpreter_for(self, source: Source) -> Probed:
        """Return the interpreter that reads a model: the workers', or else percore's own.

        A vendor's environment may lack torch, and percore's own can then do the exporting.
        """
        if source.runtime is None:
            return Probed(sys.executable, {name: version(name) for name in ("onnx", "numpy")})
        for python in (self._settings.python, None):
            if not (probed := self.probe(backends.find(source.runtime), python)).missing:
                return probed
        raise interpreters.absent(probed, source.runtime, source.install)

    def vet(self, spec: PartSpec) -> None:
        """Check that a model can take the shapes that were asked for, without running it."""
        inputs = self._plain_request(spec)
        # Rows are fitted to the model, and reading them all is too much work to do here.
        asked = asdict(replace(inputs, inputs=None))
        request = messages.VetRequest(job="vet", model=spec.source.model, request=asked)
        self._run(spec, request, messages.VetReply)

    def rows(self, spec: PartSpec) -> RealRows | None:
        """Return the rows of `--inputs`, or None if it is not given or is run as a single batch."""
        if not self._settings.inputs or not spec.source.takes_inputs:
            return None
        if spec.source.model not in self._rows:
            self._rows[spec.source.model] = self._read_rows(spec, self._settings.inputs)
        rows = self._rows[spec.source.model]
        if self._settings.policy.searches_batches and not rows.facts["batch"]:
            rows = RealRows(rows.folder, {**rows.facts, "batch": 1})
        return None if rows.facts["as_is"] or not (spec.batch or rows.facts["batch"]) else rows

    def _read_rows(self, spec: PartSpec, path: str) -> RealRows:
        source = spec.source
        inputs = replace(self._plain_request(spec), batch=None)
        if path.lower().endswith(texts.ENDINGS) and not source.tokenizer:
            raise UsageError(
                f"{path} holds texts, and only an hf: model comes with its tokenizer. For "
                f"{spec.name}, tokenize them yourself, and give an .npz with their attention_mask"
            )

        def make(folder: Path) -> messages.RowsReply:
            texts_file, caveats = None, []
            if path.lower().endswith(texts.ENDINGS):
                sample, count = texts.read(path)
                texts_file = folder / "texts.json"
                texts_file.write_text(json.dumps(sample))
                if len(sample) < count:
                    caveats.append(f"A random {len(sample):,} of the {count:,} texts were read.")
            request = messages.RowsRequest(
                job="rows",
                model=source.model,
                request=asdict(inputs),
                texts=str(texts_file) if texts_file else None,
                tokenizer=source.tokenizer,
                folder=str(folder),
            )
            reply = self._run(spec, request, messages.RowsReply)
            if texts_file:
                texts_file.unlink()
            return {**reply, "caveats": caveats + reply["caveats"]}

        key = self._key("rows", spec, replace(inputs, seed=0, check=True), source.tokenizer)
        entry = self._cache.get_or_make(key, f"{spec.name}: the rows of {Path(path).name}", make)
        return RealRows(entry.folder, cast(messages.RowsReply, entry.facts))

    def feeds(
        self,
        spec: PartSpec,
        model: PreparedModel,
        items: Sizes | None,
        shapes: list[list[int]],
        mixes_sizes: bool,
    ) -> tuple[str, int]:
        """Make inputs for calls of these shapes. Return their folder and how many rows it has."""
        inputs = self._inputs_request(spec, like=model)
        request = messages.FeedsRequest(
            job="feeds",
            model=spec.source.model,
            request=asdict(inputs),
            dimensions=items.dimensions if items else [],
            shapes=shapes,
            sizes=items.values if items else [],
            shares=items.shares if items else [],
            mixes_sizes=mixes_sizes,
            folder="",
        )
        asked = shapes, request["sizes"], request["shares"], mixes_sizes
        key = self._key("feeds", spec, inputs, *asked)
        title = f"{spec.name}: calls, batch {model.batch}"
        folder, reply = self._run_cached(spec, request, messages.FeedsReply, key, title)
        return str(folder), reply["rows"]

    def prepare(
        self, spec: PartSpec, shape: Sequence[int] = (), like: PreparedModel | None = None
    ) -> tuple[Identity, PreparedModel]:
        """Settle a model's shapes, and make its inputs, reference outputs and counts.

        With sizes, it is for calls of one `shape`. It reuses the dimensions guessed for `like`.
        """
        inputs = self._inputs_request(spec, shape, like)
        identity = self._identify(spec, self._plain_request(spec))

        def make(folder: Path) -> messages.Fields:
            request = messages.PrepareRequest(
                job="prepare", model=spec.source.model, request=asdict(inputs), folder=str(folder)
            )
            reply = self._run(spec, request, messages.Fields)
            identity.check_unchanged()
            return reply

        key = self._key("prepare", spec, inputs)
        entry = self._cache.get_or_make(key, f"{spec.name}: inputs, batch {spec.batch or 1}", make)
        rows = self._rows.get(spec.source.model)
        padded_to = rows.facts["padded_to"] if rows else None
        return identity, PreparedModel(folder=entry.folder, padded_to=padded_to, **entry.facts)

    def isolation(self, part: PreparedPart) -> messages.IsolationReply:
        """Test what batching, and padding up to a part's shape, do to an item's outputs."""
        spec = part.spec
        inputs = self._inputs_request(spec, list(part.task.sizes.values()))
        request: messages.IsolationRequest = {
            **self._items_request(part, inputs),
            "job": "isolation",
        }
        # Every batch of a search has the same answer.
        asked = request["smallest"], request["skip"]
        key = self._key("isolation", spec, replace(inputs, batch=None), *asked)
        title = f"{spec.name}: checking that batching and padding keep its answers"
        return self._run_cached(spec, request, messages.IsolationReply, key, title)[1]

    def serving(
        self, part: PreparedPart, prepared: list[str]
    ) -> tuple[Path, messages.ServingReply]:
        """Find what a server must know of a part, and make examples like its `prepared` feeds."""
        spec = part.spec
        inputs = self._inputs_request(spec, list(part.task.sizes.values()))
        request: messages.ServingRequest = {
            **self._items_request(part, inputs),
            "job": "serving",
            "prepared": prepared,
            "exported": part.task.model if spec.needs_export else None,
            "folder": "",
        }
        key = self._key("serving", spec, inputs, request)
        title = f"{spec.name}: requests for its server"
        return self._run_cached(spec, request, messages.ServingReply, key, title)

    def answers(self, part: PreparedPart) -> tuple[Path, messages.AnswersReply]:
        """Save a part's answers to the rows of `--inputs`, or those of any `--reference`."""
        spec, rows = part.spec, self.rows(part.spec)
        if not rows:
            raise UsageError(
                f"--min-agreement needs many rows of real inputs, and {spec.name} takes all of "
                "--inputs as one call"
            )
        original = spec
        if self._settings.reference:
            original = replace(spec, source=self._reference_source)
        request = messages.AnswersRequest(
            job="answers",
            model=original.source.model,
            inputs=part.task.inputs or "",
            batch=part.task.batch,
            skip=self._settings.skip_output,
            rows=str(rows.folder),
            repository=spec.source.tokenizer,
            folder="",
        )
        key = self._key("answers", original, self._plain_request(spec), request)
        title = f"{spec.name}: answers to its rows"
        return self._run_cached(original, request, messages.AnswersReply, key, title)

    def _items_request(self, part: PreparedPart, inputs: Request) -> messages.ItemsRequest:
        """Return the fields that the requests `isolation` and `serving` share."""
        spec, model = part.spec, part.model
        return {
            "model": spec.source.model,
            "request": asdict(inputs),
            "inputs": str(model.folder / (model.inputs or "")),
            "batch": model.batch,
            "batch_axes": model.batch_axes,
            "smallest": named_sizes(spec.sizes, mix.smallest(spec.sizes)) if spec.sizes else {},
            "precision": coarsest(model.dtype, model.details.get("precision")),
            "skip": self._settings.skip_output,
        }

    def reference(self, spec: PartSpec, model: PreparedModel) -> messages.CheckAgainst | None:
        """Return what a part's workers check their outputs against, if anything."""
        settings = self._settings
        if settings.reference and model.inputs:
            return self._other_reference(spec, model)
        if not model.reference or not settings.check:
            return None
        check = self._check_against(model.folder, model.reference)
        check["dtype"] = model.dtype
        return check

    def _check_against(self, folder: Path, reply: Mapping[str, object]) -> messages.CheckAgainst:
        """Return a check against the reference outputs that a job saved in a folder."""
        check = cast(messages.CheckAgainst, dict(reply))
        check["file"], check["skip"] = str(folder / "reference.npz"), self._settings.skip_output
        return check

    def _other_reference(self, part: PartSpec, model: PreparedModel) -> messages.CheckAgainst:
        """Run the model that `--reference` names on a part's inputs."""
        source = self._reference_source
        spec = replace(part, source=source, name=source.title)
        request = messages.ReferenceRequest(
            job="reference",
            model=source.model,
            request=asdict(Request()),
            inputs=str(model.folder / (model.inputs or "")),
            batch=model.batch,
            batch_axes=model.batch_axes,
            folder="",
        )
        try:
            content = self._identify(spec, Request()).digest
            versions = self.interpreter_for(source).versions
            key = digest("reference", content, versions, model.folder.name)
            title = f"{source.title}: reference outputs"
            folder, reply = self._run_cached(spec, request, messages.ReferenceReply, key, title)
        except ChildFailed as failure:
            raise UsageError(f"--reference {bad_model(spec, failure)}") from None
        check = self._check_against(folder, reply)
        check["model"] = source.title
        if source.model == part.source.model:
            check["dtype"] = model.dtype
        return check

    @cached_property
    def _reference_source(self) -> Source:
        try:
            source = expansion.checked_source(self._settings.reference or "")
            is_new = source.model not in self._settings.models
            return hub_files.fetched(source, False, self._jobs.progress, announce=is_new)
        except UsageError as error:
            raise UsageError(f"--reference: {error}") from None

    def _key(self, job: str, spec: PartSpec, inputs: Request, *more: object) -> str:
        """Return the cache's key for a job on a model. The identity covers the user's own files."""
        identity = self._identify(spec, self._plain_request(spec))
        asked = asdict(replace(inputs, inputs=None, rows=None)), bool(inputs.rows)
        versions = self.interpreter_for(spec.source).versions
        return digest(job, identity.digest, asked, versions, code_digest(), *more)

    def _identify(self, spec: PartSpec, inputs: Request) -> Identity:
        key = spec.source.model, inputs.random_weights
        if key not in self._identities:
            request = messages.IdentifyRequest(
                job="identify", model=spec.source.model, request=asdict(inputs)
            )
            reply = self._run(spec, request, messages.IdentifyReply)
            whole = digest(reply["digest"], self._inputs)
            if self._settings.value:
                whole = digest(whole, self._settings.value)
            self._identities[key] = Identity(whole, reply["stamps"])
        return self._identities[key]

    def _inputs_request(
        self, spec: PartSpec, shape: Sequence[int] = (), like: PreparedModel | None = None
    ) -> Request:
        request = self._plain_request(spec)
        if rows := self.rows(spec):
            request = replace(
                request, rows=str(rows.folder), batch=spec.batch or rows.facts["batch"]
            )
        if spec.sizes:
            sizes = named_sizes(spec.sizes, shape or mix.largest(spec.sizes))
            request = replace(request, sizes=sizes)
        if like:
            guessed = {dim: [n] for dim, n in like.chosen.items() if not follows_others(dim)}
            request = replace(request, shapes=guessed | request.shapes)
        return request

    def _plain_request(self, spec: PartSpec) -> Request:
        """Return what the user asked of the inputs, for the largest of any `--sizes`."""
        settings, sizes = self._settings, {}
        if spec.sizes and not settings.inputs:
            sizes = named_sizes(spec.sizes, mix.largest(spec.sizes))
        # Only percore's own ONNX Runtime is at hand to try the file, and another may load more.
        on_own_runtime = (
            settings.backend in ([], ["onnxruntime"])
            and not settings.python
            and "onnxruntime.provider" not in settings.option
            and not spec.placement.accelerated
        )
        return Request(
            spec.batch,
            settings.shape,
            settings.inputs,
            settings.seed,
            must_load=on_own_runtime and spec.source.formats[0] == "onnx",
            batch_axis=settings.batch_axis,
            values=settings.value,
            check=settings.check,
            random_weights=settings.random_weights and spec.source.takes_random_weights,
            sizes=sizes,
        )

    def _run_cached(
        self, spec: PartSpec, request: JobRequest, reply_type: type[Reply], key: str, title: str
    ) -> tuple[Path, Reply]:
        """Return a job's cached folder and reply. If there are none, run it with a new `folder`."""

        def make(folder: Path) -> Reply:
            return self._run(spec, cast(JobRequest, {**request, "folder": str(folder)}), reply_type)

        entry = self._cache.get_or_make(key, title, make)
        return entry.folder, cast(Reply, entry.facts)

    def _run(self, spec: PartSpec, request: JobRequest, reply_type: type[Reply]) -> Reply:
        source, python = spec.source, self.interpreter_for(spec.source).python
        self._jobs.progress.status(f"preparing {spec.name}")
        # A child that has run one model's own code is not used for another model.
        reuse_key = python, (source.model if source.runtime else None)
        # An engine loads only on the model of device that it was built for.
        device = spec.placement.places[0].environment if "engine" in source.formats else {}
        job = Job(source.title, python, request, self._timeout_s, None, device, reuse_key)
        reader = source.runtime or ("onnxruntime" if source.takes_inputs else "call")
        if not device:  # The child that looked for the model's runtime has imported it already.
            job = replace(job, follows=interpreters.probe_key(python, reader))
        return self._jobs.run(job, reply_type)


def bad_model(spec: PartSpec, failure: ChildFailed) -> UsageError:
    """Return the error for a job that failed on a model, naming the model once."""
    if failure.kind != "refusal":
        return UsageError(str(failure))
    named = (spec.source.path or spec.source.model) in failure.cause
    return UsageError(failure.cause if named else f"{spec.name}: {failure.cause}")


def named_sizes(sizes: Sizes, shape: Sequence[int]) -> dict[str, int]:
    """Return a shape's sizes by the names of their dimensions."""
    return dict(zip(sizes.dimensions, shape, strict=True))


def _inputs_digest(path: str | None) -> str | None:
    if not path:
        return path
    try:
        if Path(path).is_dir():
            files = [file for file in Path(path).iterdir() if file.suffix.lower() == ".npz"]
            files += map(Path, media.files_in(path))
            return digest([file_digest(file) for file in sorted(files)])
        return file_digest(Path(path))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error

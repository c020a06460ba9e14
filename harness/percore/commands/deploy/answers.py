"""Checks a running server's answers against the model's own."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np
import psutil

from percore.commands.deploy import traffic
from percore.commands.deploy.served_model import ServedModel
from percore.commands.deploy.server import RunningServer, ServerFailed
from percore.commands.deploy.setup import DeployedSetup
from percore.measure.servers.load_client import Answer
from percore.measure.servers.traffic import Post
from percore.results.models import Check
from percore_workers.checking import compare, reference
from percore_workers.counts.formulas import coarsest
from percore_workers.deployed import wire
from percore_workers.deployed.padding import BadRequest, RequestLayout
from percore_workers.inputs import feeds
from percore_workers.messages import CheckAgainst

_CHECKS_FOR_EACH_WORKER, _MOST_TRIES = 3, 20
_MOST_QUEUED, _QUEUEING_S = 256, 0.3
_NO_ROOM = (429, 503)


@dataclass(frozen=True)
class _Probe:
    """A request of one item, and the answer that the server must give."""

    inputs: dict[str, Any]
    answer: CheckAgainst | None  # The model itself fails on a request that has none.
    may_be_refused: bool


class AnswerChecker:
    """Checks the answers of one model."""

    def __init__(self, setup: DeployedSetup, server: RunningServer, model: ServedModel) -> None:
        self._case, self._server, self._model, self._part = setup.case, server, model, model.part
        self._workers = {
            index for index, worker in enumerate(setup.prepared.workers) if model.runs_on(worker)
        }
        self._streams = len(self._workers) * model.part.spec.streams
        self._most_bytes = setup.limits["body_bytes"]

    def check(self) -> Check:
        """Send the measured batch to every worker, and then single items, alone and together.

        It raises ServerFailed if an answer is wrong.
        """
        answers = self._answer_of_each_worker()
        if not self._part.reference:
            return self._case.models[self._model.index].check
        checks = [
            self._compare(answer, self._part.reference, "the measured batch") for answer in answers
        ]
        probes = list(self._probes())
        for probe in probes:
            post = self._post(probe.inputs, wire.listed)
            if self._is_too_large(post):
                post = self._post(probe.inputs, wire.packed)
            self._check_reply(probe, self._ask([post])[0], "alone")
        for group in self._groups(probes):
            # The workers find these waiting, and so put items of different sizes into one batch.
            with self._workers_paused():
                replies = self._ask([self._post(probe.inputs, wire.packed) for probe in group])
            for probe, reply in zip(group, replies, strict=True):
                self._check_reply(probe, reply, "beside others")
        answered = [feeds.load(probe.answer["file"]) for probe in probes if probe.answer]
        if answered and all(_are_equal(outputs, answered[0]) for outputs in answered):
            return Check(status="inconclusive", reason="the model gave every item the same answer")
        return checks[-1]

    def _groups(self, probes: list[_Probe]) -> list[list[_Probe]]:
        """Return groups that each fill the server's queue, and that together have every probe.

        Each stream takes one request at once, and the queue always has room for a batch for each.
        """
        batch = self._part.task.batch
        if batch == 1:
            return [probes]
        queued = min(self._streams * batch, _MOST_QUEUED)
        return [
            [probes[n % len(probes)] for n in range(first - self._streams, first + queued)]
            for first in range(0, len(probes), queued)
        ]

    def _ask(self, posts: list[Post]) -> list[Answer]:
        """Send posts side by side, and again those that the queue had no room for."""
        answers = self._server.client.ask([(0, post) for post in posts])
        refused = [index for index, answer in enumerate(answers) if answer.status in _NO_ROOM]
        if 0 < len(refused) < len(posts):
            for index, answer in zip(refused, self._ask([posts[n] for n in refused]), strict=True):
                answers[index] = answer
        return answers

    def _answer_of_each_worker(self) -> list[dict[str, Any]]:
        post, answers = traffic.whole_batch(self._model), dict[int, Any]()
        for _ in range(_MOST_TRIES):  # No client can choose which worker answers.
            if self._workers - set(answers):
                for reply in self._ask([post] * _CHECKS_FOR_EACH_WORKER * len(self._workers)):
                    if not reply.is_success:
                        raise ServerFailed(f"it answered the measured batch with {reply}"[:400])
                    answer = json.loads(reply.body)
                    answers[answer["worker"]] = answer
        if silent := sorted(self._workers - set(answers)):
            raise ServerFailed(f"worker {silent[0]} never answered")
        return list(answers.values())

    def _probes(self) -> Iterator[_Probe]:
        served, part = self._model, self._part
        assert served.requests and part.reference
        layout = RequestLayout(
            feeds.load(part.task.inputs), dict(part.model.batch_axes), served.requests
        )
        for probe in served.probes:
            folder = served.folder / probe["folder"]
            inputs, answer = feeds.load(str(folder / feeds.FILE)), None
            if probe["answer"]:
                saved = {"file": str(folder / reference.FILE), "skip": part.reference["skip"]}
                answer = cast(CheckAgainst, {**probe["answer"], **saved})
            try:
                layout.checked(inputs)
                yield _Probe(inputs, answer, self._is_too_large(self._post(inputs, wire.packed)))
            except BadRequest:
                yield _Probe(inputs, answer, may_be_refused=True)

    def _post(self, inputs: dict[str, Any], encode: Callable[[Any], Any]) -> Post:
        encoded = {name: encode(array) for name, array in inputs.items()}
        return traffic.as_json(self._model, {"inputs": encoded})

    def _is_too_large(self, post: Post) -> bool:
        return len(post.body or b"") > self._most_bytes

    def _check_reply(self, probe: _Probe, reply: Answer, how: str) -> None:
        status, body = reply.status, reply.body
        what = f"a request with {feeds.describe(probe.inputs)}, sent {how}"
        if status != 200:
            if not 400 <= status < 500 or (probe.answer and not probe.may_be_refused):
                raise ServerFailed(f"it answered {status} to {what}: {body[:300]!r}")
        elif not probe.answer:
            raise ServerFailed(f"it gave an answer to {what}, though the model itself fails on it")
        else:
            self._compare(json.loads(body, parse_constant=_refuse_constant), probe.answer, what)

    def _compare(self, answer: dict[str, Any], against: CheckAgainst, what: str) -> Check:
        task, worker = self._part.task, answer["worker"]
        reports = self._server.reports[worker]["effective"]
        effective = reports[self._model.index if self._case.shares_workers else 0]
        dtypes = [task.dtype, task.details.get("precision"), task.details["dtype"]]
        precision = coarsest(*dtypes, effective.get("precision"), effective.get("rounding"))
        expected = feeds.load(against["file"])
        arrays = {
            name: _array(value, expected.get(name)) for name, value in answer["outputs"].items()
        }
        verdict = Check(**compare.check(arrays, against, precision))
        if verdict.status == "failed":
            raise ServerFailed(
                f"worker {worker} failed the output check on {what}: {verdict.reason}"
            )
        return verdict

    @contextlib.contextmanager
    def _workers_paused(self) -> Iterator[None]:
        workers = [psutil.Process(self._server.reports[index]["pid"]) for index in self._workers]
        resuming = [threading.Timer(_QUEUEING_S, worker.resume) for worker in workers]
        for worker, timer in zip(workers, resuming, strict=True):
            worker.suspend()
            timer.start()
        yield
        for timer in resuming:
            timer.join()


def _array(value: Any, like: Any) -> Any:
    """Return an output as an array. Lists have lost their type, and empty ones their shape."""
    array = wire.unpacked(value)
    if isinstance(value, dict) or like is None:
        return array
    return like if array.size == like.size == 0 else array.astype(like.dtype)


def _are_equal(first: dict[str, Any], second: dict[str, Any]) -> bool:
    return all(np.array_equal(array, second.get(name, [])) for name, array in first.items())


def _refuse_constant(name: str) -> NoReturn:
    raise ServerFailed(f"an answer holds a bare {name}, which is not JSON")

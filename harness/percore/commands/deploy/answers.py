"""Checks a running server's answers against the model's own."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np
import psutil

from percore.commands.deploy.client import ServerFailed, whole_batch
from percore.commands.deploy.served_model import ServedModel
from percore.commands.deploy.server import RunningServer
from percore.commands.deploy.setup import DeployedSetup
from percore.results.models import Check
from percore_workers.checking import compare, reference
from percore_workers.counts.formulas import coarsest
from percore_workers.deployed import wire
from percore_workers.deployed.padding import BadRequest, RequestLayout
from percore_workers.inputs import feeds
from percore_workers.messages import CheckAgainst

_CHECKS_FOR_EACH_WORKER, _MOST_TRIES = 3, 20
_MOST_QUEUED, _QUEUEING_S = 256, 0.3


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
            self._check_reply(probe, self._send(probe, wire.listed).result(), "alone")
        # The workers find these waiting, and so put items of different sizes into one batch.
        enough = len(self._workers) * self._part.task.batch * 2
        mixed = probes * -(-min(enough, _MOST_QUEUED) // max(1, len(probes)))
        with self._workers_paused():
            replies = [self._send(probe, wire.packed) for probe in mixed]
            time.sleep(_QUEUEING_S)
        for probe, reply in zip(mixed, replies, strict=True):
            self._check_reply(probe, reply.result(), "beside others")
        answered = [feeds.load(probe.answer["file"]) for probe in probes if probe.answer]
        if answered and all(_are_equal(outputs, answered[0]) for outputs in answered):
            return Check(status="inconclusive", reason="the model gave every item the same answer")
        return checks[-1]

    def _answer_of_each_worker(self) -> list[dict[str, Any]]:
        post, answers = whole_batch(self._model), dict[int, Any]()
        copies = _CHECKS_FOR_EACH_WORKER * len(self._workers)
        for _ in range(_MOST_TRIES):  # No client can choose which worker answers.
            if self._workers - set(answers):
                for answer in self._server.client.answers(post, copies):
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
                yield _Probe(inputs, answer, may_be_refused=False)
            except BadRequest:
                yield _Probe(inputs, answer, may_be_refused=True)

    def _send(self, probe: _Probe, encode: Callable[[Any], Any]) -> Future[tuple[int, bytes]]:
        inputs = {name: encode(array) for name, array in probe.inputs.items()}
        body = json.dumps({"model": self._model.name, "inputs": inputs})
        return self._server.client.ask((self._model.path, body.encode()))

    def _check_reply(self, probe: _Probe, reply: tuple[int, bytes], how: str) -> None:
        status, body = reply
        what = f"a request with {feeds.describe(probe.inputs)}, sent {how}"
        if status != 200:
            if probe.answer and not probe.may_be_refused:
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
        with contextlib.ExitStack() as stack:
            for worker in workers:
                stack.callback(worker.resume)
                worker.suspend()
            yield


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

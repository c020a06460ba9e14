"""A backend that writes down the inputs of every call. `Plain` has only the released interface."""

import json
import os

from percore_workers.runtimes.base import Backend, Runner


def _writer(feed):
    line = json.dumps({name: array.tolist() for name, array in feed.items()}) + "\n"

    def call():
        with open(f"feeds-{os.getpid()}", "a") as file:
            file.write(line)

    return call


class PlainRunner(Runner):
    def __init__(self, feed):
        self._feed = feed

    def call(self, stream):
        return _writer(self._feed)


class RecordingRunner(PlainRunner):
    def call_on(self, stream, feed):
        return _writer(feed)


class Plain(Backend):
    formats, compiles, runner = ("onnx",), False, PlainRunner

    def load(self, task, worker):
        return self.runner(task.feed())


class Recording(Plain):
    runner = RecordingRunner

    def shape_support(self, task, padded, versions):
        return "any"

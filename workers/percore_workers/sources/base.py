"""Defines what a form of MODEL is. As with backends, only children import anything heavy."""

from __future__ import annotations

import hashlib
import os
from typing import TYPE_CHECKING, Any, Collection

from percore_workers.inputs.request import ModelFacts, Request
from percore_workers.protocol import Refusal

if TYPE_CHECKING:
    from percore_workers.checking.reference import Run
    from percore_workers.inputs.resolver import ModelInputs
    from percore_workers.messages import Bound, IdentifyReply, LocateReply
    from percore_workers.runtimes.base import Task


class Source:
    """One form of MODEL, such as an ONNX file or a name on a hub, and how to prepare it.

    The coordinator makes sources too, so a subclass imports its libraries inside its methods.
    """

    example = ""
    prefix = ""  # MODEL begins with this, unless `matches` is overridden.
    formats: tuple[str, ...] = ()  # What it can be handed to a backend as.
    takes_inputs = True
    server: str | None = None  # It is measured over HTTP, as a `command` or at a `url`.
    takes_random_weights = False
    can_be_vetted = False  # It has a `vet`.
    builds_each_size = False  # The user's function is run again for each shape.
    tokenizer: str | None = None  # The repository that has the model's tokenizer.
    runtime: str | None = None  # The backend whose interpreter prepares it, if not percore's own.
    install = ""  # The command that installs `libraries`.
    libraries: Collection[str] = ()

    def __init__(self, model: str) -> None:
        self.model = model
        self.path: str | None = None

    @classmethod
    def matches(cls, model: str) -> bool:
        """Return whether MODEL has this form."""
        return model.startswith(cls.prefix)

    @property
    def title(self) -> str:
        """The name that reports give the model."""
        return self.model

    def at(self, path: str) -> str:
        """Return this MODEL with its file at another path."""
        return path

    def needs_locating(self, random_weights: bool) -> bool:
        """Return whether this name might stand for an ONNX file that has to be fetched."""
        return False

    def locate(self) -> LocateReply:
        """Fetch the ONNX file that this name stands for, if there is one, and describe it."""
        raise NotImplementedError

    def identify(self, request: Request) -> IdentifyReply:
        """Return the digest of the model's content, and the stamps of the files that hold it."""
        return identify_files([], self.model)

    def vet(self, request: Request) -> None:
        """Refuse a bad request as `prepare` would, but cheaply, since a trial may be running."""
        raise NotImplementedError

    def prepare(self, request: Request, folder: str) -> ModelFacts:
        """Write what backends need into `folder`, and describe it."""
        raise NotImplementedError

    def model_inputs(self, request: Request) -> ModelInputs:
        """Read the model once, so that feeds can be made for many requests like this one."""
        raise NotImplementedError

    def as_reference(self, feed: dict[str, Any], request: Request | None = None) -> Run:
        """Return a function that runs this model on the CPU, on inputs laid out like `feed`."""
        raise Refusal("it cannot be run on the CPU; give an ONNX file or a torch model")

    def restore(self, task: Task) -> Any:
        """Return the torch module with its inputs. Only the format `torch` needs this."""
        raise NotImplementedError

    def export(self, task: Task, folder: str) -> list[Bound]:
        """Write `model.onnx` into `folder`, and return the bounds of its dynamic axes.

        A source whose first format is ONNX need not.
        """
        raise NotImplementedError


class ModelFile(Source):
    """A source that is one file, recognised by the ending of its name."""

    endings: tuple[str, ...] = ()
    path: str

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.path = model

    @classmethod
    def matches(cls, model: str) -> bool:
        return model.lower().endswith(cls.endings)

    def identify(self, request: Request) -> IdentifyReply:
        return identify_files([self.path])


def stamp(path: str) -> list[int]:
    """Return a file's size, time and inode, which change when the file does."""
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ino]


def identify_files(paths: list[str], salt: str = "") -> IdentifyReply:
    """Return one digest of `salt` and the files' contents, and the stamp of each file."""
    digest, stamps = hashlib.sha256(salt.encode()), {}
    for path in paths:
        try:
            stamps[os.path.abspath(path)] = now = stamp(path)
            digest.update(b"%d:" % now[0])
            with open(path, "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        except OSError as error:
            raise Refusal(f"cannot read {path}: {error.strerror}") from error
    return {"digest": digest.hexdigest(), "stamps": stamps}

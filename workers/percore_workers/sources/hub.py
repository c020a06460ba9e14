"""ONNX files in a Hugging Face repository, or in a local copy of one."""

from __future__ import annotations

import glob
import os
import posixpath
import re
from typing import TYPE_CHECKING

from percore_workers.protocol import Refusal
from percore_workers.sources.base import Source
from percore_workers.sources.onnx_file import OnnxFile

if TYPE_CHECKING:
    from percore_workers.messages import LocateReply

# The names under which transformers looks for weights, whole or in shards.
_TORCH_WEIGHTS = re.compile(r"(model\.safetensors|pytorch_model\.bin)(\.index\.json)?")
# Where exporters put the model at full precision.
_USUAL_FILES = ("onnx/model.onnx", "model.onnx")
_MOST_LISTED = 12


class HubOnnx(Source):
    """An ONNX file that the user has named. `locate` turns it into a `FetchedOnnx`."""

    example = "hf:ORG/NAME:FILE.onnx"
    formats = ("onnx",)
    _FORM = re.compile(r"hf:(?:([^:]+):|([^/:]+/[^/:]+)/)(.+\.onnx)", re.IGNORECASE)

    @classmethod
    def matches(cls, model: str) -> bool:
        return bool(cls._FORM.fullmatch(model))

    def needs_locating(self, random_weights: bool) -> bool:
        return True

    def locate(self) -> LocateReply:
        repository, asked = filter(None, self._FORM.findall(self.model)[0])
        if os.path.isfile(local := os.path.join(repository, asked)):
            return {"title": f"hf:{repository}:{asked}", "path": local, "others": [], "weights": []}
        files = _onnx_files(_list_files(repository))
        named = [asked] if asked in files else [n for n in files if n.endswith(f"/{asked}")]
        if len(named) != 1:
            cause = "has several files named" if named else "has no file"
            raise Refusal(
                f"{repository} {cause} {asked}; {_how_to_name(repository, named or files)}"
            )
        return _fetch(repository, named[0], others=[])


class FetchedOnnx(OnnxFile):
    """A downloaded file. Children see a plain ONNX file, and reports its name on the hub."""

    def __init__(self, path: str, title: str) -> None:
        super().__init__(path)
        self._title = title
        self.tokenizer = title.split(":")[1]

    @property
    def title(self) -> str:
        return self._title


def onnx_in_place_of_weights(repository: str) -> LocateReply:
    """Fetch a repository's ONNX file if it has no weights for torch. Otherwise return nothing.

    Returns the file's `title` and `path`, the `others` that could be named, and the external
    `weights` that were downloaded, relative to the file.
    """
    try:
        all_files = _list_files(repository)
    except Refusal:
        return {}  # Building it with transformers will give the cause, or find it in the cache.
    files = _onnx_files(all_files)
    if not files or any(map(_TORCH_WEIGHTS.fullmatch, all_files)):
        return {}
    usual = [name for name in _USUAL_FILES if name in files]
    if not usual and len(files) > 1:
        raise Refusal(f"{repository} holds several ONNX files; {_how_to_name(repository, files)}")
    chosen = (usual or files)[0]
    return _fetch(repository, chosen, others=[name for name in files if name != chosen])


def _onnx_files(files: list[str]) -> list[str]:
    return sorted(name for name in files if name.lower().endswith(".onnx"))


def _how_to_name(repository: str, files: list[str]) -> str:
    if not files:
        return "it holds no ONNX file"
    listed = ", ".join(files[:_MOST_LISTED])
    if len(files) > _MOST_LISTED:
        listed += f" and {len(files) - _MOST_LISTED} more"
    return f"name one as in hf:{repository}:{files[0]}. It has {listed}"


def _list_files(repository: str) -> list[str]:
    """Return the repository's files; when the hub is out of reach, those fetched before."""
    folder = repository
    if not os.path.isdir(folder):
        import huggingface_hub

        try:
            return list(huggingface_hub.list_repo_files(repository))
        except Exception as error:  # The client raises its own kinds, and its HTTP library's.
            if not (folder := _cached_snapshot(repository)):
                raise _unreachable(repository, error) from error
    pattern = os.path.join(glob.escape(folder), "**")
    return [os.path.relpath(path, folder) for path in glob.glob(pattern, recursive=True)]


def _cached_snapshot(repository: str) -> str:
    """Return the folder of what has been fetched from the main branch, or nothing."""
    from huggingface_hub import constants

    root = os.path.join(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    try:
        with open(os.path.join(root, "refs", "main")) as revision:
            return os.path.join(root, "snapshots", revision.read().strip())
    except OSError:
        return ""


def _fetch(repository: str, name: str, others: list[str]) -> LocateReply:
    from percore_workers.sources import onnx_graph

    path, weights = os.path.join(repository, name), []
    if not os.path.isdir(repository):
        path = _download(repository, name)
        weights = onnx_graph.weight_locations(onnx_graph.read(path))
        for location in weights:
            if posixpath.isabs(location) or ".." in location.split("/"):
                raise Refusal(f"{name} keeps its weights outside its own folder, in {location}")
            _download(repository, posixpath.join(posixpath.dirname(name), location))
    return {"title": f"hf:{repository}:{name}", "path": path, "others": others, "weights": weights}


def _download(repository: str, name: str) -> str:
    import huggingface_hub

    try:
        return str(huggingface_hub.hf_hub_download(repository, name))
    except Exception as error:
        raise _unreachable(f"{name} of {repository}", error) from error


def _unreachable(what: str, error: Exception) -> Refusal:
    cause = str(error).strip().partition("\n")[0]
    return Refusal(f"cannot get {what}: {cause}\nCheck the name and the network")

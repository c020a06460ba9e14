"""The files of a Hugging Face repository, or of a local copy of one."""

from __future__ import annotations

import glob
import json
import os
import posixpath
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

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
        files = _onnx_files(list_files(repository))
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
        all_files = list_files(repository)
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


def optional_file(repository: str, name: str) -> str | None:
    """Return the path of a file, or None if the repository lacks it.

    It raises Refusal if the hub is out of reach, and has not been asked for that file before.
    """
    if os.path.isdir(repository):
        return path if os.path.isfile(path := os.path.join(repository, name)) else None
    import huggingface_hub

    if (files := _files_on_the_hub(repository)) is not None:
        return _download(repository, name) if name in files else None
    # The cache also remembers which files a repository was found to lack.
    if (cached := huggingface_hub.try_to_load_from_cache(repository, name)) is None:
        raise Refusal(f"cannot get {name} of {repository}, as the hub is out of reach")
    return cached if isinstance(cached, str) else None


@lru_cache(maxsize=None)
def _files_on_the_hub(repository: str) -> list[str] | None:
    import huggingface_hub

    try:
        return list(huggingface_hub.list_repo_files(repository))
    except Exception:  # The client raises its own kinds, and its HTTP library's.
        return None


def optional_json(repository: str, name: str) -> Any:
    """Return the content of a JSON file, or an empty dictionary if the repository lacks it."""
    if not (path := optional_file(repository, name)):
        return {}
    try:
        with open(path, encoding="utf-8-sig") as file:
            return json.load(file)
    except ValueError as error:
        raise Refusal(f"{name} of {repository} is not JSON: {error}") from error


def embedder_of(repository: str) -> str | None:
    """Return the repository whose sentence-transformers files describe a model, if any does.

    An ONNX export on the hub lacks those files, but names the model that it was made from.
    """
    if optional_file(repository, "modules.json"):
        return repository
    if os.path.isdir(repository):
        return None
    origin = optional_json(repository, "config.json").get("_name_or_path") or ""
    owner, _, name = origin.partition("/")
    is_export = repository.partition("/")[2] in (name, f"{name}-ONNX", f"{name}-onnx")
    return origin if owner and is_export and optional_file(origin, "modules.json") else None


def embedder_settings(repository: str) -> dict[str, Any]:
    """Return sentence-transformers' settings for a model's tokenizer, such as `max_seq_length`."""
    embedder = embedder_of(repository)
    return optional_json(embedder, "sentence_bert_config.json") if embedder else {}


def _onnx_files(files: list[str]) -> list[str]:
    return sorted(name for name in files if name.lower().endswith(".onnx"))


def _how_to_name(repository: str, files: list[str]) -> str:
    if not files:
        return "it holds no ONNX file"
    listed = ", ".join(files[:_MOST_LISTED])
    if len(files) > _MOST_LISTED:
        listed += f" and {len(files) - _MOST_LISTED} more"
    return f"name one as in hf:{repository}:{files[0]}. It has {listed}"


def list_files(repository: str) -> list[str]:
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

"""Reads from an `hf:` model's own files what comes before and after it, and copies those files."""

from __future__ import annotations

import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from percore.commands.deploy.served_model import ServedModel
from percore.commands.deploy.text_requests import measured_lengths
from percore_workers.deployed import manifest
from percore_workers.deployed.manifest import Processing, Step
from percore_workers.deployed.processors import TOKENIZER
from percore_workers.inputs import feeds
from percore_workers.protocol import Refusal
from percore_workers.sources import embedders, hub

_TEXT_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}
_PREPROCESSOR = "preprocessor_config.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_CLASSIFIERS = ("ForSequenceClassification", "ForImageClassification", "ForAudioClassification")
_USUAL_TOKENS = 512
_EMBEDDING = "embedding"
_SAVE_TOKENIZER = (
    "import sys, transformers; transformers.AutoTokenizer"
    ".from_pretrained(sys.argv[1], trust_remote_code=False).save_pretrained(sys.argv[2])"
)


def write(
    model: ServedModel, folder: Path, notes: list[str], pooling: str | None
) -> Processing | None:
    """Fill the folder with a model's tokenizer or processor, and return how the server uses it.

    The `pooling` is for an embedder whose own files name none.
    """
    if not (repository := model.part.spec.source.tokenizer):
        return None
    folder.mkdir(parents=True)
    try:
        return _Reader(model, repository, folder, notes).read(pooling)
    except Refusal as error:
        shutil.rmtree(folder)
        cause = str(error).partition("\n")[0]
        notes.append(f"{model.name} takes only arrays until you edit handler.py: {cause}.")
        return None


def kind_of(inputs: set[str]) -> str | None:
    """Return whether inputs of these names come from a text, an image or audio, if from any."""
    if "input_ids" in inputs and inputs <= _TEXT_INPUTS:
        return "text"
    if inputs - {"attention_mask"} in ({"input_values"}, {"input_features"}):
        return "audio"
    return "image" if inputs == {"pixel_values"} else None


def routes_of(processing: Processing | None) -> list[str]:
    """Return the routes that a model answers at."""
    routes = [manifest.PREDICT]
    if processing and processing["takes"] == "text" and processing["output"]:
        if len(processing["labels"]) == 1:
            routes.append(manifest.RERANK)
        elif not processing["labels"] and processing["vector"] == _EMBEDDING:
            routes.append(manifest.EMBEDDINGS)
    return routes


class _Reader:
    """Its methods raise Refusal for a model whose own library the server could not match."""

    def __init__(self, model: ServedModel, repository: str, folder: Path, notes: list[str]) -> None:
        self._model, self._repository, self._folder, self._notes = model, repository, folder, notes
        self._config = hub.optional_json(repository, "config.json")
        self._outputs = model.requests["outputs"] if model.requests else []
        self._processing = Processing(
            takes="text", folder="", prompt="", output=None, labels=[], activation="identity",
            pooling=[], steps=[], vector=_EMBEDDING,
        )  # fmt: skip

    def read(self, pooling: str | None) -> Processing:
        processing, inputs = self._processing, set(feeds.load(self._model.part.task.inputs))
        if (kind := kind_of(inputs)) == "text":
            self._write_tokenizer()
        elif kind:
            self._write_processor(kind)
        else:
            raise Refusal(f"no tokenizer or processor gives the inputs {', '.join(sorted(inputs))}")
        architecture = (self._config.get("architectures") or [""])[0]
        if architecture.endswith(_CLASSIFIERS) and "logits" in self._outputs:
            self._read_classifier()
        elif processing["takes"] == "text":
            self._read_embedder(pooling)
        return processing

    def _write_processor(self, kind: str) -> None:
        self._processing["takes"] = kind
        if not (settings := hub.optional_json(self._repository, _PREPROCESSOR)):
            raise Refusal(f"{self._repository} has no {_PREPROCESSOR}")
        (self._folder / _PREPROCESSOR).write_text(json.dumps(settings))
        # transformers chooses the processor by this, where the other file does not name it.
        model_type = {"model_type": self._config.get("model_type")}
        (self._folder / "config.json").write_text(json.dumps(model_type))

    def _write_tokenizer(self) -> None:
        """Save a tokenizer that needs only `tokenizers`, and truncates as the model's library."""
        from tokenizers import Tokenizer, normalizers

        repository = self._repository
        if not any(
            hub.optional_file(repository, n) for n in (TOKENIZER, _TOKENIZER_CONFIG, "vocab.txt")
        ):
            raise Refusal(f"{repository} has no tokenizer")
        with tempfile.TemporaryDirectory() as saved:
            if importlib.util.find_spec("transformers"):  # It applies the other files' settings.
                command = [sys.executable, "-c", _SAVE_TOKENIZER, repository, saved]
                subprocess.run(command, capture_output=True, check=False)
            source = saved if Path(saved, TOKENIZER).exists() else repository
            if not (file := hub.optional_file(source, TOKENIZER)):
                raise Refusal(f"{repository} has no {TOKENIZER}, and transformers made none")
            tokenizer = Tokenizer.from_file(file)
            settings = hub.optional_json(source, _TOKENIZER_CONFIG)
        embedder = hub.embedder_settings(repository)
        if embedder.get("do_lower_case"):
            steps = filter(None, [normalizers.Lowercase(), tokenizer.normalizer])
            tokenizer.normalizer = normalizers.Sequence(list(steps))
        stated = embedder.get("max_seq_length") or settings.get("model_max_length")
        limit = self._model.longest or self._config.get("max_position_embeddings")
        # A tokenizer with no limit of its own states a huge one.
        limits = [int(tokens) for tokens in (stated, limit) if tokens and 0 < tokens < 2**24]
        side = settings.get("truncation_side", "right")
        tokenizer.no_padding()
        tokenizer.enable_truncation(most := min(limits, default=_USUAL_TOKENS), direction=side)
        if (measured := max(measured_lengths(self._model.part))) > most:
            self._notes.append(
                f"Texts are cut at {most:,} tokens, as the model's files say. Items of the "
                f"measured {measured:,} must be sent as arrays, and --verify sends those."
            )
        tokenizer.save(str(self._folder / TOKENIZER), pretty=False)

    def _read_classifier(self) -> None:
        config = self._config
        names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # That is the default.
        labels = [str(names[number]) for number in sorted(names, key=int)]
        activation = "sigmoid" if len(labels) == 1 else "softmax"
        by_problem = {"regression": "identity", "multi_label_classification": "sigmoid"}
        activation = by_problem.get(config.get("problem_type"), activation)
        stated = (
            hub.optional_json(self._repository, "config_sentence_transformers.json").get(
                "activation_fn"
            )
            or config.get("sentence_transformers", {}).get("activation_fn")
            or config.get("sbert_ce_default_activation_function")
        )
        activation = embedders.activation(stated) if stated else activation
        self._processing.update({"output": "logits", "labels": labels, "activation": activation})

    def _read_embedder(self, pooling: str | None) -> None:
        processing, embedder = self._processing, hub.embedder_of(self._repository)
        if embedder:
            settings = hub.optional_json(embedder, "config_sentence_transformers.json")
            processing["prompt"] = settings.get("prompts", {}).get(
                settings.get("default_prompt_name"), ""
            )
        if "sentence_embedding" in self._outputs:  # The export has all the steps in it.
            processing["output"] = "sentence_embedding"
            return
        states = [
            name for name in self._outputs if name in ("last_hidden_state", "token_embeddings")
        ]
        if not states:
            return
        processing["output"] = states[0]
        if not embedder:
            processing["pooling"] = [pooling or "mean"]
            if pooling:
                self._notes.append(f"Embeddings have {pooling} pooling, and are not normalised.")
            else:  # The mean is as much work as any pooling, but may not be the model's.
                processing["vector"] = "mean_of_tokens"
                self._notes.append(
                    f"{self._repository} has no modules.json to say how it pools its tokens, so "
                    'the server answers with their "mean_of_tokens". For embeddings, and for '
                    f"{manifest.EMBEDDINGS}, deploy it with --pooling mean, cls or lasttoken."
                )
            return
        for module in hub.optional_json(embedder, "modules.json")[1:]:
            self._read_module(embedder, module["type"].rpartition(".")[2], module["path"])
        if not processing["pooling"]:
            raise Refusal(f"the modules.json of {embedder} has no pooling")

    def _read_module(self, embedder: str, kind: str, path: str) -> None:
        processing, config = self._processing, hub.optional_json(embedder, f"{path}/config.json")
        is_pooled = bool(processing["pooling"])
        if (
            kind == "Pooling"
            and config
            and (config.get("include_prompt", True) or not processing["prompt"])
        ):
            processing["pooling"] = embedders.pooling_modes(config)
        elif kind == "Normalize" and is_pooled:
            processing["steps"].append(Step(name="normalize", file=None))
        elif kind == "Dense" and is_pooled and not config.get("use_residual"):
            file = f"dense-{len(processing['steps'])}.npz"
            np.savez(self._folder / file, **embedders.dense_layer(embedder, path))
            activation = embedders.activation(config.get("activation_function", "Tanh"))
            processing["steps"].append(Step(name=activation, file=file))
        else:
            raise Refusal(f"the server cannot reproduce the {kind} step in its modules.json")

"""torch models by name: from Hugging Face, timm, torchvision and open_clip."""

from __future__ import annotations

import difflib
import inspect
import re
from typing import TYPE_CHECKING, Any

from percore_workers.inputs.declared import Input
from percore_workers.inputs.request import Request
from percore_workers.inputs.shapes import Guess
from percore_workers.protocol import Refusal
from percore_workers.sources import hub
from percore_workers.sources.torch_sources import TorchSource

if TYPE_CHECKING:
    from percore_workers.messages import LocateReply
    from percore_workers.sources.torch_model import TorchModel

_ZOO = "pip install torch torchvision timm open_clip_torch onnxscript (the extra percore[zoo])"


class NamedModel(TorchSource):
    """A torch model that a library builds from its name, given as `LIBRARY:NAME`."""

    takes_random_weights = True
    install = _ZOO
    libraries = (*TorchSource.libraries, "transformers", "timm", "torchvision", "open_clip")

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.name = model.partition(":")[2]
        if not self.name:
            raise Refusal(f"'{model}' names no model; write {self.example}")

    def built(self, request: Request) -> TorchModel:
        try:
            return super().built(request)
        except (OSError, RuntimeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise Refusal(f"cannot build it: {cause}\n{_advice(error, request)}") from error


def _advice(error: Exception, request: Request) -> str:
    """Return the next step. The libraries raise OSError for much more than a failed download."""
    message = str(error).lower()
    random = "" if request.random_weights else "; --random-weights needs no weights"
    if re.search(r"gated|authenticat", message) and "not a valid model" not in message:
        return "Ask for access on the model's page, and run `hf auth login`"
    if re.search(r"file named|no such file", message):
        return f"It lacks a file that its library needs{random}"
    if isinstance(error, OSError) or re.search(r"download|connect|not found", message):
        return f"Check the name and the network{random}"
    return "Build it in a function of your own, and give torch:FILE.py:FUNC"


def _require_known(name: str, names: list[str], library: str) -> None:
    """Raise Refusal, with the nearest names, unless the library has `name`."""
    if name not in names:
        close = difflib.get_close_matches(name, names, n=3, cutoff=0.4)
        raise Refusal(f"{library} has no '{name}'; the nearest: {', '.join(close) or 'none'}")


def _image_model(module: Any, size: Any, channels: int = 3, keyword: str = "") -> TorchModel:
    """Return a model that takes one batch of images, by position or as `keyword`."""
    import torch

    from percore_workers.sources.torch_model import TorchModel

    height, width = (size, size) if isinstance(size, int) else (size[0], size[-1])
    placeholder = torch.zeros(0, dtype=next(module.parameters()).dtype)
    args, kwargs = ((), {keyword: placeholder}) if keyword else ((placeholder,), {})
    model = TorchModel(module, args, kwargs)
    dims: list[int | str | None] = ["batch", channels, "height", "width"]
    dtype = str(placeholder.dtype).rpartition(".")[2]
    model.inputs = [Input(next(iter(model.tensors())), dtype, dims, sizes={2: height, 3: width})]
    return model


def _audio_model(module: Any, config: Any) -> TorchModel:
    """Return a model that takes a waveform of any length, or a spectrogram of its own size."""
    import torch

    from percore_workers.sources.torch_model import TorchModel

    declared = Input("input_values", "float32", ["batch", "samples"])
    if hasattr(config, "num_mel_bins"):
        declared.dims = ["batch", config.max_length, config.num_mel_bins]
    one_second = Guess(sequence=16_000)
    return TorchModel(module, (), {declared.name: torch.zeros(0)}, [declared], one_second)


class HuggingFace(NamedModel):
    """An image, audio or text encoder from transformers, without any head for pre-training.

    Of a model with both an image and a text tower, only the image tower is kept.
    """

    example = "hf:ORG/NAME"
    prefix = "hf:"
    install = "pip install torch transformers onnxscript (the extra percore[hf])"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.tokenizer = self.name

    def needs_locating(self, random_weights: bool) -> bool:
        return not random_weights  # That asks for the architecture, which only torch can build.

    def locate(self) -> LocateReply:
        return hub.onnx_in_place_of_weights(self.name)

    def build(self, request: Request) -> TorchModel:
        import transformers

        transformers.logging.disable_progress_bar()
        config = transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False)
        saved_as = (config.architectures or [""])[0]
        # A head for pre-training is not deployed, and would add a third to BERT's arithmetic.
        bare = re.search(r"Masked|PreTraining|CausalLM|LMHead|Generation", saved_as)
        kind = None if bare else getattr(transformers, saved_as, None)
        if not request.random_weights:
            module = (kind or transformers.AutoModel).from_pretrained(self.name)
        elif kind:
            module = kind._from_config(config)
        else:
            module = transformers.AutoModel.from_config(config)
        if hasattr(module, "vision_model") and hasattr(module, "text_model"):
            module, config = module.vision_model, config.vision_config
        accepted = inspect.signature(module.forward).parameters
        if "pixel_values" in accepted and "decoder_input_ids" not in accepted:
            size, channels = getattr(config, "image_size", 224), getattr(config, "num_channels", 3)
            return _image_model(module, size, channels, "pixel_values")
        if "input_values" in accepted and "decoder_input_ids" not in accepted:
            return _audio_model(module, config)
        if "input_ids" not in accepted or getattr(config, "is_encoder_decoder", False):
            raise Refusal(
                f"{type(module).__name__} is not an image, audio or text encoder; "
                "build it and its inputs in a function, and give torch:FILE.py:FUNC"
            )
        model = _text_model(module, config, accepted)
        generates = re.search(r"CausalLM|LMHeadModel|Generation", saved_as)
        model.generative = bool(generates) and not _is_an_embedder(self.name)
        return model


def _is_an_embedder(repository: str) -> bool:
    """Return whether the repository is a sentence-transformers model, which generates nothing."""
    from transformers.utils import cached_file

    try:
        return bool(cached_file(repository, "modules.json"))
    except OSError:
        return False


def _text_model(module: Any, config: Any, accepted: Any) -> TorchModel:
    """Return a model that takes token ids, and whichever masks it accepts."""
    import torch

    from percore_workers.inputs.texts import usable_positions
    from percore_workers.sources.torch_model import TorchModel

    names = ["input_ids", "attention_mask"]
    if getattr(config, "type_vocab_size", 0) > 1:
        names.append("token_type_ids")
    inputs = [Input(n, "int64", ["batch", "sequence_length"]) for n in names if n in accepted]
    inputs[0].table_rows = config.vocab_size
    inputs[0].pad_id = getattr(config, "pad_token_id", None)
    inputs[0].longest = usable_positions(config)
    config.use_cache = False
    positions = getattr(config, "max_position_embeddings", None) or 0
    # RoBERTa's first two positions are taken.
    guess = Guess(sequence=positions - 2) if 2 < positions < 130 else Guess()
    placeholders = {declared.name: torch.zeros(0, dtype=torch.int64) for declared in inputs}
    return TorchModel(module, (), placeholders, inputs, guess)


class Timm(NamedModel):
    """An image model from timm, at the input size of its own configuration."""

    example = "timm:NAME"
    prefix = "timm:"

    def build(self, request: Request) -> TorchModel:
        import timm

        if ":" not in self.name:
            _require_known(self.name.partition(".")[0], timm.list_models(), "timm")
        module = timm.create_model(self.name, pretrained=not request.random_weights)
        channels, *size = timm.data.resolve_model_data_config(module)["input_size"]
        return _image_model(module, size, channels)


class Torchvision(NamedModel):
    """A model from torchvision, at the crop size of its default weights."""

    example = "torchvision:NAME"
    prefix = "torchvision:"

    def build(self, request: Request) -> TorchModel:
        from torchvision import models

        _require_known(self.name, models.list_models(), "torchvision")
        weights = models.get_model_weights(self.name).DEFAULT
        chosen: dict[str, Any] = {"weights": None if request.random_weights else weights}
        builder = models.get_model_builder(self.name)
        if "weights_backbone" in inspect.signature(builder).parameters:
            chosen["weights_backbone"] = None
        module = builder(**chosen)
        if request.random_weights and hasattr(module, "heads"):
            module.heads[-1].reset_parameters()  # It starts at zero, which no check could fail.
        return _image_model(module, getattr(weights.transforms(), "crop_size", 224))


class OpenClip(NamedModel):
    """The image tower of a model from open_clip."""

    example = "open_clip:NAME/TAG"
    prefix = "open_clip:"

    def build(self, request: Request) -> TorchModel:
        import open_clip

        name, _, tag = self.name.partition("/")
        _require_known(name, open_clip.list_models(), "open_clip")
        if tag or not request.random_weights:
            tags = open_clip.list_pretrained_tags_by_model(name)
            _require_known(tag, tags, f"open_clip's {name}")
        weights = None if request.random_weights else tag
        tower = open_clip.create_model(name, weights, pretrained_text=False).visual
        return _image_model(tower, tower.image_size)

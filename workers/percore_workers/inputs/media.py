"""Turns images and recordings into a model's inputs, with the model's own processor."""

from __future__ import annotations

import io
import os
import random
from typing import Any, Collection

from percore_workers.protocol import Refusal

IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
AUDIO = (".wav", ".flac", ".mp3", ".ogg")
MOST_PIXELS = 50_000_000
MOST_SAMPLES = 30_000_000  # That is five minutes of stereo at 48 kHz.
# A processor scales the short side up, so a thin strip of a few pixels could take gigabytes.
MOST_ASPECT = 50
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_MOST_FILES = 256
_INSTALL = "pip install transformers pillow soundfile soxr (the extra percore[hf])"


class TooLarge(Refusal):
    """An input that is beyond a stated limit."""


class MediaReader:
    """Reads the files of one kind, `image` or `audio`, for the model in a repository."""

    def __init__(self, repository: str, kind: str, inputs: Collection[str]) -> None:
        import transformers

        self._kind, self._inputs = kind, inputs
        if kind == "audio":
            self._processor = transformers.AutoFeatureExtractor.from_pretrained(repository)
            return
        # Otherwise the pixels would depend on whether torchvision happens to be installed.
        is_old = transformers.__version__.startswith("4.")
        backend = {"use_fast": False} if is_old else {"backend": "pil"}
        self._processor = transformers.AutoImageProcessor.from_pretrained(repository, **backend)

    def read(self, content: bytes) -> dict[str, Any]:
        """Return the inputs of one item, with their batch axis; or raise Refusal."""
        if self._kind == "image":
            arrays = self._processor(_image(content), return_tensors="np")
        else:
            rate = self._processor.sampling_rate
            mask = {"return_attention_mask": True} if "attention_mask" in self._inputs else {}
            samples = _samples(content, rate)
            arrays = self._processor(samples, sampling_rate=rate, return_tensors="np", **mask)
        return {name: array for name, array in arrays.items() if name in self._inputs}


def _image(content: bytes) -> Any:
    """Decode an image as transformers does: upright, and in RGB."""
    from PIL import Image, ImageOps

    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if max(image.size) > MOST_ASPECT * min(image.size):
            raise Refusal(f"an image may be at most {MOST_ASPECT} times as long as it is wide")
        image.load()
        ImageOps.exif_transpose(image, in_place=True)  # A copy may take 200 MB.
        return image if image.mode == "RGB" else image.convert("RGB")
    except Image.DecompressionBombError:
        raise TooLarge(f"an image may have at most {MOST_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError):
        raise Refusal(f"it is not a whole image in one of {', '.join(_FORMATS)}") from None


def _samples(content: bytes, rate: int) -> Any:
    """Decode a recording to one channel, at the model's sampling rate."""
    import soundfile
    import soxr

    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            if file.frames * max(file.channels, rate / file.samplerate) > MOST_SAMPLES:
                raise TooLarge(f"a recording may have at most {MOST_SAMPLES:,} samples")
            samples = file.read(dtype="float32", always_2d=True).mean(axis=1)
    except soundfile.SoundFileError:
        raise Refusal("it is not a recording in WAV, FLAC, MP3 or Ogg") from None
    if not samples.size:
        raise Refusal("the recording is empty")
    return samples if file.samplerate == rate else soxr.resample(samples, file.samplerate, rate)


def files_in(path: str) -> list[str]:
    """Return the images or recordings of a folder that has no .npz, or a sample of too many."""
    names = sorted(os.listdir(path)) if os.path.isdir(path) else []
    if any(name.lower().endswith(".npz") for name in names):
        return []
    # macOS leaves a hidden `._NAME` beside each file that it copies.
    names = [name for name in names if name.lower().endswith(IMAGES + AUDIO) and name[0] != "."]
    sample = random.Random(0).sample(names, min(len(names), _MOST_FILES))
    return [os.path.join(path, name) for name in sorted(sample)]


def rows(files: list[str], repository: str | None, inputs: Collection[str]) -> list[dict[str, Any]]:
    """Return a row of the named inputs for each file."""
    folder, kind = os.path.dirname(files[0]), "image" if "pixel_values" in inputs else "audio"
    if not repository or not {"pixel_values", "input_values", "input_features"} & set(inputs):
        raise Refusal(
            f"{folder} holds images or audio, and only an hf: model of that kind comes with its "
            "processor. Preprocess them yourself, and give a folder of .npz files"
        )
    try:
        reader = MediaReader(repository, kind, inputs)
        return [_row(reader, file) for file in files]
    except ImportError as error:
        raise Refusal(f"reading {folder} needs {error.name}; run: {_INSTALL}") from None
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Refusal(f"cannot preprocess {folder} for {repository}: {cause}") from error


def _row(reader: MediaReader, path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            return reader.read(file.read())
        except Refusal as error:
            raise Refusal(f"{path}: {error}") from None

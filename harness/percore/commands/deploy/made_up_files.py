"""Images and recordings for `--verify` to send, when a model was measured without any."""

from __future__ import annotations

import io
import json
import wave
from pathlib import Path
from statistics import fmean

import numpy as np

from percore.errors import UsageError
from percore.measure.servers.traffic import Post
from percore_workers.deployed.manifest import Processing

PREPROCESSOR = "preprocessor_config.json"
_WIDTH, _HEIGHT = 640, 480  # This is the commonest size among COCO's photographs.
_USUAL_SECONDS = 10


def posts(path: str, processing: Processing, lengths: list[int]) -> tuple[list[Post], str]:
    """Return some files, and words for them. `lengths` are a recording's samples, if known."""
    if processing["takes"] == "image":
        jpeg = _jpeg()
        words = f"JPEGs of {_WIDTH} by {_HEIGHT} pixels and {len(jpeg) / 1e3:.0f} kB"
        return [Post(path, jpeg, {"content-type": "image/jpeg"})], words
    settings = json.loads(Path(processing["folder"], PREPROCESSOR).read_bytes())
    rate = settings.get("sampling_rate", 16_000)
    lengths = lengths or [_USUAL_SECONDS * rate]
    files = {n: Post(path, _wav(n, rate), {"content-type": "audio/wav"}) for n in set(lengths)}
    words = f"WAV files of {fmean(lengths) / rate:.3g} s on average, at {rate:,} Hz"
    return [files[length] for length in lengths], words


def _jpeg() -> bytes:
    """Return smooth colours with some grain, which compress about as a photograph does."""
    try:
        from PIL import Image
    except ImportError:
        raise UsageError("--verify needs more: pip install pillow") from None
    random = np.random.default_rng(0)
    patches = Image.fromarray(random.integers(0, 256, (30, 40, 3), np.uint8))
    pixels = np.asarray(patches.resize((_WIDTH, _HEIGHT))) + random.normal(
        0, 8, (_HEIGHT, _WIDTH, 1)
    )
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def _wav(samples: int, rate: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as recording:
        recording.setparams((1, 2, rate, samples, "NONE", ""))
        noise = np.random.default_rng(0).integers(-3000, 3000, samples, np.int16)
        recording.writeframes(noise.tobytes())
    return file.getvalue()

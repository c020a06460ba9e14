"""Alters a text or a file, so that it is new even to a cache that is keyed by its decoded form."""

from __future__ import annotations

import base64
import contextlib
import io
import random
import re
import string

import numpy as np
from PIL import Image

URL = re.compile(r"[a-z][a-z0-9]*://\S+", re.IGNORECASE)
_HEXADECIMAL = re.compile(r"[0-9a-f-]{16,}")  # A UUID or a digest must stay one.
_BASE64 = re.compile(r"(data:[^,]*,)?((?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9+/_-]{100,})(=*)")
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
_CHANGES = 3  # So many characters or bytes are replaced.
_DIGITS_OF_A_TABLE = 0.1  # A text with a greater share of digits is taken to be a table.


def other_text(text: str) -> str:
    """Return another address of the same file, another encoded file, or a text of equal length."""
    if URL.fullmatch(text):
        address = text.partition("#")[0]
        return f"{address}{'&' if '?' in address else '?'}variant={random.randrange(10**6)}"
    if (file := _BASE64.fullmatch(re.sub("[\r\n]", "", text))) and len(file[2]) % 4 != 1:
        symbols = b"-_" if re.search("[-_]", file[2]) else b"+/"
        content = other_file(base64.b64decode(f"{file[2]}==", symbols))
        return (file[1] or "") + base64.b64encode(content, symbols).decode()
    if sum(map(str.isalnum, text)) < _CHANGES:  # It would have too few variants.
        text += "z" * _CHANGES
    places = [place for place, character in enumerate(text) if character.isalnum()]
    # The first always changes, since a language model's server caches the starts of prompts.
    return _replaced(text, places[:1] + random.sample(places[1:], _CHANGES - 1))


def other_file(content: bytes) -> bytes:
    """Return a file of the same format, with other pixels, samples, characters or bytes."""
    for alter in (_with_other_pixels, _with_other_samples, _with_other_characters):
        # A decoder raises errors of many kinds for a damaged file, or for another format.
        with contextlib.suppress(Exception):
            return alter(content)
    changed, places = bytearray(content), range(len(content) // 2, len(content))
    for place in random.sample(places, min(len(places), _CHANGES)):  # These are past any header.
        changed[place] ^= random.randrange(1, 16)
    return bytes(changed)


def _with_other_pixels(content: bytes) -> bytes:
    """Cover the middle with a few large blocks, which even a perceptual hash tells apart."""
    image, saved = Image.open(io.BytesIO(content), formats=_IMAGE_FORMATS), io.BytesIO()
    blocks = image.resize((4, 4))
    blocks.frombytes(random.randbytes(len(blocks.tobytes())))
    patch = blocks.resize((-(-image.width // 2), -(-image.height // 2)), Image.Resampling.NEAREST)
    image.paste(patch, (image.width // 4, image.height // 4))
    image.save(saved, image.format)
    return saved.getvalue()


def _with_other_samples(content: bytes) -> bytes:
    import soundfile

    with soundfile.SoundFile(io.BytesIO(content)) as file:
        samples, saved = file.read(dtype="float32"), io.BytesIO()
        noisy = 0.99 * samples + np.random.default_rng().uniform(-0.002, 0.002, samples.shape)
        soundfile.write(saved, noisy, file.samplerate, file.subtype, format=file.format)
    return saved.getvalue()


def _with_other_characters(content: bytes) -> bytes:
    """Alter a text, or in a table only some digits below the header."""
    text = content.decode()
    if "\0" in text:
        raise ValueError("it is not a text")
    below = text.rstrip().find("\n") + 1
    digits = [place for place in range(below, len(text)) if text[place].isdigit()]
    if len(digits) < max(_CHANGES, _DIGITS_OF_A_TABLE * (len(text) - below)):
        return other_text(text).encode()
    return _replaced(text, random.sample(digits, _CHANGES)).encode()


def _replaced(text: str, places: list[int]) -> str:
    """Put a random digit for each digit at these places, and a random letter for anything else."""
    characters = list(text)
    letters = "abcdef" if _HEXADECIMAL.fullmatch(text) else string.ascii_lowercase
    for place in places:
        characters[place] = random.choice(string.digits if text[place].isdigit() else letters)
    return "".join(characters)

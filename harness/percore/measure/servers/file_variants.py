"""Alters what a file holds, so that it is new even to a cache that is keyed by its decoded form."""

from __future__ import annotations

import io
import random

from PIL import Image

_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_PATCH_SHARE = 1 / 16  # A patch with this share of each side survives resizing and cropping.
_CHANGED_BYTES = 3


def other_file(content: bytes) -> bytes:
    """Return an image with other pixels in its middle, or any other file with a few other bytes."""
    try:
        return _with_other_pixels(content)
    except (OSError, Image.DecompressionBombError):
        return _with_other_bytes(content)


def _with_other_pixels(content: bytes) -> bytes:
    image, saved = Image.open(io.BytesIO(content), formats=_IMAGE_FORMATS), io.BytesIO()
    patch = image.resize([max(2, round(side * _PATCH_SHARE)) for side in image.size])
    patch.frombytes(random.randbytes(len(patch.tobytes())))
    image.paste(patch, ((image.width - patch.width) // 2, (image.height - patch.height) // 2))
    image.save(saved, image.format)
    return saved.getvalue()


def _with_other_bytes(content: bytes) -> bytes:
    """Change the lowest bits of some bytes in the second half, which should be past any header."""
    changed, places = bytearray(content), range(len(content) // 2, len(content))
    for place in random.sample(places, min(len(places), _CHANGED_BYTES)):
        changed[place] ^= random.randrange(1, 16)
    return bytes(changed)

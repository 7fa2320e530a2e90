"""Image files, as upright 8-bit RGBA."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from geodgs.errors import GeodgsError

_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except FileNotFoundError as error:
        raise GeodgsError(f"the image {path} is missing") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise GeodgsError(f"the image {path} cannot be read: {error}") from error


def image_size(path: Path) -> tuple[int, int]:
    """Upright width and height."""
    with _opened(path) as image:
        # The base method reads the header alone, where PNG's own would decode every pixel.
        turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (image.height, image.width) if turned else image.size


def read_rgba(path: Path, width: int, height: int) -> np.ndarray:
    """(height, width, 4) uint8, upright, area-averaged with premultiplied alpha."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):  # Pillow would clip 16-bit grey, not scale it
            image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
        return np.asarray(image.convert("RGBA").resize((width, height), Image.Resampling.BOX))

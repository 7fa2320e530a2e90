"""Image files, as upright 8-bit RGBA."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from unicodedata import normalize

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps
from PIL.PngImagePlugin import PngInfo
from pillow_heif import register_heif_opener

from geodgs.errors import GeodgsError
from geodgs.io import film_images
from geodgs.io.files import atomic_path, is_on_another_computer
from geodgs.io.hdr import needs_conversion, tagged_to_srgb
from geodgs.limits import require_within

IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".jpe", ".webp", ".tif", ".tiff", ".bmp", ".avif"),
    *(".heic", ".heif", ".hif", ".exr", ".dpx"),
}
# These are TIFF files too, but the picture that Pillow finds in them is a thumbnail.
_CAMERA_RAW = {".dng", ".cr2", ".nef", ".nrw", ".arw", ".pef", ".srw", ".3fr", ".iiq"}
# Pillow goes by content, and would run Ghostscript on a PostScript file that is named .png.
_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "AVIF", "EXR", "DPX", "HEIF")
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_QUARTER_TURNS = {8: 1, 3: 2, 6: 3}

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit applies
film_images.register()
register_heif_opener()


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            require_within(image.width * image.height, "pixels", path)
            yield image
    except FileNotFoundError as error:
        raise GeodgsError(f"the image {path} is missing") from error
    except (
        EOFError,
        OSError,
        RuntimeError,
        SyntaxError,
        ValueError,
        Image.DecompressionBombError,
        ImageCms.PyCMSError,
    ) as error:
        raise GeodgsError(f"the image {path} cannot be read: {error}") from error


def _orientation(image: Image.Image) -> int:
    # The base method reads the header alone, where PNG's own would decode every pixel.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def quarter_turns(path: Path) -> int:
    """How often the stored pixels are turned anticlockwise to stand upright."""
    with _opened(path) as image:
        return _QUARTER_TURNS.get(_orientation(image), 0)


def image_size(path: Path) -> tuple[int, int]:
    """Upright width and height."""
    with _opened(path) as image:
        return (image.height, image.width) if _orientation(image) in _SIDEWAYS else image.size


def read_stored(path: Path) -> np.ndarray:
    """The pixels as they are in the file."""
    with _opened(path) as image:
        return np.asarray(image)


def read_rgba(path: Path, width: int, height: int) -> np.ndarray:
    """(height, width, 4) uint8, upright, area-averaged with premultiplied alpha."""
    with _opened(path) as stored:
        ImageOps.exif_transpose(image := stored, in_place=True)
        if image.mode.startswith("I;16"):  # Pillow would clip 16-bit grey, not scale it
            image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
        if (rgba := image.convert("RGBA")).size != (width, height):
            rgba = rgba.resize((width, height), Image.Resampling.BOX)
        if (profile := stored.info.get("icc_profile")) and stored.mode in ("RGB", "RGBA"):
            # Phones save Display P3, which looks pale when it is taken for sRGB.
            srgb = ImageCms.createProfile("sRGB")
            ImageCms.profileToProfile(
                rgba, ImageCms.getOpenProfile(BytesIO(profile)), srgb, inPlace=True
            )
        elif tags := stored.info.get("nclx_profile"):
            codes = tags["color_primaries"], tags["transfer_characteristics"]
            if needs_conversion(*codes):
                return tagged_to_srgb(np.asarray(rgba, np.uint16) * 257, *codes)
        return np.asarray(rgba)


def save_png(picture: Image.Image | np.ndarray, path: Path, text: PngInfo | None = None) -> None:
    """Bare pixels carry none of their source's metadata into the file."""
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    with atomic_path(path) as partial:
        image.save(partial, "PNG", compress_level=1, pnginfo=text)


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts IMG_2 before img_10."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def numbered_name(path: Path) -> str:
    """The name in lower case, less its suffix unless that is a frame number, as in take.0001."""
    return (path.name if path.suffix[1:].isdigit() else path.stem).casefold()


def _is_image(path: Path) -> bool:
    try:
        with _opened(path):
            return path.suffix.lower() not in _CAMERA_RAW
    except GeodgsError:
        return False


def list_images(folder: Path) -> list[Path]:
    """In natural order, without the hidden files that file managers leave.

    Where no file is named as an image, their content tells.
    """
    files = [path for path in folder.iterdir() if not path.name.startswith(".") and path.is_file()]
    named = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    return sorted(named or filter(_is_image, files), key=lambda path: natural_order(path.name))


def listed_path(folder: Path, name: str) -> Path:
    """The file that a dataset names, perhaps with Windows' separators or macOS's accents."""
    if is_on_another_computer(name, folder):
        raise GeodgsError(f"the dataset in {folder} names a file on another computer: {name}")
    path = folder / name.replace("\\", "/")
    spellings = (folder / normalize(form, name).replace("\\", "/") for form in ("NFC", "NFD"))
    return next((each for each in (path, *spellings) if each.exists()), path)


def fit_within(size: tuple[int, int], longest: int | None) -> tuple[int, int]:
    """`size`, shrunk if need be so that neither side is over `longest`."""
    factor = min((longest or max(size)) / max(size), 1)
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def fits_shape(width: int, height: int, size: tuple[int, int]) -> bool:
    """Whether a picture of `size` may be a scaled copy of one of that width and height."""
    return abs(width * size[1] / (height * size[0]) - 1) < 0.01 + 1.5 / min(size)


def resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if pixels.shape[1::-1] == size:
        return pixels
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))

"""Opening one camera's footage, and knowing it by its content."""

from pathlib import Path

from geodgs.capture.footage.clip import Clip
from geodgs.capture.footage.sequence import open_images
from geodgs.errors import GeodgsError
from geodgs.io.fingerprint import fingerprint
from geodgs.io.images import list_images


def open_clip(source: Path, fps: float | None = None) -> Clip:
    """`fps` is for a source that states no rate."""
    if source.is_dir():
        return open_images(source, fps)
    from geodgs.capture.footage.video import open_video

    return open_video(source)


def files_of(path: Path) -> list[Path]:
    """A file, or a folder's images; if it has none, those of the folders in it."""
    if not path.exists():
        raise GeodgsError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    return list_images(path) or [
        image for folder in sorted(path.glob("**/*/")) for image in list_images(folder)
    ]


def content_name(path: Path) -> str:
    """The fingerprint of a file, or of a folder's images."""
    return fingerprint(files_of(path))

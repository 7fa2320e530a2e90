"""Writing a store's pictures."""

import errno
import shutil
from pathlib import Path

import cv2
import numpy as np

from geodgs.io.files import atomic_path


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Of grey, RGB or RGBA. With one plain filter, it is read in half the time of Pillow's."""
    if pixels.ndim == 3:
        is_opaque = pixels.shape[2] == 3 or pixels[..., 3].min() == 255
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGR if is_opaque else cv2.COLOR_RGBA2BGRA)
    _, packed = cv2.imencode(".png", pixels, [cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP])
    with atomic_path(path) as temporary:
        temporary.write_bytes(packed.data)


def require_room(folder: Path, count: int) -> None:
    """For `count` frames, going by those that the folder holds."""
    done = max(len([*folder.glob("frame_*.png")]), 1)
    taken = sum(entry.stat().st_size for entry in folder.glob("[!.]*"))
    if (size := taken * (count - done) / done) > shutil.disk_usage(folder).free:
        need = f"the clip's {count} frames need about {size / 1e9:.1f} GB of free disk"
        raise OSError(errno.ENOSPC, f"{need}; or use --max-size or --frames", str(folder))

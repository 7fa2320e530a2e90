"""A run's footage folder: the prepared frames and their cameras, which outlive the source."""

import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from geodgs.capture.types import CameraMotion, Capture, Frame, FrameImage
from geodgs.geometry.lens import Distortion
from geodgs.io.files import Document, Record, atomic_path, refuse_link
from geodgs.io.images import read_rgba, read_stored, resized

MANIFEST = "footage.json"
SCRATCH_PREFIX = ".geodgs-solve"
_OUR_FILES = re.compile(r"(frame|mask)_\d{4,}\.png|\..+\.partial")


class Recipe(Record):
    """What a workspace was made from. Files are named by their fingerprints."""

    source: str
    frames: str | None
    max_size: int | None
    masks: str | None
    cameras: str | None
    fps: float | None = None
    camera_motion: str = "auto"


class Footage(Document):
    """Written last, so a workspace that has one is complete."""

    FORMAT = "geodgs-footage"
    VERSION = 1

    recipe: Recipe
    camera_motion: CameraMotion
    is_sequence: bool
    fps: float
    distortion: Distortion | None
    error_px: float | None  # in the source's pixels
    frames: list[Frame]
    points: list[tuple[float, float, float]]

    def pictures(self, workspace: Path) -> list[Path]:
        return [frame_path(workspace, i) for i in range(len(self.frames))]

    def masks(self, workspace: Path) -> list[Path]:
        return [mask_path(workspace, i) for i in range(len(self.frames)) if self.recipe.masks]

    def capture(self, workspace: Path) -> Capture:
        plate, masks = self.pictures(workspace), self.masks(workspace)
        images = [
            FrameImage(
                frame, partial(read_rgba, plate[i]), partial(_mask, masks[i]) if masks else None
            )
            for i, frame in enumerate(self.frames)
        ]
        return Capture(
            self.frames,
            images,
            [],
            self.fps,
            points=np.array(self.points) if self.points else None,
            camera_motion=self.camera_motion,
            is_sequence=self.is_sequence,
            distortion=self.distortion,
            solve_error=self.error_px,
            origin=partial(repr, self.recipe),
        )


def frame_path(workspace: Path, frame: int) -> Path:
    return workspace / f"frame_{frame:04d}.png"


def mask_path(workspace: Path, frame: int) -> Path:
    return workspace / f"mask_{frame:04d}.png"


def _mask(path: Path, width: int, height: int) -> np.ndarray:
    return resized(read_stored(path), (width, height))


def write_png(path: Path, pixels: np.ndarray) -> None:
    """From bare pixels, so that none of the source's metadata reaches the run."""
    is_opaque = pixels.shape[2:] == (4,) and pixels[..., 3].min() == 255
    with atomic_path(path) as partial_path:
        image = Image.fromarray(pixels[..., :3] if is_opaque else pixels)
        image.save(partial_path, "PNG", compress_level=1)


def clear(workspace: Path) -> None:
    """Removes only what geodgs wrote there."""
    refuse_link(workspace).mkdir(parents=True, exist_ok=True)
    (workspace / MANIFEST).unlink(missing_ok=True)
    for path in workspace.iterdir():
        if _OUR_FILES.fullmatch(path.name):
            path.unlink()
        elif path.name.startswith(SCRATCH_PREFIX):
            shutil.rmtree(path)


def move(staged: Path, workspace: Path) -> None:
    """Replaces one workspace's files with another's."""
    clear(workspace)
    for path in sorted(refuse_link(staged).iterdir(), key=lambda path: path.name == MANIFEST):
        path.replace(workspace / path.name)
    staged.rmdir()

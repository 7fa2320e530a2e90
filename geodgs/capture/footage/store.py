"""The footage store: a folder of prepared frames, masks and cameras, which outlives the source."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from geodgs.capture.types import CameraMotion, Capture, Fingerprints, Frame, FrameImage, Rig
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.files import Document, Record, refuse_link
from geodgs.io.images import read_rgba, read_stored, resized

MANIFEST = "footage.json"
MaskOrigin = Literal["given", "found"]
_log = logging.getLogger(__name__)


class Inputs(Record):
    """Everything that a store's content depends on."""

    fingerprints: Fingerprints
    file_names: str  # a digest: names give a sequence its times, and pair masks with frames
    frames: str | None
    max_size: int | None
    fps: float | None
    camera_motion: str
    finds_subject: bool
    is_thorough: bool = False  # in that search


class RigManifest(Record):
    names: list[str]  # by `camera_id`
    tested: list[NonNegativeInt]  # which of the frames the source's own split holds out


class StoreManifest(Document):
    """footage.json. It arrives last, so a store that has one is complete."""

    FORMAT = "geodgs-footage"
    VERSION = 2

    inputs: Inputs | None  # None if they are not known
    camera_motion: CameraMotion
    is_sequence: bool
    fps: PositiveFloat
    distortion: Distortion | None
    source_size: tuple[PositiveInt, PositiveInt] | None = None  # None if it is not known
    error_px: float | None  # in the source's pixels
    frames: list[Frame] = Field(min_length=1)
    used: list[NonNegativeInt]  # which of `frames` are trained on or held out; they have the masks
    masks: MaskOrigin | None
    points: list[tuple[float, float, float]]
    rig: RigManifest | None = None  # `frames` then has each camera's in turn

    @model_validator(mode="after")
    def _uses_its_own_frames(self) -> Self:
        if not self.used or max(self.used) >= len(self.frames):
            raise ValueError("`used` must list some of its frames")
        return self

    def file_names(self) -> list[str]:
        """Of the pictures and masks."""
        masks = [mask_name(i) for i in self.used] if self.masks else []
        return [frame_name(i) for i in range(len(self.frames))] + masks

    def capture(self, locate: Callable[[str], Path]) -> Capture:
        """`locate` gives the path of one of the store's files."""

        def pixels(index: int, width: int, height: int) -> np.ndarray:
            return read_rgba(locate(frame_name(index)), width, height)

        def mask(index: int, width: int, height: int) -> np.ndarray:
            return resized(read_stored(locate(mask_name(index))), (width, height))

        def images(places: Iterable[int]) -> list[FrameImage]:
            return [
                FrameImage(self.frames[i], partial(pixels, i), self.masks and partial(mask, i))
                for i in sorted(places, key=lambda i: (self.frames[i].time, i))
            ]

        tested = set(self.rig.tested if self.rig else ()).intersection(self.used)
        moments = [self.frames[i].time for i in self.used if not self.frames[i].camera_id]
        return Capture(
            [frame for frame in self.frames if not frame.camera_id],
            images(set(self.used) - tested),
            images(tested),
            self.fps,
            points=np.array(self.points) if self.points else None,
            camera_motion=self.camera_motion,
            source_size=self.source_size,
            is_sequence=self.is_sequence,
            distortion=self.distortion,
            solve_error=self.error_px,
            rig=Rig(names=self.rig.names, moments=moments) if self.rig else None,
            origin=partial(repr, self.inputs),
        )


def frame_name(index: int) -> str:
    return f"frame_{index:04d}.png"


def mask_name(index: int) -> str:
    return f"mask_{index:04d}.png"


def find_store(folder: Path, inputs: Inputs) -> StoreManifest | None:
    """The store in `folder`, if it is whole and is what preparing these inputs would give."""
    try:
        manifest = StoreManifest.read(folder / MANIFEST)
    except (FileNotFoundError, GeodgsError):
        return None
    is_whole = all((folder / name).is_file() for name in manifest.file_names())
    return manifest if is_whole and manifest.inputs == inputs else None


def remove_store(folder: Path, manifest: StoreManifest) -> None:
    """Only the files that the manifest lists, and that last, so that this can be done again."""
    refuse_link(folder)
    for name in *manifest.file_names(), MANIFEST:
        (folder / name).unlink(missing_ok=True)


def move_store(old: Path, new: Path) -> None:
    """Into a folder that holds no store. If it is cut short, doing it again completes it."""
    refuse_link(new).mkdir(exist_ok=True)
    for name in *StoreManifest.read(refuse_link(old) / MANIFEST).file_names(), MANIFEST:
        if (old / name).exists():
            _set_aside(new / name)
            (old / name).replace(new / name)


def _set_aside(path: Path) -> None:
    """Keeps someone else's file, whose name the store needs."""
    if path.exists():
        names = (path.with_stem(f"{path.stem} ({number})") for number in count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        _log.warning("%s was not a file of this run, and is now %s", path, kept.name)

"""What every reader returns, so that nothing downstream knows the source."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera
from geodgs.geometry.lens import Distortion
from geodgs.io.cache import StageCache
from geodgs.io.files import Record
from geodgs.progress import Reporter

SUBJECT_DISTANCE = 4.0  # from the cameras, in a world that geodgs solved

# "posed" travels, and came with its cameras; "moving" travels, and geodgs solved it.
CameraMotion = Literal["posed", "moving", "pan", "fixed"]
Decoder = Callable[[int, int], np.ndarray]  # (width, height) -> pixels at that size
# From a clip's RGBA frames to a uint8 mask for each, or None if it finds no subject.
SubjectFinder = Callable[[Sequence[np.ndarray], StageCache, Reporter], Sequence[np.ndarray] | None]


def parse_floor(text: str) -> tuple[int, np.ndarray]:
    """The frame and the (4, 2) corners of `--floor`."""
    number = r"-?\d{1,7}(\.\d*)?"
    if not re.fullmatch(rf"\d{{1,9}}:{number}(,{number}){{7}}", plain := text.replace(" ", "")):
        raise GeodgsError(
            f"--floor takes a frame and four corners, as FRAME:X,Y,X,Y,X,Y,X,Y, not {text!r}"
        )
    frame, numbers = plain.split(":")
    corners = np.array(numbers.split(","), float).reshape(4, 2)
    edges = np.roll(corners, 1, axis=0) - corners
    turns = np.linalg.det(np.stack([edges, np.roll(edges, 1, axis=0)], axis=1))
    if not ((turns > 1).all() or (turns < -1).all()):
        raise GeodgsError(
            f"--floor {text} is no view of a rectangle: go round its corners in order"
        )
    return int(frame), corners


class Selection(Record):
    """The part of a source to train on, and what the user knows about it."""

    frames: str | None = None
    holdout: Annotated[int, Field(ge=2)] | None = None
    max_size: Annotated[int, Field(ge=16)] | None = None
    masks: str | None = None  # a folder of subject masks
    cameras: str | None = None  # a geodgs-cameras file, used in place of a solve
    depths: str | None = None  # a folder of depth maps
    floor: str | None = None  # see `parse_floor`
    subject_distance: PositiveFloat | None = None
    subject_height: PositiveFloat | None = None
    fps: Annotated[float, Field(ge=0.001, le=100_000)] | None = None  # if the source states none
    camera_motion: Literal["auto", "moving", "pan", "fixed"] = "auto"  # for footage
    test_cameras: str | None = None  # of a rig: names, with commas between

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.floor is not None:
            parse_floor(self.floor)
        if self.subject_height and self.subject_distance:
            raise GeodgsError("--subject-height and --subject-distance both set the size: give one")
        if self.cameras and (self.subject_height or self.floor):
            option = "--floor" if self.floor else "--subject-height"
            raise GeodgsError(f"the world of --cameras is kept as it is: leave out {option}")
        return self

    def input_paths(self, source: Path) -> dict[str, Path]:
        """The files and folders that training reads, by their names in `Fingerprints`."""
        paths = {
            "source": source,
            "masks": self.masks,
            "cameras": self.cameras,
            "depths": self.depths,
        }
        return {name: Path(path) for name, path in paths.items() if path}

    def refuse(self, names: Sequence[str], reason: str, use: str) -> None:
        """Options that do not apply to a kind of source."""
        for name in names:
            if getattr(self, name) not in (None, "auto"):
                raise GeodgsError(f"{reason}: --{name.replace('_', '-')} is for {use}")

    def require_rate(self, source: Path, fps: float) -> None:
        """`fps` is the rate that the source was read at, which is its own if it states one."""
        if self.fps and abs(self.fps / fps - 1) > 2e-3:  # 29.97 passes for 30
            raise GeodgsError(
                f"{source} states its own rate, {fps:g} fps: leave out --fps, and retime the bake"
            )


class Fingerprints(Record):
    """The content of each input."""

    source: str
    masks: str | None = None
    cameras: str | None = None
    depths: str | None = None


class Frame(Record):
    source_index: int  # its place in the source, before any range was chosen
    time: float  # seconds
    camera: Camera
    camera_id: int = 0  # which of the source's physical cameras took it


@dataclass(frozen=True, eq=False)
class FrameImage:
    """A frame with its picture."""

    frame: Frame
    decode: Decoder
    subject: Decoder | None = None  # gives (height, width) uint8, 255 on the subject
    depth: Decoder | None = None  # gives (height, width) float32 in any units, NaN where unknown

    def pixels(self) -> np.ndarray:
        """(height, width, 4) uint8: sRGB with straight alpha."""
        return self.decode(self.frame.camera.width, self.frame.camera.height)


@dataclass(frozen=True)
class Floor:
    up: np.ndarray  # a unit vector
    level: float  # along it
    is_seen: bool = True  # if not, no surface is known to lie in it

    def height(self, points: np.ndarray) -> np.ndarray:
        return points @ self.up - self.level


class Rig(Record):
    """Several cameras that filmed one event. The first one's frames are the timeline."""

    names: list[str]  # by `camera_id`
    moments: Annotated[
        list[float], Field(min_length=1)
    ]  # the first one's times that are trained on


@dataclass(frozen=True)
class Capture:
    """Everything is in the source's own world frame, and in order of time."""

    frames: list[Frame]  # the timeline: one for each moment, whether or not it is trained on
    train: list[FrameImage]
    test: list[FrameImage]
    fps: float
    points: np.ndarray | None = None  # (N, 3) float64 seeds on what stands still
    point_colours: np.ndarray | None = None  # (N, 3) sRGB, 0..1
    camera_motion: CameraMotion = "posed"
    subject_distance: float | None = None  # for "pan" and "fixed", which measure no depth
    floor: Floor | None = None  # of footage
    source_size: tuple[int, int] | None = None  # of footage, in pixels
    is_sequence: bool = False  # the training frames are one camera's video
    distortion: Distortion | None = None  # of the original lens; the pictures are free of it
    solve_error: float | None = None  # typical reprojection error, in the source's pixels
    rig: Rig | None = None
    # A name that changes with the files that the training pictures come from. It may read them.
    origin: Callable[[], str] = str

    @property
    def has_parallax(self) -> bool:
        return self.camera_motion in ("posed", "moving")

    @property
    def time_span(self) -> tuple[float, float]:
        """What the pictures cover of the timeline, which may go on past the last of them."""
        last = max(image.frame.time for image in self.train + self.test)
        return self.frames[0].time, min(self.frames[-1].time, last)

"""What the stages of the camera solve pass to each other. Pixels are those of `GreyFrames`."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.cache import StageCache

MIN_MATCHES = 15  # that tie two frames together
USUAL_FOCAL = 0.85  # times the long side: a phone's main camera, filming
_SUBJECT_MARGIN = 0.012  # of the long side: a feature near the outline moves with the subject


@dataclass(frozen=True)
class GreyFrames:
    """The frames that the solve looks at, in grey. They stay on disk, to keep memory flat."""

    folder: Path  # for this footage alone
    count: int
    size: tuple[int, int]
    use_masks: bool = True

    @property
    def cache(self) -> StageCache:
        return StageCache(self.folder)

    def store(self, frame: int, rgba: np.ndarray, subject: np.ndarray | None) -> None:
        grey = cv2.multiply(cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY), rgba[..., 3], scale=1 / 255)
        planes = {"grey": grey}
        if subject is not None:
            reach = 2 * round(_SUBJECT_MARGIN * max(self.size)) + 1
            grown = cv2.dilate(subject, np.ones((reach, reach), np.uint8))
            planes["background"] = (grown < 128).astype(np.uint8)
        self.cache.write(planes, "view", frame)

    def has(self, frame: int) -> bool:
        return self.cache.read("view", frame) is not None

    def planes(self, frame: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The grey picture and, given masks, where its background is."""
        if (planes := self.cache.read("view", frame)) is None:
            raise GeodgsError(f"{self.folder} has lost a picture: pass --resume")
        return planes["grey"], planes.get("background") if self.use_masks else None

    @property
    def is_masked(self) -> bool:
        return self.planes(0)[1] is not None

    def grey(self, frame: int) -> np.ndarray:
        return self.planes(frame)[0]


@dataclass(frozen=True)
class Tracks:
    """Points of the scene, each observed in several frames. A row is one observation."""

    frame: np.ndarray  # (N,) in rising order
    track: np.ndarray  # (N,) numbered from 0
    xy: np.ndarray  # (N, 2) pixels; the first one's centre is (0.5, 0.5)

    @property
    def count(self) -> int:
        return int(self.track.max(initial=-1)) + 1

    @property
    def frames(self) -> np.ndarray:
        return np.unique(self.frame)

    def __getitem__(self, rows: np.ndarray | slice) -> "Tracks":
        return Tracks(self.frame[rows], self.track[rows], self.xy[rows])

    def __add__(self, other: "Tracks") -> "Tracks":
        frame, track = np.r_[self.frame, other.frame], np.r_[self.track, other.track + self.count]
        return Tracks(frame, track, np.r_[self.xy, other.xy])[np.argsort(frame, kind="stable")]

    def at(self, frame: int) -> "Tracks":
        return self[slice(*np.searchsorted(self.frame, [frame, frame + 1]))]

    def within(self, frames: np.ndarray) -> "Tracks":
        """The observations in these frames, of the tracks that two or more of them see."""
        span = self[slice(*np.searchsorted(self.frame, [frames[0], frames[-1] + 1]))]
        seen = span[np.isin(span.frame, frames)]
        return seen[np.bincount(seen.track)[seen.track] > 1]

    def thinned(self, count: int) -> "Tracks":
        """Whole tracks, picked evenly, that leave each frame about `count` if it has them."""
        chances = np.zeros(self.count)
        np.maximum.at(chances, self.track, count / np.bincount(self.frame)[self.frame])
        return self[(np.random.default_rng(0).random(self.count) < chances)[self.track]]

    def shared(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        """Where the tracks that two frames share are in each, as rows of `at`."""
        ends = self.at(first).track, self.at(second).track
        return np.intersect1d(*ends, assume_unique=True, return_indices=True)[1:]

    def shifts(self, first: int, second: int) -> np.ndarray:
        """(N, 2): how far each shared track moved."""
        before, after = self.shared(first, second)
        return self.at(second).xy[after] - self.at(first).xy[before]


def centred_lens(size: tuple[int, int], focal: float, k1: float = 0) -> Distortion:
    width, height = size
    return Distortion(
        width=width, height=height, fx=focal, fy=focal, cx=width / 2, cy=height / 2, k1=k1
    )


def in_camera(points: np.ndarray, camera_to_world: np.ndarray) -> np.ndarray:
    return (points - camera_to_world[:3, 3]) @ camera_to_world[:3, :3]

"""What the stages of the camera solve pass to each other. Pixels are those of `GreyFrames`."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.cache import Arrays, StageCache

_SUBJECT_MARGIN = 0.012  # of the long side: a feature near the outline moves with the subject


@dataclass(frozen=True)
class GreyFrames:
    """The frames that the solve looks at, in grey. They stay on disk, to keep memory flat."""

    folder: Path  # for this footage alone
    count: int
    size: tuple[int, int]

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
        return planes["grey"], planes.get("background")

    def grey(self, frame: int) -> np.ndarray:
        return self.planes(frame)[0]


@dataclass(frozen=True)
class Pair:
    """Features that two keyframes share."""

    first: int
    second: int
    matches: np.ndarray  # (N, 2) indices into each frame's features
    first_xy: np.ndarray
    second_xy: np.ndarray

    @property
    def shifts(self) -> np.ndarray:
        return np.linalg.norm(self.second_xy - self.first_xy, axis=1)


@dataclass(frozen=True)
class Model:
    """Posed keyframes and the static points that they see."""

    lens: Distortion
    poses: dict[int, np.ndarray]  # frame -> 4x4 camera to world
    anchors: dict[int, np.ndarray]  # frame -> (N, 3) points in it; directions, without parallax
    error: float  # typical reprojection error
    points: np.ndarray | None = None  # None without parallax

    def arrays(self) -> Arrays:
        lens = self.lens
        arrays = {"numbers": np.array([lens.fx, lens.k1, self.error])}
        arrays |= {f"poses {frame}": pose for frame, pose in self.poses.items()}
        arrays |= {f"anchors {frame}": points for frame, points in self.anchors.items()}
        return arrays | ({} if self.points is None else {"points": self.points})

    @classmethod
    def of(cls, arrays: Arrays, size: tuple[int, int]) -> "Model":
        focal, k1, error = arrays["numbers"].tolist()
        poses, anchors = (
            {int(name.split()[1]): rows for name, rows in arrays.items() if name.startswith(kind)}
            for kind in ("poses", "anchors")
        )
        return cls(centred_lens(size, focal, k1), poses, anchors, error, arrays.get("points"))


def centred_lens(size: tuple[int, int], focal: float, k1: float = 0) -> Distortion:
    width, height = size
    return Distortion(
        width=width, height=height, fx=focal, fy=focal, cx=width / 2, cy=height / 2, k1=k1
    )


def in_camera(points: np.ndarray, camera_to_world: np.ndarray) -> np.ndarray:
    return (points - camera_to_world[:3, 3]) @ camera_to_world[:3, :3]

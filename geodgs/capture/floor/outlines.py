"""Where the subject's head and feet are, in a sample of the frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from geodgs.capture.types import FrameImage
from geodgs.geometry.camera import Camera
from geodgs.io.sampling import spread

_FRAMES = 40
_EDGE = 0.01  # of the picture: a subject that comes this near to its edge is cut off


@dataclass(frozen=True)
class Outline:
    """Of the subject's largest part."""

    camera: Camera
    head: np.ndarray  # pixels
    foot: np.ndarray
    shows_head: bool
    shows_feet: bool

    @property
    def ends(self) -> np.ndarray:
        """(2, 3) unit vectors in the world: towards the head, and towards the feet."""
        return self.camera.bearings(np.array([self.head, self.foot]))


def find_outlines(images: Sequence[FrameImage]) -> list[Outline]:
    outlines = []
    for image in spread(images, _FRAMES):
        camera = image.frame.camera
        if not (image.subject and (mask := image.subject(camera.width, camera.height) > 127).any()):
            continue
        _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        part = labels == 1 + boxes[1:, cv2.CC_STAT_AREA].argmax()
        top, bottom = np.flatnonzero(part.any(1))[[0, -1]]
        head, foot = (
            np.array([np.median(np.flatnonzero(part[row])) + 0.5, row + below])
            for row, below in ((top, 0), (bottom, 1))
        )
        margin = _EDGE * camera.height
        shown = bool(head[1] > margin), bool(foot[1] < camera.height - margin)
        outlines.append(Outline(camera, head, foot, *shown))
    return outlines


def slopes(bearings: np.ndarray, up: np.ndarray) -> np.ndarray:
    """How far unit vectors fall for each unit that they go along the floor."""
    sines = -(bearings @ up)
    return sines / np.sqrt(np.maximum(1 - sines**2, 1e-4))

"""The frame that training works in, so that no constant depends on the data's units."""

import numpy as np
from pydantic import PositiveFloat

from geodgs.geometry.camera import Camera
from geodgs.io.files import Record

CAMERA_DISTANCE = 4.0  # from the subject, as in D-NeRF, for which the paper's constants were set
NEAR = 0.2


class Normalisation(Record):
    """world = origin + scale * normalised; the trained times map to 0..1."""

    origin: tuple[float, float, float]
    scale: PositiveFloat
    start: float
    duration: float

    def time(self, seconds: float) -> float:
        return min(max((seconds - self.start) / (self.duration or 1), 0.0), 1.0)

    def camera(self, camera: Camera) -> Camera:
        pose = np.array(camera.camera_to_world)
        pose[:3, 3] = (camera.position - self.origin) / self.scale
        return camera.replace(camera_to_world=pose, near=NEAR)

"""The frame that training works in, so that no constant depends on the data's units."""

import numpy as np
from pydantic import PositiveFloat

from geodgs.camera import Camera
from geodgs.capture.types import Capture
from geodgs.errors import GeodgsError
from geodgs.files import Record

CAMERA_DISTANCE = 4.0  # from the subject, as in D-NeRF, for which the paper's constants were set
NEAR = 0.2


class Normalisation(Record):
    """world = origin + scale * normalised; the trained times map to 0..1."""

    origin: tuple[float, float, float]
    scale: PositiveFloat
    start: float
    duration: float

    @classmethod
    def of(cls, capture: Capture) -> "Normalisation":
        cameras = [shot.frame.camera for shot in capture.train]
        eyes = np.array([camera.position for camera in cameras])
        forwards = np.array([camera.forward for camera in cameras])
        centre = eyes.mean(0)
        spread = np.linalg.norm(eyes - centre, axis=1).max()
        if spread <= 1e-9 * np.abs(centre).max():
            raise GeodgsError("training needs pictures from at least two camera positions")
        # The subject is where the optical axes pass nearest to each other.
        across = np.eye(3) - forwards[:, :, None] * forwards[:, None, :]
        pull = np.einsum("nij,nj->i", across, eyes - centre)
        origin = centre + np.linalg.lstsq(across.sum(0), pull, rcond=1e-3)[0]
        if np.median(np.einsum("ni,ni->n", origin - eyes, forwards)) < spread / 4:
            origin = centre + CAMERA_DISTANCE * spread * forwards.mean(0)  # the axes do not meet
        first, last = capture.frames[0].time, capture.frames[-1].time
        scale = np.linalg.norm(eyes - origin, axis=1).mean() / CAMERA_DISTANCE
        return cls(origin=origin.tolist(), scale=scale, start=first, duration=last - first)

    def time(self, seconds: float) -> float:
        return min(max((seconds - self.start) / (self.duration or 1), 0.0), 1.0)

    def camera(self, camera: Camera) -> Camera:
        pose = np.array(camera.camera_to_world)
        pose[:3, 3] = (camera.position - self.origin) / self.scale
        return camera.replace(camera_to_world=pose, near=NEAR)

"""`--floor`: the corners of a rectangle that lies on the floor, as one frame shows them."""

from dataclasses import dataclass

import numpy as np

from geodgs.capture.types import Capture, parse_floor
from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera, unit

_TILT = np.radians(3)  # how well its corners are placed
_LEAST_CONVERGENCE = 0.15  # of each pair of sides, for them to give a focal length
_ZOOMS = 0.35, 4.0  # times the assumed focal length: beyond these, it is no true rectangle


@dataclass(frozen=True)
class Rectangle:
    camera: Camera
    corners: np.ndarray  # (4, 2) pixels of that camera

    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        """Their two directions, in the camera's axes."""
        rays = self.camera.rays(self.corners)
        planes = np.cross(rays, np.roll(rays, 1, axis=0))
        first, second = unit(np.cross(planes[:2], planes[2:]))
        return first, second

    def up(self) -> np.ndarray:
        normal = np.array(self.camera.camera_to_world)[:3, :3] @ unit(np.cross(*self._sides()))
        return -normal * np.sign(self.camera.bearings(self.corners[0]) @ normal)

    def cost(self, ups: np.ndarray) -> np.ndarray:
        """As `Gravity` has it."""
        return 2 * np.log1p((1 - ups @ self.up()) / _TILT**2)

    @property
    def zoom(self) -> float:
        """What the focal length must be multiplied by for the corners to be square; else 1."""
        a, b = self._sides()
        if min(abs(a[2]), abs(b[2])) < _LEAST_CONVERGENCE:
            return 1
        zoom = np.sqrt(max(-(a[:2] @ b[:2]) / (a[2] * b[2]), 0))
        return float(zoom) if _ZOOMS[0] < zoom < _ZOOMS[1] else 1

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which world points are seen inside it."""
        xy, depths = self.camera.project(points)
        edges, offsets = np.roll(self.corners, 1, axis=0) - self.corners, xy[:, None] - self.corners
        sides = np.sign(edges[:, 0] * offsets[..., 1] - edges[:, 1] * offsets[..., 0])
        return (np.abs(sides.sum(1)) == 4) & (depths > 0)


def read_rectangle(text: str, capture: Capture) -> Rectangle:
    index, corners = parse_floor(text)
    cameras = {frame.source_index: frame.camera for frame in capture.frames}
    if (camera := cameras.get(index)) is None:
        raise GeodgsError(
            f"--floor is in frame {index}, and the frames are {min(cameras)} to {max(cameras)}"
        )
    size = camera.width, camera.height
    if not (lens := capture.distortion):
        return Rectangle(camera, corners * size / (capture.source_size or size))
    rays = np.c_[(corners - lens.principal_point) / lens.focal, np.ones(4)]
    for _ in range(8):  # the lens is known only inside the picture
        inner = (rays[:, :2] * lens.focal + lens.principal_point).clip(0, (lens.width, lens.height))
        own = np.c_[(inner - lens.principal_point) / lens.focal, np.ones(4)]
        rays[:, :2] = (corners - (lens.project(own) - inner) - lens.principal_point) / lens.focal
    return Rectangle(camera, rays[:, :2] * camera.focal + camera.principal_point)

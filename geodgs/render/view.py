"""A camera as the kernels take it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from geodgs.geometry.camera import Camera

Box = tuple[int, int, int, int]  # left, top, right, bottom

# The projection is linearised no further than this outside the image, in image sizes:
# for a centred camera, the classic 1.3 half fields of view.
_JACOBIAN_MARGIN = 0.15


@dataclass(frozen=True)
class View:
    width: int
    height: int
    world_to_camera: Tensor  # (3, 4); gradients reach it
    lens: Tensor  # near, then for x and y: focal, centre, size, lowest and highest slope
    intrinsics: tuple[float, float, float, float]  # fx, fy, cx, cy again, for the host

    @classmethod
    def of(cls, camera: Camera, device: torch.device, crop: Box | None = None) -> "View":
        """A `crop` draws exactly those pixels of the whole image."""
        left, top, right, bottom = crop or (0, 0, camera.width, camera.height)
        lens = [camera.near]
        for focal, centre, size, start, stop in (
            (camera.fx, camera.cx, camera.width, left, right),
            (camera.fy, camera.cy, camera.height, top, bottom),
        ):
            margin = _JACOBIAN_MARGIN * size
            slopes = (-margin - centre) / focal, (size + margin - centre) / focal
            lens += [focal, centre - start, stop - start, *slopes]
        return cls(
            right - left,
            bottom - top,
            torch.tensor(camera.world_to_camera[:3], dtype=torch.float32, device=device),
            torch.tensor(lens, dtype=torch.float32, device=device),
            (camera.fx, camera.fy, camera.cx - left, camera.cy - top),
        )

    def doubled(self) -> "View":
        """The same picture with four times the pixels."""
        lens = self.lens.clone()
        lens[1:].view(2, 5)[:, :3].mul_(2)
        fx, fy, cx, cy = (2 * value for value in self.intrinsics)
        return View(2 * self.width, 2 * self.height, self.world_to_camera, lens, (fx, fy, cx, cy))

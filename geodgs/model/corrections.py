"""Small corrections to each training picture's pose and exposure."""

import numpy as np
import torch
from torch import Tensor, nn

from geodgs.geometry.camera import Camera
from geodgs.geometry.rotations import plus, rotation_matrix, times
from geodgs.kernels.fused import Rows, fused


@fused
def _nudge(change: Rows, world_to_camera: Rows) -> list[Rows]:
    """Turns the camera about its own axes by the first three rows, then shifts it by the rest."""
    x, y, z = change[:3]
    one = 0 * x + 1
    turn = rotation_matrix([one, z, -y, -z, one, x])
    columns = [times(turn, world_to_camera[i::4]) for i in range(4)]
    columns[3] = plus(columns[3], change[3:])
    return [[column[row] for row in range(3) for column in columns]]


class Corrections(nn.Module):
    def __init__(self, views: int) -> None:
        super().__init__()
        self.turn, self.shift, self.log_gain = (
            nn.Parameter(torch.zeros(3, views)) for _ in range(3)
        )

    def _log_gains(self) -> Tensor:
        """Relative to the clip's median, which is thus the exposure of the splats themselves."""
        return self.log_gain - self.log_gain.detach().median(dim=1, keepdim=True).values

    def pose(self, view: int, world_to_camera: Tensor) -> Tensor:
        change = torch.cat([self.turn[:, view], self.shift[:, view]])[:, None]
        return _nudge(change, world_to_camera.flatten())[0].view(3, 4)

    def gain(self, view: int) -> Tensor:
        """What the splats' sRGB colours are multiplied by to match this picture."""
        return self._log_gains()[:, view].exp()

    def _at(self, rows: Tensor, time: float, view_times: list[float]) -> np.ndarray:
        return np.array([np.interp(time, view_times, row) for row in rows.detach().cpu().numpy()])

    def gain_at(self, time: float, view_times: list[float]) -> np.ndarray:
        return np.exp(self._at(self._log_gains(), time, view_times))

    def camera_at(
        self, camera: Camera, time: float, view_times: list[float], scale: float
    ) -> Camera:
        """Frames between training pictures get their neighbours' mean; `scale` is the world's."""
        turn, shift = (self._at(rows, time, view_times) for rows in (self.turn, self.shift))
        pose = camera.world_to_camera
        change = torch.tensor(np.concatenate([turn, scale * shift])[:, None])
        pose[:3] = (
            _nudge.unfused(change, torch.tensor(pose[:3].reshape(12, 1)))[0].view(3, 4).numpy()
        )
        return camera.replace(camera_to_world=np.linalg.inv(pose))

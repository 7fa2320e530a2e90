"""Small corrections to each training picture's pose and exposure."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from geodgs.capture.types import Frame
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


def nudged(change: Tensor, world_to_camera: Tensor) -> Tensor:
    return _nudge(change, world_to_camera.flatten())[0].view(3, 4)


class Corrections(nn.Module):
    def __init__(self, views: int) -> None:
        super().__init__()
        self.turn, self.shift, self.log_gain = (
            nn.Parameter(torch.zeros(3, views)) for _ in range(3)
        )

    def usual_log_gain(self) -> Tensor:
        """The clip's median, which is the exposure of the splats themselves."""
        return self.log_gain.detach().median(dim=1, keepdim=True).values

    def log_gains(self) -> Tensor:
        return self.log_gain - self.usual_log_gain()

    def pose(self, view: int, world_to_camera: Tensor) -> Tensor:
        return nudged(
            torch.cat([self.turn[:, view], self.shift[:, view]])[:, None], world_to_camera
        )

    def gain(self, view: int) -> Tensor:
        """What the splats' sRGB colours are multiplied by to match this picture."""
        return self.log_gains()[:, view].exp()


def camera_columns(trained: Sequence[Frame]) -> np.ndarray:
    """For each of a rig's training pictures, its camera's place among those that are trained on."""
    return np.unique([frame.camera_id for frame in trained], return_inverse=True)[1]


def _identity(frame: Frame) -> tuple[int, float, int]:
    return frame.camera_id, frame.time, frame.source_index


class FrameCorrections:
    """For any frame: a training picture's own, or those of its camera's neighbours in time.

    There are none for a camera that was not trained on, or for a new view of a still scene.
    """

    def __init__(self, corrections: Corrections, trained: Sequence[Frame]) -> None:
        rows = torch.cat([corrections.turn, corrections.shift, corrections.log_gains()])
        self._rows = rows.detach().cpu().double().numpy()
        if self._rows.shape[1] != len(trained):  # they are for each camera
            self._rows = self._rows[:, camera_columns(trained)]
        self._views = {_identity(frame): view for view, frame in enumerate(trained)}
        self._is_still = len({frame.time for frame in trained}) == 1
        by_camera = defaultdict(list)
        for (camera_id, time, _), view in sorted(self._views.items()):
            by_camera[camera_id].append((time, view))
        self._paths = {
            camera_id: (
                np.array([t for t, _ in pairs]),
                self._rows[:, [v for _, v in pairs]].copy(),
            )
            for camera_id, pairs in by_camera.items()
        }

    def _of(self, frame: Frame) -> np.ndarray:
        if (view := self._views.get(_identity(frame))) is not None:
            return self._rows[:, view]
        if frame.camera_id not in self._paths or self._is_still:
            return np.zeros(len(self._rows))
        known, rows = self._paths[frame.camera_id]
        return np.array([np.interp(frame.time, known, row) for row in rows])

    def gain(self, frame: Frame) -> np.ndarray:
        return np.exp(self._of(frame)[6:])

    def cameras(self, frames: Sequence[Frame], scale: float) -> list[Camera]:
        """`scale` is the world's."""
        if not frames:
            return []
        changes = np.array([self._of(frame)[:6] for frame in frames]) * np.repeat([1, scale], 3)
        poses = np.linalg.inv(np.array([frame.camera.camera_to_world for frame in frames]))
        rows = _nudge.unfused(torch.tensor(changes.T), torch.tensor(poses[:, :3].reshape(-1, 12).T))
        poses[:, :3] = rows[0].T.numpy().reshape(-1, 3, 4)
        moved = zip(frames, np.linalg.inv(poses), strict=True)
        return [frame.camera.replace(camera_to_world=pose) for frame, pose in moved]

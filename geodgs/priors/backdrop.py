"""The background of a pan or a tripod shot: ground, up to a line on which all the rest stands."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d, median_filter, minimum_filter1d

from geodgs.capture.floor.outlines import slopes
from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.io.sampling import spread
from geodgs.priors.depth import Measured, Scene, coverage, empty_map
from geodgs.priors.grids import Grid, resized

_FRAMES = 24
_MOST_CELLS = 720  # of the panorama, each way
_FARTHEST = 8 * CAMERA_DISTANCE
_CLEARANCE = 1.15  # what the subject passes in front of is at least this many times as far
_WIDE = np.radians(15)  # what is narrower than this is taken to be low
_GUESSED = 0.02  # how sure the depth of what stands on the line is
_COLOUR_BINS = np.array([14, 5, 5, 3.0])  # lightness, a, b and contrast
_STEP_COST, _JUMP_COST = 0.8, 12.0  # of the line, from one column to the next


@dataclass(frozen=True)
class _Panorama:
    """Columns go round the horizon, and rows down from the zenith."""

    axes: np.ndarray  # right, ahead and up

    def angles(self, camera: Camera) -> np.ndarray:
        """(height, width, 2), for each cell of the camera's map."""
        x, y, z = np.moveaxis(camera.bearings(empty_map(camera).centres()) @ self.axes.T, 2, 0)
        return np.dstack([np.arctan2(x, y), -np.arcsin(z.clip(-1, 1))])


def _looks(rgba: np.ndarray, grid: Grid) -> np.ndarray:
    """Each cell's bin of colour and contrast."""
    cells = grid.values.shape[::-1]
    lab = cv2.cvtColor(np.ascontiguousarray(rgba[..., :3]), cv2.COLOR_RGB2LAB).astype(np.float32)
    fine = np.abs(lab[..., 0] - cv2.GaussianBlur(lab[..., 0], (0, 0), 0.5 * np.max(grid.step)))
    contrast = 4 * np.sqrt(cv2.GaussianBlur(resized(fine, cells), (0, 0), 1))
    return np.dstack([resized(lab, cells), contrast]) / _COLOUR_BINS


def _groundness(looks: np.ndarray, is_ground: np.ndarray, is_other: np.ndarray) -> np.ndarray:
    """For (N, 4) looks: the log of the odds that each is ground, from examples of both kinds."""
    bins = (looks - looks.min(0)).astype(int)
    shape = bins.max(0) + 1
    index = np.ravel_multi_index(tuple(bins.T), shape)

    def share(chosen: np.ndarray) -> np.ndarray:
        counts = np.bincount(index[chosen], minlength=shape.prod()).reshape(shape)
        return gaussian_filter(counts / max(chosen.sum(), 200), 0.7).ravel()[index]

    anything = 0.1 * share(np.ones(len(bins), bool))
    return np.log((share(is_ground) + 0.2 * anything) / (share(is_other) + anything)).clip(-2, 2)


def _best_line(gains: np.ndarray) -> np.ndarray:
    """The row in each column of the path that gains most, less what its steps cost."""
    rows = np.arange(len(gains))
    steps = np.minimum(_STEP_COST * np.abs(rows - rows[:, None]), _JUMP_COST)
    total, came_from = gains[:, 0], []
    for column in gains.T[1:]:
        came_from.append((options := total - steps).argmax(1))
        total = options.max(1) + column
    line = [total.argmax()]
    for before in reversed(came_from):
        line.append(before[line[-1]])
    return np.array(line[::-1])


class Backdrop:
    def __init__(self, scene: Scene) -> None:
        cameras, pixels, masks, floor = scene.cameras, scene.pixels, scene.masks, scene.floor
        assert floor
        middle = cameras[len(cameras) // 2]
        ahead = np.cross(floor.up, np.array(middle.camera_to_world)[:3, 0])
        ahead /= np.linalg.norm(ahead) + 1e-30
        self._panorama = _Panorama(np.array([np.cross(ahead, floor.up), ahead, floor.up]))
        self._up, self._height = floor.up, float(floor.height(middle.position))
        angles, looks, feet = [], [], []
        for i in spread(range(len(cameras)), _FRAMES):
            grid, own = empty_map(cameras[i]), self._panorama.angles(cameras[i])
            covered = coverage(masks[i], grid)
            is_clear = cv2.dilate(covered, np.ones((3, 3))) < 0.1
            angles.append(own[is_clear])
            looks.append(_looks(pixels[i], grid)[is_clear])
            if len(body := own[covered > 0.5]):
                feet.append((body[:, 0].min(), body[:, 0].max(), body[:, 1].max()))
        cell = float(np.max(empty_map(middle).step)) / middle.fx
        self._find_line(
            np.concatenate(angles), np.concatenate(looks), np.reshape(feet, (-1, 3)), cell
        )

    def _find_line(
        self, angles: np.ndarray, looks: np.ndarray, feet: np.ndarray, cell: float
    ) -> None:
        """`feet` has the subject's left and right, and its lowest angle, in each frame."""
        near = np.arctan2(self._height, CAMERA_DISTANCE)  # about where the subject stands
        nearest = np.arctan(
            np.tan(near) / _CLEARANCE / (1 if near < angles[:, 1].max(initial=0) else 1.3)
        )
        if len(angles) < 100:
            self._turns, self._reaches = np.zeros(1), np.full((2, 1), 1.5 * CAMERA_DISTANCE)
            return
        corner, far = angles.min(0), np.arctan2(self._height, _FARTHEST)
        corner[1] = max(corner[1], far)
        step = np.maximum((angles.max(0) - corner) / _MOST_CELLS, cell)
        columns, rows = ((angles - corner) / step).astype(int).T
        is_low, shape = angles[:, 1] >= corner[1], (max(rows.max(), 0) + 1, columns.max() + 1)
        odds = _groundness(looks, angles[:, 1] > nearest, angles[:, 1] < far)
        index = (rows * shape[1] + columns)[is_low]
        sums, counts = (np.bincount(index, w, np.prod(shape)) for w in (odds[is_low], None))
        gains = (sums / np.maximum(counts, 1)).reshape(shape)[::-1].cumsum(0)[::-1]

        self._turns = corner[0] + step[0] * (np.arange(shape[1]) + 0.5)
        drops = corner[1] + step[1] * np.arange(shape[0])
        limits = np.full(shape[1], np.pi / 2)
        for left, right, foot in feet[feet[:, 2] > far]:
            behind = (self._turns > left - 2 * step[0]) & (self._turns < right + 2 * step[0])
            limits[behind] = np.minimum(limits[behind], np.arctan(np.tan(foot) / _CLEARANCE))
        limits = np.where(limits < np.pi / 2, limits, nearest)
        line = drops[_best_line(gains - 1e3 * (drops[:, None] > np.maximum(limits, drops[0])))]
        line = minimum_filter1d(median_filter(np.minimum(line, limits), 9, mode="nearest"), 3)
        usual = minimum_filter1d(line, (wide := round(_WIDE / step[0])) + 1)
        lines = [
            gaussian_filter1d(*pair, mode="nearest")
            for pair in ((line, 1.5), (usual, wide / 4 + 1))
        ]
        self._reaches = self._height / np.tan(lines)

    def measured(self, camera: Camera, is_clear: np.ndarray) -> Measured:
        """Only the ground is sure."""
        bearings = camera.bearings(empty_map(camera).centres())
        turns, falls = self._panorama.angles(camera)[..., 0], slopes(bearings, self._up)
        own, usual = (np.interp(turns, self._turns, each) for each in self._reaches)
        # Above the camera's height, what stands on the line is seldom still the same thing.
        reach = 1 / (
            1 / own + (1 / usual - 1 / own) * (1 - falls * own / self._height - 0.5).clip(0, 1)
        )
        level = 1 / np.hypot(1, falls)
        upright = np.maximum(level, 0.4) / reach  # overhead, it closes into a dome
        ground = -(bearings @ self._up) / self._height
        inverse = np.maximum(upright, ground) / (bearings @ camera.forward)
        sure = np.where(ground > upright, 1, _GUESSED) * is_clear
        return Measured(inverse.astype(np.float32), sure.astype(np.float32))

"""Patches that tracks are aligned to, so that flow's small errors do not add up."""

from dataclasses import dataclass

import cv2
import numpy as np

_RADIUS = 6
_ITERATIONS = 3
_STIFFNESS = 0.02  # damps the change of shape, which a plain patch does not measure
_GRID = np.mgrid[-_RADIUS : _RADIUS + 1, -_RADIUS : _RADIUS + 1][::-1].reshape(2, -1)
_BASIS = np.r_[_GRID, np.ones((1, _GRID.shape[1]))].astype(np.float32)


def _sample(picture: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """(N, pixels) with zero mean and unit length, so that exposure does not matter."""
    if not len(warps):
        return np.zeros((0, _BASIS.shape[1]), np.float32)
    x, y = (warps[:, axis].astype(np.float32) @ _BASIS - 0.5 for axis in (0, 1))
    values = cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    values = values - values.mean(1, keepdims=True, dtype=np.float32)
    return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-3)


def _upright(xy: np.ndarray) -> np.ndarray:
    warps = np.tile(np.eye(3), (len(xy), 1, 1))
    warps[:, :2, 2] = xy
    return warps


@dataclass
class Patches:
    values: np.ndarray  # (N, pixels)
    solvers: np.ndarray  # (N, 6, pixels): from a difference in values to a change of warp
    warps: np.ndarray  # (N, 3, 3) affine, from the patch to the latest frame

    @classmethod
    def cut(cls, picture: np.ndarray, xy: np.ndarray) -> "Patches":
        warps, side = _upright(xy), 2 * _RADIUS + 1
        values = _sample(picture, warps)
        dy, dx = np.gradient(values.reshape(-1, side, side), axis=(1, 2))
        slopes = np.concatenate([d.reshape(-1, 1, side**2) * _BASIS for d in (dx, dy)], 1)
        slopes -= slopes.mean(2, keepdims=True)
        slopes -= (slopes @ values[..., None]) * values[:, None]
        normal = slopes @ slopes.mT
        contrast = (normal[:, 2, 2] + normal[:, 5, 5])[:, None, None]
        damping = contrast * np.tile([_STIFFNESS * _RADIUS**2, _STIFFNESS * _RADIUS**2, 1e-3], 2)
        inverse = np.linalg.inv(normal + (damping + 1e-6) * np.eye(6))
        return cls(values, inverse.astype(np.float32) @ slopes, warps)

    @property
    def xy(self) -> np.ndarray:
        return self.warps[:, :2, 2]

    @property
    def stretch(self) -> np.ndarray:
        """How far each warp is from a rigid one; 0 if it is."""
        shape = self.warps[:, :2, :2]
        return np.abs(shape.mT @ shape - np.eye(2)).max((1, 2), initial=0)

    def __getitem__(self, rows: np.ndarray) -> "Patches":
        return Patches(self.values[rows], self.solvers[rows], self.warps[rows])

    def __add__(self, other: "Patches") -> "Patches":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Patches(*(np.concatenate(pair) for pair in pairs))

    def align(self, picture: np.ndarray, xy: np.ndarray) -> np.ndarray:
        """Moves the patches to their best fit near `xy`, and returns their correlations there."""
        self.warps[:, :2, 2] = xy
        for _ in range(_ITERATIONS):
            difference = _sample(picture, self.warps) - self.values
            change = (self.solvers @ difference[..., None]).reshape(-1, 2, 3)
            self.warps[:, :2] -= self.warps[:, :2, :2] @ change
        return (_sample(picture, self.warps) * self.values).sum(1)


def correlations(
    before: np.ndarray, start: np.ndarray, after: np.ndarray, end: np.ndarray
) -> np.ndarray:
    return (_sample(before, _upright(start)) * _sample(after, _upright(end))).sum(1)

"""A set of Gaussian splats at one moment."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from geodgs.geometry import rotations
from geodgs.kernels.fused import Rows, fused

_THINNEST = 1e-5  # of a ray's length: about a hundred of float32's steps


@dataclass(frozen=True)
class Splats:
    """Attribute-major float32 tensors: one row for each component, one column for each splat."""

    position: Tensor  # (3, N)
    rotation: Tensor  # (6, N), the matrix's first two columns, or (4, N) wxyz; of any length
    log_scale: Tensor  # (3, N), the log of the standard deviations
    opacity_logit: Tensor  # (1, N)
    sh_dc: Tensor  # (3, N)
    sh_rest: Tensor  # (3 * ((degree + 1)² - 1), N): red's coefficients, then green's, then blue's

    def __len__(self) -> int:
        return self.position.shape[1]

    def __getitem__(self, chosen: slice | Tensor) -> "Splats":
        return Splats(*(rows[:, chosen] for rows in vars(self).values()))

    @property
    def sh_degree(self) -> int:
        return math.isqrt(len(self.sh_rest) // 3 + 1) - 1

    @property
    def quat_wxyz(self) -> Tensor:
        """(4, N) unit quaternions."""
        return _to_quaternion(self.rotation)[0]

    def thickened(self, eye_distance: float) -> "Splats":
        """For a ray tracer in float32, about that far from the origin: it misses a thinner disc."""
        (log_scale,) = _thicken(self.position, self.log_scale, eye_distance=eye_distance)
        return replace(self, log_scale=log_scale)


@fused
def _thicken(position: Rows, log_scale: Rows, *, eye_distance: float) -> list[Rows]:
    floor = (_THINNEST * (eye_distance + rotations.dot(position, position).sqrt())).log()
    # Only the shortest axis grows, and only to the next, so that what is hidden stays hidden.
    others = [log_scale[i - 1].clamp_max(log_scale[i - 2]) for i in range(3)]
    return [[s.clamp_min(floor.clamp_max(o)) for s, o in zip(log_scale, others, strict=True)]]


@fused
def _to_quaternion(rotation: Rows) -> list[Rows]:
    return [rotations.quat_wxyz(rotations.rotation_matrix(rotation))]

"""From 3D Gaussians to ellipses on the screen."""

import math

from geodgs.geometry.rotations import cross, dot, minus, normalised, rotation_matrix, times
from geodgs.kernels import ALPHA_MIN
from geodgs.kernels.fused import Rows, fused

_LOG2_E = 1 / math.log(2)


@fused
def project(
    position: Rows,
    rotation: Rows,
    log_scale: Rows,
    opacity_logit: Rows,
    world_to_camera: Rows,
    lens: Rows,
    *,
    filter_variance: float,
    compensated: bool,
    by_distance: bool,
) -> list[Rows]:
    """Returns ellipses, depth, boxes and order.

    An ellipse is (x, y, p, q, r, log2 opacity): at an offset (dx, dy) from its centre, alpha is
    opacity * 2^-((p dy + q dx)² + (r dx)²). Unlike the usual conic, this form loses no precision
    on long thin splats. A box is (left, right, top, bottom): truncated to integers, the half-open
    range of pixels where alpha can exceed ALPHA_MIN. It is empty for splats that are not drawn.
    The order is the key to sort by, which is the depth or the distance, and its spread: the
    standard deviation, over the ellipse, of that key where each ray meets the Gaussian's peak.
    """
    axes = [world_to_camera[4 * i : 4 * i + 3] for i in range(3)]
    *lateral, depth = (dot(axes[i], position) + world_to_camera[4 * i + 3] for i in range(3))
    in_front = depth > lens[0]
    z = depth.where(in_front, 1)
    columns = rotation_matrix(rotation)
    sigmas = [s.exp() for s in log_scale]
    centre, spans, sizes = [], [], []
    for i in range(2):
        focal, principal, size, lowest, highest = lens[1 + 5 * i : 6 + 5 * i]
        slope = lateral[i] / z
        clamped = slope.clamp_min(lowest).clamp_max(highest)
        direction = minus(axes[i], [clamped * a for a in axes[2]])
        # How far one sigma along each of the Gaussian's axes moves this screen coordinate.
        zoom = focal / z
        spans.append([zoom * s * dot(direction, c) for s, c in zip(sigmas, columns, strict=True)])
        centre.append(focal * slope + principal)
        sizes.append(size)

    xx, xy, yy = dot(spans[0], spans[0]), dot(spans[0], spans[1]), dot(spans[1], spans[1])
    normal = cross(spans[0], spans[1])
    bare_determinant = dot(normal, normal)  # xx yy - xy², without the cancellation
    determinant = bare_determinant + filter_variance * (xx + yy + filter_variance)
    variances = xx + filter_variance, yy + filter_variance
    log_opacity = -(1 + (-opacity_logit[0]).exp()).log()
    if compensated:
        log_opacity = log_opacity + 0.5 * (bare_determinant / determinant + 1e-12).log()

    p = (0.5 * _LOG2_E * variances[0] / determinant).sqrt()
    r = (0.5 * _LOG2_E / variances[0]).sqrt()
    ellipse = [*centre, p, -p * xy / variances[0], r, _LOG2_E * log_opacity]

    reach_squared = (2 * (log_opacity - math.log(ALPHA_MIN))).clamp_min(0).where(in_front, 0)
    box = []
    for middle, variance, size in zip(centre, variances, sizes, strict=True):
        radius = (reach_squared * variance).sqrt()
        box += [(middle + 0.5 + e).clamp_min(0).clamp_max(size).detach() for e in (-radius, radius)]

    local = [*lateral, z]
    away = normalised(times([axis[:3] for axis in axes], local)) if by_distance else axes[2]
    key = dot(local, local).sqrt() if by_distance else z
    along = [s * dot(away, c) for s, c in zip(sigmas, columns, strict=True)]
    thickness_squared = dot(along, normal) ** 2 / (bare_determinant + 1e-20)
    spread = (dot(along, along) - thickness_squared).clamp_min(0).sqrt()
    return [ellipse, [depth], box, [key.detach(), spread.detach()]]

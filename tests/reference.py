"""A dense float64 rasterizer, written from the textbook formulas and sharing no code with ours."""

import math

import numpy as np
import torch
from scipy.special import sph_harm_y

from geodgs import Camera, Splats


def quaternion_matrices(quat_wxyz):
    q = torch.nn.functional.normalize(quat_wxyz, dim=1)
    w, v = q[:, 0, None, None], q[:, 1:]
    eye = torch.eye(3, dtype=q.dtype)
    skew = torch.linalg.cross(eye.expand(len(q), 3, 3), v[:, None].expand(-1, 3, -1))
    return eye + 2 * w * skew + 2 * skew @ skew


def rotation_matrices(rows):
    if len(rows) == 4:
        return quaternion_matrices(rows.T)
    q, r = torch.linalg.qr(rows.T.reshape(-1, 2, 3).mT)
    q = q * r.diagonal(dim1=1, dim2=2).sign()[:, None]
    return torch.cat([q, torch.linalg.cross(q[..., 0], q[..., 1])[..., None]], dim=2)


def _monomials(d):
    powers = [
        (i, j, k) for i in range(4) for j in range(4) for k in range(4) if i + j + k in (2, 3)
    ]
    return torch.stack([d[:, 0] ** i * d[:, 1] ** j * d[:, 2] ** k for i, j, k in powers], dim=1)


def harmonics(directions):
    """SciPy's 16 harmonics, made differentiable by an exact polynomial fit on the sphere."""
    d = np.random.default_rng(0).normal(size=(200, 3))
    d /= np.linalg.norm(d, axis=1, keepdims=True)
    columns = []
    for degree in range(4):
        for order in range(-degree, degree + 1):
            y = sph_harm_y(degree, abs(order), np.arccos(d[:, 2]), np.arctan2(d[:, 1], d[:, 0]))
            columns.append((y.imag if order < 0 else y.real) * (math.sqrt(2) if order else 1))
    fit = np.linalg.lstsq(_monomials(torch.tensor(d)).numpy(), np.stack(columns, 1), rcond=None)[0]
    return _monomials(directions) @ torch.tensor(fit)


def composite(centre, covariance, opacity, depth, channels, width, height):
    """(C + 1, H, W) from screen-space Gaussians and (N, C) channels."""
    order = depth.argsort(stable=True)
    ys, xs = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    offset = torch.stack([xs, ys], -1).view(1, -1, 2) - centre[order, None]
    power = ((offset @ covariance[order].inverse()) * offset).sum(-1)
    alpha = (opacity[order, None] * torch.exp(-0.5 * power)).clamp(max=0.99)
    alpha = alpha * (alpha > 1 / 255)
    before = torch.cat([alpha.new_ones(1, width * height), 1 - alpha]).cumprod(0)[:-1]
    weight = alpha * before * (before > 1e-4)
    planes = torch.cat([channels[order].T @ weight, weight.sum(0, keepdim=True)])
    return planes.view(-1, height, width)


def render(splats, camera, world_to_camera, look, extra):
    """Colour, extra channels, depth and alpha, as weighted sums."""
    turn, shift = world_to_camera[:, :3], world_to_camera[:, 3]
    local = splats.position.T @ turn.T + shift
    front = local[:, 2] > camera.near
    splats, local, extra = splats[front], local[front], extra[:, front]
    depth, slope = local[:, 2], local[:, :2] / local[:, 2:]
    focal, principal, size = torch.tensor(
        [[camera.fx, camera.fy], [camera.cx, camera.cy], [camera.width, camera.height]],
        dtype=torch.float64,
    )
    held = slope.clamp((-0.15 * size - principal) / focal, (1.15 * size - principal) / focal)
    jacobian = torch.cat([torch.eye(2).expand(len(depth), 2, 2), -held[..., None]], dim=2)
    jacobian = jacobian * (focal / depth[:, None])[..., None]
    axes = jacobian @ turn @ rotation_matrices(splats.rotation) * splats.log_scale.T.exp()[:, None]
    bare = axes @ axes.mT
    covariance = bare + look.screen_filter.variance * torch.eye(2, dtype=torch.float64)
    opacity = splats.opacity_logit[0].sigmoid()
    if look.screen_filter.compensated:
        opacity = opacity * (bare.det() / covariance.det()).sqrt()

    direction = torch.nn.functional.normalize(splats.position.T + turn.T @ shift, dim=1)
    rest = splats.sh_rest.unflatten(0, (3, len(splats.sh_rest) // 3))
    coefficients = torch.cat([splats.sh_dc[:, None], rest], dim=1)
    basis = harmonics(direction)[:, : coefficients.shape[1]]
    colour = (torch.einsum("ckn,nk->nc", coefficients, basis) + 0.5).clamp(min=0)
    if look.blending == "linear":
        colour = torch.where(colour <= 0.04045, colour / 12.92, ((colour + 0.055) / 1.055) ** 2.4)
    channels = torch.cat([colour, extra.T, depth[:, None]], dim=1)
    centre = focal * slope + principal
    key = local.norm(dim=1) if look.order == "distance" else depth
    return composite(centre, covariance, opacity, key, channels, camera.width, camera.height)


def looking(eye, target):
    """Camera to world, with OpenCV's axes and Z up."""
    forward = np.subtract(target, eye) / np.linalg.norm(np.subtract(target, eye))
    right = np.cross(forward, [0, 0, 1]) / np.linalg.norm(forward[:2])
    return np.r_[np.c_[right, np.cross(forward, right), forward, eye], [[0, 0, 0, 1]]]


def look_at(eye, width, height, **lens):
    pose = looking(eye, (0, 0, 0))
    defaults = {"fx": 1.4 * width, "fy": 1.4 * width, "cx": width / 2, "cy": height / 2}
    return Camera(width=width, height=height, camera_to_world=pose, near=0.2, **defaults | lens)


def random_splats(count, seed, *, sigma=0.12, spread=0.6, degree=3, rotation_rows=6, opacity=0.0):
    generator = torch.Generator().manual_seed(seed)

    def normal(rows, deviation):
        return deviation * torch.randn(rows, count, generator=generator)

    return Splats(
        position=normal(3, spread),
        rotation=normal(rotation_rows, 1),
        log_scale=normal(3, 0.6) + math.log(sigma),
        opacity_logit=normal(1, 2) + opacity,
        sh_dc=normal(3, 1),
        sh_rest=normal(3 * ((degree + 1) ** 2 - 1), 0.2),
    )

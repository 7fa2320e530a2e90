"""Giving splats another degree of spherical harmonics."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.nn import functional

from geodgs.geometry.camera import Camera
from geodgs.geometry.splats import Splats
from geodgs.io.sampling import at_most
from geodgs.render.shading import SH_DC, sh_basis

_VIEWS = 32


def with_degree(splats: Splats, degree: int, cameras: Sequence[Camera]) -> Splats:
    """New terms are zero. Dropped ones leave their mean, as `cameras` see it, in the base colour.

    Filmed from one side, the higher terms carry a good part of the colour itself.
    """
    kept, held = (degree + 1) ** 2 - 1, len(splats.sh_rest) // 3
    terms, base = splats.sh_rest.reshape(3, held, len(splats)), splats.sh_dc
    if kept < held:
        views = at_most(cameras, _VIEWS)
        total = torch.zeros_like(terms[0, kept:])
        for camera in views:
            rays = splats.position - splats.position.new_tensor(camera.position)[:, None]
            total += torch.stack(
                list(sh_basis(list(functional.normalize(rays, dim=0)), held)[kept:])
            )
        base = base + (terms[:, kept:] * total).sum(1) / (len(views) * SH_DC)
    rest = functional.pad(terms, (0, 0, 0, max(kept - held, 0)))[:, :kept].flatten(0, 1)
    return replace(splats, sh_dc=base, sh_rest=rest)

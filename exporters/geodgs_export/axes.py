"""Turning splats into another program's axes, with their rotations and view-dependent colour."""

from dataclasses import replace

import numpy as np
import torch

from geodgs.model.rotations import rotation_matrix
from geodgs.render.shading import sh_basis
from geodgs.splats import Splats

# 3DGS viewers expect COLMAP's axes, in which Y points down.
Z_UP_TO_Y_DOWN = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


def turn_geometry(splats: Splats, rotation: np.ndarray) -> Splats:
    matrix = splats.position.new_tensor(rotation)
    columns = rotation_matrix(list(splats.rotation))[:2]
    turned = torch.cat([matrix @ torch.stack(list(column)) for column in columns])
    return replace(splats, position=matrix @ splats.position, rotation=turned)


def turn_colours(splats: Splats, rotation: np.ndarray) -> Splats:
    """Harmonics of one degree turn into each other, so a fit on sample directions is exact."""
    count = len(splats.sh_rest) // 3
    if not count:
        return splats
    directions = np.random.default_rng(0).normal(size=(3, 64))
    directions /= np.linalg.norm(directions, axis=0)
    old, new = (
        torch.stack(list(sh_basis(list(torch.tensor(d)), count)), dim=1)
        for d in (directions, rotation @ directions)
    )
    mixing = torch.linalg.lstsq(new, old).solution.to(splats.sh_rest)
    return replace(splats, sh_rest=(mixing @ splats.sh_rest.unflatten(0, (3, count))).flatten(0, 1))

"""Turning splats into another program's axes, with their rotations and view-dependent colour."""

from dataclasses import replace

import numpy as np
import torch

from geodgs.geometry.rotations import rotation_matrix
from geodgs.geometry.splats import Splats
from geodgs.render.shading import sh_basis
from geodgs_export.formats import Up

# Rotations of the run's world.
FROM_Z_UP: dict[Up, np.ndarray] = {
    "+Z": np.eye(3),
    "-Y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "+Y": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
}


def turn_geometry(splats: Splats, up: Up) -> Splats:
    if up == "+Z":
        return splats
    matrix = splats.position.new_tensor(FROM_Z_UP[up])
    columns = splats.rotation  # two of them, which need not be orthonormal
    if len(columns) == 4:
        columns = torch.stack([x for column in rotation_matrix(list(columns))[:2] for x in column])
    turned = (matrix @ columns.unflatten(0, (2, 3))).flatten(0, 1)
    return replace(splats, position=matrix @ splats.position, rotation=turned)


def turn_colours(splats: Splats, up: Up) -> Splats:
    """Harmonics of one degree turn into each other, so a fit on sample directions is exact."""
    count, rotation = len(splats.sh_rest) // 3, FROM_Z_UP[up]
    if not count or up == "+Z":
        return splats
    directions = np.random.default_rng(0).normal(size=(3, 64))
    directions /= np.linalg.norm(directions, axis=0)
    old, new = (
        torch.stack(list(sh_basis(list(torch.tensor(d)), count)), dim=1)
        for d in (directions, rotation @ directions)
    )
    mixing = torch.linalg.lstsq(new, old).solution.to(splats.sh_rest)
    return replace(splats, sh_rest=(mixing @ splats.sh_rest.unflatten(0, (3, count))).flatten(0, 1))

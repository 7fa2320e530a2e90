"""Reading and writing one standard 3D Gaussian splatting PLY file."""

import math
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from geodgs.errors import GeodgsError
from geodgs.geometry.splats import Splats
from geodgs.io.files import atomic_path
from geodgs.io.ply_table import read_vertices
from geodgs_export.formats.ply import PlyEncoder, property_names

_DISC = math.log(1e-3)  # the thickness of a 2D Gaussian, over its width


def write_ply(splats: Splats, path: str | PathLike[str]) -> None:
    chunks = PlyEncoder(splats).encode(splats)
    with atomic_path(Path(path)) as partial, partial.open("wb") as file:
        file.writelines(chunks)


def read_ply(path: str | PathLike[str]) -> Splats:
    """By property name, so their order, extra ones and the SH degree do not matter."""
    vertices = read_vertices(Path(path), "Gaussians")
    present = [name for name in vertices.dtype.names or () if vertices.dtype[name].kind != "O"]
    rest = sum(name.startswith("f_rest_") for name in present)
    if rest not in (0, 9, 24, 45):
        raise GeodgsError(f"{path} has {rest} f_rest properties, which is no SH degree up to 3")
    properties = property_names(rest)
    del properties["normal"]
    if is_flat := "scale_2" not in present:  # 2D Gaussian splatting's discs
        properties["log_scale"].pop()
    attributes = {}
    for attribute, names in properties.items():
        if missing := [name for name in names if name not in present]:
            raise GeodgsError(
                f"{path} holds no Gaussian splats: it lacks the property {missing[0]}"
            )
        rows = np.array([vertices[name] for name in names], np.float32)
        attributes[attribute] = torch.from_numpy(rows.reshape(len(names), len(vertices)))
    if is_flat:
        widths = attributes["log_scale"]
        attributes["log_scale"] = torch.cat([widths, widths.amin(0, keepdim=True) + _DISC])
    return Splats(**attributes)

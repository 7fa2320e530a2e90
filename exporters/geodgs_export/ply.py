"""The standard 3D Gaussian splatting PLY file."""

from itertools import cycle
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from plyfile import PlyData, PlyElement

from geodgs.errors import GeodgsError
from geodgs.geometry.splats import Splats
from geodgs.io.files import atomic_path
from geodgs.io.ply_table import read_vertices
from geodgs_export.formats.encoding import Chunks, require_finite


def _properties(sh_rest_rows: int) -> dict[str, list[str]]:
    """In the file's order. The normals mean nothing, but some readers expect them."""

    def numbered(name: str, count: int) -> list[str]:
        return [f"{name}_{i}" for i in range(count)]

    return {
        "position": ["x", "y", "z"],
        "normal": ["nx", "ny", "nz"],
        "sh_dc": numbered("f_dc", 3),
        "sh_rest": numbered("f_rest", sh_rest_rows),
        "opacity_logit": ["opacity"],
        "log_scale": numbered("scale", 3),
        "rotation": numbered("rot", 4),
    }


class PlyEncoder:
    """The colours, most of the bytes, are laid out once, and so are the splats after `moving`."""

    def __init__(self, splats: Splats, moving: int = 0) -> None:
        properties = _properties(len(splats.sh_rest))
        names = [name for group in properties.values() for name in group]
        self._columns = {key: names.index(group[0]) for key, group in properties.items() if group}
        self._moving, self._table = moving, np.zeros((len(splats), len(names)), "<f4")
        vertices = self._table.view([(name, "<f4") for name in names])[:, 0]
        ply = PlyData([PlyElement.describe(vertices, "vertex")], byte_order="<")
        self._header = f"{ply.header}\n".encode()
        self.file_size = len(self._header) + self._table.nbytes
        self._fill(self._table, vars(splats) | {"rotation": splats.quat_wxyz})
        self._posed = cycle([self._table[:moving], self._table[:moving].copy()])

    def _fill(self, table: np.ndarray, attributes: dict[str, torch.Tensor]) -> None:
        require_finite(**attributes)
        for name, rows in attributes.items():
            if len(rows):
                columns = torch.from_numpy(table).narrow(1, self._columns[name], len(rows))
                columns.copy_(rows.detach().cpu().T)

    def encode(self, splats: Splats) -> Chunks:
        posed, moving = next(self._posed), splats[: self._moving]
        if len(posed):
            pose = {"position": moving.position, "log_scale": moving.log_scale}
            self._fill(posed, pose | {"rotation": moving.quat_wxyz})
        return [self._header, *(rows.ravel().data for rows in (posed, self._table[len(posed) :]))]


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
    properties = _properties(rest)
    del properties["normal"]
    attributes = {}
    for attribute, names in properties.items():
        if missing := [name for name in names if name not in present]:
            raise GeodgsError(
                f"{path} holds no Gaussian splats: it lacks the property {missing[0]}"
            )
        rows = np.array([vertices[name] for name in names], np.float32)
        attributes[attribute] = torch.from_numpy(rows.reshape(len(names), len(vertices)))
    return Splats(**attributes)

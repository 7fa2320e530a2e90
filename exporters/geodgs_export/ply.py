"""The standard 3D Gaussian splatting PLY file."""

from os import PathLike
from pathlib import Path

import numpy as np
import torch
from plyfile import PlyData, PlyElement, PlyParseError

from geodgs.errors import GeodgsError
from geodgs.files import atomic_path
from geodgs.splats import Splats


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


def require_finite(**attributes: torch.Tensor) -> None:
    for name, rows in attributes.items():
        if not rows.sum().isfinite():
            raise GeodgsError(f"the splats' {name} is not finite, so the run is damaged")


class PlyWriter:
    """Writes poses of one set of splats. Their colours, most of the bytes, are laid out once."""

    def __init__(self, splats: Splats) -> None:
        properties = _properties(len(splats.sh_rest))
        names = [name for group in properties.values() for name in group]
        self._table = np.zeros((len(splats), len(names)), "<f4")
        self._vertices = self._table.view([(name, "<f4") for name in names])[:, 0]
        parts = torch.from_numpy(self._table).split([len(g) for g in properties.values()], dim=1)
        self._columns = dict(zip(properties, parts, strict=True))
        self._fill(sh_dc=splats.sh_dc, sh_rest=splats.sh_rest, opacity_logit=splats.opacity_logit)

    @property
    def file_size(self) -> int:
        return self._table.nbytes + 2048

    def _fill(self, **attributes: torch.Tensor) -> None:
        require_finite(**attributes)
        for name, rows in attributes.items():
            self._columns[name].copy_(rows.detach().cpu().T)

    def write(self, splats: Splats, path: Path) -> None:
        self._fill(position=splats.position, log_scale=splats.log_scale, rotation=splats.quat_wxyz)
        with atomic_path(path) as partial, partial.open("wb") as file:
            PlyData([PlyElement.describe(self._vertices, "vertex")], byte_order="<").write(file)


def write_ply(splats: Splats, path: str | PathLike[str]) -> None:
    PlyWriter(splats).write(splats, Path(path))


def read_ply(path: str | PathLike[str]) -> Splats:
    """By property name, so their order, extra ones and the SH degree do not matter."""
    try:
        with open(path, "rb") as file:
            vertices = PlyData.read(file)["vertex"].data
    except (PlyParseError, KeyError, ValueError, OverflowError, MemoryError) as error:
        raise GeodgsError(f"{path} is not a readable PLY file of splats: {error}") from error
    present = vertices.dtype.names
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

"""The standard 3D Gaussian splatting PLY file, one for each frame."""

from itertools import cycle

import numpy as np
import torch
from plyfile import PlyData, PlyElement

from geodgs.geometry.splats import Splats
from geodgs_export.folder import Chunks
from geodgs_export.formats.writer import Contents, SequenceWriter, require_finite


def property_names(sh_rest_rows: int) -> dict[str, list[str]]:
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
    """The harmonics, most of the bytes, are laid out once, and so are the splats after `moving`."""

    def __init__(self, splats: Splats, moving: int = 0, has_lifespans: bool = False) -> None:
        self._changing = ["position", "log_scale"] + has_lifespans * ["opacity_logit", "sh_dc"]
        properties = property_names(len(splats.sh_rest))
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
            pose = {name: getattr(moving, name) for name in self._changing}
            self._fill(posed, pose | {"rotation": moving.quat_wxyz})
        return [self._header, *(rows.ravel().data for rows in (posed, self._table[len(posed) :]))]


class PlyWriter(SequenceWriter):
    def __init__(self, contents: Contents) -> None:
        super().__init__(
            contents,
            "ply",
            lambda part, splats: PlyEncoder(splats, part.moving_count, part.has_lifespans),
        )

"""The vertices of a PLY file, whether they are seed points or splats."""

import re
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyParseError

from geodgs.errors import GeodgsError
from geodgs.limits import Quantity, require_within

_LONGEST_HEADER = 1 << 20


def read_vertices(path: Path, quantity: Quantity) -> np.ndarray:
    """A structured array. `quantity` is what a vertex is, and sets the limit on their number."""
    try:
        with path.open("rb") as file:
            header, end, _ = file.read(_LONGEST_HEADER).partition(b"end_header")
            if not end:
                raise ValueError("it has no header")
            # plyfile allocates for whatever the header claims, before it reads a row.
            for name, count in re.findall(rb"(?:^|[\r\n])\s*element\s+(\S+)\s+(\S+)", header):
                if name == b"vertex":
                    require_within(int(count), quantity, path)
                if int(count) > path.stat().st_size:
                    raise ValueError(f"it is too short for the {int(count):,} rows that it claims")
            file.seek(0)
            return PlyData.read(file)["vertex"].data
    except (PlyParseError, KeyError, ValueError, OverflowError) as error:
        raise GeodgsError(f"{path} is not a readable PLY file of {quantity}: {error}") from error

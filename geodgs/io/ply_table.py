"""The vertices of a PLY file, whether they are seed points or splats."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from plyfile import PlyData, PlyParseError

from geodgs.errors import GeodgsError
from geodgs.limits import Quantity, require_within

_LONGEST_HEADER = 1 << 20


class _TidyFile(io.FileIO):
    """Shows the header without comments or stray spacing, on which plyfile stops.

    The header keeps its length, so that plyfile can still map the data after it.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        found = re.match(rb"(?s).*?[\r\n]end_header[ \t]*(\r\n?|\n)", self.read(_LONGEST_HEADER))
        stored = found[0] if found else b""
        lines = (line.split() for line in stored.splitlines())
        self.lines = [
            words for words in lines if words and words[0] not in (b"comment", b"obj_info")
        ]
        start = b"\n".join(b" ".join(words) for words in self.lines[:-1])
        self._header = start.ljust(len(stored) - len(end := b"\nend_header\n")) + end
        self.seek(0)

    def readinto(self, buffer: Any) -> int:
        tidy = self._header[self.tell() :][: len(buffer)]
        count = super().readinto(buffer) or 0
        buffer[: len(tidy)] = tidy
        return count


def read_vertices(path: Path, quantity: Quantity) -> np.ndarray:
    """A structured array. `quantity` is what a vertex is, and sets the limit on their number."""
    try:
        with _TidyFile(path) as file:
            if not file.lines:
                raise ValueError("it has no header")
            # plyfile allocates for whatever the header claims, before it reads a row.
            for _, name, count in (words for words in file.lines if words[0] == b"element"):
                if name == b"vertex":
                    require_within(int(count), quantity, path)
                if int(count) > path.stat().st_size:
                    raise ValueError(f"it is too short for the {int(count):,} rows that it claims")
            return PlyData.read(io.BufferedReader(file))["vertex"].data
    except (PlyParseError, KeyError, ValueError, OverflowError) as error:
        raise GeodgsError(f"{path} is not a readable PLY file of {quantity}: {error}") from error

"""A bake's plate: the run's undistorted footage, and the map back to its lens."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.bake_names import NUMBER, file_name
from geodgs.io.files import refuse_link
from geodgs.run.playback import Run
from geodgs_export.folder import BakeFolder
from geodgs_export.formats.writer import AddFrame, Writer
from geodgs_export.lens_map import LensMap
from geodgs_export.manifest import Lens, Manifest

_log = logging.getLogger("geodgs.export")
_PLATE, _LENS_MAP = f"plate/frame_{NUMBER}.png", "lens_map.png"


class _PlateWriter:
    def __init__(self, pictures: Mapping[int, Path], lens: Distortion | None) -> None:
        self.entries: dict[str, object] = {"plate": _PLATE}
        self._pictures, self._map = pictures, None
        if lens and not lens.is_pinhole:
            self._map = LensMap(lens)
            self.entries["lens"] = Lens(distortion=lens, overscan=self._map.overscan, map=_LENS_MAP)

    def file_sizes(self, manifest: Manifest) -> dict[str, int]:
        return {file_name(_PLATE, i): path.stat().st_size for i, path in self._pictures.items()}

    @contextmanager
    def open(self, folder: BakeFolder, manifest: Manifest) -> Iterator[AddFrame]:
        if self._map:
            folder.write(_LENS_MAP, [self._map.encode()])
        yield lambda i, _: folder.write(file_name(_PLATE, i), [self._pictures[i].read_bytes()])


def plate_writer(run: Run, nearest: Mapping[int, int]) -> Writer | None:
    """`nearest` maps the bake's frames to the run's."""
    pictures = {index: path for index, own in nearest.items() if (path := run.plate(own))}
    for path in {*pictures.values(), *(path.parent for path in pictures.values())}:
        refuse_link(path)
    if not pictures:
        _log.warning("This run holds no footage, so the bake gets no plate")
        return None
    if lost := nearest.keys() - pictures.keys():
        frame = nearest[min(lost)]
        raise GeodgsError(f"{run.folder} has lost the picture of frame {frame}: omit --plate")
    return _PlateWriter(pictures, run.record.distortion)

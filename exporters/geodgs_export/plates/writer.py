"""Writes a bake's plate with the map back to its lens, its matte and its clean plate."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image

from geodgs.errors import GeodgsError
from geodgs.geometry.splats import Splats
from geodgs.io.bake_names import NUMBER, file_name
from geodgs.io.files import refuse_link
from geodgs.progress import Reporter
from geodgs.run.playback import Run
from geodgs_export.folder import BakeFolder
from geodgs_export.formats.writer import AddFrame, Writer
from geodgs_export.manifest import Lens, Manifest
from geodgs_export.plates.clean import CleanPlates
from geodgs_export.plates.footage import Footage
from geodgs_export.plates.lens_map import LensMap
from geodgs_export.plates.matte import refine

_log = logging.getLogger("geodgs.export")
_LENS_MAP = "lens_map.png"


@dataclass(frozen=True)
class _Pictures:
    """Sequences that are made together."""

    folders: list[str]
    frames: Callable[[Sequence[int]], Iterator[list[bytes]]]  # from the run's frames to PNG files
    file_size: int


def _png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _plate(run: Run, indices: Sequence[int]) -> _Pictures:
    paths = {index: path for index in indices if (path := run.plate(index))}
    for path in {*paths.values(), *(path.parent for path in paths.values())}:
        refuse_link(path)
    if lost := set(indices) - paths.keys():
        raise GeodgsError(f"{run.folder} has lost the picture of frame {min(lost)}: omit --plate")
    size = max(path.stat().st_size for path in paths.values())
    return _Pictures(["plate"], lambda indices: ([paths[i].read_bytes()] for i in indices), size)


def _matte(run: Run, footage: Footage, lens: LensMap | None) -> _Pictures:
    def frames(indices: Sequence[int]) -> Iterator[list[bytes]]:
        is_given = run.record.source.selection.masks is not None
        for index, picture in zip(indices, footage.sharpest(indices), strict=True):
            matte = refine(picture, footage.mask(index), keep_outline=is_given)
            yield [_png(matte), *([_png(lens.bend(matte))] if lens else [])]

    folders = ["matte", "source_matte"] if lens else ["matte"]
    return _Pictures(folders, frames, math.prod(footage.size) // 8)


def _clean_plate(run: Run, footage: Footage, lens: LensMap | None, report: Reporter) -> _Pictures:
    def frames(indices: Sequence[int]) -> Iterator[list[bytes]]:
        for rgba in map(CleanPlates(run, footage, report).at, indices):
            patch = lens.bend(rgba) if lens else rgba
            yield [_png(rgba[..., :3]), _png(patch * (patch[..., 3:] > 0))]

    return _Pictures(["clean_plate", "clean_patch"], frames, 2 * math.prod(footage.size))


class _PictureWriter:
    def __init__(
        self, sequences: list[_Pictures], nearest: Mapping[int, int], lens: LensMap | None
    ) -> None:
        self._sequences, self._nearest, self._lens = sequences, nearest, lens
        names = {name: f"{name}/frame_{NUMBER}.png" for each in sequences for name in each.folders}
        self._sizes = {names[name]: each.file_size for each in sequences for name in each.folders}
        matte = names.pop("source_matte", None)
        self.entries: dict[str, object] = dict(names)
        if lens:
            self.entries["lens"] = Lens(
                distortion=lens.distortion, overscan=lens.overscan, map=_LENS_MAP, matte=matte
            )

    def file_sizes(self, manifest: Manifest) -> dict[str, int]:
        sizes = self._sizes.items()
        return {file_name(name, index): size for name, size in sizes for index in self._nearest}

    @contextmanager
    def open(self, folder: BakeFolder, manifest: Manifest) -> Iterator[AddFrame]:
        indices = sorted(set(self._nearest.values()))
        frames = zip(indices, *(each.frames(indices) for each in self._sequences), strict=True)
        shown: tuple = (None,)

        def add_frame(index: int, _: Splats) -> None:
            nonlocal shown
            if shown[0] != self._nearest[index]:  # in slow motion, a picture is repeated
                shown = next(frames)
            files = [file for group in shown[1:] for file in group]
            for name, file in zip(self._sizes, files, strict=True):
                folder.write(file_name(name, index), [file])

        if self._lens:
            folder.write(_LENS_MAP, [self._lens.encode()])
        yield add_frame


def picture_writer(
    run: Run,
    nearest: Mapping[int, int],
    plate: bool,
    matte: bool,
    clean_plate: bool,
    report: Reporter,
) -> Writer | None:
    """`nearest` maps the bake's frames to the run's."""
    indices, distortion = sorted(set(nearest.values())), run.record.distortion

    def warn(lacking: str, asked: Mapping[str, bool]) -> None:
        names = " and no ".join(name for name, is_asked in asked.items() if is_asked)
        _log.warning("This run holds no %s, so the bake gets no %s", lacking, names)

    from_masks = {"matte": matte, "clean plate": clean_plate}
    if not any(map(run.plate, indices)):
        warn("footage", {"plate": plate} | from_masks)
        return None
    lens = LensMap(distortion) if distortion and not distortion.is_pinhole else None
    sequences = [_plate(run, indices)] if plate else []
    if matte or clean_plate:
        if not (footage := Footage(run)).masked:
            warn("masks of a subject", from_masks)
        else:
            sequences += matte * [_matte(run, footage, lens)]
            sequences += clean_plate * [_clean_plate(run, footage, lens, report)]
    return _PictureWriter(sequences, nearest, lens) if sequences else None

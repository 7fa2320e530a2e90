"""Recognising a rig: clips with or without a calibration, or a dataset of several cameras."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from os.path import commonpath, commonprefix
from pathlib import Path

import numpy as np

from geodgs.capture.datasets.colmap import find_models, model_files
from geodgs.capture.datasets.dataset import Dataset, PosedImage
from geodgs.capture.datasets.load import turns_like_a_video, upright
from geodgs.capture.footage.clip import DEFAULT_FPS, Clip
from geodgs.capture.footage.load import open_clip
from geodgs.capture.rig import calibrations
from geodgs.capture.rig.calibrations import LLFF_FILE, Reader
from geodgs.capture.rig.cameras_file import is_rig_file
from geodgs.capture.rig.types import Angle, Calibration, Layout, Take
from geodgs.errors import GeodgsError
from geodgs.io.files import read_json
from geodgs.io.images import fits_shape, image_size, list_images, natural_order, read_rgba

_log = logging.getLogger(__name__)


def _calibration_in(folder: Path, index: Path | None) -> tuple[Path, Reader] | None:
    for path in sorted(folder.glob("[!.]*.json", case_sensitive=False)):
        if path != index and path.is_file() and is_rig_file(read_json(path)):
            return path, calibrations.from_rig_file
    if index:
        return index, calibrations.from_transforms
    # 4DGaussians leaves a COLMAP model of renamed pictures beside Neural 3D Video's own file.
    if (folder / LLFF_FILE).is_file():
        return folder / LLFF_FILE, calibrations.from_llff
    return (folder, calibrations.from_colmap) if find_models(folder) else None


def _open_clips(
    paths: Mapping[str, Path], found: tuple[Path, Reader] | None, fps: float | None
) -> Take:
    if fps is None and any(path.is_dir() for path in paths.values()):
        _log.warning("images state no frame rate, so %g is assumed: --fps sets it", DEFAULT_FPS)
    clips = {name: open_clip(path, fps or DEFAULT_FPS) for name, path in paths.items()}
    videos = {name: path for name, path in paths.items() if path.is_file()}
    if not found:
        return Take([Angle(name, clip, videos.get(name)) for name, clip in clips.items()])
    origin, read = found
    known, points = read(origin, clips)
    if len(known) < 2:
        raise GeodgsError(
            f"{origin} calibrates {len(known)} of the cameras {', '.join(clips)}: name its "
            "entries after the clips, or move it away to have the cameras solved"
        )
    if lacking := [name for name in clips if name not in known]:
        _log.warning("leaving out %s: not calibrated in %s", ", ".join(lacking), origin)
    angles = []
    for name, clip in clips.items():
        if own := known.get(name):
            if not fits_shape((lens := own.lenses[0]).width, lens.height, clip.size):
                raise GeodgsError(
                    f"{paths[name]} is {clip.size[0]}x{clip.size[1]}, but its camera in {origin} "
                    f"is for {lens.width}x{lens.height}"
                )
            tested = frozenset(range(len(clip.times) * own.is_test))
            angles.append(Angle(name, clip, videos.get(name), own, tested))
    return Take(angles, origin, points)


def of_clips(
    folder: Path,
    paths: Mapping[str, Path],
    index: Path | None,
    given: Path | None,
    fps: float | None,
) -> Layout:
    """`index` is the folder's transforms file, and `given` that of `--cameras`."""
    found = (given, calibrations.from_rig_file) if given else _calibration_in(folder, index)
    files = [file for p in paths.values() for file in (list_images(p) if p.is_dir() else [p])]
    if found and not given:
        files += model_files(found[0]) if found[0].is_dir() else [found[0]]
    return Layout(list(paths), files, partial(_open_clips, paths, found, fps))


def _name(images: Sequence[PosedImage], root: Path) -> str:
    """What the paths of a camera's pictures share, less the frame's number."""
    names = [image.path.relative_to(root).with_suffix("").as_posix() for image in images]
    head, tail = (commonprefix([name[::way] for name in names])[::way] for way in (1, -1))  # noqa: RUF071
    head, tail = re.sub(r"(frame)?[-_ .]?\d*$", "", head), re.sub(r"^\d*[-_ ./]?", "", tail)
    return tail or head.partition("/")[0]


def _stream(
    paths: Sequence[Path], indices: Sequence[int], size: tuple[int, int]
) -> Iterator[np.ndarray]:
    return (read_rgba(paths[i], *size) for i in indices)


def _open_dataset(dataset: Dataset, groups: Mapping[str, list[PosedImage]], root: Path) -> Take:
    angles, trained = [], set(dataset.train)
    for name, images in groups.items():
        paths, start = [image.path for image in images], images[0].time
        lenses, poses = zip(*map(upright, images), strict=True)
        size, times = image_size(paths[0]), [image.time - start for image in images]
        for path, lens in zip(paths, lenses, strict=True):
            if not fits_shape(lens.width, lens.height, size):
                raise GeodgsError(f"{path} has another shape than {paths[0]}, of the same camera")
        names = [path.relative_to(root.parent).as_posix() for path in paths]
        clip = Clip(size, times, dataset.fps, partial(_stream, paths), names)
        tested = frozenset(i for i, image in enumerate(images) if image not in trained)
        angles.append(Angle(name, clip, None, Calibration(lenses, np.array(poses), start), tested))
    return Take(angles, dataset.files[0], dataset.points)


def of_dataset(dataset: Dataset) -> Layout | None:
    """If, at most moments, several cameras each took a frame of a video of their own."""
    views = Counter(image.time for image in dataset.train)
    if len(views) < 2 or np.median([*views.values()]) < 2:
        return None
    by_camera = defaultdict(list)
    for image in sorted(dict.fromkeys(dataset.train + dataset.test), key=lambda each: each.time):
        by_camera[image.camera].append(image)
    groups = list(by_camera.values())
    if not all(turns_like_a_video([i.camera_to_world[:3, 2] for i in own]) for own in groups):
        return None
    pictures = [image.path for own in groups for image in own]
    root = Path(commonpath([path.parent for path in pictures]))
    names = [_name(own, root) for own in groups]
    if not all(names) or len(set(names)) < len(names):
        names = [f"cam{i:02d}" for i in range(len(groups))]
    named = dict(sorted(zip(names, groups, strict=True), key=lambda pair: natural_order(pair[0])))
    return Layout(list(named), dataset.all_files, partial(_open_dataset, dataset, named, root))

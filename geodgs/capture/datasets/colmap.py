"""A COLMAP project: images/, and one or more models under sparse/."""

import logging
from pathlib import Path

from geodgs.capture.datasets.colmap_model import read_cameras, read_images, read_points
from geodgs.capture.datasets.dataset import Dataset, Photo
from geodgs.capture.footage.clip import DEFAULT_FPS, ticks_by_name
from geodgs.errors import GeodgsError
from geodgs.io.images import listed_path
from geodgs.limits import require_within

_MODEL_FOLDERS = ("", "sparse/", "sparse/*/", "colmap/sparse/*/")
_log = logging.getLogger(__name__)


def find_models(folder: Path) -> list[Path]:
    """The images.bin or images.txt of each model."""
    patterns = (f"{place}images.{kind}" for place in _MODEL_FOLDERS for kind in ("bin", "txt"))
    found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return [path for path in found if path.with_stem("cameras").is_file()]


def _picture_folder(model: Path) -> Path:
    for parent in model.absolute().parents[:4]:
        # Downloads often bring only a scaled copy, such as images_4.
        for candidate in (parent / "images", *sorted(parent.glob("images_[0-9]"))):
            if candidate.is_dir():
                return candidate
    raise GeodgsError(f"the COLMAP model in {model.parent} has no images folder beside sparse")


def read_colmap(folder: Path) -> Dataset:
    models = {path: read_images(path) for path in find_models(folder)}
    path, images = max(models.items(), key=lambda model: len(model[1]))
    if not images:
        raise GeodgsError(f"{path} lists no images")
    require_within(len(images), "frames", path)
    if len({model.parent for model in models}) > 1:
        _log.warning("using the largest COLMAP model, %s (%d images)", path.parent, len(images))
    cameras_file, points_file = path.with_stem("cameras"), path.with_stem("points3D")
    lenses, pictures = read_cameras(cameras_file), _picture_folder(path)
    paths = [listed_path(pictures, name) for name, _, _ in images]
    photos = []
    for (name, lens, pose), image, tick in zip(images, paths, ticks_by_name(paths), strict=True):
        if lens not in lenses:
            raise GeodgsError(f"{cameras_file} has no camera {lens}, which {name} uses")
        photos.append(Photo(image, lenses[lens], pose, tick / DEFAULT_FPS))
    photos.sort(key=lambda photo: (photo.time, photo.path))
    if not points_file.is_file():
        return Dataset(photos, [], [path, cameras_file])
    cloud, files = read_points(points_file), [path, cameras_file, points_file]
    return Dataset(photos, [], files, points=cloud[:, :3], point_colours=cloud[:, 3:] / 255)

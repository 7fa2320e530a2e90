"""The Nerfies layout, which HyperNeRF and DyCheck share: dataset.json, camera/ and rgb/."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, RootModel

from geodgs.capture.cameras_file import Pose
from geodgs.capture.datasets.dataset import Dataset, Photo
from geodgs.capture.footage.clip import DEFAULT_FPS
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.files import read_json, validate
from geodgs.io.images import listed_path, natural_order
from geodgs.limits import require_within

DATASET_FILE = "dataset.json"
_PAPER_SCALE = "2x"
_Vector = tuple[float, float, float]


class _Splits(BaseModel):
    ids: Annotated[list[str], Field(min_length=1)]
    train_ids: list[str] = []
    val_ids: list[str] = []


class _Moment(BaseModel):
    time_id: int | None = None
    warp_id: int


class _Extra(BaseModel):
    fps: Annotated[float, Field(gt=0, allow_inf_nan=False)] = DEFAULT_FPS


class _Camera(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    orientation: tuple[_Vector, _Vector, _Vector]  # world to camera
    position: _Vector
    focal_length: PositiveFloat
    principal_point: tuple[float, float]
    image_size: tuple[PositiveInt, PositiveInt]
    skew: Annotated[float, Field(ge=-0.01, le=0.01)] = 0
    pixel_aspect_ratio: PositiveFloat = 1
    radial_distortion: _Vector = (0, 0, 0)
    tangential_distortion: tuple[float, float] = (0, 0)
    tangential: tuple[float, float] | None = None  # its name in the first releases


def _photo(path: Path, image: Path, time: float) -> Photo:
    if not path.is_file():
        raise GeodgsError(f"the camera file {path} is missing")
    camera = validate(_Camera, read_json(path), path)
    (width, height), (cx, cy) = camera.image_size, camera.principal_point
    k1, k2, k3 = camera.radial_distortion
    p1, p2 = camera.tangential or camera.tangential_distortion
    fx, fy = camera.focal_length, camera.focal_length * camera.pixel_aspect_ratio
    lens = Distortion(
        width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, k1=k1, k2=k2, k3=k3, p1=p1, p2=p2
    )
    rows = np.c_[np.transpose(camera.orientation), camera.position].tolist()
    return Photo(image, lens, np.array(validate(RootModel[Pose], rows, path).root), time)


def _picture_folder(folder: Path) -> Path:
    """The scale that the papers train on, or else the largest."""
    scales = sorted(folder.glob("rgb/*x"), key=lambda path: natural_order(path.name))
    if not scales:
        raise GeodgsError(f"{folder} has no pictures: expected a folder such as rgb/{_PAPER_SCALE}")
    return next((path for path in scales if path.name == _PAPER_SCALE), scales[0])


def _points(path: Path) -> np.ndarray:
    try:
        stored = np.lib.format.open_memmap(path, "r")  # which reads neither data nor pickles
        require_within(stored.size // 3, "points", path)
        return np.array(stored, float).reshape(-1, 3)
    except (ValueError, TypeError, EOFError, OverflowError) as error:
        raise GeodgsError(f"{path} is not an array of points: {error}") from error


def read_nerfies(path: Path) -> Dataset:
    folder, splits = path.parent, validate(_Splits, read_json(path), path)
    metadata, extra, cloud = (folder / n for n in ("metadata.json", "extra.json", "points.npy"))
    fps = validate(_Extra, read_json(extra), extra).fps if extra.is_file() else DEFAULT_FPS
    train_ids, test_ids = splits.train_ids or splits.ids, splits.val_ids
    if not test_ids and len(splits.ids) > 4:
        # HyperNeRF's interpolation scenes: train on every fourth frame, test halfway between.
        train_ids = splits.ids[::4]
        test_ids = splits.ids[2::4][: len(train_ids) - 1]
    ticks = {name: i for i, name in enumerate(splits.ids)}
    if metadata.is_file():
        moments = validate(RootModel[dict[str, _Moment]], read_json(metadata), metadata).root
        ticks = {name: m.warp_id if m.time_id is None else m.time_id for name, m in moments.items()}

    # Training pictures come first, so that one of them stands for a moment that several share.
    names = list(dict.fromkeys([*train_ids, *test_ids, *splits.ids]))
    require_within(len(names), "frames", path)
    if lacking := [name for name in names if name not in ticks]:
        raise GeodgsError(f"{metadata} gives no time for {lacking[0]}")
    names.sort(key=ticks.__getitem__)
    pictures = _picture_folder(folder)
    cameras = [listed_path(folder / "camera", f"{name}.json") for name in names]
    photos = {
        name: _photo(camera, pictures / f"{name}.png", ticks[name] / fps)
        for name, camera in zip(names, cameras, strict=True)
    }
    train, test = (
        [photos[n] for n in names if n in ids] for ids in map(set, (train_ids, test_ids))
    )
    files = [each for each in (path, metadata, extra, cloud, *cameras) if each.is_file()]
    points = _points(cloud) if cloud.is_file() else None
    return Dataset(train, test, files, fps, list(photos.values()), points)

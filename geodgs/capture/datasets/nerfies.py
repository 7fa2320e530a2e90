"""The Nerfies layout, which HyperNeRF and DyCheck share: dataset.json, camera/ and rgb/."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, RootModel

from geodgs.capture.cameras_file import Pose
from geodgs.capture.datasets.dataset import Dataset, PosedImage, locate
from geodgs.capture.datasets.rigs import cameras_and_moments
from geodgs.capture.footage.clip import ticks_by_name
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.files import read_json, validate
from geodgs.io.images import listed_path, natural_order
from geodgs.limits import require_within

DATASET_FILE = "dataset.json"
_PAPER_SCALE = "2x"
_Vector = tuple[float, float, float]


class _Splits(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    ids: Annotated[list[str], Field(min_length=1)]
    train_ids: list[str] = []
    val_ids: list[str] = []


class _Moment(BaseModel):
    time_id: int | None = None
    warp_id: int | None = None
    camera_id: int | str | None = None


class _Extra(BaseModel):
    fps: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None


class _Camera(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    orientation: tuple[_Vector, _Vector, _Vector]  # world to camera
    position: _Vector
    focal_length: PositiveFloat
    principal_point: tuple[float, float]
    image_size: tuple[PositiveInt, PositiveInt]
    skew: float = 0  # in pixels
    pixel_aspect_ratio: PositiveFloat = 1
    radial_distortion: _Vector = (0, 0, 0)
    tangential_distortion: tuple[float, float] = (0, 0)
    tangential: tuple[float, float] | None = None  # its name in the first releases


def _camera(path: Path) -> tuple[Distortion, np.ndarray]:
    if not path.is_file():
        raise GeodgsError(f"the camera file {path} is missing")
    camera = validate(_Camera, read_json(path), path)
    (width, height), (cx, cy) = camera.image_size, camera.principal_point
    k1, k2, k3 = camera.radial_distortion
    p1, p2 = camera.tangential or camera.tangential_distortion
    fx, fy = camera.focal_length, camera.focal_length * camera.pixel_aspect_ratio
    lens = Distortion(
        width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, k1=k1, k2=k2, k3=k3, p1=p1, p2=p2
    ).replace(skew=camera.skew / fx)
    rows = np.c_[np.transpose(camera.orientation), camera.position].tolist()
    return lens, np.array(validate(RootModel[Pose], rows, path).root)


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


def _spelled(ids: list[str], spellings: Iterable[str]) -> list[str]:
    """An id that is stored as a number has lost the zeros that its files' names begin with."""
    known = set(spellings)
    numbered = {name.lstrip("0"): name for name in known if name.isdigit()}
    return [name if name in known else numbered.get(name.lstrip("0"), name) for name in ids]


def _moments(path: Path, ids: list[str]) -> list[tuple[int, int | str | None]]:
    """Each picture's frame number, and its camera if that is given."""
    moments = validate(RootModel[dict[str, _Moment]], read_json(path), path).root
    found = []
    for name in _spelled(ids, moments):
        moment = moments.get(name, _Moment())
        if (tick := moment.warp_id if moment.time_id is None else moment.time_id) is None:
            raise GeodgsError(f"{path} gives no time for {name}")
        found.append((tick, moment.camera_id))
    return found


def read_nerfies(path: Path, fps: float) -> Dataset:
    folder, splits = path.parent, validate(_Splits, read_json(path), path)
    metadata, extra, cloud = (folder / n for n in ("metadata.json", "extra.json", "points.npy"))
    if extra.is_file():
        fps = validate(_Extra, read_json(extra), extra).fps or fps
    ids = list(dict.fromkeys([*splits.ids, *splits.train_ids, *splits.val_ids]))
    require_within(len(ids), "frames", path)
    test_ids = set(splits.val_ids)
    train_ids = set(splits.train_ids) or set(ids) - test_ids
    if is_assumed := not (splits.train_ids or test_ids) and len(ids) > 4:
        # HyperNeRF's interpolation scenes: train on every fourth frame, test halfway between.
        train_ids, test_ids = set(ids[::4]), set(ids[2::4][: len(ids[::4]) - 1])
    if not train_ids:
        raise GeodgsError(f"{path} leaves no frames for training")

    names = _spelled(ids, (each.stem for each in folder.glob("camera/*.json")))
    camera_files = [listed_path(folder / "camera", f"{name}.json") for name in names]
    lenses, poses = zip(*map(_camera, camera_files), strict=True)
    paths = locate(_picture_folder(folder), [f"{name}.png" for name in names])
    cameras, moments = cameras_and_moments(paths, poses)
    if metadata.is_file():
        stated = _moments(metadata, ids)
        ticks = [tick for tick, _ in stated]
        if len({camera for _, camera in stated}) > 1:  # converters write 0 for every camera
            cameras = [str(camera) for _, camera in stated]
    else:
        ticks = ticks_by_name(moments) if len(set(cameras)) > 1 else list(range(len(ids)))
    images = list(map(PosedImage, paths, lenses, poses, (tick / fps for tick in ticks), cameras))
    train, test = (
        [image for name, image in zip(ids, images, strict=True) if name in part]
        for part in (train_ids, test_ids)
    )
    files = [each for each in (path, metadata, extra, cloud, *camera_files) if each.is_file()]
    points = _points(cloud) if cloud.is_file() else None
    return Dataset(train, test, files, fps, images, points, is_split_assumed=is_assumed)

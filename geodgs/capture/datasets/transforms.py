"""transforms.json (nerfstudio, instant-ngp) and transforms_train.json (D-NeRF, NeRF-synthetic)."""

import logging
import math
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from geodgs.capture.cameras_file import Pose
from geodgs.capture.datasets.dataset import Dataset, Photo
from geodgs.capture.footage.clip import DEFAULT_FPS, ticks_by_name
from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.io.files import read_json, validate
from geodgs.io.images import IMAGE_SUFFIXES, image_size, listed_path
from geodgs.limits import require_within

TRAIN_FILE, TEST_FILE, SINGLE_FILE = (f"transforms{part}.json" for part in ("_train", "_test", ""))
_OPENGL_TO_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])
_Angle = Annotated[float, Field(gt=0, lt=math.pi)]
_Model = Literal["SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE"]
_log = logging.getLogger(__name__)


class _Lens(BaseModel):
    """May stand at the top of the file or in a frame, which then wins."""

    model_config = ConfigDict(allow_inf_nan=False)

    camera_angle_x: _Angle | None = None
    camera_angle_y: _Angle | None = None
    fl_x: PositiveFloat | None = None
    fl_y: PositiveFloat | None = None
    cx: float | None = None
    cy: float | None = None
    w: Annotated[float, Field(ge=1)] | None = None
    h: Annotated[float, Field(ge=1)] | None = None
    camera_model: _Model = "OPENCV"
    is_fisheye: bool = False
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    p1: float = 0
    p2: float = 0


class _Entry(_Lens):
    file_path: str
    time: float | None = None
    transform_matrix: Pose


class _Transforms(_Lens):
    fps: PositiveFloat = DEFAULT_FPS
    frames: list[_Entry]
    ply_file_path: str | None = None
    train_filenames: list[str] | None = None
    val_filenames: list[str] | None = None
    test_filenames: list[str] | None = None


def _image(origin: Path, name: str) -> Path:
    has_suffix = Path(name).suffix.lower() in IMAGE_SUFFIXES
    return listed_path(origin.parent, name if has_suffix else f"{name}.png")


def _lens(lens: _Lens, image: Path, origin: Path) -> Distortion:
    width, height = (lens.w, lens.h) if lens.w and lens.h else image_size(image)
    fx = lens.fl_x or (lens.camera_angle_x and width / 2 / math.tan(lens.camera_angle_x / 2))
    fy = lens.fl_y or (lens.camera_angle_y and height / 2 / math.tan(lens.camera_angle_y / 2))
    if not fx:
        raise GeodgsError(f"{origin} gives no focal length: it needs camera_angle_x or fl_x")
    return Distortion(
        width=round(width),
        height=round(height),
        fx=fx,
        fy=fy or fx,
        cx=width / 2 if lens.cx is None else lens.cx,
        cy=height / 2 if lens.cy is None else lens.cy,
        model="fisheye" if lens.is_fisheye or lens.camera_model == "OPENCV_FISHEYE" else "opencv",
        **lens.model_dump(include={"k1", "k2", "k3", "k4", "p1", "p2"}),
    )


def _photos(path: Path, transforms: _Transforms, times: list[float]) -> list[Photo]:
    photos = []
    for entry, time in zip(transforms.frames, times, strict=True):
        image = _image(path, entry.file_path)
        own = entry.model_dump(exclude_unset=True, include=set(_Lens.model_fields))
        lens = _lens(transforms.model_copy(update=own), image, path)
        photos.append(Photo(image, lens, entry.transform_matrix @ _OPENGL_TO_OPENCV, time))
    return sorted(photos, key=lambda photo: photo.time)


def _times(path: Path, file: _Transforms, training: _Transforms) -> list[float]:
    stamps = sorted({entry.time for entry in training.frames if entry.time is not None})
    if len(stamps) < 2:
        if stamps or path.name in (TRAIN_FILE, TEST_FILE):
            return [0.0] * len(file.frames)
        # Made from a video's frames, and listed in the order that they were registered.
        ticks = ticks_by_name([_image(path, entry.file_path) for entry in file.frames])
        return [tick / training.fps for tick in ticks]
    # The files' times have no unit: on average, the training times are one frame apart.
    seconds_per_unit = (len(stamps) - 1) / training.fps / (stamps[-1] - stamps[0])
    times = []
    for i, entry in enumerate(file.frames):
        if entry.time is None:
            raise GeodgsError(f"{path}: frames.{i} has no time, and other frames do")
        times.append((entry.time - stamps[0]) * seconds_per_unit)
    return times


def _points(path: Path) -> tuple[np.ndarray | None, np.ndarray | None]:
    if not path.is_file():
        _log.warning("%s is missing, so training starts without seed points", path)
        return None, None
    from geodgs.io.ply_table import read_vertices

    vertices = read_vertices(path, "points")
    try:
        points = np.stack([vertices[axis] for axis in "xyz"], 1).astype(float)
    except ValueError as error:
        raise GeodgsError(f"{path} is not a PLY point cloud: {error}") from error
    if not {"red", "green", "blue"} <= set(vertices.dtype.names or ()):
        return points, None
    colours = np.stack([vertices[name] for name in ("red", "green", "blue")], 1)
    return points, colours / (np.iinfo(colours.dtype).max if colours.dtype.kind == "u" else 1.0)


def read_transforms(path: Path) -> Dataset:
    paths = [path]
    if path.name == TRAIN_FILE and path.with_name(TEST_FILE).exists():
        paths.append(path.with_name(TEST_FILE))
    files = [validate(_Transforms, read_json(each), each) for each in paths]
    for each, file in zip(paths, files, strict=True):
        require_within(len(file.frames), "frames", each)
    main = files[0]
    if not main.frames:
        raise GeodgsError(f"{path} lists no frames")
    photos, *others = (_photos(p, f, _times(p, f, main)) for p, f in zip(paths, files, strict=True))

    def named(names: list[str] | None) -> list[Photo]:
        images = {_image(path, name) for name in names or []}
        return [photo for photo in photos if photo.path in images]

    test = others[0] if others else named(main.test_filenames or main.val_filenames)
    train = named(main.train_filenames) or [photo for photo in photos if photo not in test]
    if not train:
        raise GeodgsError(f"{path} leaves no frames for training")
    cloud = (
        _points(listed_path(path.parent, main.ply_file_path))
        if main.ply_file_path
        else (None, None)
    )
    return Dataset(train, test, paths, main.fps, photos, *cloud)

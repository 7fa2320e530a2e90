"""transforms.json (nerfstudio, instant-ngp) and transforms_train.json (D-NeRF, NeRF-synthetic)."""

import logging
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from geodgs.capture.cameras_file import Pose
from geodgs.capture.datasets.dataset import Dataset, PosedImage, locate
from geodgs.capture.datasets.rigs import cameras_and_moments
from geodgs.capture.footage.clip import ticks_by_name
from geodgs.errors import GeodgsError
from geodgs.geometry.camera import OPENGL_TO_OPENCV
from geodgs.geometry.lens import Distortion
from geodgs.io.files import read_json, validate
from geodgs.io.images import IMAGE_SUFFIXES, image_size, listed_path
from geodgs.limits import require_within

TRAIN_FILE, SINGLE_FILE = "transforms_train.json", "transforms.json"
_Angle = Annotated[float, Field(gt=0, lt=math.pi)]
_Model = Literal["SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE"]
_TERMS = "k1", "k2", "k3", "k4", "p1", "p2"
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
    distortion_params: tuple[float, float, float, float, float, float] | None = None  # as _TERMS


class _Entry(_Lens):
    file_path: str
    time: float | None = None
    transform_matrix: Pose


class _Transforms(_Lens):
    fps: PositiveFloat | None = None
    frames: list[_Entry]
    ply_file_path: str | None = None
    train_filenames: list[str] | None = None
    val_filenames: list[str] | None = None
    test_filenames: list[str] | None = None


def _with_suffix(name: str) -> str:
    return name if Path(name).suffix.lower() in IMAGE_SUFFIXES else f"{name}.png"


def _lens(lens: _Lens, size: Callable[[], tuple[int, int]], origin: Path) -> Distortion:
    width, height = (lens.w, lens.h) if lens.w and lens.h else size()
    fx = lens.fl_x or (lens.camera_angle_x and width / 2 / math.tan(lens.camera_angle_x / 2))
    fy = lens.fl_y or (lens.camera_angle_y and height / 2 / math.tan(lens.camera_angle_y / 2))
    if not fx:
        raise GeodgsError(f"{origin} gives no focal length: it needs camera_angle_x or fl_x")
    stated = lens.distortion_params or [getattr(lens, name) for name in _TERMS]
    terms = dict(zip(_TERMS, stated, strict=True))
    is_fisheye = lens.is_fisheye or lens.camera_model == "OPENCV_FISHEYE"
    return Distortion(
        width=round(width),
        height=round(height),
        fx=fx,
        fy=fy or fx,
        cx=width / 2 if lens.cx is None else lens.cx,
        cy=height / 2 if lens.cy is None else lens.cy,
        # nerfstudio's k4 is the r^8 term, where OpenCV's divides.
        model="fisheye" if is_fisheye else "polynomial" if terms["k4"] else "opencv",
        **terms,
    )


def _own_lens(entry: _Entry, file: _Transforms) -> _Lens:
    own = entry.model_dump(exclude_unset=True, include=set(_Lens.model_fields))
    if own.keys() & _TERMS and file.distortion_params:
        own = dict(zip(_TERMS, file.distortion_params, strict=True), distortion_params=None) | own
    return file.model_copy(update=own)


def _stated_times(
    path: Path, file: _Transforms, training: _Transforms, fps: float
) -> list[float] | None:
    """In seconds. None if the pictures are a video's, and only their names give the order."""
    stamps = sorted({entry.time for entry in training.frames if entry.time is not None})
    if len(stamps) < 2:
        return [0.0] * len(file.frames) if stamps or is_split_file(path) else None
    # The files' times have no unit: on average, the training times are one frame apart.
    seconds_per_unit = (len(stamps) - 1) / fps / (stamps[-1] - stamps[0])
    times = []
    for i, entry in enumerate(file.frames):
        if entry.time is None:
            raise GeodgsError(f"{path}: frames.{i} has no time, and other frames do")
        times.append((entry.time - stamps[0]) * seconds_per_unit)
    return times


def _images(path: Path, file: _Transforms, training: _Transforms, fps: float) -> list[PosedImage]:
    """In the file's order."""
    paths = locate(path.parent, [_with_suffix(entry.file_path) for entry in file.frames])
    present = [picture for picture in paths if picture.is_file()]
    if not paths or (file is not training and not present):
        return []  # BlenderNeRF lists test cameras, and renders no pictures for them
    poses = [entry.transform_matrix @ OPENGL_TO_OPENCV for entry in file.frames]
    cameras, moments = cameras_and_moments(paths, poses)
    times = _stated_times(path, file, training, fps) or [t / fps for t in ticks_by_name(moments)]
    sized_like = [picture if picture.is_file() else (present or paths)[0] for picture in paths]
    lenses = [
        _lens(_own_lens(entry, file), partial(image_size, picture), path)
        for entry, picture in zip(file.frames, sized_like, strict=True)
    ]
    return list(map(PosedImage, paths, lenses, poses, times, cameras))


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


def is_split_file(path: Path) -> bool:
    return path.name.lower().endswith(("_train.json", "_test.json"))


def _read_files(path: Path) -> tuple[list[Path], list[_Transforms]]:
    """The file, and that of its test split if it has one."""
    paths = [path]
    test_file = path.with_name(re.sub(r"(?i)_train(?=\.json$)", "_test", path.name))
    if test_file != path and test_file.exists():
        paths.append(test_file)
    files = [validate(_Transforms, read_json(each), each) for each in paths]
    for each, file in zip(paths, files, strict=True):
        require_within(len(file.frames), "frames", each)
    return paths, files


def read_poses(
    path: Path, size_of: Callable[[str], tuple[int, int]]
) -> list[tuple[str, Distortion, np.ndarray, bool]]:
    """Each entry's name, lens and pose, and whether it is held out. No picture need exist."""
    entries = []
    for each, file in zip(*_read_files(path), strict=True):
        tested = file.test_filenames or file.val_filenames or []
        for entry in file.frames:
            lens = _lens(_own_lens(entry, file), partial(size_of, name := entry.file_path), each)
            pose = entry.transform_matrix @ OPENGL_TO_OPENCV
            entries.append((name, lens, pose, each != path or name in tested))
    return entries


def read_transforms(path: Path, fps: float) -> Dataset:
    paths, files = _read_files(path)
    main = files[0]
    if not main.frames:
        raise GeodgsError(f"{path} lists no frames")
    fps = main.fps or fps
    images, *others = (_images(p, f, main, fps) for p, f in zip(paths, files, strict=True))
    if others and not others[0]:
        _log.warning("%s has no pictures, so there is no test split", paths[1])

    def named(names: list[str] | None) -> list[PosedImage]:
        wanted = set(locate(path.parent, [_with_suffix(name) for name in names or []]))
        return [image for image in images if image.path in wanted]

    test = others[0] if others else named(main.test_filenames or main.val_filenames)
    train = named(main.train_filenames) or [image for image in images if image not in test]
    if not train:
        raise GeodgsError(f"{path} leaves no frames for training")
    cloud = (
        _points(listed_path(path.parent, main.ply_file_path))
        if main.ply_file_path
        else (None, None)
    )
    return Dataset(train, test, paths, fps, images, *cloud)

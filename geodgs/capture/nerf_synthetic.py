"""The D-NeRF and NeRF-synthetic layout: transforms_train.json, and perhaps transforms_test.json."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, field_validator

from geodgs.camera import Camera
from geodgs.capture.images import image_size, read_rgba
from geodgs.capture.types import Capture, Frame, Shot
from geodgs.errors import GeodgsError
from geodgs.files import read_json, validate

TRAIN_FILE, TEST_FILE = "transforms_train.json", "transforms_test.json"
_OPENGL_TO_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])
_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp"}
_Angle = Annotated[float, Field(gt=0, lt=math.pi)]


class _Lens(BaseModel):
    """May stand at the top of the file or in a frame, which then wins."""

    model_config = ConfigDict(allow_inf_nan=False)

    camera_angle_x: _Angle | None = None
    camera_angle_y: _Angle | None = None
    fl_x: PositiveFloat | None = None
    fl_y: PositiveFloat | None = None
    cx: float | None = None
    cy: float | None = None
    w: PositiveFloat | None = None
    h: PositiveFloat | None = None
    k1: float = 0
    k2: float = 0
    p1: float = 0
    p2: float = 0


class _Entry(_Lens):
    file_path: str
    time: float | None = None
    transform_matrix: Annotated[
        list[tuple[float, float, float, float]], Field(min_length=3, max_length=4)
    ]

    @field_validator("transform_matrix")
    @classmethod
    def _is_a_pose(cls, rows: list[tuple[float, ...]]) -> list[tuple[float, ...]]:
        axes = np.array(rows)[:3, :3]
        if np.linalg.det(axes) <= 0 or np.linalg.cond(axes) > 1.02:
            raise ValueError("is not a rotation and a translation")
        return rows


class _Transforms(_Lens):
    fps: PositiveFloat = 30
    frames: list[_Entry]


def _camera(lens: _Lens, entry: _Entry, size: tuple[int, int], origin: Path) -> Camera:
    width, height = lens.w or size[0], lens.h or size[1]
    fx = lens.fl_x or (lens.camera_angle_x and width / 2 / math.tan(lens.camera_angle_x / 2))
    fy = lens.fl_y or (lens.camera_angle_y and height / 2 / math.tan(lens.camera_angle_y / 2))
    if not fx:
        raise GeodgsError(f"{origin} gives no focal length: it needs camera_angle_x or fl_x")
    if lens.k1 or lens.k2 or lens.p1 or lens.p2:
        raise GeodgsError(f"{origin} describes lens distortion: undistort the images first")
    pose = np.eye(4)
    pose[:3] = entry.transform_matrix[:3]
    left, _, right = np.linalg.svd(pose[:3, :3])  # a scaled Blender camera sees the same
    pose[:3, :3] = left @ right
    return Camera(
        width=round(width),
        height=round(height),
        fx=fx,
        fy=fy or fx,
        cx=width / 2 if lens.cx is None else lens.cx,
        cy=height / 2 if lens.cy is None else lens.cy,
        camera_to_world=(pose @ _OPENGL_TO_OPENCV).tolist(),
    ).resized(*size)


def _shots(path: Path, transforms: _Transforms, times: list[float]) -> list[Shot]:
    shots = []
    for index, i in enumerate(np.argsort(times, kind="stable")):
        entry = transforms.frames[i]
        image = path.parent / entry.file_path.replace("\\", "/")
        if image.suffix.lower() not in _IMAGE_SUFFIXES:
            image = image.parent / f"{image.name}.png"
        own = entry.model_dump(exclude_unset=True, include=set(_Lens.model_fields))
        camera = _camera(transforms.model_copy(update=own), entry, image_size(image), path)
        frame = Frame(source_index=index, time=times[i], camera=camera)
        shots.append(Shot(frame, partial(read_rgba, image)))
    return shots


def read_nerf_synthetic(folder: Path) -> Capture:
    paths = [folder / name for name in (TRAIN_FILE, TEST_FILE) if (folder / name).exists()]
    files = [validate(_Transforms, read_json(path), path) for path in paths]
    if not files[0].frames:
        raise GeodgsError(f"{paths[0]} lists no frames")
    stamps = sorted({entry.time for entry in files[0].frames if entry.time is not None})
    # The files' times have no unit: on average, the training times are one frame apart.
    fps, is_moving = files[0].fps, len(stamps) > 1
    seconds_per_unit = (len(stamps) - 1) / fps / (stamps[-1] - stamps[0]) if is_moving else 0
    splits = []
    for path, file in zip(paths, files, strict=True):
        times = [0.0] * len(file.frames)
        for i, entry in enumerate(file.frames if is_moving else []):
            if entry.time is None:
                raise GeodgsError(f"{path}: frames.{i} has no time, and other frames do")
            times[i] = (entry.time - stamps[0]) * seconds_per_unit
        splits.append(_shots(path, file, times))
    frames = [shot.frame for shot in splits[0]]
    if is_moving:  # where several cameras share a moment, the first stands for it
        frames = list({frame.time: frame for frame in reversed(frames)}.values())[::-1]
    return Capture(frames, splits[0], splits[1] if len(splits) > 1 else [], fps)

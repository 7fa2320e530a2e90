"""COLMAP's model files, binary and text. Read here, so that a posed dataset needs no pycolmap."""

import struct
from collections.abc import Callable, Iterator
from io import SEEK_CUR
from pathlib import Path
from typing import BinaryIO

import numpy as np
from scipy.spatial.transform import Rotation

from geodgs.errors import GeodgsError
from geodgs.geometry.lens import Distortion
from geodgs.limits import Quantity, require_within

# COLMAP's id, name and parameters of each camera model that OpenCV's two can express.
_MODELS = {
    0: ("SIMPLE_PINHOLE", "f cx cy"),
    1: ("PINHOLE", "fx fy cx cy"),
    2: ("SIMPLE_RADIAL", "f cx cy k1"),
    3: ("RADIAL", "f cx cy k1 k2"),
    4: ("OPENCV", "fx fy cx cy k1 k2 p1 p2"),
    5: ("OPENCV_FISHEYE", "fx fy cx cy k1 k2 k3 k4"),
    6: ("FULL_OPENCV", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    8: ("SIMPLE_RADIAL_FISHEYE", "f cx cy k1"),
    9: ("RADIAL_FISHEYE", "f cx cy k1 k2"),
}
_Lens = tuple[int, Distortion]  # with its id
_Image = tuple[str, int, np.ndarray]  # name, lens id, camera to world


def _unpack(file: BinaryIO, layout: str) -> tuple:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


def _read[Row](
    path: Path,
    quantity: Quantity,
    binary_row: Callable[[BinaryIO], Row],
    text_row: Callable[[str, Iterator[str]], Row],
) -> list[Row]:
    try:
        if path.suffix == ".bin":
            with path.open("rb") as file:
                (count,) = _unpack(file, "Q")
                if count <= path.stat().st_size:  # or else it is damaged, as reading will show
                    require_within(count, quantity, path)
                return [binary_row(file) for _ in range(count)]
        lines = (line.strip() for line in path.read_text("utf-8-sig").splitlines())
        return [text_row(line, lines) for line in lines if line and not line.startswith("#")]
    except FileNotFoundError as error:
        raise GeodgsError(f"{path} is missing") from error
    except (struct.error, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split()[:30])
        raise GeodgsError(f"{path} is truncated, or not a COLMAP file: {cause}") from error


def read_cameras(path: Path) -> dict[int, Distortion]:
    def model(key: int | str) -> tuple[str, list[str]]:
        for number, (name, parameters) in _MODELS.items():
            if key in (number, name):
                return name, parameters.split()
        raise GeodgsError(
            f"{path}: camera model {key} is not supported; run colmap image_undistorter first"
        )

    def lens(name: str, width: int | str, height: int | str, values: dict) -> Distortion:
        if focal := values.pop("f", None):
            values |= {"fx": focal, "fy": focal}
        kind = "fisheye" if "FISHEYE" in name else "opencv"
        return Distortion.model_validate({"width": width, "height": height, "model": kind} | values)

    def binary(file: BinaryIO) -> _Lens:
        number, key, width, height = _unpack(file, "IiQQ")
        name, parameters = model(key)
        values = _unpack(file, f"{len(parameters)}d")
        return number, lens(name, width, height, dict(zip(parameters, values, strict=True)))

    def text(line: str, _: Iterator[str]) -> _Lens:
        number, key, width, height, *values = line.split()
        name, parameters = model(key)
        return int(number), lens(name, width, height, dict(zip(parameters, values, strict=True)))

    return dict(_read(path, "frames", binary, text))


def _camera_to_world(wxyz_and_shift: list[float]) -> np.ndarray:
    w, x, y, z, *shift = np.asarray_chkfinite(wxyz_and_shift)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat([x, y, z, w]).as_matrix().T
    pose[:3, 3] = -pose[:3, :3] @ shift
    return pose


def read_images(path: Path) -> list[_Image]:
    def binary(file: BinaryIO) -> _Image:
        _, *pose, lens = _unpack(file, "I7dI")
        name = b"".join(iter(lambda: _unpack(file, "c")[0], b"\0")).decode()
        file.seek(24 * _unpack(file, "Q")[0], SEEK_CUR)
        return name, lens, _camera_to_world(pose)

    def text(line: str, rest: Iterator[str]) -> _Image:
        _, qw, qx, qy, qz, x, y, z, lens, name = line.split(maxsplit=9)
        # The next line holds the image's features, and may be empty.
        features = next(rest, "").split()
        if len(features) % 3 or (features and not features[-1].lstrip("-").isdigit()):
            raise ValueError(f"{name} must be followed by a line of features, or an empty one")
        return name, int(lens), _camera_to_world([float(v) for v in (qw, qx, qy, qz, x, y, z)])

    return _read(path, "frames", binary, text)


def read_points(path: Path) -> np.ndarray:
    """(N, 6): position, and colour in 0..255."""

    def binary(file: BinaryIO) -> list[float]:
        _, *point, _, track_length = _unpack(file, "Q3d3BdQ")
        file.seek(8 * track_length, SEEK_CUR)
        return point

    def text(line: str, _: Iterator[str]) -> list[float]:
        x, y, z, red, green, blue = map(float, line.split()[1:7])
        return [x, y, z, red, green, blue]

    return np.array(_read(path, "points", binary, text)).reshape(-1, 6)

"""Read and check a bake: a folder with a manifest and one file per layer and frame. No bpy here."""

import json
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

MANIFEST_NAME = "manifest.json"
NEWEST_VERSION = 1
# Blender keeps frames and node values in float32, which counts exactly up to here.
MAX_FRAME_INDEX = 2**24
FLOAT32_MAX = 3.4e38


class BakeError(Exception):
    """A bake cannot be used. The message is written for the user."""


@dataclass(frozen=True)
class Camera:
    """A pinhole camera: pixel centres at +0.5, OpenCV axes (x right, y down, z forward)."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    opencv_to_world: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Frame:
    index: int
    camera: Camera


@dataclass(frozen=True)
class Layer:
    name: str
    prefix: str

    def file_name(self, index: int) -> str:
        return f"{self.prefix}{index:04d}.ply"


@dataclass(frozen=True)
class Bake:
    folder: Path
    name: str
    fps: float
    up: str
    blending: str
    layers: tuple[Layer, ...]
    frames: tuple[Frame, ...]

    def scene_frame(self, frame: Frame, start_frame: int) -> int:
        return start_frame + frame.index - self.frames[0].index


def read_bake(path: Path) -> Bake:
    """Read the bake that `path` names: its folder, its manifest or any other file in it."""
    try:
        folder = (path.parent if path.is_file() else path).resolve(strict=True)
        bake = _read_manifest(folder / MANIFEST_NAME)
        _check_frame_files(bake)
    except OSError as error:
        raise BakeError(f"Cannot read {error.filename}: {error.strerror}") from error
    return bake


def parse_camera(entry: object) -> Camera:
    """Parse the "camera" entry of a manifest's frame. Raises ValueError if it is malformed."""
    rows = _field(entry, "camera_to_world", list)
    if len(rows) != 4 or not all(
        isinstance(row, list) and len(row) == 4 and all(map(_is_finite, row)) for row in rows
    ):
        raise ValueError('"camera_to_world" must be 4 rows of 4 numbers')
    return Camera(
        width=_integer(entry, "width", lowest=1),
        height=_integer(entry, "height", lowest=1),
        fx=_positive(entry, "fx"),
        fy=_positive(entry, "fy"),
        cx=_number(entry, "cx"),
        cy=_number(entry, "cy"),
        opencv_to_world=tuple(tuple(row) for row in rows),
    )


def _read_manifest(path: Path) -> Bake:
    if not path.is_file():
        raise BakeError(f"No {MANIFEST_NAME} in {path.parent}: choose a geodgs-export folder")
    try:
        manifest = json.loads(path.read_text("utf-8-sig"))
        _choice(manifest, "format", "geodgs-bake")
        version = _integer(manifest, "version", lowest=1)
        if version > NEWEST_VERSION:
            raise BakeError(
                f"{path} has version {version}, but this add-on reads up to version "
                f"{NEWEST_VERSION}: update the add-on"
            )
        return Bake(
            folder=path.parent,
            name=_text(_field(manifest, "run", dict), "name"),
            fps=_positive(manifest, "fps"),
            up=_choice(_field(manifest, "axes", dict), "up", "+Z", "-Y"),
            blending=_choice(manifest, "blending", "linear", "srgb"),
            layers=tuple(map(_parse_layer, _entries(manifest, "layers"))),
            frames=_parse_frames(_entries(manifest, "frames")),
        )
    except json.JSONDecodeError as error:
        raise BakeError(f"{path} is not valid JSON: {error}") from error
    except ValueError as error:
        raise BakeError(f"{path} is not a valid bake manifest: {error}") from error


def _parse_layer(entry: object) -> Layer:
    _choice(entry, "format", "ply")
    prefix = _text(entry, "prefix")
    # Windows' separators are refused everywhere, since a .blend travels between systems.
    if re.search(r"[/\\:]", prefix):
        raise ValueError(f'"prefix" must stay inside the bake folder, but is {prefix!r}')
    return Layer(name=_text(entry, "name"), prefix=prefix)


def _parse_frames(entries: list[object]) -> tuple[Frame, ...]:
    frames = tuple(
        Frame(_integer(entry, "index", lowest=0), parse_camera(_field(entry, "camera", dict)))
        for entry in entries
    )
    if any(earlier.index >= later.index for earlier, later in pairwise(frames)):
        raise ValueError('"frames" must be sorted by index, without repeats')
    return frames


def _check_frame_files(bake: Bake) -> None:
    names = [layer.file_name(frame.index) for layer in bake.layers for frame in bake.frames]
    missing = [name for name in names if not (bake.folder / name).is_file()]
    if missing:
        raise BakeError(
            f"{bake.folder} is missing {len(missing)} of its {len(names)} frame files, "
            f"starting with {missing[0]}"
        )


def _field(entry: object, key: str, kind: type) -> Any:
    if not isinstance(entry, dict) or key not in entry:
        raise ValueError(f'"{key}" is missing')
    if not isinstance(entry[key], kind):
        raise ValueError(f'"{key}" has the wrong type')
    return entry[key]


def _entries(entry: object, key: str) -> list[object]:
    values: list[object] = _field(entry, key, list)
    if not values:
        raise ValueError(f'"{key}" is empty')
    return values


def _text(entry: object, key: str) -> str:
    value: str = _field(entry, key, str)
    # JSON can spell NUL and lone surrogates, which Blender's strings cannot hold.
    if re.search(r"[\x00\ud800-\udfff]", value):
        raise ValueError(f'"{key}" is not valid text')
    return value


def _choice(entry: object, key: str, *allowed: str) -> str:
    value = _text(entry, key)
    if value not in allowed:
        raise ValueError(f'"{key}" must be {" or ".join(map(repr, allowed))}, not {value!r}')
    return value


def _integer(entry: object, key: str, lowest: int) -> int:
    value: int = _field(entry, key, int)
    if not lowest <= value <= MAX_FRAME_INDEX:
        raise ValueError(f'"{key}" must be from {lowest} to {MAX_FRAME_INDEX}, not {value}')
    return value


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < FLOAT32_MAX


def _number(entry: object, key: str) -> float:
    value = _field(entry, key, object)
    if not _is_finite(value):
        raise ValueError(f'"{key}" must be a finite number')
    return float(value)


def _positive(entry: object, key: str) -> float:
    value = _number(entry, key)
    if value <= 0:
        raise ValueError(f'"{key}" must be positive')
    return value

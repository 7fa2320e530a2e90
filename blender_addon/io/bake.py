"""A bake, as its manifest describes it."""

import json
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..errors import Problem
from .numbered import Files

MANIFEST_NAME = "manifest.json"
NEWEST_VERSION = 2
# Blender keeps frames and node values in float32, which counts exactly up to here.
MAX_FRAME_INDEX = 2**24
FLOAT32_MAX = 3.4e38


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

    def reframed(self, width: int, height: int, overscan: float) -> "Camera":
        """On another pixel grid, and seeing `overscan` times as much about the picture's centre."""
        x, y = width / self.width / overscan, height / self.height / overscan
        cx = width / 2 + (self.cx - self.width / 2) * x
        cy = height / 2 + (self.cy - self.height / 2) * y
        return replace(
            self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=cx, cy=cy
        )


@dataclass(frozen=True)
class Frame:
    index: int
    source_index: int
    time: float | None = None  # seconds into the footage


@dataclass(frozen=True)
class Layer:
    name: str
    files: Files
    motion_prim: str | None = None  # in the bake's USD file
    has_lifespans: bool = False  # splats come and go, and a new one takes a spent one's row
    is_flat: bool = False  # 2D Gaussian splatting's discs, which have two scales
    subject_count: int | None = None  # its first rows, if the rest are other things that move

    @property
    def moves(self) -> bool:
        return bool(self.files.digits or self.motion_prim)


@dataclass(frozen=True)
class View:
    """One of a rig's cameras, other than the first."""

    name: str
    cameras: tuple[Camera, ...]  # one for each frame
    plate: Files | None


@dataclass(frozen=True)
class Bake:
    anchor: Path  # the file that a .blend remembers, and finds the others beside
    name: str
    up: str
    sh_degree: int
    layers: tuple[Layer, ...]
    frames: tuple[Frame, ...]
    cameras: tuple[Camera, ...] = ()  # one for each frame, or none
    fps: float | None = None
    blending: str | None = None
    usd: Files | None = None
    plate: Files | None = None
    lens_map: Files | None = None
    overscan: float = 1.0
    proxies: tuple[Files, ...] = ()
    matte: Files | None = None  # these two are on the original footage's pixel grid
    clean_patch: Files | None = None  # clear where the footage needs no change
    clean_plate: Files | None = None
    run: dict[str, Any] | None = None  # which the bake was made from
    is_edited: bool = False  # so its rows are no longer the run's
    speed: float | None = None  # of a retimed bake
    views: tuple[View, ...] = ()

    def seen_from(self, view: View) -> "Bake":
        """Only the first camera has a lens, a matte and a clean plate."""
        lacking: Any = dict.fromkeys(["lens_map", "matte", "clean_patch", "clean_plate"])
        return replace(self, cameras=view.cameras, plate=view.plate, overscan=1.0, **lacking)

    @property
    def length(self) -> int:
        """In frames, gaps included."""
        return self.frames[-1].index - self.frames[0].index + 1

    @property
    def times(self) -> list[int]:
        """Of each frame, in frames since the first."""
        return [frame.index - self.frames[0].index for frame in self.frames]

    @property
    def skips_footage(self) -> bool:
        return any(abs(b.source_index - a.source_index) > 1 for a, b in pairwise(self.frames))

    def path(self, files: Files) -> Path:
        """The first frame's file."""
        return self.anchor.parent / files.name(self.frames[0].index)

    def file_names(self) -> list[str]:
        pictures = self.plate, self.lens_map, self.matte, self.clean_plate, self.clean_patch
        optional = filter(None, (self.usd, *pictures, *(view.plate for view in self.views)))
        groups = [*(layer.files for layer in self.layers), *optional, *self.proxies]
        return list(dict.fromkeys(g.name(frame.index) for g in groups for frame in self.frames))

    def gaps(self) -> list[range]:
        between = (range(a.index + 1, b.index) for a, b in pairwise(self.frames))
        return [gap for gap in between if gap]


def read_manifest(path: Path) -> Bake:
    try:
        manifest = json.loads(path.read_text("utf-8-sig"))
        _choice(manifest, "format", "geodgs-bake")
        version = _integer(manifest, "version", lowest=1)
        if version > NEWEST_VERSION:
            raise Problem(
                f"{path} has version {version}, but this add-on reads up to version "
                f"{NEWEST_VERSION}: update the add-on"
            )
        if manifest.get("page"):
            raise Problem(f"{path.parent} is a page for the web, which Blender cannot play")
        return _parse_bake(manifest, path)
    except (json.JSONDecodeError, RecursionError) as error:
        raise Problem(f"{path} is not valid JSON: {error}") from error
    except ValueError as error:
        raise Problem(f"{path} is not a valid bake manifest: {error}") from error


def _parse_bake(manifest: dict[str, Any], path: Path) -> Bake:
    frames, lens = _entries(manifest, "frames"), manifest.get("lens")
    is_bare = manifest.get("layers") == [] and "clean_plate" in manifest
    bake = Bake(
        anchor=path,
        name=_text(_field(manifest, "run", dict), "name"),
        up=_choice(_field(manifest, "axes", dict), "up", "+Z", "+Y", "-Y"),
        sh_degree=_integer(manifest, "sh_degree", lowest=0, highest=3),
        layers=() if is_bare else tuple(map(_parse_layer, _entries(manifest, "layers"))),
        frames=tuple(map(_parse_frame, frames)),
        cameras=tuple(parse_camera(_field(entry, "camera", dict)) for entry in frames),
        fps=_positive(manifest, "fps"),
        blending=_choice(manifest, "blending", "linear", "srgb"),
        usd=_optional_files(manifest, "usd"),
        plate=_optional_files(manifest, "plate"),
        lens_map=_parse_files(_text(lens, "map")) if lens else None,
        overscan=_positive(lens, "overscan") if lens else 1.0,
        proxies=tuple(
            map(_parse_files, _entries(manifest, "proxies") if manifest.get("proxies") else ())
        ),
        matte=_optional_files(lens or manifest, "matte"),
        clean_patch=_optional_files(manifest, "clean_patch"),
        clean_plate=_optional_files(manifest, "clean_plate"),
        run=manifest["run"],
        is_edited=bool(manifest.get("edits")),
        speed=_positive(manifest, "speed") if manifest.get("speed") else None,
        views=_parse_views(manifest, frames) if manifest.get("views") else (),
    )
    if any(earlier.index >= later.index for earlier, later in pairwise(bake.frames)):
        raise ValueError('"frames" must be sorted by index, without repeats')
    if not bake.usd and any(layer.motion_prim for layer in bake.layers):
        raise ValueError('a layer has a "motion_prim", but there is no "usd"')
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


def _parse_views(manifest: dict[str, Any], frames: list[object]) -> tuple[View, ...]:
    entries: list[Any] = _entries(manifest, "views")
    rows = [_entries(frame, "views") for frame in frames]
    if any(len(row) != len(entries) for row in rows):
        raise ValueError('each frame needs a camera for each of the "views"')
    return tuple(
        View(_text(entry, "name"), tuple(map(parse_camera, own)), _optional_files(entry, "plate"))
        for entry, *own in zip(entries, *rows, strict=True)
    )


def _parse_frame(entry: Any) -> Frame:
    index, source_index = (_integer(entry, key, lowest=0) for key in ("index", "source_index"))
    return Frame(index, source_index, _number(entry, "time") if "time" in entry else None)


def _parse_layer(entry: Any) -> Layer:
    files = _parse_files(_text(entry, "files"))
    motion_prim = _text(entry, "motion_prim") if entry.get("motion_prim") else None
    subject = _integer(entry, "subject_count", 0, 2**31 - 1) if "subject_count" in entry else None
    has_lifespans = bool(entry.get("lifespans"))
    return Layer(_text(entry, "name"), files, motion_prim, has_lifespans, subject_count=subject)


def _optional_files(entry: dict[str, Any], key: str) -> Files | None:
    return _parse_files(entry[key]) if entry.get(key) else None


def _parse_files(text: object) -> Files:
    match = re.fullmatch(r"((?:[\w-]+/)?[\w-]+)(####)?(\.\w+)", str(text))
    if not match:
        raise ValueError(f"{text!r} does not name files inside the bake folder")
    return Files(match[1], 4, match[3]) if match[2] else Files(match[0])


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


def _integer(entry: object, key: str, lowest: int, highest: int = MAX_FRAME_INDEX) -> int:
    value: int = _field(entry, key, int)
    if not lowest <= value <= highest:
        raise ValueError(f'"{key}" must be from {lowest} to {highest}, not {value}')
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

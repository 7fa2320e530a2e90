"""Footage as images that follow a sequence's timing."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import bpy
import numpy as np

from ..errors import Problem
from ..io.bake import Bake, Camera, Frame
from ..io.numbered import Files, find_sequence
from ..io.sources import open_bake
from ..paths import blend_path
from .clips import movie_fps
from .rig import ROLE, play

CLEAN_FOLDER = "clean"
# Colour spaces that undo a view transform, so that a display-ready plate comes through unchanged.
_UNDOES_VIEW = {
    "AgX": "AgX Base sRGB",
    "Filmic": "Filmic sRGB",
    "Khronos PBR Neutral": "Khronos PBR Neutral sRGB",
}


@dataclass(frozen=True)
class Plate:
    image: bpy.types.Image
    numbers: list[int]  # the image's frame for each frame of the bake
    size: tuple[int, int]

    def follow(self, user: bpy.types.bpy_struct, root: bpy.types.Object, bake: Bake) -> None:
        """Make an image user show the frame that the splats are on."""
        # A cycle of one frame leaves the offset alone to choose the picture.
        user.frame_start, user.frame_duration = 1, 1
        user.use_cyclic = user.use_auto_refresh = True
        offsets = [number - 1 for number in self.numbers]
        play(user.id_data, user.path_from_id("frame_offset"), root, bake, offsets, smooth=False)


def clean_bake(bake: Bake) -> Bake | None:
    """The bake that has the clean plate: this one, or one that the panel has put inside it."""
    if bake.clean_plate:
        return bake
    try:
        inner = open_bake(bake.anchor.parent / CLEAN_FOLDER)
    except Problem:
        return None
    return (
        inner
        if inner.clean_plate and (inner.run, inner.frames) == (bake.run, bake.frames)
        else None
    )


def plate_drift(bake: Bake, points: np.ndarray) -> np.ndarray:
    """How far the background has moved at each frame, in pixels rightwards and upwards.

    `points` are the background's, in the bake's axes. Without any, it is taken to be far away.
    """

    def project(camera: Camera, places: np.ndarray) -> np.ndarray:
        x, y, z, _ = np.linalg.pinv(camera.opencv_to_world) @ places.T
        z = np.where(z > 0, z, np.nan)
        return np.c_[camera.cx + camera.fx * x / z, camera.height - camera.cy - camera.fy * y / z]

    places, steps = np.c_[points, np.ones(len(points))][:: len(points) // 2000 + 1], [np.zeros(2)]
    for camera, following in pairwise(bake.cameras):
        pixels = project(camera, places)
        seen = places[((pixels > 0) & (pixels < (camera.width, camera.height))).all(1)]
        seen = seen if len(seen) else np.array(camera.opencv_to_world)[None, :, 2]
        steps.append(np.nan_to_num(np.median(project(following, seen) - project(camera, seen), 0)))
    return np.cumsum(steps, 0)


def load_image(path: Path) -> bpy.types.Image:
    try:
        image = bpy.data.images.load(str(path))
    except RuntimeError as error:
        raise Problem(f"Blender cannot read {path}") from error
    image.filepath = blend_path(path)
    return image


def baked_pictures(bake: Bake, files: Files | None) -> Plate | None:
    if files is None:
        return None
    image = load_image(bake.path(files))
    size = tuple(image.size)
    image.source = "SEQUENCE"
    return Plate(image, [frame.index for frame in bake.frames], size)


def undo_view(image: bpy.types.Image, view_transform: str) -> None:
    if image.colorspace_settings.name == "sRGB" and view_transform in _UNDOES_VIEW:
        image.colorspace_settings.name = _UNDOES_VIEW[view_transform]


def original_plate(path: Path, bake: Bake, view_transform: str) -> Plate:
    """`path` is the video that was trained on, its folder of images, or one of those."""
    if path.is_dir():
        pictures = (p for p in path.glob("[!.]*") if p.suffix.lower() in bpy.path.extensions_image)
        path = min(pictures, default=path)
    image = load_image(path)
    size, camera = tuple(image.size), bake.cameras[0]
    places = [frame.source_index for frame in bake.frames]
    if image.source == "MOVIE":
        numbers, fps = list(range(1, image.frame_duration + 1)), movie_fps(path)
        places = [_place_in_movie(frame, fps) for frame in bake.frames]
    else:
        numbers, image.source = find_sequence(path)[1], "SEQUENCE"
    needed = max(places) + 1
    if not all(size):
        problem = f"Blender cannot read {path}"
    elif len(numbers) < needed:
        problem = f"{path.name} has {len(numbers)} frames, and the splats need {needed}"
    elif abs(size[0] * camera.height / (size[1] * camera.width) - 1) > 0.02 + 1 / camera.height:
        problem = f"{path.name} is {size[0]} x {size[1]}, not the shape of the trained footage"
    else:
        undo_view(image, view_transform)
        return Plate(image, [numbers[place] for place in places], size)
    bpy.data.images.remove(image)
    raise Problem(problem)


def _place_in_movie(frame: Frame, fps: float) -> int:
    """Blender repeats a picture where the movie's rate varies, so its count runs ahead of ours."""
    by_time = frame.source_index if frame.time is None else frame.time * fps
    return frame.source_index if abs(by_time - frame.source_index) < 0.51 else round(by_time)


def show_plate(
    camera: bpy.types.Object,
    root: bpy.types.Object,
    bake: Bake,
    cleaned: Bake | None,
    is_wanted: bool,
) -> None:
    """In the viewport, as the camera's background."""
    data = camera.data
    data.show_background_images = is_wanted
    if plate := baked_pictures(cleaned or bake, cleaned.clean_plate if cleaned else bake.plate):
        background = data.background_images[0] if data.background_images else None
        if background is None:
            background = data.background_images.new()
            background.alpha = 1
            background.scale = 1 / bake.overscan if camera[ROLE] == "overscan camera" else 1
            plate.follow(background.image_user, root, bake)
        background.image = plate.image

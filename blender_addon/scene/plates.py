"""Footage as images that follow a sequence's timing."""

from dataclasses import dataclass
from pathlib import Path

import bpy

from ..errors import Problem
from ..io.bake import Bake, Frame
from ..io.numbered import find_sequence
from ..paths import blend_path
from .clips import movie_fps
from .rig import play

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
        user.id_data.driver_remove(path := user.path_from_id("frame_offset"))
        play(user.id_data, path, root, bake, offsets, smooth=False)


def load_image(path: Path) -> bpy.types.Image:
    try:
        image = bpy.data.images.load(str(path))
    except RuntimeError as error:
        raise Problem(f"Blender cannot read {path}") from error
    image.filepath = blend_path(path)
    return image


def undistorted_plate(bake: Bake) -> Plate | None:
    if bake.plate is None:
        return None
    image = load_image(bake.path(bake.plate))
    size = tuple(image.size)
    image.source = "SEQUENCE"
    return Plate(image, [frame.index for frame in bake.frames], size)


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
        if image.colorspace_settings.name == "sRGB" and view_transform in _UNDOES_VIEW:
            image.colorspace_settings.name = _UNDOES_VIEW[view_transform]
        return Plate(image, [numbers[place] for place in places], size)
    bpy.data.images.remove(image)
    raise Problem(problem)


def _place_in_movie(frame: Frame, fps: float) -> int:
    """Blender repeats a picture where the movie's rate varies, so its count runs ahead of ours."""
    by_time = frame.source_index if frame.time is None else frame.time * fps
    return frame.source_index if abs(by_time - frame.source_index) < 0.51 else round(by_time)

"""A solve from Blender's camera tracker, as the trainer's cameras file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import bpy
from mathutils import Matrix

from ..errors import Problem
from ..paths import absolute
from .camera import BLENDER_TO_OPENCV_AXES


@dataclass(frozen=True)
class Solve:
    lens: dict[str, Any]
    poses: dict[int, list[list[float]]]  # camera to world, by the tracker's frame
    points: list[list[float]]

    def cameras_file(self, marker_frames: Sequence[int]) -> dict[str, Any]:
        """`marker_frames` has the tracker's frame for each of the footage's pictures."""
        shown = {frame: index for index, frame in enumerate(marker_frames)}  # the latest one
        frames = [
            {"source_index": index, "camera_to_world": self.poses[frame]}
            for frame, index in shown.items()
            if frame in self.poses
        ]
        header = {"format": "geodgs-cameras", "version": 1}
        return header | self.lens | {"frames": frames, "points": self.points}


def read_solve(clip: bpy.types.MovieClip, scene: bpy.types.Scene) -> Solve:
    solved = next(item for item in clip.tracking.objects if item.is_camera)
    if not solved.reconstruction.is_valid:
        raise Problem(f"{clip.name} has no camera solve: use Solve Camera Motion first")
    lens, (width, height) = clip.tracking.camera, clip.size
    if not width:
        raise Problem(f"Blender cannot read {absolute(clip.filepath)}")
    to_world, cameras = _solve_to_world(clip, solved, scene), solved.reconstruction.cameras
    # A tripod solve measures no depth: Blender puts all its bundles at one made-up distance.
    travels = any(camera.matrix.translation != cameras[0].matrix.translation for camera in cameras)
    return Solve(
        lens={
            "width": width,
            "height": height,
            "fx": lens.focal_length_pixels,
            "fy": lens.focal_length_pixels * lens.pixel_aspect,
            "cx": lens.principal_point_pixels[0],
            "cy": height - lens.principal_point_pixels[1],
            "distortion": _distortion(lens),
        },
        poses={
            camera.frame: [list(row) for row in to_world @ camera.matrix @ BLENDER_TO_OPENCV_AXES]
            for camera in cameras
        },
        points=[list(to_world @ t.bundle) for t in solved.tracks if t.has_bundle and travels],
    )


def _solve_to_world(
    clip: bpy.types.MovieClip, solved: bpy.types.MovieTrackingObject, scene: bpy.types.Scene
) -> Matrix:
    """Set Floor, Set Origin and Set Scale act on the scene's camera, not on the solve."""
    for constraint in scene.camera.constraints if scene.camera else ():
        if constraint.type != "CAMERA_SOLVER":
            continue
        if (scene.active_clip if constraint.use_active_clip else constraint.clip) == clip:
            frame = scene.frame_current - clip.frame_start + 1
            pose = solved.reconstruction.cameras.matrix_from_frame(frame=frame)
            return scene.camera.matrix_world @ pose.inverted()
    return Matrix.Rotation(math.pi / 2, 4, "X")  # a bare solve has the picture's up along Y


def _distortion(lens: bpy.types.MovieTrackingCamera) -> dict[str, float]:
    model = lens.distortion_model
    if model == "POLYNOMIAL":
        return {"k1": lens.k1, "k2": lens.k2, "k3": lens.k3}
    if model == "BROWN" and not lens.brown_k4:
        radial = {"k1": lens.brown_k1, "k2": lens.brown_k2, "k3": lens.brown_k3}
        # Blender's tangential terms are OpenCV's the other way round, with y pointing up.
        return radial | {"p1": -lens.brown_p2, "p2": lens.brown_p1}
    terms = [name for name in dir(lens) if name.startswith(f"{model.lower()}_")]
    if any(getattr(lens, name) for name in terms):
        raise Problem("Solve with the Polynomial lens model, or with Brown and K4 at zero")
    return {}

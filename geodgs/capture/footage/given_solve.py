"""The cameras of `--cameras`, in place of our own solve."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from geodgs.capture.cameras_file import Cameras
from geodgs.capture.centring import motion_of
from geodgs.capture.footage.clip import Clip, name_spans, spans
from geodgs.capture.solve import Solve
from geodgs.capture.types import CameraMotion, Selection
from geodgs.errors import GeodgsError


def _interpolated(poses: np.ndarray, known_times: list[float], times: list[float]) -> np.ndarray:
    """The ends are held."""
    within = np.clip(times, known_times[0], known_times[-1])
    between = np.tile(np.eye(4), (len(times), 1, 1))
    turns = Slerp(known_times, Rotation.from_matrix(poses[:, :3, :3]))
    between[:, :3, :3] = turns(within).as_matrix()
    for axis in range(3):
        between[:, axis, 3] = np.interp(within, known_times, poses[:, axis, 3])
    return between


def given_solve(
    cameras: Cameras, clip: Clip, indices: range, used: Sequence[int], selection: Selection
) -> Solve:
    """For the source's frames `indices`. The file must cover those that are `used` in training."""
    if abs(cameras.width * clip.size[1] / (cameras.height * clip.size[0]) - 1) > 0.01:
        raise GeodgsError(
            f"{selection.cameras} is for {cameras.width}x{cameras.height} pictures, and the "
            f"upright footage is {clip.size[0]}x{clip.size[1]}"
        )
    given = {frame.source_index: np.array(frame.camera_to_world) for frame in cameras.frames}
    if lacking := [index for index in used if index not in given]:
        raise GeodgsError(
            f"{selection.cameras} has no camera for frames "
            f"{name_spans(spans(lacking, used[1] - used[0]))}: "
            "track them, or leave them out with --frames"
        )
    if skipped := [index for index in indices if index not in given]:
        known = [index for index in indices if index in given]
        between = _interpolated(
            np.array([given[index] for index in known]),
            *([clip.times[index] for index in group] for group in (known, skipped)),
        )
        given.update(zip(skipped, between, strict=True))
    poses = np.array([given[index] for index in indices])
    points = np.array(cameras.points) if cameras.points else None
    motion: CameraMotion
    if selection.camera_motion == "auto":
        motion = motion_of([cameras.lens.pinhole(pose) for pose in poses], points)
    else:
        motion = "posed" if selection.camera_motion == "moving" else selection.camera_motion
    return Solve(motion, cameras.lens, poses, points, is_sequence=True, error=None)

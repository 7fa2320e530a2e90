"""A rig's cameras from its pictures, each with a lens of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from geodgs.capture.floor.plane import find_plane
from geodgs.capture.rig.backgrounds import Background
from geodgs.capture.rig.solve.following import every_pose
from geodgs.capture.rig.solve.views import match_views, solve_size, views_of
from geodgs.capture.rig.types import Angle, Calibration
from geodgs.capture.solve.types import centred_lens
from geodgs.capture.solve.world import placed
from geodgs.geometry.camera import held_up, unit
from geodgs.io.child import run_in_child
from geodgs.io.threads import each_frame
from geodgs.progress import Progress, Reporter

_FEWEST_MOMENTS, _MOST_MOMENTS, _MOMENTS_A_SECOND = 16, 40, 2
_USUAL_TILT = np.radians(4)


def _upright(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The similarity into a world with the floor at z = 0, in which the first camera faces +Y."""
    moved, centred = placed(poses, points)
    assert centred is not None
    eyes, up = moved[:, :3, 3], held_up(poses)
    floor, cost = find_plane(
        centred,
        np.zeros(len(points), bool),
        eyes,
        lambda ups: 2 * np.log1p((1 - ups @ up) / _USUAL_TILT**2),
    )
    up, level = (floor.up, floor.level) if cost < 0 else (up, np.quantile(centred @ up, 0.01))
    ahead = unit(np.cross(up, poses[0, :3, 0]))
    scale = np.linalg.norm(centred[0] - eyes[0]) / np.linalg.norm(points[0] - poses[0, :3, 3])
    axes = np.array([np.cross(ahead, up), ahead, up])
    return np.c_[scale * axes, axes @ (centred[0] - scale * points[0]) - (0, 0, level)]


def solve_rig(
    angles: Sequence[Angle],
    backgrounds: Sequence[Background],
    starts: Sequence[float],
    span: tuple[float, float],
    scratch: Path,
    report: Reporter,
) -> tuple[Mapping[int, Calibration], np.ndarray]:
    """The cameras that could be found over that `span` of their common clock, and points."""
    count = np.clip(_MOMENTS_A_SECOND * (span[1] - span[0]), _FEWEST_MOMENTS, _MOST_MOMENTS)
    moments = np.linspace(*span, int(count))
    groups = each_frame(
        "features",
        len(angles),
        lambda i: views_of(i, angles[i], backgrounds[i], moments - starts[i]),
        report,
    )
    views, sizes = [view for group in groups for view in group], [*map(solve_size, angles)]
    tracks, pairs = match_views(views, report)
    report(Progress("solve", 0, 1))
    with TemporaryDirectory(dir=scratch) as folder:
        given = tracks, [view.camera for view in views], sizes, pairs
        name = "geodgs.capture.solve.structure:reconstruct_rig"
        focals, poses, seen = run_in_child(name, *given, folder=Path(folder))
    if len({views[i].camera for i in poses}) < 2:
        return {}, np.zeros((0, 3))
    points = np.unique(np.concatenate([*seen.values()])[:, 2:], axis=0)
    similarity, found = _upright(np.array([*poses.values()]), points), {}
    for camera, focal in focals.items():
        lens = centred_lens(sizes[camera], focal)
        own = {views[i].frame: (poses[i], seen[i]) for i in poses if views[i].camera == camera}
        if len(own) < 0.75 * len(groups[camera]):
            continue
        path = own[None][0][None] if None in own else every_pose(angles[camera].clip, lens, own)  # type: ignore[arg-type]
        path[:, :3] = similarity @ path
        path[:, :3, :3] /= np.linalg.norm(similarity[0, :3])
        found[camera] = Calibration([lens.resized(*angles[camera].clip.size)], path)
    return found, points @ similarity[:, :3].T + similarity[:, 3]

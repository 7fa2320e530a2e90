"""Where a capture's subject is, and how far its cameras are from it."""

import numpy as np

from geodgs.capture.types import SUBJECT_DISTANCE, CameraMotion, Capture
from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE, Normalisation

_OUTLIER = 3  # times as far out as the other cameras: it has no say in the centre
_PAN_TRAVEL = 1e-3  # of the distance to the scene: under a pixel of parallax
_FIXED_TURN = 1e-4  # radians


def _sample(points: np.ndarray | None) -> np.ndarray:
    points = np.empty((0, 3)) if points is None else points[:: len(points) // 5000 + 1]
    return points[np.isfinite(points).all(1)]


def _reach(points: np.ndarray | None, eye: np.ndarray) -> float:
    """The typical distance from `eye` to the scene; zero if it has no points."""
    distances = np.linalg.norm(_sample(points) - eye, axis=1)
    return float(np.median(distances)) if len(distances) else 0.0


def far_out(eyes: np.ndarray, points: np.ndarray | None, factor: float) -> np.ndarray:
    """Which few of the camera positions are `factor` times as far out as the others and the scene.

    A camera that travels there leaves no such gap.
    """
    centre = np.median(eyes, axis=0)
    distances = np.linalg.norm(eyes - centre, axis=1)
    radii = np.maximum(np.sort(distances), _reach(points, centre))
    is_gap = (radii[1:] > factor * radii[:-1]) & (radii[:-1] > _rounding(centre))
    gaps = [i for i in np.flatnonzero(is_gap) if i + 1 >= 0.8 * len(eyes)]
    return distances > (radii[gaps[0]] if gaps else np.inf)


def _rounding(position: np.ndarray) -> float:
    """How far apart a file may put two copies of one position."""
    return float(np.clip(1e-4 * np.abs(position).max(), 1e-5, 1e-2))


def _depths_seen(points: np.ndarray | None, cameras: list[Camera]) -> np.ndarray | None:
    """For each camera, how far the nearer of the points in the middle of its picture are."""
    points, found = _sample(points), np.full(len(cameras), np.nan)
    for i, camera in enumerate(cameras if len(points) else []):
        pixels, depths = camera.project(points)
        is_central = abs(pixels - camera.principal_point) < (camera.width / 3, camera.height / 3)
        if len(central := depths[is_central.all(1) & (depths > 0)]) >= 5:
            found[i] = np.quantile(central, 0.3)
    return None if np.isnan(found).all() else np.nan_to_num(found, nan=np.nanmedian(found))


def depth_ahead(cameras: list[Camera], points: np.ndarray | None) -> float | None:
    """How far away what the cameras look at is, if points show it."""
    depths = _depths_seen(points, cameras)
    return None if depths is None else float(np.median(depths))


def _rays(cameras: list[Camera]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([c.position for c in cameras]), np.array([c.forward for c in cameras])


def _spread(eyes: np.ndarray) -> float:
    return float(np.linalg.norm(eyes - eyes.mean(0), axis=1).max())


def _where_axes_meet(eyes: np.ndarray, forwards: np.ndarray) -> np.ndarray | None:
    centre = eyes.mean(0)
    across = np.eye(3) - forwards[:, :, None] * forwards[:, None, :]
    pull = np.einsum("nij,nj->i", across, eyes - centre)
    meeting = centre + np.linalg.lstsq(across.sum(0), pull, rcond=1e-3)[0]
    ahead = np.median(np.einsum("ni,ni->n", meeting - eyes, forwards))
    return meeting if ahead >= _spread(eyes) / 4 else None


def motion_of(cameras: list[Camera], points: np.ndarray | None) -> CameraMotion:
    """Of cameras that were given: "pan" or "fixed" if they share one position."""
    eyes, forwards = _rays(cameras)
    spread, reach = _spread(eyes), _reach(points, eyes[0])
    if spread > (_PAN_TRAVEL * reach or _rounding(eyes[0])):
        return "posed"
    # Without points the unit is unknown, and this may be a very small orbit.
    if not reach and spread > 1e-12 * (1 + np.abs(eyes).max()):
        meeting = _where_axes_meet(eyes, forwards)
        if meeting is not None:
            misses = np.linalg.norm(np.cross(meeting - eyes, forwards), axis=1)
            if np.median(misses) < spread / 10:
                return "posed"
    axes = np.array([camera.camera_to_world for camera in cameras])[:, :3, :3]
    return "pan" if np.abs(axes - axes[0]).max() > _FIXED_TURN else "fixed"


def _subject(capture: Capture) -> tuple[np.ndarray, float]:
    cameras = [image.frame.camera for image in capture.train]
    is_outlier = far_out(_rays(cameras)[0], capture.points, _OUTLIER)
    cameras = [cameras[i] for i in np.flatnonzero(~is_outlier)]
    eyes, forwards = _rays(cameras)
    distance = capture.subject_distance
    if distance is None and (depths := _depths_seen(capture.points, cameras)) is not None:
        return (eyes + depths[:, None] * forwards).mean(0), float(np.median(depths))
    if distance is None and motion_of(cameras, None) != "posed":  # in the frames that were chosen
        distance = SUBJECT_DISTANCE
    if distance is not None:
        return eyes[0] + distance * forwards[len(forwards) // 2], distance
    if (origin := _where_axes_meet(eyes, forwards)) is None:
        origin = eyes.mean(0) + CAMERA_DISTANCE * _spread(eyes) * forwards.mean(0)
    return origin, float(np.linalg.norm(eyes - origin, axis=1).mean())


def find_normalisation(capture: Capture) -> Normalisation:
    origin, distance = _subject(capture)
    first, last = capture.time_span
    scale = distance / CAMERA_DISTANCE
    return Normalisation(origin=origin.tolist(), scale=scale, start=first, duration=last - first)

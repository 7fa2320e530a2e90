"""Where a capture's subject is, and how far its cameras are from it."""

import numpy as np

from geodgs.capture.types import Capture
from geodgs.errors import GeodgsError
from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE, Normalisation


def _depths_seen(points: np.ndarray | None, cameras: list[Camera]) -> np.ndarray | None:
    """For each camera, how far the nearer of the points in the middle of its picture are."""
    if points is None:
        return None
    points, depths = points[:: len(points) // 5000 + 1], np.full(len(cameras), np.nan)
    for i, camera in enumerate(cameras):
        pose = camera.world_to_camera
        x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).T
        central = (abs(x) * camera.fx < z * camera.width / 3) & (
            abs(y) * camera.fy < z * camera.height / 3
        )
        if central.sum() >= 5:
            depths[i] = np.quantile(z[central], 0.3)
    return None if np.isnan(depths).all() else np.nan_to_num(depths, nan=np.nanmedian(depths))


def _where_axes_meet(eyes: np.ndarray, forwards: np.ndarray) -> np.ndarray:
    centre = eyes.mean(0)
    spread = np.linalg.norm(eyes - centre, axis=1).max()
    if spread <= 1e-9 * np.abs(centre).max():
        raise GeodgsError("a posed dataset needs pictures from at least two camera positions")
    across = np.eye(3) - forwards[:, :, None] * forwards[:, None, :]
    pull = np.einsum("nij,nj->i", across, eyes - centre)
    meeting = centre + np.linalg.lstsq(across.sum(0), pull, rcond=1e-3)[0]
    if np.median(np.einsum("ni,ni->n", meeting - eyes, forwards)) < spread / 4:  # they do not
        return centre + CAMERA_DISTANCE * spread * forwards.mean(0)
    return meeting


def find_normalisation(capture: Capture) -> Normalisation:
    cameras = [image.frame.camera for image in capture.train]
    eyes = np.array([camera.position for camera in cameras])
    forwards = np.array([camera.forward for camera in cameras])
    if capture.subject_distance is not None:
        origin = eyes[0] + capture.subject_distance * forwards[len(forwards) // 2]
        distance = capture.subject_distance
    elif (depths := _depths_seen(capture.points, cameras)) is not None:
        origin = (eyes + depths[:, None] * forwards).mean(0)
        distance = float(np.median(depths))
    else:
        origin = _where_axes_meet(eyes, forwards)
        distance = np.linalg.norm(eyes - origin, axis=1).mean()
    first, last = capture.frames[0].time, capture.frames[-1].time
    scale = distance / CAMERA_DISTANCE
    return Normalisation(origin=origin.tolist(), scale=scale, start=first, duration=last - first)

"""Score a run from a fixed camera that it never saw, and that has no calibration.

The camera is placed once for the whole clip, so a wrong depth on what moves is not forgiven.
"""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from geodgs import Camera, Run
from geodgs.io.images import list_images
from geodgs.priors.grids import Grid
from geodgs.render.images import over, to_pixels

_SCORED_FRAMES, _PLACING_FRAMES, _SEARCHED_FRAMES = 40, 5, 30


def _draw(run: Run, camera: Camera, time: float) -> tuple[np.ndarray, np.ndarray]:
    """On grey, and its depth, which is NaN where the picture is not solid."""
    drawn = run.render(camera, time, "viewer", depth=True)
    depth = drawn.depth[0].where(drawn.alpha[0] > 0.9, np.nan)
    return to_pixels(over(drawn.rgba.clamp(0, 1), 0.5)), depth.cpu().numpy()


def _grey(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)


def _fitted(start: Camera, pairs: list[np.ndarray], slack: float) -> Camera:
    """To rows of a world point and its place in the picture: the pose and the focal length."""
    rows = np.concatenate(pairs)
    rows = rows[np.isfinite(rows).all(1)]

    def changed(change: np.ndarray) -> Camera:
        pose, zoom = np.array(start.camera_to_world), np.exp(change[6])
        pose[:3, :3] = Rotation.from_rotvec(change[:3]).as_matrix() @ pose[:3, :3]
        pose[:3, 3] += change[3:6]
        return start.replace(camera_to_world=pose, fx=zoom * start.fx, fy=zoom * start.fy)

    def misses(change: np.ndarray) -> np.ndarray:
        return (changed(change).project(rows[:, :3])[0] - rows[:, 3:]).ravel()

    return changed(least_squares(misses, np.zeros(7), loss="cauchy", f_scale=slack).x)


def _by_features(run: Run, pictures: Mapping[float, np.ndarray]) -> Camera:
    sift, pairs = cv2.SIFT.create(3000, contrastThreshold=0.02), []
    wanted = [sift.detectAndCompute(_grey(each), None) for each in pictures.values()]
    for frame in run.frames[:: len(run.frames) // _SEARCHED_FRAMES + 1]:
        rgb, depth = _draw(run, frame.camera, frame.time)
        own_keys, own = sift.detectAndCompute(_grey(rgb), None)
        for keys, described in wanted:
            for best, second in cv2.BFMatcher().knnMatch(described, own, 2):
                if best.distance < 0.75 * second.distance:
                    xy = np.array([own_keys[best.trainIdx].pt, keys[best.queryIdx].pt]) + 0.5
                    point = frame.camera.unproject(xy[:1], Grid(depth).at(xy[:1]))
                    pairs += [np.c_[point, xy[1:]]] * int(np.isfinite(point).all())
    rows, (height, width) = np.concatenate(pairs), next(iter(pictures.values())).shape[:2]
    like = run.frames[0].camera.replace(width=width, height=height, cx=width / 2, cy=height / 2)
    lens = np.array([[like.fx, 0, like.cx], [0, like.fy, like.cy], [0, 0, 1]])
    _, turn, shift, kept = cv2.solvePnPRansac(
        rows[:, :3].copy(), rows[:, 3:].copy(), lens, np.zeros(4), iterationsCount=5000
    )
    pose = np.linalg.inv(np.r_[np.c_[cv2.Rodrigues(turn)[0], shift], [[0, 0, 0, 1]]])
    return _fitted(like.replace(camera_to_world=pose), [rows[kept.ravel().astype(int)]], 3)


def _placed(run: Run, pictures: Mapping[float, np.ndarray]) -> Camera:
    camera = _by_features(run, pictures)
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    xy = np.mgrid[4.5 : camera.width : 8, 4.5 : camera.height : 8].reshape(2, -1).T
    for slack in 4, 3, 2, 1.5:
        pairs = []
        for time, picture in pictures.items():
            rgb, depth = _draw(run, camera, time)
            shifts = Grid(flow.calc(_grey(rgb), _grey(picture), None)).at(xy)  # type: ignore[call-overload]
            pairs.append(np.c_[camera.unproject(xy, Grid(depth).at(xy)), xy + shifts])
        camera = _fitted(camera, pairs, slack)
    return camera


def score(run: Run, folder: Path) -> tuple[float, np.ndarray]:
    """Mean PSNR on pictures that are named by source frame, and three of them beside the truth."""
    times = {frame.source_index: frame.time for frame in run.frames}
    paths = [path for path in list_images(folder) if int(path.stem) in times]
    pictures = {
        times[int(path.stem)]: np.array(Image.open(path).convert("RGB"))
        for path in paths[:: max(len(paths) // _SCORED_FRAMES, 1)]
    }
    camera = _placed(run, dict([*pictures.items()][:: max(len(pictures) // _PLACING_FRAMES, 1)]))
    pairs = [(_draw(run, camera, time)[0], truth) for time, truth in pictures.items()]
    shown = [picture for i in (1, 3, 5) for picture in pairs[i * len(pairs) // 6]]
    return float(np.mean([cv2.PSNR(*pair) for pair in pairs])), np.hstack(shown)

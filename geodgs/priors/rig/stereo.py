"""The background's depth in each plate, by matching it with its neighbours, and their exposures."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.io.cache import Arrays
from geodgs.io.images import fit_within
from geodgs.io.threads import each_frame
from geodgs.priors.grids import Grid, resized
from geodgs.priors.rig.surfaces import fit_surface
from geodgs.priors.rig.views import Plate
from geodgs.progress import Progress, Reporter

_NEAREST, _FARTHEST = 0.4 * CAMERA_DISTANCE, 100.0
_NEIGHBOURS, _WITNESSES = 7, 3  # the best few count, since the others may not see the place
# The long side, and the steps to each side of the last surface. The first pass tries all depths.
_PASSES = (160, 0), (320, 6), (480, 4)
_MOST_STEPS = 96
_CELLS = 48  # of the fitted surface, along the long side
_WINDOW = (7, 7)
_NOISE = 0.6  # levels squared
_SAME_SURFACE, _IN_FRONT = 0.005, 0.88  # in inverse depth, and a share of the depth
_PUSHES = np.array([1, 1.15, 1.3, 1.5, 1.8, 2.2, 3, 5])
_UNSEEN = 0.2  # stands for the correlation with a view that does not show the place
_MATCH = 0.35  # correlation


@dataclass(frozen=True)
class _View:
    camera: Camera
    detail: np.ndarray

    @classmethod
    def of(cls, plate: Plate, side: int) -> "_View":
        size = fit_within((plate.camera.width, plate.camera.height), side)
        grey = resized(cv2.cvtColor(plate.rgba, cv2.COLOR_RGBA2GRAY).astype(np.float32), size)
        is_clear = (resized(plate.hidden, size) == 0) & (resized(plate.rgba[..., 3], size) > 250)
        detail = (grey - cv2.GaussianBlur(grey, (0, 0), 2)) * is_clear
        # Or one lamp's edge would decide a whole window.
        return cls(plate.camera.resized(*size), detail / np.sqrt(1 + np.abs(detail) / 4))


def _neighbours(plates: Sequence[Plate], index: int) -> list[int]:
    """Those that see much of what this one does, from a direction that is like its own."""
    own = plates[index].camera
    xy = own.resized(8, 6).pixel_centres().reshape(-1, 2) * (own.width / 8, own.height / 6)
    points = np.concatenate([own.unproject(xy, np.full(48, k * CAMERA_DISTANCE)) for k in (1, 2)])
    rays, scores = own.bearings(np.tile(xy, (2, 1))), []
    for other in (plate.camera for plate in plates):
        pixels, depths = other.project(points)
        angles = np.degrees(np.arccos((rays * other.bearings(pixels)).sum(1).clip(-1, 1)))
        worth = np.minimum(angles / 4, 1) ** 2 * np.exp(-((angles / 35) ** 2))
        scores.append((worth * other.sees(pixels, depths)).mean())
    return [i for i in np.argsort(scores)[::-1][:_NEIGHBOURS].tolist() if scores[i] > 1e-3]


def _correlations(own: _View, other: _View, base: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(offsets, height, width), at the inverse depths `base` plus each offset."""
    camera, (height, width) = other.camera, own.detail.shape
    lens = np.array([[camera.fx, 0, camera.cx - 0.5], [0, camera.fy, camera.cy - 0.5], [0, 0, 1]])
    move = (lens @ (camera.world_to_camera @ own.camera.camera_to_world)[:3]).astype(np.float32)
    rays = own.camera.rays(own.camera.pixel_centres()).astype(np.float32)
    start = (move[:, :3] @ rays.reshape(-1, 3).T).reshape(3, height, width)
    start += (shift := move[:, 3, None, None]) * base
    energy, scores = cv2.blur(own.detail**2, _WINDOW) + _NOISE, []
    for offset in offsets.astype(np.float32):
        x, y, z = start + shift * offset
        z = np.maximum(z, 1e-4)
        seen = cv2.remap(other.detail, x / z, y / z, cv2.INTER_LINEAR)
        spread = cv2.sqrt(energy * (cv2.blur(seen * seen, _WINDOW) + _NOISE))
        scores.append(np.where(seen, cv2.blur(seen * own.detail, _WINDOW) / spread, _UNSEEN))
    return np.array(scores)


def _step(own: Camera, others: Sequence[Camera]) -> float:
    """The change of inverse depth that moves a match by about a pixel."""
    lengths = [np.linalg.norm(other.position - own.position) for other in others]
    return 1 / (own.fx * max(float(np.median(lengths or [1.0])), 0.05))


def _sweep(
    own: _View, others: Sequence[_View], base: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's best inverse depth, and how sure that is."""
    best = np.zeros(
        (max(min(_WITNESSES, len(others) - 1), 1), len(offsets), *base.shape), np.float32
    )
    for other in others:
        scores = _correlations(own, other, base, offsets)
        for rank in best:
            rank[:], scores = np.maximum(rank, scores), np.minimum(rank, scores)
    scores = np.array([cv2.GaussianBlur(plane, (0, 0), 1.5) for plane in best.mean(0)])
    top = scores.argmax(0)
    inner = top.clip(1, len(offsets) - 2)
    before, peak, after = (np.take_along_axis(scores, inner[None] + k, 0)[0] for k in (-1, 0, 1))
    share = (0.5 * (after - before) / np.maximum(2 * peak - before - after, 1e-6)).clip(-1, 1)
    sure = np.minimum(peak - _MATCH, 2 * (peak - scores.mean(0))).clip(min=0) * (top == inner)
    return base + offsets[inner] + share * (offsets[1] - offsets[0]), sure


def _confirmed(
    own: Camera, inverse: np.ndarray, others: Sequence[tuple[Camera, np.ndarray]], slack: float
) -> np.ndarray:
    """How many of the other maps have a surface at each pixel's point."""
    xy, count = own.pixel_centres().reshape(-1, 2), np.zeros(inverse.size)
    points = own.unproject(xy, 1 / inverse.ravel().clip(min=1 / _FARTHEST))
    for camera, theirs in others:
        pixels, depths = camera.project(points)
        agrees = np.abs(Grid(theirs).at(pixels) * depths - 1) < slack * depths
        count += agrees & camera.sees(pixels, depths)
    return count.reshape(inverse.shape)


def _agreed(plates: Sequence[Plate], maps: Sequence[np.ndarray]) -> list[np.ndarray]:
    """In each view, the median of all views' surfaces. One that sees a blank floor from above
    knows it better than one that looks along it."""
    cameras = [p.camera.resized(*m.shape[::-1]) for p, m in zip(plates, maps, strict=True)]
    pairs, agreed = list(zip(cameras, maps, strict=True)), []
    points = np.concatenate(
        [c.unproject(c.pixel_centres(), 1 / m).reshape(-1, 3) for c, m in pairs]
    )
    for camera, own in pairs:
        xy, depths = camera.project(points)
        xy, depths = (rows[camera.sees(xy, depths)] for rows in (xy, depths))
        cells = xy.astype(int) @ [1, camera.width]  # each holds its own view's point, at least
        counts = np.bincount(cells, minlength=own.size)
        ranked = depths[np.lexsort((depths, cells))]
        agreed.append(
            (1 / ranked[np.cumsum(counts) - counts + (counts - 1) // 2]).reshape(own.shape)
        )
    return agreed


def _pushed_back(plates: Sequence[Plate], maps: Sequence[np.ndarray]) -> list[np.ndarray]:
    """No surface stays in space that more views see through than confirm it."""
    pairs = [(p.camera.resized(*m.shape[::-1]), m) for p, m in zip(plates, maps, strict=True)]
    votes = [_confirmed(*pair, pairs, _SAME_SURFACE) - 1 for pair in pairs]
    # Only what is confirmed shows that the space before it is empty.
    clear = [
        Grid(cv2.erode((own > 0) * _IN_FRONT / inverse, np.ones((2, 2))))
        for own, inverse in zip(votes, maps, strict=True)
    ]
    pushed = []
    for (camera, inverse), own in zip(pairs, votes, strict=True):
        tried = _PUSHES[:, None] / inverse.ravel()
        points = camera.unproject(camera.pixel_centres().reshape(-1, 2), tried).reshape(-1, 3)
        against = np.zeros(len(points))
        for (other, _), limit in zip(pairs, clear, strict=True):
            xy, depths = other.project(points)
            against += other.sees(xy, depths) & (depths < limit.at(xy))
        is_free = against.reshape(tried.shape) <= own.ravel() * (_PUSHES[:, None] == 1)
        pushed.append(np.float32(inverse / _PUSHES[is_free.argmax(0)].reshape(inverse.shape)))
    return pushed  # type: ignore[return-value]


def _pass(
    plates: Sequence[Plate], last: Sequence[np.ndarray], side: int, reach: int, report: Reporter
) -> list[np.ndarray]:
    views = [_View.of(plate, side) for plate in plates]
    near = [_neighbours(plates, i) for i in range(len(plates))]
    steps = [_step(v.camera, [views[j].camera for j in near[i]]) for i, v in enumerate(views)]

    def measure(i: int) -> tuple[np.ndarray, np.ndarray]:
        if reach:
            base, offsets = (
                resized(last[i], views[i].detail.shape[::-1]),
                steps[i] * np.arange(-reach, reach + 1),
            )
        else:
            count = int(np.clip(1 / (_NEAREST * steps[i]), 16, _MOST_STEPS))
            base, offsets = 0 * views[i].detail, np.linspace(-1 / count, 1, count) / _NEAREST
        return _sweep(views[i], [views[j] for j in near[i]], base, offsets)

    found = each_frame("stereo", len(views), measure, report)

    agreed = _agreed(plates, last) if reach else []

    def fit(i: int) -> np.ndarray:
        (inverse, sure), camera = found[i], views[i].camera
        others = [(views[j].camera, found[j][0]) for j in near[i]]
        sure = sure * np.minimum(_confirmed(camera, inverse, others, steps[i]) / 2, 1) ** 2
        cells = tuple(max(n, 3) for n in fit_within((camera.width, camera.height), _CELLS))
        weights = resized(sure.astype(np.float32), cells)
        values = resized((sure * inverse).astype(np.float32), cells) / (weights + 1e-12)
        # Where nothing matches, the views' last surfaces count, or else a wall behind the subject.
        before = agreed[i] if reach else np.full_like(values, 0.5 / CAMERA_DISTANCE)
        values = np.where(weights > 1e-3, values, before)
        weights = 10 * weights + (0.02 if reach else 1e-6)
        return fit_surface(values, weights, steps[i]).clip(1 / _FARTHEST, 2 / _NEAREST)

    return _pushed_back(plates, each_frame("stereo", len(views), fit, lambda _: None))


def depth_grid(camera: Camera, inverse: np.ndarray) -> Grid:
    return Grid(1 / inverse, step=np.divide((camera.width, camera.height), inverse.shape[::-1]))


def _log_gains(plates: Sequence[Plate], maps: Sequence[np.ndarray]) -> np.ndarray:
    """(cameras, 3): how bright each shows the same surfaces, against the median camera."""
    count = plates[-1].owner + 1
    rows, ratios = [1e-3 * np.eye(count)], [np.zeros((count, 3))]
    cameras = [
        p.camera.resized(*inverse.shape[::-1]) for p, inverse in zip(plates, maps, strict=True)
    ]
    colours = [
        resized(
            np.where(p.hidden[..., None], np.nan, p.rgba[..., :3]).astype(np.float32), m.shape[::-1]
        )
        for p, m in zip(plates, maps, strict=True)
    ]
    for i, own in enumerate(cameras):
        points = own.unproject(own.pixel_centres().reshape(-1, 2), 1 / maps[i].ravel())
        for j, other in enumerate(cameras):
            xy, depths = other.project(points)
            pair = np.array([colours[i].reshape(-1, 3), Grid(colours[j]).at(xy)])
            is_shared = other.sees(xy, depths) & (np.abs(Grid(maps[j]).at(xy) * depths - 1) < 0.1)
            if (is_shared := is_shared & ((pair > 12) & (pair < 240)).all((0, 2))).sum() > 20:
                weight, unit = np.sqrt(is_shared.mean()), np.eye(count)
                rows.append(weight * (unit[[plates[i].owner]] - unit[[plates[j].owner]]))
                ratios.append(weight * np.median(np.log(np.divide(*pair[:, is_shared])), 0)[None])
    logs = np.linalg.lstsq(np.vstack(rows), np.vstack(ratios))[0]
    return logs - np.median(logs, axis=0)


def match_plates(plates: Sequence[Plate], report: Reporter) -> Arrays:
    """The "log_gains", and under each plate's number its inverse depths."""
    maps: list[np.ndarray] = []
    for done, (side, reach) in enumerate(_PASSES):

        def tell(progress: Progress, before: int = done * len(plates)) -> None:
            report(Progress("stereo", before + progress.step, len(_PASSES) * len(plates)))

        maps = _pass(plates, maps, side, reach, tell)
    return {str(i): inverse for i, inverse in enumerate(maps)} | {
        "log_gains": _log_gains(plates, maps)
    }

"""Bundle adjustment: Levenberg-Marquardt on robust reprojection errors and a smooth path."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.transform import Rotation

from geodgs.capture.solve.bundle import POINT_FIELDS, Bundle
from geodgs.capture.solve.types import USUAL_FOCAL, Tracks
from geodgs.geometry.camera import unit

# Priors are weighed in pixels, like one observation, and count for less where tracks are exact.
_ACCELERATION_WEIGHT = 4.0  # on the shift that the camera's acceleration gives a near point
_SHORT_PATH_PX = 100  # a path that shifts near points less is poorly measured, and smoothed more
_ZOOM_WEIGHT = 1.0  # on the shift that a change of zoom gives the picture's edge
_SUDDEN_PX = 8.0  # beyond this, a weighted acceleration or zoom is taken to be real
_DEPTH_WEIGHT = 0.1  # on inverse depth, as a share of the usual one
_LENS_WEIGHTS = np.array([10.0, 8.0])  # on log focal and k1, which a slight move does not measure
_FOCAL_RANGE = 0.25, 12  # times the long side
_CONVERGED = 2e-3  # share of the cost
_WINDOW = 240  # frames adjusted together, which bounds time and memory on a long clip
_CHUNK = 160  # points eliminated together
_TURN, _MOVE, _ZOOM = [0, 1, 2], [3, 4, 5], [6]


def _tangents(directions: np.ndarray) -> np.ndarray:
    """(N, 3, 2): two columns of the reflection that takes each direction to the z axis."""
    normal = directions.copy()
    normal[:, 2] += np.copysign(1, normal[:, 2])
    return np.eye(3, 2) - normal[..., None] * (normal[:, :2] / np.abs(normal[:, 2:]))[:, None]


def robust_cost(residuals: np.ndarray, point: np.ndarray, scale: float) -> tuple[float, np.ndarray]:
    """A Cauchy loss on each observation and again on its track, and the weights that it implies.

    A point that moves is wrong in every frame, even in those where it happens to fit.
    """
    squares = np.einsum("ni,ni->n", residuals, residuals) / (2 * scale) ** 2
    counts = np.bincount(point)
    means = 4 * np.bincount(point, np.log1p(squares)) / np.maximum(counts, 1)
    return scale**2 * float(counts @ np.log1p(means)), 1 / ((1 + means[point]) * (1 + squares))


def noise_scale(bundle: Bundle, seen: Tracks) -> float:
    """The tightest scale for the loss that this fit allows. A slow subject hides in a wider one."""
    return float(np.clip(2.5 * np.median(bundle.errors(seen)), 0.25, 1.5))


def misfit(bundle: Bundle, seen: Tracks, scale: float = 1.0) -> float:
    """One figure to compare fits by: about the root mean square error of what stands still."""
    cost = robust_cost(bundle.residuals(seen), seen.track, scale)[0] / max(len(seen.track), 1)
    return scale * float(np.sqrt(np.expm1(cost / scale**2)))


@dataclass(frozen=True)
class _Smoothness:
    """A robust prior that differences of some of the cameras' parameters are small."""

    differences: np.ndarray  # (rows, frames) in pixels
    columns: list[int]
    sudden: float = _SUDDEN_PX

    def cost(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        squares = ((self.differences @ parameters[:, self.columns]) ** 2).sum(1) / self.sudden**2
        return self.sudden**2 * float(np.log1p(squares).sum()), 1 / (1 + squares)


class _Problem:
    def __init__(
        self, bundle: Bundle, seen: Tracks, free: np.ndarray, scale: float, points: bool, lens: bool
    ) -> None:
        self.seen, self.free, self.scale, self.moves_points = seen, free, scale, points
        self.noise = min(scale, 1)
        self.frames = np.union1d(seen.frame, free)
        first, self.point = np.unique(seen.track, return_index=True)[1], seen.track
        self.by_point = sparse.csr_array(
            (np.ones(len(seen.xy)), (self.point, np.arange(len(seen.xy))))
        )
        self.columns = _TURN + _MOVE * bundle.travels + _ZOOM * bundle.zooms
        self.lens_count = lens * (1 + bundle.distorts)
        self.lens_weights = self.noise * _LENS_WEIGHTS[: self.lens_count]
        self.spans = np.c_[seen.frame.searchsorted(free), seen.frame.searchsorted(free + 1)]
        self.is_free = np.isin(self.frames, free)

        # Far points have an inverse depth near zero, so the near ones stand for a frame.
        nearness = np.split(bundle.nearness(seen), np.searchsorted(seen.frame, self.frames[1:]))
        near = np.array([np.sort(n)[3 * len(n) // 4] if len(n) else 0 for n in nearness])
        near = np.maximum(near, 0.1 * near.mean() + 1e-9)
        self.usual_depths = near[np.searchsorted(self.frames, seen.frame[first])]
        self.priors = self._priors(bundle, near)

        rows = np.flatnonzero(np.isin(seen.frame, free))
        chunk = np.argsort(np.argsort(first, kind="stable"))[self.point[rows]] // _CHUNK
        self.chunks = []
        for number in np.unique(chunk) if points else ():
            own = rows[chunk == number]
            slots, slot = np.unique(np.searchsorted(free, seen.frame[own]), return_inverse=True)
            self.chunks.append((own, slots, slot, *np.unique(self.point[own], return_inverse=True)))

    def _priors(self, bundle: Bundle, near: np.ndarray) -> list[_Smoothness]:
        if bundle.times is None or len(self.frames) < 3:
            return []
        steps = np.diff(bundle.times[self.frames])[:, None]
        speeds = np.diff(np.eye(len(self.frames)), axis=0) / steps
        accelerations = np.diff(speeds, axis=0) / np.sqrt((steps[1:] + steps[:-1]) / 2)
        weight = self.noise
        if not self.moves_points:  # smoothing can no longer bend the scene
            extent = (
                np.ptp(bundle.positions[self.frames], axis=0).max() * bundle.focal * near.mean()
            )
            weight = np.clip(_SHORT_PATH_PX / (extent + 1e-9), self.noise, 3)
        shift = _ACCELERATION_WEIGHT * weight * bundle.focal * near[1:-1, None]
        path = _Smoothness(shift * accelerations, _MOVE, _SUDDEN_PX * max(weight, 1))
        zoom = _Smoothness(_ZOOM_WEIGHT * max(bundle.size) / 2 * speeds * np.sqrt(steps), _ZOOM)
        return [path] * bundle.travels + [zoom] * bundle.zooms

    def _parameters(self, bundle: Bundle) -> np.ndarray:
        frames = self.frames
        return np.c_[np.zeros((len(frames), 3)), bundle.positions[frames], bundle.log_zooms[frames]]

    def _lens_offsets(self, bundle: Bundle) -> np.ndarray:
        offsets = np.array([np.log(bundle.focal / (USUAL_FOCAL * max(bundle.size))), bundle.k1])
        return self.lens_weights * offsets[: self.lens_count]

    def _depth_offsets(self, bundle: Bundle) -> np.ndarray:
        return _DEPTH_WEIGHT * (bundle.inverse_depths / self.usual_depths - 1)

    def cost(self, bundle: Bundle) -> float:
        cost = robust_cost(bundle.residuals(self.seen), self.point, self.scale)[0]
        cost += sum(prior.cost(self._parameters(bundle))[0] for prior in self.priors)
        cost += np.log1p(self._depth_offsets(bundle) ** 2).sum()
        return cost + (self._lens_offsets(bundle) ** 2).sum()

    def _slopes(self, bundle: Bundle, cameras: bool) -> tuple[np.ndarray, np.ndarray]:
        """Weighted Jacobians, by the cameras and lens if asked for, and by the points.

        The residual is the last column of the first, so one product gives the gradient too.
        """
        seen, local = self.seen, bundle.in_camera(self.seen)
        residuals = bundle.projected(seen, local) - seen.xy
        root = np.sqrt(robust_cost(residuals, self.point, self.scale)[1])[:, None]
        plane, focal = local[:, :2] / local[:, 2:], bundle.focals(seen) * root
        radius2 = np.einsum("ni,ni->n", plane, plane)[:, None]
        gain = 1 + bundle.k1 * radius2
        by_local = np.empty((len(local), 2, 3))
        by_local[..., :2] = 2 * bundle.k1 * plane[:, None] * plane[..., None]
        by_local[:, [0, 1], [0, 1]] += gain
        by_local[..., 2] = -(gain + 2 * bundle.k1 * radius2) * plane
        by_local *= (focal / local[:, 2:])[..., None]
        by_bearing = by_local @ np.ascontiguousarray(bundle.rotations.mT).take(seen.frame, 0)
        blocks = []
        if cameras:
            by_zoom = (focal * gain * plane)[..., None]
            blocks += [np.cross(by_local, local[:, None])]
            blocks += [-bundle.inverse_depths[seen.track, None, None] * by_bearing] * bundle.travels
            blocks += [by_zoom] * bundle.zooms
            blocks += [by_zoom, (focal * radius2 * plane)[..., None]][: self.lens_count]
        tangents = _tangents(bundle.directions).take(self.point, 0)
        by_point = by_bearing @ np.concatenate([tangents, bundle.baselines(seen)[..., None]], 2)
        return np.concatenate([*blocks, (root * residuals)[..., None]], 2), by_point

    def _point_system(
        self, bundle: Bundle, slopes: np.ndarray, by_point: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each point, its normal matrix and its products with `slopes`."""
        products = np.ascontiguousarray(by_point.mT) @ np.concatenate([by_point, slopes], 2)
        totals = (self.by_point @ products.reshape(len(products), -1)).reshape(
            -1, *products.shape[1:]
        )
        offsets = self._depth_offsets(bundle)
        slope, weight = _DEPTH_WEIGHT / self.usual_depths, 1 / (1 + offsets**2)
        totals[:, 2, 2] += weight * slope**2
        totals[:, 2, -1] += weight * slope * offsets
        return totals[..., :3] * (1 + 1e-8 * np.eye(3)) + 1e-9 * np.eye(3), totals[..., 3:]

    def _move_points(self, bundle: Bundle, normal: np.ndarray, gradient: np.ndarray) -> None:
        change = -np.linalg.solve(normal, gradient)
        # Nothing lies beyond infinity: such a point stops there, and its direction makes up for it.
        excess = np.minimum(bundle.inverse_depths[:, None, None] + change[:, 2:], 0)
        change[:, :2] += excess * np.linalg.solve(normal[:, :2, :2], normal[:, :2, 2:])
        directions = bundle.directions
        turned = directions + (_tangents(directions) @ change[:, :2])[..., 0]
        inverse_depths = np.maximum(bundle.inverse_depths + change[:, 2, 0], 0)
        bundle.directions = unit(turned)
        bundle.inverse_depths = inverse_depths / np.linalg.norm(turned, axis=1)

    def fit_points(self, bundle: Bundle) -> None:
        self._move_points(bundle, *self._point_system(bundle, *self._slopes(bundle, False)))

    def linearise(self, bundle: Bundle) -> None:
        slopes, by_point = self._slopes(bundle, True)
        self._add_cameras(bundle, slopes)
        if self.moves_points:
            self._eliminate_points(bundle, slopes, by_point)

    def _add_cameras(self, bundle: Bundle, slopes: np.ndarray) -> None:
        width, shared = len(self.columns), self.lens_count + 1
        self.normal = normal = np.zeros((width * len(self.free) + shared,) * 2)
        flat = slopes.reshape(-1, slopes.shape[2])
        for slot, (start, stop) in enumerate(2 * self.spans):
            own, block = (
                slice(width * slot, width * (slot + 1)),
                flat[start:stop].T @ flat[start:stop],
            )
            normal[own, own], normal[own, -shared:] = block[:width, :width], block[:width, width:]
        normal[-shared:, -shared:] = flat[:, width:].T @ flat[:, width:]
        parameters = self._parameters(bundle)
        for prior in self.priors:
            weighted = prior.differences[:, self.is_free].T * prior.cost(parameters)[1]
            for column in prior.columns:
                own = slice(self.columns.index(column), -shared, width)
                normal[own, own] += weighted @ prior.differences[:, self.is_free]
                normal[own, -1] += weighted @ (prior.differences @ parameters[:, column])
        lens, weights = np.arange(-shared, -1), self.lens_weights
        normal[lens, lens] += weights**2
        normal[lens, -1] += weights * self._lens_offsets(bundle)
        self.stiffness = normal.diagonal().copy()

    def _eliminate_points(self, bundle: Bundle, slopes: np.ndarray, by_point: np.ndarray) -> None:
        """The Schur complement, which leaves a small dense system for the cameras."""
        width, shared, normal = len(self.columns), self.lens_count + 1, self.normal
        point_normal, common = self._point_system(bundle, slopes[..., width:], by_point)
        point_normal[bundle.inverse_depths <= 0, 2, 2] *= 1e9  # held at infinity
        whiten = np.linalg.inv(np.linalg.cholesky(point_normal))
        common = whiten @ common
        coupling = (
            whiten.take(self.point, 0) @ np.ascontiguousarray(by_point.mT) @ slopes[..., :width]
        )
        normal[-shared:, -shared:] -= common.reshape(-1, shared).T @ common.reshape(-1, shared)
        for rows, slots, slot, points, point in self.chunks:
            dense = np.zeros((len(points), 3, len(slots), width))
            dense[point, :, slot] = coupling[rows]
            block = dense.reshape(3 * len(points), -1)
            own = (width * slots[:, None] + np.arange(width)).ravel()
            normal[np.ix_(own, own)] -= block.T @ block
            normal[own, -shared:] -= block.T @ common[points].reshape(-1, shared)
        if bundle.travels and len(self.frames) <= len(self.free) + 1:
            # Only one camera is held, so the path could shrink to please the prior on it.
            growth = np.zeros((len(self.free), width))
            growth[:, _MOVE] = bundle.positions[self.free] - bundle.positions[self.frames[0]]
            growth = unit(growth.ravel())
            normal[:-shared, :-shared] += self.stiffness[:-shared].max() * np.outer(growth, growth)

    def stepped(self, bundle: Bundle, damping: float) -> Bundle:
        width = len(self.columns)
        normal = self.normal + np.diag(damping * self.stiffness + 1e-6)
        step = -cho_solve(cho_factor(normal[:-1, :-1], check_finite=False), normal[:-1, -1])
        moved, count = bundle.copy(), width * len(self.free)
        cameras, lens = np.zeros((len(self.free), 7)), np.r_[step[count:], 0, 0]
        cameras[:, self.columns] = step[:count].reshape(-1, width)
        moved.rotations[self.free] @= Rotation.from_rotvec(cameras[:, _TURN]).as_matrix()
        moved.positions[self.free] += cameras[:, _MOVE]
        moved.log_zooms[self.free] += cameras[:, _ZOOM[0]].clip(-1, 1)
        limits = np.multiply(_FOCAL_RANGE, max(bundle.size))
        # Angles go with one over the focal length, so a step in that stays true for longest.
        moved.focal = float(np.clip(bundle.focal / (1 - lens[0].clip(-1, 0.7)), *limits))
        moved.k1 = float(np.clip(bundle.k1 + lens[1], -0.4, 0.4))
        # Fitting the points afresh follows the curved valleys in which a linear update stalls.
        for _ in range(self.moves_points * (2 if self.lens_count else 1)):
            self.fit_points(moved)
        return moved


def _minimise(problem: _Problem, bundle: Bundle, iterations: int) -> Bundle:
    if problem.moves_points:
        problem.fit_points(bundle)
    cost, damping = problem.cost(bundle), 1e-6
    still_cost = len(problem.point) * problem.scale**2 / 4  # what moves adds much, and for good
    for _ in range(iterations):
        problem.linearise(bundle)
        while True:
            with suppress(np.linalg.LinAlgError):  # too little damping for what nothing measures
                moved = problem.stepped(bundle, damping)
                if (gain := cost - problem.cost(moved)) > -_CONVERGED * cost:
                    break
            if (damping := 20 * damping) > 10:
                return bundle
        bundle, cost, damping = moved, cost - gain, max(damping / 10, 1e-9)
        if gain < _CONVERGED * min(cost, still_cost):
            break
    return bundle


def adjust(
    bundle: Bundle,
    seen: Tracks,
    free: np.ndarray,
    scale: float,
    iterations: int,
    *,
    points: bool = True,
    lens: bool = False,
) -> Bundle:
    """Fits the cameras of the frames `free`, and the points and the lens if told to.

    Errors well over `scale` pixels count for little.
    """
    if len(free) > _WINDOW:
        for start in range(0, len(free) - _WINDOW // 4, 3 * _WINDOW // 4):
            window = free[start : start + _WINDOW]
            near = seen[(seen.frame > window[0] - _WINDOW) & (seen.frame < window[-1] + _WINDOW)]
            options = {"points": points, "lens": lens and not start}
            bundle = adjust(bundle, near, window, scale, iterations, **options)
        return bundle
    if not len(seen.frame):
        return bundle
    ids, point = np.unique(seen.track, return_inverse=True)
    part, seen = bundle.with_points(bundle, ids), Tracks(seen.frame, point, seen.xy)
    part = _minimise(_Problem(part, seen, free, scale, points, lens), part, iterations)
    bundle = part.with_points(bundle)
    for name in POINT_FIELDS:
        getattr(bundle, name)[ids] = getattr(part, name)
    return bundle

"""A cohort for each frame: seeds from its pixels, and their nodes' knots from the flow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from geodgs.geometry.camera import Camera
from geodgs.io.cache import Arrays
from geodgs.io.threads import each_frame
from geodgs.model.cohorts import GRID_REACH
from geodgs.priors.grids import Grid, box_around, inset
from geodgs.priors.layers import Layer
from geodgs.priors.tracks import Tracks, follow
from geodgs.progress import Reporter
from geodgs.train.config import TrainConfig
from geodgs.train.footage import seeds

PHASE_STEP = 0.382  # the golden section: each cohort's seeds fall between the last few's
_DEPTH_CHANGE = 1.08  # in a frame, at most: a track that slips off an edge must not fly away
_DEPTH_VOXELS = 0.3  # voxels are longer in depth, since a picture shows one surface
_SEEDS_TO_A_NODE = 5
_SUBJECT_SHARE = (
    0.4  # of `coarse_pixels`: a larger subject's Gaussians grow as the root of its area
)
_MOST_OTHERS = 80_000  # alive at a time, or a large and blurred clip would fill the memory


def cohort_share(frame: int, count: int, reach: int) -> float:
    """Of the Gaussians that should be alive at one of `count` frames."""
    return min((2 if frame in (0, count - 1) else 1) / (1.1 * reach), 1)


def cohort_of(
    config: TrainConfig,
    frame: int,
    table: np.ndarray,
    paths: np.ndarray,
    places: np.ndarray,
    pixel_size: np.ndarray,
    voxel_size: np.ndarray,
    life_middle: np.ndarray | float = 0,
) -> Arrays:
    """Seeds with their nodes. `paths` are (2 * reach + 1, N, 3), and `places` are in voxels."""
    reach, count = config.lifespan_reach, len(places)
    life = np.broadcast_arrays(np.zeros(count), 0, 0, life_middle, np.log(reach / 2))
    cells = np.floor(places - np.median(places, axis=0)).clip(-GRID_REACH, GRID_REACH)
    keys = np.ravel_multi_index(tuple(cells.T.astype(int) + GRID_REACH), [2 * GRID_REACH + 1] * 3)
    _, firsts, node = np.unique(keys, return_index=True, return_inverse=True)
    coords = cells[firsts].astype(np.int32)

    def means(rows: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(node, row) for row in rows]) / np.bincount(node)

    centres, ranks = means(paths[reach].T), range(1, config.nodes_per_gaussian + 1)
    nearest = KDTree(centres.T).query(paths[reach], ranks)[1]
    floats = {
        "table": np.vstack([table, *life]),
        "pixel_size": pixel_size[None],
        "centres": centres,
        "voxel_size": means(voxel_size[None]),
        "knots": np.dstack([means(p.T) - centres for p in paths]).reshape(3, -1),
    }
    return {name: rows.astype(np.float32) for name, rows in floats.items()} | {
        "binding": nearest.T.clip(max=len(coords) - 1).astype(np.int32),
        "born": np.full(count, frame, np.int32),
        "coords": coords.T,
        "node_born": np.full(len(coords), frame),
    }


def all_cohorts(count: int, cohort: Callable[[int], Arrays], report: Reporter) -> Arrays:
    """Every frame's, as `Cohorts` takes them. Empty if no Gaussian is born."""
    cohorts, first = [*filter(None, each_frame("seed", count, cohort, report))], 0
    for each in cohorts:
        each["binding"] += first
        first += len(each["node_born"])
    return {k: np.concatenate([c.pop(k) for c in cohorts], -1) for k in [*(cohorts or [{}])[0]]}


@dataclass(frozen=True)
class Births:
    config: TrainConfig
    cameras: Sequence[Camera]
    pixels: Sequence[np.ndarray]
    layer: Layer
    pixels_each: float
    opacity_logit: float
    coarseness: float = 1  # nodes are this many times as few, since flow is no finer

    def _paths(self, tracks: Tracks, factors: np.ndarray) -> np.ndarray:
        """(2 * reach + 1, N, 3) points. Beyond the clip, they coast."""
        frame, reach, path = tracks.start, self.config.lifespan_reach, {}
        xy = tracks.xy[frame - tracks.frames.start]
        points = self.cameras[frame].unproject(xy, self.layer.depths[frame].at(xy))
        for i, places in zip(tracks.frames, tracks.xy, strict=True):
            still = self.cameras[i].project(points)[1].clip(min=1.5 * self.cameras[i].near)
            depth, limit = self.layer.depths[i].at(places), _DEPTH_CHANGE ** abs(i - frame)
            depth = np.where(np.isfinite(depth), depth, still).clip(still / limit, still * limit)
            path[i - frame] = self.cameras[i].unproject(places, depth * factors)
        for age in sorted(range(-reach, reach + 1), key=abs):
            if age not in path:
                last = path[age - np.sign(age)]
                path[age] = 2 * last - path.get(age - 2 * np.sign(age), last)
        return np.array([path[age] for age in sorted(path)])

    def cohort(self, frame: int, density: Grid, widest: Grid | None = None) -> Arrays:
        """Its share of the Gaussians that should be alive at a frame, `density` to a pixel."""
        camera, reach = self.cameras[frame], self.config.lifespan_reach
        share = cohort_share(frame, len(self.cameras), reach)
        xy = seeds.scatter(replace(density, values=density.values * share), frame * PHASE_STEP)
        depth = self.layer.depths[frame].at(xy)
        xy, depth = xy[np.isfinite(depth)], depth[np.isfinite(depth)]
        if not len(xy):
            return {}
        tracks = follow(self.layer.flows, frame, xy, range(frame - reach, frame + reach + 1))
        factors = seeds.stagger(camera, len(xy), np.random.default_rng([self.config.seed, frame]))
        paths, sigma = self._paths(tracks, factors), seeds.spacing_sigma(density, xy)
        sigma = sigma if widest is None else np.minimum(sigma, widest.at(xy))
        (left, top), (height, width) = np.asarray(density.corner), density.values.shape
        rgb = seeds.softened(
            self.pixels[frame][top : top + height, left : left + width], density.corner
        )
        table = seeds.spheres(camera, rgb, xy, depth * factors, sigma, self.opacity_logit)
        # Life leans to the side on which the track holds.
        middle = 0.25 * np.sign(np.array(tracks.frames) - frame) @ tracks.seen

        # The grid lies in the camera's frustum, so that far things get as many nodes as near ones.
        voxel = np.sqrt(_SEEDS_TO_A_NODE * self.coarseness * self.pixels_each / share)
        places = np.c_[xy, _DEPTH_VOXELS * camera.fx * np.log(depth)] / voxel
        sizes = depth / camera.fx, depth * voxel / camera.fx
        return cohort_of(self.config, frame, table, paths, places, *sizes, middle)

    def in_mask(self, frame: int, mask: np.ndarray) -> Arrays:
        if not (inside := mask > 127).any():
            return {}
        left, top, right, bottom = box_around(inside, 8)
        box, corner = np.s_[top:bottom, left:right], np.array([left, top])
        inside, detail = inside[box], seeds.detail(self.pixels[frame][box][..., :3])
        most = _SUBJECT_SHARE * (self.config.coarse_pixels or np.inf)
        own = replace(self, pixels_each=self.pixels_each * max(inside.sum() / most, 1) ** 0.5)
        density = Grid(detail * inside / (detail[inside].mean() * own.pixels_each), corner)
        # None reaches far over the outline.
        return own.cohort(frame, density, Grid(0.5 + 0.6 * inset(inside), corner))

    def in_errors(self, frame: int, errors: np.ndarray) -> Arrays:
        above = self.config.others_above
        density = (errors > above) * np.minimum(errors / (2 * above), 2) / self.pixels_each
        density *= _MOST_OTHERS / max(density.sum(), _MOST_OTHERS)
        return self.cohort(frame, Grid(density.astype(np.float32), np.zeros(2, int)))

    def all(self, cohort: Callable[[int], Arrays], report: Reporter) -> Arrays:
        return all_cohorts(len(self.cameras), cohort, report)

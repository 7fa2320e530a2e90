"""A cohort for each moment: seeds all round the subject, and knots from the views' flow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import KDTree

from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.io.cache import Arrays
from geodgs.priors.grids import Grid, filled, resized
from geodgs.priors.rig.hull import Hull, Silhouette
from geodgs.priors.rig.scene_flow import Step, cut_out_flow, scene_flow
from geodgs.priors.rig.subject_depth import Picture, matched_depths
from geodgs.priors.rig.views import Views
from geodgs.train.config import TrainConfig
from geodgs.train.footage import seeds
from geodgs.train.footage.births import PHASE_STEP, cohort_of, cohort_share

_SEEDING_VIEWS = 10  # at a moment. They take turns, so the cohorts that are alive have them all
_SEEDS_TO_A_NODE = 18  # a shell of seeds is thick, and the U-Net's memory goes by its nodes
_PROBES = 48  # across a picture
_CLOSE = 0.8 * CAMERA_DISTANCE  # a nearer view gets no more seeds than one from here
_APART = 0.75  # of the spacing: a seed nearer than this to another view's is left out
_OPACITY_LOGIT = 0.5
_FLOW_STRIDE, _FLOW_NEIGHBOURS = 3, 7


def _spread_out(cameras: Sequence[Camera], first: int) -> list[int]:
    """Each as far as can be from those before it."""
    eyes, chosen = np.array([camera.position for camera in cameras]), [first % len(cameras)]
    gaps = np.linalg.norm(eyes[:, None] - eyes, axis=2)
    while len(chosen) < min(_SEEDING_VIEWS, len(cameras)):
        chosen.append(int(gaps[chosen].min(0).argmax()))
    return chosen


@dataclass(frozen=True)
class RigBirths:
    config: TrainConfig
    views: Views
    backgrounds: dict[int, Grid]  # the fixed cameras' depths
    gains: np.ndarray  # (cameras, 3)

    @cached_property
    def _pixel(self) -> float:
        """The usual one, at the subject."""
        return CAMERA_DISTANCE / float(np.median([camera.fx for camera in self.views.cameras]))

    def _share(self, moment: int) -> float:
        return cohort_share(moment, len(self.views.moments), self.config.lifespan_reach)

    def _density(self, hull: Hull, view: Silhouette, rgb: np.ndarray) -> np.ndarray:
        """Of living Gaussians to a pixel."""
        camera, inside = view.camera, view.mask > 127
        cells = _PROBES, max(_PROBES * camera.height // camera.width, 1)
        probed = resized(view.mask, cells) > 127
        xy = (np.argwhere(probed)[:, ::-1] + 0.5) * np.divide(inside.shape[::-1], cells)
        depths = np.zeros(probed.shape, np.float32)
        depths[probed] = np.nan_to_num(hull.crossings(camera, xy)[0])
        depths = filled(depths, depths > 0) if depths.any() else depths + _CLOSE
        coarseness = resized(np.minimum(depths / _CLOSE, 1) ** 2, inside.shape[::-1])
        detail = np.sqrt(seeds.detail(rgb))
        return inside * coarseness * detail / (detail[inside].mean() * self.config.subject_pixels)

    def _seeds(self, moment: int, frames: dict[int, tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """SPLAT_ROWS, and then each one's pixel size."""
        shown, pictures, outlines = self.views.at(moment), [], []
        for owner, (rgba, mask) in frames.items():
            camera, gain = (
                self.views.cameras[shown[owner]],
                np.eye(3, 4) / self.gains[owner, :, None],
            )
            rgb = cv2.transform(cv2.GaussianBlur(rgba, (3, 3), 0), gain)
            pictures.append(Picture(camera, Grid(rgb.astype(np.float32))))
            outlines.append(Silhouette(camera, mask, self.backgrounds.get(owner)))
        table, share = np.zeros((17, 0), np.float32), self._share(moment)
        showing = [i for i, view in enumerate(outlines) if view.mask.max() > 127]
        if len(showing) < 2:
            return table
        hull = Hull(outlines)
        for turn in _spread_out([outlines[i].camera for i in showing], moment):
            own = pictures[i := showing[turn]]
            camera, rgb = own.camera, own.colours.values
            density = self._density(hull, outlines[i], rgb)
            xy = seeds.scatter(Grid(density * share), moment * PHASE_STEP)
            sigma = seeds.spacing_sigma(Grid(cv2.dilate(density, np.ones((3, 3)))), xy)
            front, back = hull.crossings(camera, xy)
            xy, sigma, front, back = (rows[np.isfinite(front)] for rows in (xy, sigma, front, back))
            if not len(xy):
                continue
            depth = matched_depths(own, pictures[:i] + pictures[i + 1 :], xy, front, back)
            rows = seeds.spheres(camera, seeds.softened(rgb), xy, depth, sigma, _OPACITY_LOGIT)
            spacing = depth / camera.fx / np.sqrt(Grid(density * share).at(xy))
            is_new = KDTree(table[:3].T).query(rows[:3].T)[0] > _APART * spacing
            rows = np.vstack([rows, np.maximum(depth, _CLOSE) / camera.fx], dtype=np.float32)
            table = np.hstack([table, rows[:, is_new]])
        return table

    def _frame(self, picture: int) -> tuple[np.ndarray, np.ndarray]:
        return self.views.pixels[picture], self.views.masks[picture]

    def surface(self, moment: int) -> Arrays:
        """The moment's seeds, and how some of them move to the moments before and after."""
        views, here = self.views, self.views.at(moment)
        frames = {owner: self._frame(picture) for owner, picture in here.items()}
        table = self._seeds(moment, frames)
        points, shifts = table[:3, ::_FLOW_STRIDE].T.astype(float), []
        for other in moment - 1, moment + 1:
            steps = []
            for owner, picture in views.at(other).items():
                if (start := here.get(owner, picture)) != picture and (
                    flow := cut_out_flow(frames[owner], self._frame(picture))
                ):
                    share = (views.moments[other] - views.moments[moment]) / (
                        views.times[picture] - views.times[start]
                    )
                    steps.append(Step(views.cameras[start], views.cameras[picture], flow, share))
            shifts.append(scene_flow(points, steps) if steps else None)
        # At the clip's ends, it coasts.
        back, on = (
            a if a is not None else 0 * points if b is None else -b
            for a, b in (shifts, shifts[::-1])
        )
        return {"table": table, "points": np.float32(points), "shifts": np.float32([back, on])}  # type: ignore[dict-item,arg-type]

    def cohort(self, moment: int, surfaces: Sequence[Arrays]) -> Arrays:
        *table, pixel_size = surfaces[moment]["table"]
        if not len(pixel_size):
            return {}
        reach, path = self.config.lifespan_reach, {0: np.array(table[:3]).T}
        for way in -1, 1:
            for age in range(0, way * reach, way):
                if 0 <= moment + age < len(surfaces) and len(
                    known := surfaces[moment + age]["points"]
                ):
                    ranks = range(1, min(_FLOW_NEIGHBOURS, len(known)) + 1)
                    near = KDTree(known).query(path[age], ranks)[1]
                    shift = np.median(surfaces[moment + age]["shifts"][int(way > 0), near], axis=1)
                path[age + way] = path[age] + shift
        voxel = self._pixel * np.sqrt(
            _SEEDS_TO_A_NODE * self.config.subject_pixels / self._share(moment)
        )
        paths = np.array([path[age] for age in sorted(path)])
        sizes = pixel_size, np.full(len(pixel_size), voxel)
        return cohort_of(self.config, moment, np.array(table), paths, path[0] / voxel, *sizes)

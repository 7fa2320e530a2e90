"""Gaussians straight from the pictures' pixels, more of them where there is more detail."""

from collections.abc import Sequence

import cv2
import numpy as np

from geodgs.geometry.camera import Camera
from geodgs.io.cache import Arrays
from geodgs.io.sampling import keyframes
from geodgs.priors.grids import Grid, filled, resized
from geodgs.priors.layers import Layers
from geodgs.progress import Progress, Reporter
from geodgs.render.shading import SH_DC

_PLASTIC = 1.324717957  # its powers spread the seeds evenly (Roberts' R2 sequence)
_SIGMA = 0.57  # of the spacing
# Of the depth, and at least this many px: at one depth, each renderer would find another order.
_STAGGER_PX, _BACKDROP_STAGGER = 3, 0.02
_COUNTING_CELL = 8  # px
_FRAME_STRIDE = 3
_VIEW_MARGIN = 0.08  # of the picture
_SPARSE = 0.6  # of the wanted density: a frame adds seeds where there are fewer
_HIDDEN_DETAIL = 0.15
_SAME_SURFACE = 0.08  # in inverse depth
_OPACITY_LOGIT = 2.0


def detail(rgb: np.ndarray) -> np.ndarray:
    """About 1 on ordinary texture, and a quarter on a blank wall."""
    fine = cv2.GaussianBlur(rgb.astype(np.float32), (0, 0), 0.7)
    change = cv2.absdiff(fine, cv2.GaussianBlur(fine, (0, 0), 2))
    contrast = cv2.transform(change, np.full((1, 3), 1 / 3))
    return np.minimum((cv2.GaussianBlur(contrast, (0, 0), 1.5) + 2) / 8, 3)


def scatter(density: Grid, phase: float) -> np.ndarray:
    """(N, 2) pixel centres, `density` of them to a pixel. Those of other phases fall between."""
    (height, width), (left, top) = density.values.shape, np.broadcast_to(density.corner, 2)
    y, x = np.ogrid[top : top + height, left : left + width]
    threshold = np.float32((x / _PLASTIC + phase) % 1) + np.float32(y / _PLASTIC**2 % 1)
    return (
        np.argwhere(threshold - np.floor(threshold) < density.values)[:, ::-1]
        + density.corner
        + 0.5
    )


def spacing_sigma(density: Grid, xy: np.ndarray) -> np.ndarray:
    """In pixels, for seeds that are to cover the picture at that density."""
    return _SIGMA / np.sqrt(density.at(xy).clip(min=1e-3))


def stagger(camera: Camera, count: int, rng: np.random.Generator, least: float = 0) -> np.ndarray:
    """Factors for depths."""
    return 1 + max(min(_STAGGER_PX / camera.fx, 0.01), least) * rng.uniform(-1, 1, count)


def softened(rgb: np.ndarray, corner: np.ndarray | float = 0.0) -> Grid:
    return Grid(cv2.GaussianBlur(rgb, (0, 0), 0.7), corner)


def spheres(
    camera: Camera,
    rgb: Grid,
    xy: np.ndarray,
    depth: np.ndarray,
    sigma: np.ndarray,
    logit: float,
) -> np.ndarray:
    """A table of SPLAT_ROWS. `sigma` is in pixels."""
    axes = np.array(camera.camera_to_world)[:3, :2].T.reshape(6, 1)
    colours = rgb.at(xy).T[:3] / 255
    log_scale = np.log(sigma * depth / camera.fx)
    rows = [
        *camera.unproject(xy, depth).T,
        *axes,
        *[log_scale] * 3,
        logit,
        *(colours - 0.5) / SH_DC,
    ]
    return np.array(np.broadcast_arrays(*rows), np.float32)


def _lacking(
    camera: Camera, depth: Grid, wanted: np.ndarray, points: np.ndarray, blur: float
) -> np.ndarray:
    """For each pixel, the share of the wanted seeds that are to be added."""
    size = camera.width, camera.height
    cells = tuple(-(-side // _COUNTING_CELL) for side in size)
    xy, z = camera.project(points)
    xy, z = (rows[camera.sees(xy, z)] for rows in (xy, z))
    x, y = (xy[np.abs(1 / z - 1 / depth.at(xy)) < _SAME_SURFACE] * cells / size).astype(int).T
    counts = np.bincount(y * cells[0] + x, minlength=cells[0] * cells[1]).reshape(cells[::-1])
    present = cv2.GaussianBlur(counts * np.prod(cells) / np.prod(size), (0, 0), blur)
    share = present / (cv2.GaussianBlur(resized(wanted, cells), (0, 0), 0.8) + 1e-9)
    return resized(np.where(share < _SPARSE, 1 - share, 0).astype(np.float32), size)


def is_near_view(camera: Camera, points: np.ndarray) -> np.ndarray:
    """Which of (N, 3) points may reach into the picture."""
    xy, depth = camera.project(points)
    x, y = abs(xy / (camera.width, camera.height) - 0.5).T
    return (np.maximum(x, y) < 0.5 + _VIEW_MARGIN) & (depth > 0)


def _order_of_sight(points: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """By the first camera to see each, then the last, so that a frame's lie close together."""
    first, last = np.full((2, len(points)), len(cameras))
    for i, camera in enumerate(cameras):
        is_seen = is_near_view(camera, points)
        first[is_seen], last[is_seen] = np.minimum(first[is_seen], i), i
    return np.lexsort((last, first))


def static_seeds(
    cameras: Sequence[Camera],
    pixels: Sequence[np.ndarray],
    layers: Layers,
    pixels_each: float,
    rng: np.random.Generator,
    report: Reporter,
    stride: int = _FRAME_STRIDE,
) -> Arrays:
    """Each frame adds what the earlier ones leave too sparse. They come in order of sight."""
    tables, points = [], np.zeros((0, 3), np.float32)
    chosen = keyframes(len(cameras), stride)
    # What the subject hides in every frame comes last, and is filled from around it.
    turns = [(False, i) for i in chosen] + [(True, i) for i in chosen[::2] if layers.subject]
    for done, (is_hidden, frame) in enumerate(turns):
        report(Progress("seed", done, len(turns)))
        camera, rgba, depths = cameras[frame], pixels[frame], layers.background.depths[frame]
        rgb, is_opaque = np.ascontiguousarray(rgba[..., :3]), rgba[..., 3] > 127
        clear = cv2.dilate(layers.masks[frame], np.ones((5, 5))) < 64
        if is_hidden and not (clear & is_opaque).any():  # a cut-out has nothing behind it
            continue
        wanted = (~clear * np.float32(_HIDDEN_DETAIL) if is_hidden else detail(rgb)) / pixels_each
        lacking = _lacking(camera, depths, wanted, points, 1.5 if is_hidden else 0.8)
        xy = scatter(Grid(wanted * lacking * (is_hidden | clear) * is_opaque), rng.random())
        least = 0 if layers.has_parallax else _BACKDROP_STAGGER
        depth = depths.at(xy) * stagger(camera, len(xy), rng, least)
        rgb = filled(rgb, clear) if is_hidden else rgb
        table = spheres(
            camera, softened(rgb), xy, depth, spacing_sigma(Grid(wanted), xy), _OPACITY_LOGIT
        )
        tables.append(np.vstack([table, depth / camera.fx], dtype=np.float32))
        points = np.concatenate([points, table[:3].T])
    table = np.hstack(tables)[:, _order_of_sight(points, [cameras[i] for i in chosen])]
    return {"table": table[:-1], "pixel_size": table[-1:]}

"""The clean plate: where the subject and its shadow were, pixels from frames that saw past them."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from geodgs.geometry.camera import Camera
from geodgs.io.images import resized
from geodgs.io.sampling import at_most
from geodgs.priors.grids import filled
from geodgs.progress import Progress, Reporter
from geodgs.run.playback import Run
from geodgs_export.plates.background import Background, Plate
from geodgs_export.plates.filters import blurred, slices_around
from geodgs_export.plates.footage import Footage

_MOST_SOURCES = 150  # their pictures are held in memory
_FEATHER = 0.005  # of the picture's longer side
_SAFE = 3  # feathers; nearer the subject than this, a source may hold wisps of it
_SAMPLES = 3  # frames that are mixed in a pixel: one would flicker, and many would blur
_WITNESSES, _WITNESS_STEP = 6, 4  # frames that must agree on a depth, and how far apart they are
_CHANGES = np.array([-12, -8, -5, -3, -1.5, 0, 1.5, 3, 5, 8, 12], "f4") / 100  # to try on a depth
_EDGES = 7, 19  # cells of the depth's grid, within which a depth may be taken from a neighbour
_WINDOW = 1.5  # cells over which agreement is judged
_PRIOR, _SOFTNESS = 2, 0.05  # the cost of a change of depth, and of what counts as a tie
_TONE = 20  # grey levels; a larger mismatch at the rim is not one of tone


def _projection(camera: Camera) -> np.ndarray:
    """4 x 4, from the world to OpenCV's (x, y, 1, nearness), times the depth."""
    lens = np.eye(4)
    lens[:2, :3] = [[camera.fx, 0, camera.cx - 0.5], [0, camera.fy, camera.cy - 0.5]]
    return lens @ camera.world_to_camera


def _points(plate: Plate, wanted: np.ndarray, nearness: np.ndarray) -> np.ndarray:
    """(4, N), as `_projection` gives them, from maps of the plate that may be coarser than it."""
    places = zip(np.nonzero(wanted), plate.clearance.shape, wanted.shape, strict=True)
    y, x = ((place + 0.5) * side / cells - 0.5 for place, side, cells in places)
    return np.array([x, y, np.ones_like(x), nearness[wanted]], np.float32)


def _colours(plate: Plate, points: np.ndarray) -> np.ndarray:
    """At (3, ...) homogeneous points, and at the static splats' exposure."""
    xy = (points[:2] / points[2].clip(min=1e-6)).reshape(2, -1)
    x, y = (np.resize(row, (len(row) // 256 + 1, 256)) for row in xy)  # a map's sides are limited
    found = cv2.remap(plate.picture, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return found.reshape(-1, 3)[: xy.shape[1]].reshape(*points.shape[1:], 3) / plate.gain


def _trust(source: Plate, own: Plate) -> float:
    """A frame that motion has blurred counts for little, so that sharper ones are sought."""
    return float(np.clip(source.sharpness / own.sharpness, 0.6, 1) ** 6)


class CleanPlates:
    def __init__(self, run: Run, footage: Footage, report: Reporter) -> None:
        self._background = Background(run, footage)
        chosen = at_most(footage.masked, _MOST_SOURCES)
        self._sources: dict[int, Plate] = {}
        for done, index in enumerate(chosen):
            report(Progress("clean plate", done, len(chosen)))
            self._sources[index] = self._background.plates(index)[0]
        self._feather = max(_FEATHER * max(footage.size), 2)

    def at(self, index: int) -> np.ndarray:
        """RGB, and in a fourth channel how much of each pixel was replaced."""
        own, drawn = self._background.plates(index)
        replaced = (1 - own.clearance / np.float32(self._feather)).clip(min=0)
        picture = own.picture.astype(np.float32)
        if replaced.any():

            def nearest_first(indices: Sequence[int]) -> list[Plate]:
                order = sorted(indices, key=lambda other: abs(other - index))
                return [self._sources[other] for other in order if other != index]

            wanted, indices = own.clearance < 3 * self._feather, list(self._sources)
            witnesses = [own, drawn, drawn, *nearest_first(indices[::_WITNESS_STEP])]
            points = _points(own, wanted, self._nearness(own, wanted, witnesses))
            found = np.zeros((*wanted.shape, 4), np.float32)
            found[wanted] = self._gather(own, points, nearest_first(indices))
            box = slices_around(wanted, 0)
            picture[box] = self._patched(picture[box], replaced[box], found[box])
        return np.dstack([picture, 255 * replaced]).clip(0, 255).round().astype(np.uint8)

    def _patched(self, picture: np.ndarray, replaced: np.ndarray, found: np.ndarray) -> np.ndarray:
        """The found colours, toned to meet the picture at their rim. The rest is a smooth fill."""
        colours, known = found[..., :3], found[..., 3]
        rim = (known * (replaced < 1))[..., None]
        mismatch = (picture - colours).clip(-_TONE, _TONE)
        smooth = blurred(np.dstack([mismatch * rim, rim]), 2 * self._feather)
        tone = filled(smooth[..., :3] / (smooth[..., 3:] + 1e-3), rim[..., 0])
        new, old = (replaced * known)[..., None], 1 - replaced[..., None]
        mix = (new * (colours + tone) + old * picture) / (new + old).clip(min=1e-6)
        return filled(mix, (new + old)[..., 0])

    def _sightings(
        self, own: Plate, points: np.ndarray, sources: list[Plate], samples: int
    ) -> Iterator[tuple[Plate, np.ndarray, np.ndarray, np.ndarray]]:
        """Each source, the matrix into it, and the points that it sees, with their weights.

        A point is left alone once its weights add up to `samples`.
        """
        to_world = np.linalg.inv(_projection(own.camera))
        pending, room = np.arange(points.shape[1]), np.full(points.shape[1], np.float32(samples))
        height, width = own.clearance.shape
        for source in sources:
            matrix = (_projection(source.camera) @ to_world).astype(np.float32)
            moved = matrix @ points[:, pending]
            x, y, _, nearness = moved / moved[2].clip(min=1e-6)
            border = np.minimum(np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y))
            seen = np.flatnonzero((border > -0.5) & (moved[2] > 0))
            at = (y[seen] + 0.5).astype(int), (x[seen] + 0.5).astype(int)
            clearance = np.minimum(source.clearance[at], _SAFE * (border[seen] + 2))
            weight = (clearance / (_SAFE * self._feather)).clip(max=1) ** 2
            weight *= _trust(source, own)
            # Something nearer hides a point, once the two have slid apart by a few pixels.
            baseline = math.dist(source.camera.position, own.camera.position)
            cells = at[0] * len(own.nearness) // height, at[1] * own.nearness.shape[1] // width
            slide = (source.nearness[cells] - 1.1 * nearness[seen]) * baseline * own.camera.fx
            weight = np.minimum(weight * (2 - slide / 1.5).clip(0, 1), room[pending[seen]])
            if len(chosen := pending[seen[weight > 0]]):
                yield source, matrix, chosen, weight[weight > 0]
                room[chosen] -= weight[weight > 0]
                pending = pending[room[pending] > 0]
            if not len(pending):
                return

    def _nearness(self, own: Plate, wanted: np.ndarray, sources: list[Plate]) -> np.ndarray:
        """The splats' depth is rough. Of several near it, the best makes the sources agree."""
        grid = resized(255 * wanted.view(np.uint8), own.nearness.shape[::-1]) > 0
        points = _points(own, grid, own.nearness)
        # At an edge it is a mix of two depths, so the extremes around it are tried too.
        windows = [np.ones((side, side), np.uint8) for side in _EDGES]
        options = [own.nearness * (1 + change) for change in _CHANGES]
        options += [
            pick(own.nearness, each) for each in windows for pick in (cv2.erode, cv2.dilate)
        ]
        changes = np.dstack(options) - own.nearness[..., None]
        moments = np.zeros((points.shape[1], len(options), 4), np.float32)
        total, tried = np.full((points.shape[1], 1), np.float32(1e-3)), changes[grid]
        for source, matrix, chosen, weight in self._sightings(own, points, sources, _WITNESSES):
            nearer = matrix[:3, 3, None, None] * tried[chosen]
            colours = _colours(source, (matrix[:3] @ points[:, chosen])[..., None] + nearer)
            squares = np.einsum("nkc,nkc->nk", colours, colours)
            moments[chosen] += weight[:, None, None] * np.dstack([colours, squares])
            total[chosen, 0] += weight
        costs = np.zeros_like(changes)
        costs[grid] = np.sqrt((moments[..., 3] - (moments[..., :3] ** 2).sum(-1) / total).clip(0))
        shares = abs(changes) / (own.nearness[..., None] + 1e-9)
        costs = np.log(blurred(costs, _WINDOW) + 2) + _PRIOR * shares.clip(max=_CHANGES.max())
        odds = np.exp((costs.min(-1, keepdims=True) - costs) / _SOFTNESS)
        best = own.nearness + (odds * changes).sum(-1) / odds.sum(-1)
        return cv2.resize(cv2.medianBlur(best, 3), wanted.shape[::-1])

    def _gather(self, own: Plate, points: np.ndarray, sources: list[Plate]) -> np.ndarray:
        """(N, 4): the points' colours and, from 0 to 1, whether any source saw them."""
        sums, (total, sight) = np.zeros((points.shape[1], 3)), np.zeros((2, points.shape[1], 1))
        for source, matrix, chosen, weight in self._sightings(own, points, sources, _SAMPLES):
            sums[chosen] += weight[:, None] * _colours(source, matrix[:3] @ points[:, chosen])
            total[chosen, 0] += weight
            sight[chosen, 0] += weight / _trust(source, own)
        return np.hstack([own.gain * sums / total.clip(min=1e-9), (sight * _SAFE).clip(max=1)])

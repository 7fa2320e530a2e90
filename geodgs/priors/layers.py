"""Flow and depth for a video's subject and background, made a frame at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from geodgs.capture.floor import floor_of_still_camera
from geodgs.capture.types import Capture, Floor
from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import Normalisation
from geodgs.io.cache import Arrays, StageCache, digest
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.io.threads import each_frame
from geodgs.priors.depth import Scene
from geodgs.priors.depth_prior import DepthPrior
from geodgs.priors.flow import Flow, picture_flow, subject_flow
from geodgs.priors.grids import Grid
from geodgs.priors.scene_depth import find_depths
from geodgs.progress import Reporter

_FLOWS_IN_MEMORY = 64


@dataclass(frozen=True)
class Layer:
    flows: Sequence[Flow]  # from each frame to the next
    depths: Sequence[Grid]

    def scaled(self, factors: np.ndarray) -> "Layer":
        flows = LazyArrays[Flow](len(self.flows), lambda i: self.flows[i].scaled(factors))
        return Layer(flows, [grid.scaled(factors) for grid in self.depths])


@dataclass(frozen=True)
class Layers:
    background: Layer
    subject: Layer | None
    masks: Sequence[np.ndarray]  # empty ones if there is no subject
    has_parallax: bool
    depth_prior: str | None = None  # in words: which there was, and how far it counted


def _normalised_floor(capture: Capture, frame: Normalisation) -> Floor | None:
    floor = capture.floor or (None if capture.has_parallax else floor_of_still_camera(capture))
    return floor and replace(floor, level=-floor.height(np.array(frame.origin)) / frame.scale)


def find_layers(
    capture: Capture,
    normalisation: Normalisation,
    cameras: Sequence[Camera],
    pixels: Sequence[np.ndarray],
    given_masks: Sequence[np.ndarray] | None,
    prior: DepthPrior | None,
    cache: StageCache,
    report: Reporter,
) -> Layers:
    count, has_parallax = len(cameras), capture.has_parallax
    masks = given_masks or [np.zeros((cameras[0].height, cameras[0].width), np.uint8)] * count
    shown = [(i.frame.source_index, i.frame.camera.width) for i in capture.train]
    origin = digest(capture.origin(), shown, bool(given_masks))

    def flows(name: str, work: Callable[[int], Arrays]) -> Sequence[Flow]:
        @lru_cache(_FLOWS_IN_MEMORY if cache.folder else None)
        def read(i: int) -> Flow:
            return Flow(cache.remember(partial(work, i), origin, name, i))

        return LazyArrays(count - 1, read)

    whole = flows("flow", lambda i: picture_flow(pixels[i], pixels[i + 1], *cameras[i : i + 2]))
    own = flows(
        "subject flow", lambda i: subject_flow(*((pixels[j], masks[j]) for j in (i, i + 1)))
    )
    each_frame("flow", count - 1, lambda i: bool(whole[i] and given_masks and own[i]), report)
    points = np.zeros((0, 3)) if capture.points is None else capture.points
    points = (points - normalisation.origin) / normalisation.scale
    floor, moving = _normalised_floor(capture, normalisation), own if given_masks else None
    scene = Scene(cameras, pixels, masks, whole, moving, points, floor, has_parallax)
    depths = find_depths(scene, prior, report)
    subject = Layer(own, depths.subject) if depths.subject else None
    return Layers(Layer(whole, depths.background), subject, masks, has_parallax, depths.prior)

"""Flow and depth for a video's subject and background, made a frame at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from geodgs.capture.types import Capture
from geodgs.geometry.camera import Camera
from geodgs.io.cache import Arrays, StageCache, digest
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.priors import depth
from geodgs.priors.flow import Flow, picture_flow, subject_flow
from geodgs.priors.grids import Grid
from geodgs.priors.subject_depth import placed_depth, subject_depths
from geodgs.priors.threads import each_frame
from geodgs.progress import Reporter

_FLOWS_IN_MEMORY = 64


@dataclass(frozen=True)
class Layer:
    flows: Sequence[Flow]  # from each frame to the next
    depths: Sequence[Grid]


@dataclass(frozen=True)
class Layers:
    background: Layer
    subject: Layer | None
    masks: Sequence[np.ndarray]  # empty ones if there is no subject
    has_parallax: bool


def find_layers(
    capture: Capture,
    cameras: Sequence[Camera],
    pixels: Sequence[np.ndarray],
    given_masks: Sequence[np.ndarray] | None,
    cache: StageCache,
    report: Reporter,
) -> Layers:
    count, has_parallax = len(cameras), capture.camera_motion in ("posed", "moving")
    masks = given_masks or [np.zeros((cameras[0].height, cameras[0].width), np.uint8)] * count
    origin = digest(capture.origin(), [image.frame for image in capture.train], bool(given_masks))

    def flows(name: str, work: Callable[[int], Arrays]) -> Sequence[Flow]:
        @lru_cache(_FLOWS_IN_MEMORY if cache.folder else None)
        def read(i: int) -> Flow:
            return Flow(cache.remember(partial(work, i), origin, name, i))

        return LazyArrays(count - 1, read)

    def maps(name: str, work: Callable[[int], np.ndarray]) -> list[Grid]:
        def one(i: int) -> Grid:
            found = cache.remember(lambda: {"depth": work(i).astype(np.float32)}, origin, name, i)
            return replace(depth.empty_map(cameras[i]), values=found["depth"])

        return each_frame("depth", count, one, report)

    whole = flows("flow", lambda i: picture_flow(pixels[i], pixels[i + 1], *cameras[i : i + 2]))
    own = flows(
        "subject flow", lambda i: subject_flow(*((pixels[j], masks[j]) for j in (i, i + 1)))
    )
    each_frame("flow", count - 1, lambda i: bool(whole[i] and given_masks and own[i]), report)
    if not has_parallax:
        still = maps("backdrop", lambda i: depth.backdrop_depth(cameras[i]))
    else:
        still = maps("still", lambda i: depth.still_depth(i, cameras, whole, masks[i]))
    if not given_masks:
        return Layers(Layer(whole, still), None, masks, has_parallax)
    if not has_parallax:
        subject = maps("placed", lambda i: placed_depth(cameras[i], masks[i]))
    else:
        subject = subject_depths(cameras, own, masks, still, report)
    return Layers(Layer(whole, still), Layer(own, subject), masks, has_parallax)

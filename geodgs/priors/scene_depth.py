"""A video's depth: the background's, a prior's share in it, and then the subject's."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from geodgs.io import sampling
from geodgs.io.threads import each_frame
from geodgs.priors import still_depth
from geodgs.priors.backdrop import Backdrop
from geodgs.priors.depth import Measured, Scene, coverage, empty_map
from geodgs.priors.depth_prior import DepthPrior, aligned, blended
from geodgs.priors.grids import Grid
from geodgs.priors.subject_depth import subject_depths
from geodgs.progress import Progress, Reporter

_KEYFRAME_STRIDE = 4
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Depths:
    background: Sequence[Grid]
    subject: Sequence[Grid] | None
    prior: str | None  # in words: which there was, and how far it counted


def _aligned_prior(
    prior: DepthPrior, scene: Scene, keyframes: Mapping[int, Measured], report: Reporter
) -> tuple[dict[int, Measured], str]:
    maps, covered = {}, {}
    for done, (i, own) in enumerate(keyframes.items()):
        report(Progress("depth", done, len(keyframes)))
        maps[i] = prior.of_frame(i, *own.inverse.shape[::-1])
        covered[i] = coverage(scene.masks[i], empty_map(scene.cameras[i]))
    found = aligned(maps, keyframes, covered)
    trust = sum(float(own.sure.max()) for own in found.values()) / len(keyframes)
    verdict = f"trusted {trust:.0%}" if found else "not used, since it disagrees with the footage"
    _log.log(logging.INFO if found else logging.WARNING, "Depth from %s: %s", prior.name, verdict)
    return found, f"{prior.name}: {verdict}"


def _agreed(scene: Scene, keyframes: Mapping[int, Measured], report: Reporter) -> list[np.ndarray]:
    cameras, floor = scene.cameras, scene.floor
    maps = each_frame(
        "depth", len(cameras), lambda i: still_depth.agreed(i, cameras, keyframes), report
    )
    if not scene.has_parallax:  # a prior is then as sure as anything
        maps = [replace(own, sure=np.sign(own.sure)) for own in maps]
    if not (floor and floor.is_seen):
        return [still_depth.completed(own, None, 0) for own in maps]
    tolerance = still_depth.floor_tolerance(floor, cameras, maps)
    planes = (still_depth.floor_inverse(floor, camera) for camera in cameras)
    return [still_depth.completed(*pair, tolerance) for pair in zip(maps, planes, strict=True)]


def find_depths(scene: Scene, prior: DepthPrior | None, report: Reporter) -> Depths:
    cameras, count = scene.cameras, len(scene.cameras)
    keys = sampling.keyframes(count, _KEYFRAME_STRIDE)
    clear = [still_depth.clear_of(*pair) for pair in zip(scene.masks, cameras, strict=True)]
    backdrop = None if scene.has_parallax else Backdrop(scene)

    def measure(key: int) -> Measured:
        if backdrop:
            return backdrop.measured(cameras[keys[key]], clear[keys[key]])
        found = still_depth.triangulated(keys[key], cameras, scene.flows, clear)
        return still_depth.tied_to_points(found, cameras[keys[key]], scene.points)

    keyframes = dict(zip(keys, each_frame("depth", len(keys), measure, report), strict=True))
    trusted, verdict = _aligned_prior(prior, scene, keyframes, report) if prior else ({}, None)
    keyframes |= {i: blended(keyframes[i], own, clear[i]) for i, own in trusted.items()}
    if backdrop and not trusted:
        depths = [1 / backdrop.measured(*pair).inverse for pair in zip(cameras, clear, strict=True)]
    else:
        depths = _agreed(scene, keyframes, report)
    pairs = zip(cameras, depths, strict=True)
    still = [replace(empty_map(camera), values=own.astype(np.float32)) for camera, own in pairs]
    subject = subject_depths(scene, still, trusted, report) if scene.subject_flows else None
    return Depths(still, subject, verdict)

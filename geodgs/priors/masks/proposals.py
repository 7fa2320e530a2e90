"""From a patch of motion to the outline of the objects that make it."""

from collections.abc import Sequence

import cv2
import numpy as np

from geodgs.priors.grids import resized
from geodgs.priors.masks.motion import centrality
from geodgs.priors.masks.regions import (
    bounds,
    crop_around,
    grown,
    pieces,
    scaled_mask,
    share_inside,
    spread_points,
)
from geodgs.priors.masks.sam import BOTTOM_RIGHT, INSIDE, TOP_LEFT, Outline, Point, Sam
from geodgs.priors.masks.sighting import Sighting
from geodgs.priors.masks.take import Take

_LEAST_AREA = 0.001  # of the picture
_POINTS = 7
_LEAST_QUALITY = 0.5
_BREAK_EVEN = 0.35  # the evidence at which a pixel is as well left out


def strength(evidence: np.ndarray, mask: np.ndarray) -> float:
    """How much of a frame's motion a mask on its grid holds: by area, and nearer the middle."""
    return float((evidence * centrality(mask.shape) * mask).mean())


def _patches(evidence: np.ndarray) -> list[np.ndarray]:
    return [patch for patch in pieces(evidence > 0.5)[:8] if patch.mean() > _LEAST_AREA]


def moving_patches(evidence: np.ndarray) -> list[np.ndarray]:
    """The strongest few, strongest first."""
    patches = sorted(_patches(evidence), key=lambda patch: -strength(evidence, patch))
    return [p for p in patches[:3] if strength(evidence, p) > 0.3 * strength(evidence, patches[0])]


def box_prompt(mask: np.ndarray, reach: Sequence[float] = (0, 0, 0, 0)) -> list[Point]:
    """A prompt round a mask, reaching further left, up, right and down by shares of its size."""
    left, top, width, height = bounds(mask)
    corners = np.array([left, top, left + width, top + height], float)
    corners += np.multiply(reach, [-1, -1, 1, 1]) * max(width, height)
    x0, y0, x1, y1 = (corners / np.tile(mask.shape[::-1], 2)).clip(0, 1).tolist()
    return [(x0, y0, TOP_LEFT), (x1, y1, BOTTOM_RIGHT)]


def _prompts(patch: np.ndarray) -> list[list[Point]]:
    """The patch's box, and points that are deep inside it and far from each other."""
    box = box_prompt(patch)
    points = [(x, y, INSIDE) for x, y in spread_points(patch, _POINTS)]
    return [
        box,
        box + points[:1],
        box_prompt(patch, [0.1] * 4),
        points[:3],
        *([point] for point in points),
    ]


def is_shadow(picture: np.ndarray, mask: np.ndarray, caster: np.ndarray) -> bool:
    """Darker than what is round it, but of much the same colour, and with no more pattern."""
    ring = grown(mask, 0.04) & ~grown(mask | caster, 0.01)
    core = mask & ~grown(~mask, 0.01)
    if not ring.any() or not core.any():
        return False
    inside, outside = (np.log(picture[where] + 8.0) for where in (core, ring))
    dimming = np.median(outside, 0) - np.median(inside, 0)
    pattern, tint = inside.mean(1).std(), np.ptp(dimming)
    _, top, width, height = bounds(mask)
    if width > 1.5 * height and caster.any() and top > np.nonzero(caster)[0].mean():
        # It lies on the ground, where the sky lights it blue and the ground's marks show in it.
        pattern, tint = pattern - 0.1, tint - np.clip(dimming[0] - dimming[2], 0, 0.5)
    is_plain = pattern < max(0.25, outside.mean(1).std())
    return bool(0.25 < dimming.mean() < 1.6 and tint < 0.45 and is_plain)


def _assemble(outlines: list[Outline], gain: np.ndarray, picture: np.ndarray) -> list[Outline]:
    """The outlines that together cover most `gain`: a horse, then its rider."""
    chosen: list[Outline] = []
    covered = np.zeros(gain.shape, bool)

    def worth(outline: Outline) -> float:
        return float(gain[(outline.logits > 0) & ~covered].sum()) * outline.sureness**0.5

    while outlines:
        best = max(outlines, key=worth)
        outlines = [outline for outline in outlines if outline is not best]
        mask = best.logits > 0
        if worth(best) <= 0.04 * gain[covered].sum():
            break
        is_attached = (grown(mask, 0.02) & covered).any()
        is_moving = (new := mask & ~covered).any() and gain[new].mean() > 0.3
        if not chosen or (is_attached and is_moving and not is_shadow(picture, new, covered)):
            chosen.append(best)
            covered |= mask
    return chosen


def propose(
    sam: Sam, take: Take, frame: int, evidence: np.ndarray, patch: np.ndarray
) -> Sighting | None:
    """The objects under a moving patch. Its quality is how well they account for the motion."""
    patch = scaled_mask(patch, take.size)
    crop = crop_around(grown(patch, 0.03))
    picture = take.picture(frame)[crop.slices]
    features = sam.encode(picture)
    outlines = sam.prompt(features, *_prompts(patch[crop.slices]))
    grid = outlines[0].logits.shape
    local = resized(resized(evidence, take.size)[crop.slices], grid)
    outlines = [outline for outline in outlines if outline.quality > _LEAST_QUALITY]
    chosen = _assemble(outlines, local - _BREAK_EVEN, resized(picture, grid))
    if not chosen:
        return None
    logits = np.max([outline.logits for outline in chosen], axis=0)
    mask, moving = logits > 0, local * resized(patch[crop.slices].astype(np.float32), grid)
    fit = local[mask].sum() / (mask.sum() + moving[~mask].sum())
    quality = np.average(
        [o.quality for o in chosen], weights=[(o.logits > 0).sum() for o in chosen]
    )
    return Sighting.of(frame, crop, logits, chosen[0].token, float(fit * quality))


def likeness(take: Take, proposals: Sequence[Sighting], weights: np.ndarray) -> np.ndarray:
    """How like the others each is in colour. One that took in scenery, or lacks a part, is less."""
    shares = []
    for seen in proposals:
        mask = seen.mask(take.size).astype(np.uint8)
        counts = cv2.calcHist([take.picture(seen.frame)], [0, 1, 2], mask, [6] * 3, [0, 256] * 3)
        shares.append(counts.ravel() / counts.sum())
    common = np.minimum(np.array(shares)[:, None], shares).sum(-1)
    return np.average(common, 1, weights * (1 - np.eye(len(proposals))))


def patches_beside(evidence: np.ndarray, mask: np.ndarray) -> list[np.ndarray]:
    """The moving patches that a mask leaves out, at the mask's size."""
    patches = (scaled_mask(patch, mask.shape[::-1]) for patch in _patches(evidence))
    return [patch for patch in patches if share_inside(patch, mask) < 0.1]

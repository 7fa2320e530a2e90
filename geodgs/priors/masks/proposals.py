"""From a patch of motion to the outline of the objects that make it."""

from collections.abc import Sequence

import numpy as np

from geodgs.priors.masks.motion import centrality
from geodgs.priors.masks.regions import (
    Box,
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
from geodgs.priors.masks.take import Take, scaled

_LEAST_AREA = 0.001  # of the picture
_POINTS = 7
_LEAST_QUALITY = 0.5
_SURE_OF_WHOLE = 0.68
_JOINING = 0.15
_REACHES = (0.3, 0.7), (0.5, 1.6)  # of boxes past a part: to both sides, and one way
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
    is_plain = inside.mean(1).std() < max(0.25, outside.mean(1).std())
    return bool(0.25 < dimming.mean() < 1.6 and np.ptp(dimming) < 0.45 and is_plain)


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
    outlines = [o for points in _prompts(patch[crop.slices]) for o in sam.prompt(features, points)]
    grid = outlines[0].logits.shape
    local = scaled(scaled(evidence, take.size)[crop.slices], grid)
    outlines = [outline for outline in outlines if outline.quality > _LEAST_QUALITY]
    chosen = _assemble(outlines, local - _BREAK_EVEN, scaled(picture, grid))
    if not chosen:
        return None
    logits = np.max([outline.logits for outline in chosen], axis=0)
    mask, moving = logits > 0, local * scaled(patch[crop.slices].astype(np.float32), grid)
    fit = local[mask].sum() / (mask.sum() + moving[~mask].sum())
    quality = np.average(
        [o.quality for o in chosen], weights=[(o.logits > 0).sum() for o in chosen]
    )
    return Sighting.of(frame, crop, logits, chosen[0].token, float(fit * quality))


def _boxed(sam: Sam, take: Take, frame: int, mask: np.ndarray) -> tuple[Outline, Box]:
    """The one object that fills a mask's box, seen from close by."""
    crop = crop_around(mask)
    features = sam.encode(take.picture(frame)[crop.slices])
    return sam.prompt(features, box_prompt(mask[crop.slices]))[0], crop


def patches_beside(evidence: np.ndarray, mask: np.ndarray) -> list[np.ndarray]:
    """The moving patches that a mask leaves out, at the mask's size."""
    patches = (scaled_mask(patch, mask.shape[::-1]) for patch in _patches(evidence))
    return [patch for patch in patches if share_inside(patch, mask) < 0.1]


def completed(sam: Sam, take: Take, part: Sighting, moving: Sequence[np.ndarray] = ()) -> Sighting:
    """With the rest of the object: an arm may be all that moves, but the subject is the body.

    SAM need be less sure of a whole that also holds one of the other `moving` patches.
    """
    mask = part.mask(take.size)
    crop = crop_around(mask, least=(5 * max(bounds(mask)[2:]),) * 2)
    features = sam.encode(take.picture(part.frame)[crop.slices])
    known = scaled_mask(mask[crop.slices], part.logits.shape)
    if not known.any():
        return part

    def surest(prompts: list[list[Point]], count: int) -> list[Outline]:
        outlines = [outline for points in prompts for outline in sam.prompt(features, points)]
        outlines.sort(key=lambda outline: -outline.sureness)
        return [outline for outline in outlines if _is_more(outline.logits > 0, known)][:count]

    def joined(outline: Outline) -> np.ndarray:
        return pieces((outline.logits > 0) | known)[0]

    inside = [(x, y, INSIDE) for x, y in spread_points(known, 2)]
    beside = [(x, y, INSIDE) for x, y in spread_points(grown(known, 0.08) & ~known, 6)]
    reaches = [np.roll([a, 0, a, b], turn).tolist() for a, b in _REACHES for turn in range(4)]
    boxes = [box_prompt(known, reach) + inside[:1] for reach in reaches]
    guesses = surest([*([point] for point in inside + beside), *boxes], 4)
    # Led by a point, SAM joins anything to the part. From a box alone it finds only true objects.
    best, sureness = part, _SURE_OF_WHOLE
    for guess in surest([box_prompt(joined(guess)) for guess in guesses], 2):
        rough = np.zeros_like(mask)
        rough[crop.slices] = scaled_mask(joined(guess), crop[2:])
        outline, close = _boxed(sam, take, part.frame, rough)
        logits = part.logits_in(close, take.size)
        whole = Sighting.of(
            part.frame, close, np.maximum(outline.logits, logits), outline.token, part.quality
        )
        joins = any(share_inside(patch, whole.mask(take.size)) > 0.3 for patch in moving)
        either = max(guess.sureness, outline.sureness) + _JOINING * joins
        if either > sureness and _is_more(outline.logits > 0, logits > 0):
            best, sureness = whole, either
    return best


def _is_more(whole: np.ndarray, part: np.ndarray) -> bool:
    """Whether it holds the part and more, and is not scenery that runs out of the picture."""
    rim = np.mean([whole[0], whole[-1], whole[:, 0], whole[:, -1]])
    return bool(whole.sum() > 1.3 * part.sum() and share_inside(part, whole) > 0.6 and rim < 0.15)

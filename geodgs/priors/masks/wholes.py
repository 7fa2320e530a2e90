"""From a proposal to the outline that a track starts with: the whole object, and nothing else."""

from collections.abc import Sequence

import cv2
import numpy as np

from geodgs.priors.grids import resized
from geodgs.priors.masks.proposals import box_prompt, is_shadow
from geodgs.priors.masks.regions import (
    bounds,
    crop_around,
    grown,
    iou,
    pieces,
    scaled_mask,
    share_inside,
    spread_points,
)
from geodgs.priors.masks.sam import FINE_SIDE, FINEST_SIDE, INSIDE, Features, Outline, Point, Sam
from geodgs.priors.masks.sighting import SURE, Sighting
from geodgs.priors.masks.take import Take

_SURE_OF_WHOLE = 0.68
_JOINING = 0.15
_REACHES = (0.3, 0.7), (0.5, 1.6)  # of boxes past a part: to both sides, and one way
_VOTERS = 12
_PART_POINTS = 8
_SURE_OF_PART = 0.4


def _solid(logits: np.ndarray) -> np.ndarray:
    """Where SAM is in doubt its outline is a fine chequer, which this fills."""
    return ~grown(~grown(logits > 0, 0.01), 0.01)


def _widest(sam: Sam, features: Features, points: list[tuple[float, float]]) -> list[Outline]:
    """Of each point's three readings, the first: the whole object that it lies on."""
    return sam.prompt(features, *([(x, y, INSIDE)] for x, y in points))[::3]


def _furniture(sam: Sam, features: Features, whole: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """The still things in `whole` that are objects of their own.

    A box round a statue and its plinth gives both. But the widest reading of a point on a leg is
    the person, and that of a point on a plinth is only the plinth.
    """
    if not (points := spread_points(whole, _VOTERS)):
        return whole
    outlines = _widest(sam, features, points)
    readings = np.array([_solid(outline.logits) for outline in outlines]) & grown(whole, 0.02)
    columns, rows = (np.array(points).T * len(whole)).astype(int)
    furniture = np.zeros_like(whole)
    for outline, thing in zip(outlines, readings, strict=True):
        rest, is_on = whole & ~thing, thing[rows, columns]
        if (
            outline.quality < 0.4
            or is_on.all()
            or not is_on.any()
            or share_inside(thing, moving) > 0.1
        ):
            continue
        if (
            np.mean([share_inside(rest, other) for other in readings[is_on]]) < 0.25
            and max(share_inside(thing, other) for other in readings[~is_on]) < 0.4
            and share_inside(moving & whole, pieces(rest)[0]) > 0.8  # a body joins its limbs
        ):
            furniture |= thing & (readings[is_on].mean(0) >= 0.5) & ~readings[~is_on].any(0)
    return furniture


def boxed(sam: Sam, take: Take, frame: int, rough: np.ndarray, moving: np.ndarray) -> Sighting:
    """The one object that fills a mask's box, seen from close by. Its quality is SAM's sureness."""
    crop = crop_around(rough)
    features = sam.encode(take.picture(frame)[crop.slices], FINE_SIDE)
    (outline,) = sam.prompt(features, box_prompt(rough[crop.slices]))
    logits, sureness = outline.logits, outline.sureness
    whole = _solid(logits)
    furniture = _furniture(sam, features, whole, scaled_mask(moving[crop.slices], logits.shape))
    if furniture.any() and (rest := pieces(whole & ~grown(furniture, 0.01))):
        (outline,) = sam.prompt(features, box_prompt(rest[0]))
        logits = np.where(grown(rest[0], 0.02), outline.logits, -SURE)
        sureness = max(sureness, outline.sureness)
    return Sighting.of(frame, crop, logits, outline.token, sureness)


def completed(sam: Sam, take: Take, part: Sighting, moving: Sequence[np.ndarray] = ()) -> Sighting:
    """With the rest of the object: an arm may be all that moves, but the subject is the body.

    SAM need be less sure of a whole that also holds one of the other `moving` patches.
    A whole's quality is that sureness.
    """
    mask = part.mask(take.size)
    crop = crop_around(mask, least=(5 * max(bounds(mask)[2:]),) * 2)
    features = sam.encode(take.picture(part.frame)[crop.slices])
    known = scaled_mask(mask[crop.slices], part.logits.shape)
    if not known.any():
        return part

    def surest(prompts: list[list[Point]], count: int) -> list[Outline]:
        outlines = sorted(sam.prompt(features, *prompts), key=lambda outline: -outline.sureness)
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
    guesses = surest([box_prompt(joined(guess)) for guess in guesses], 2)
    for guess in guesses:
        if guess is not guesses[0] and iou(joined(guess), joined(guesses[0])) > 0.9:
            continue
        rough = np.zeros_like(mask)
        rough[crop.slices] = scaled_mask(joined(guess), crop[2:])
        whole = boxed(sam, take, part.frame, rough, np.any([mask, *moving], axis=0))
        found = whole.mask(take.size)
        joins = any(share_inside(patch, found) > 0.3 for patch in moving)
        either = max(guess.sureness, whole.quality) + _JOINING * joins
        logits = part.logits_in(whole.crop, take.size, whole.logits.shape)
        if either > sureness and _is_more(whole.logits > 0, logits > 0):
            logits = np.maximum(whole.logits, logits)
            best = Sighting.of(part.frame, whole.crop, logits, whole.token, either)
            sureness = either
    return best


def _is_more(whole: np.ndarray, part: np.ndarray) -> bool:
    """Whether it overlaps the part, adds to it, and is not scenery that runs out of the crop."""
    rim = np.mean([whole[0], whole[-1], whole[:, 0], whole[:, -1]])
    return bool(
        (whole | part).sum() > 1.3 * part.sum() and share_inside(part, whole) > 0.3 and rim < 0.15
    )


def sharpened(sam: Sam, take: Take, seen: Sighting, side: int = FINEST_SIDE) -> Sighting:
    """Outlined again more finely, since a track keeps the faults of its first outline.

    A box gives the main object. Points then bring back those other parts that SAM is sure of.
    """
    mask = seen.mask(take.size)
    crop = crop_around(mask)
    picture = take.picture(seen.frame)[crop.slices]
    features = sam.encode(picture, side)
    rough = scaled_mask(mask[crop.slices], (side // 4,) * 2)
    # A box that ends at the ankles cuts the feet off, and a point does not.
    for reading in _widest(sam, features, spread_points(rough, 3)):
        if (body := pieces(reading.logits > 1)) and share_inside(body[0], rough) > 0.8:
            rough = rough | body[0]
    (main,) = sam.prompt(features, box_prompt(rough))
    logits = main.logits
    known = _solid(logits) | _solid(rough)
    doubtful = spread_points(known & ~grown(logits > 2, 0.005), _PART_POINTS)
    known, shown = grown(known, 0.01), resized(picture, logits.shape)
    for part in sam.prompt(features, *([(x, y, INSIDE)] for x, y in doubtful)):
        own = part.logits > 0
        new = own & (logits <= 0)
        if (
            part.sureness > _SURE_OF_PART
            and share_inside(new, known) > 0.7
            and np.median(part.logits[new]) > 2  # the inside of a wheel stays doubtful
            and (
                share_inside(own, _solid(main.logits)) > 0.5
                or not is_shadow(shown, own, logits > 0)
            )
        ):
            logits = np.maximum(logits, part.logits)
    # Memory hands doubt on, so none is left: no haze and no specks.
    logits = SURE * cv2.GaussianBlur(logits.clip(-2, 2), (0, 0), 0.8)
    kept = [piece for piece in pieces(logits > 0) if piece.sum() > 0.005 * (logits > 0).sum()]
    if not kept or share_inside(rough, logits > 0) < 0.1:
        return seen
    logits[(logits > 0) & ~np.any(kept, axis=0)] = -SURE
    return Sighting.of(seen.frame, crop, logits, main.token, seen.quality)

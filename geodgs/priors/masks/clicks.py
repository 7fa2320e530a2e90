"""The user's corrections: each click is read as one object, and followed through the take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from geodgs.priors.masks.between import union_at
from geodgs.priors.masks.regions import Box, crop_around, iou, share_inside
from geodgs.priors.masks.sam import INSIDE, OUTSIDE, Sam
from geodgs.priors.masks.sighting import Sighting
from geodgs.priors.masks.take import Take
from geodgs.priors.masks.tracking import Track, Tracker
from geodgs.priors.masks.wholes import completed, sharpened

_NEARLY_AS_GOOD = 0.15  # in SAM's estimate of IoU
_SCENERY = 0.6  # of the picture


@dataclass(frozen=True)
class Click:
    frame: int
    x: float  # in the frame's pixels, from the top left
    y: float
    is_subject: bool = True


def _pixel(take: Take, click: Click) -> tuple[int, int]:
    """Its row and column in the take's pictures."""
    x, y = np.array([click.x, click.y]) * take.size / take.full_size
    return int(y), int(x)


def _readings(sam: Sam, take: Take, crop: Box, click: Click, others: list[Click]) -> list[Sighting]:
    """What a click may mean, with and without the `others` as points outside it."""
    features = sam.encode(take.picture(click.frame)[crop.slices])
    places = [crop.share(x + 0.5, y + 0.5) for y, x in (_pixel(take, c) for c in (click, *others))]
    inside = (*places[0], INSIDE)
    outside = [(x, y, OUTSIDE) for x, y in places[1:] if 0 <= x <= 1 and 0 <= y <= 1]
    outlines = sam.prompt(features, [inside])
    outlines += sam.prompt(features, [inside, *outside]) if outside else []
    return [Sighting.of(click.frame, crop, o.logits, o.token, o.quality) for o in outlines]


def _clicked(
    sam: Sam, take: Take, click: Click, others: list[Click], spared: np.ndarray
) -> Sighting:
    """The largest sure object under a click that avoids the `others`, and leaves some `spared`."""

    def faults(seen: Sighting) -> int:
        mask = seen.mask(take.size)
        wrong = [mask[_pixel(take, other)] for other in others]
        wrong += [not mask[_pixel(take, click)], mask.mean() > _SCENERY]
        return sum(wrong) + (share_inside(spared, mask) > 0.8)

    def fittest(readings: list[Sighting]) -> list[Sighting]:
        fewest = min(map(faults, readings))
        return [seen for seen in readings if faults(seen) == fewest]

    readings = fittest(_readings(sam, take, Box(0, 0, *take.size), click, others))
    best = max(seen.quality for seen in readings)
    sure = [seen for seen in readings if seen.quality > best - _NEARLY_AS_GOOD]
    rough = max(sure, key=lambda seen: seen.mask(take.size).sum())
    mask = rough.mask(take.size)
    closer = _readings(sam, take, crop_around(mask), click, others)
    same = [seen for seen in closer if iou(seen.mask(take.size), mask) > 0.7]
    seen = max(fittest([rough, *same]), key=lambda seen: seen.quality)
    if not click.is_subject:
        return seen
    seen = fittest([completed(sam, take, seen), seen])[0]
    return fittest([sharpened(sam, take, seen), seen])[0]


def follow_clicks(
    sam: Sam,
    take: Take,
    tracker: Tracker,
    clicks: Sequence[Click],
    found: Sequence[Track],
) -> tuple[list[Track], list[Track]]:
    """The tracks to show, starting from those `found`, and the tracks to cut out of them."""
    shown, cut = list(found), list[Track]()
    for click in sorted(clicks, key=lambda click: not click.is_subject):
        tracks = shown if click.is_subject else cut
        if union_at(take, tracks, click.frame)[_pixel(take, click)]:
            continue
        others = [c for c in clicks if c.frame == click.frame and c.is_subject != click.is_subject]
        # A click takes a part from the main object, never all of it.
        spared = union_at(take, [] if click.is_subject else shown[:1], click.frame)
        work = partial(_clicked, sam, take, click, others, spared)
        if seed := tracker.remembered(work, click, others, spared):
            tracks.append(tracker.track(seed, stops=[click.frame for click in clicks]))
    return shown, cut

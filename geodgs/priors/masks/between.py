"""An object's mask in any frame, from its outlines on the keyframes to either side."""

from bisect import bisect_left
from collections.abc import Sequence

import cv2
import numpy as np

from geodgs.io.images import fit_within
from geodgs.priors.grids import resized, sample
from geodgs.priors.masks.regions import Box, crop_around
from geodgs.priors.masks.sighting import SURE, Sighting
from geodgs.priors.masks.take import Take, dense_flow, flow_size, pixel_grid
from geodgs.priors.masks.tracking import Track

_SIDE = 320  # of a crop, for its flow
_EDGE_VARIANCE = 1e-3  # weaker edges than this do not hold an outline
_POOR_MATCH = 10  # grey levels


def _summed(colours: np.ndarray) -> np.ndarray:
    """Over the channels, which NumPy does ten times as slowly."""
    return cv2.transform(colours.astype(np.float32, copy=False), np.ones((1, 3)))


def snap_to_edges(picture: np.ndarray, values: np.ndarray, radius: int) -> np.ndarray:
    """The guided filter of He, Sun and Tang, with each colour as a guide of its own."""

    def mean(image: np.ndarray) -> np.ndarray:
        return cv2.blur(image, (2 * radius + 1,) * 2)

    guide, values = picture / np.float32(255), np.dstack([values] * 3)
    guide_mean, values_mean = mean(guide), mean(values)
    variance = mean(guide * guide) - guide_mean**2
    # Together the colours explain the values once, each by its share of the variance.
    slope = mean(guide * values) - guide_mean * values_mean
    slope /= _summed(variance)[..., None] + _EDGE_VARIANCE
    offset = values_mean[..., 0] - _summed(slope * guide_mean)
    return _summed(mean(slope) * guide) + mean(offset)


def _travel(take: Take, seen: Sighting, frame: int) -> np.ndarray:
    """How far the object as a whole has gone by `frame`, in pixels."""
    inside = resized(seen.whole_logits(take.size), take.flow_size) > 0
    if not inside.any():
        return np.zeros(2, np.float32)
    xy = pixel_grid(take.flow_size)[inside][None]
    xy = xy[:, :: xy.shape[1] // 500 + 1]
    shift = np.median(take.follow(xy, seen.frame, frame) - xy, axis=(0, 1))
    return (shift * take.size / take.flow_size).astype(np.float32)


def _shifted(image: np.ndarray, shift: np.ndarray) -> np.ndarray:
    move, size = np.c_[np.eye(2), shift], image.shape[1::-1]
    return cv2.warpAffine(image, move, size, None, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)


def _warped(
    take: Take, seen: Sighting, frame: int, crop: Box, travel: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The outline's logits in a crop of `frame`, and how badly the two pictures match there."""
    size = flow_size(fit_within(crop[2:], _SIDE))
    xy = pixel_grid(crop[2:]) + np.array(crop[:2], np.float32) - travel
    here, there = take.picture(frame)[crop.slices], take.picture(seen.frame)
    a, b = (resized(cv2.cvtColor(p, cv2.COLOR_RGB2GRAY), size) for p in (here, sample(there, xy)))
    xy += resized(dense_flow(a, b, fine=True), crop[2:]) * np.float32(np.divide(crop[2:], size))
    mismatch = _summed(cv2.absdiff(here, sample(there, xy))) / 3
    return sample(seen.whole_logits(take.size), xy), cv2.GaussianBlur(mismatch, (0, 0), 2)


def _weight(mismatch: np.ndarray | float, frames_away: int) -> np.ndarray | float:
    return 1 / (abs(frames_away) * (mismatch + 3) ** 2)


def neighbours(track: Track, frame: int) -> list[int]:
    """The keyframe that is `frame`, or the two round it, or none outside the track."""
    if frame in track:
        return [frame]
    keyframes = list(track)
    after = bisect_left(keyframes, frame)
    return keyframes[after - 1 : after + 1] if 0 < after < len(keyframes) else []


def mask_at(take: Take, track: Track, frame: int) -> np.ndarray:
    mask = np.zeros(take.size[::-1], bool)
    sightings = [seen for key in neighbours(track, frame) if (seen := track[key])]
    if not sightings:
        return mask
    if frame in track:
        crop = sightings[0].crop
        logits = sightings[0].whole_logits(take.size)[crop.slices]
    else:
        travels = [_travel(take, seen, frame) for seen in sightings]
        pairs = list(zip(sightings, travels, strict=True))
        expected = [_shifted(seen.whole_logits(take.size), shift) for seen, shift in pairs]
        crop = crop_around(np.max(expected, axis=0) > 0)
        total = weights = np.zeros(crop[:1:-1], np.float32)
        if len(sightings) == 1:  # hidden on the other side, so it is here only where it matches
            weights = weights + _weight(_POOR_MATCH, sightings[0].frame - frame)
            total = -SURE / 2 * weights
        for seen, travel in pairs:
            logits, mismatch = _warped(take, seen, frame, crop, travel)
            weight = _weight(mismatch, seen.frame - frame)
            total, weights = total + weight * logits.clip(-SURE / 2, SURE / 2), weights + weight
        logits = total / weights
    radius = max(round(max(crop[2:]) / 150), 1)
    mask[crop.slices] = snap_to_edges(take.picture(frame)[crop.slices], np.tanh(logits), radius) > 0
    return mask


def union_at(take: Take, tracks: Sequence[Track], frame: int) -> np.ndarray:
    mask = np.zeros(take.size[::-1], bool)
    for track in tracks:
        mask |= mask_at(take, track, frame)
    return mask

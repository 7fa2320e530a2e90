"""What a fixed camera sees when nobody is in the way, and so the masks of what moves."""

from dataclasses import dataclass

import cv2
import numpy as np

from geodgs.capture.footage.clip import Clip
from geodgs.io.cache import Arrays
from geodgs.io.images import fit_within
from geodgs.io.images import resized as boxed
from geodgs.io.sampling import spread

_SIZE, _SAMPLES = 640, 21
_STILL_PX = 0.6
# Differences, in 8-bit levels. A region counts if it is above the first, and somewhere the second.
_FAINT, _CLEAR = 7.0, 25.0
_SHADE, _GLOW = 0.82, 1.06  # the least and the most of its usual light that a surface gets
_DARK = 16  # levels are added to luma, since ratios of less are noise
_WEIGHTS = np.array([[1, 1.5, 1.5]], np.float32)  # of luma and chroma
_SETTLED = 0.2  # of the samples may differ from the median, for it to be the background
_GROWTH, _WITNESSES = 4, 2  # px at a time, and the samples that must show them
_SPECK, _HOLE = 12, 0.004  # px, and a share of the picture


def _planes(rgb: np.ndarray) -> np.ndarray:
    planes = cv2.cvtColor(np.ascontiguousarray(rgb[..., :3]), cv2.COLOR_RGB2YCrCb)
    return cv2.GaussianBlur(planes - np.array([-_DARK, 128, 128], np.float32), (3, 3), 0)


def _difference(planes: np.ndarray, plate: np.ndarray) -> np.ndarray:
    """A change of exposure does not count, nor does a shadow, which is a smooth, slight dimming."""
    ratio = planes[..., 0] / plate[..., 0]
    exposure = np.median(ratio[::8, ::8])
    light = cv2.blur(ratio, (9, 9)).clip(_SHADE * exposure, _GLOW * exposure)
    errors = []
    for gain in light, np.full_like(light, exposure):  # beside the subject, the first is misled
        lit = cv2.multiply(plate, cv2.merge([gain] * 3))
        errors.append(cv2.transform(cv2.absdiff(planes, lit), _WEIGHTS))
    # Edges shimmer, from compression and from the least shake.
    shimmer = 0.15 * cv2.morphologyEx(plate[..., 0], cv2.MORPH_GRADIENT, np.ones((3, 3)))
    return np.minimum(*errors) - shimmer


def _mask(difference: np.ndarray, unknown: np.ndarray | bool) -> np.ndarray:
    """Regions that differ faintly, and in part clearly, with small holes filled."""
    faint, clear = (difference > _FAINT) | unknown, difference > _CLEAR
    closed = cv2.morphologyEx(faint.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3)))
    labels = np.asarray(cv2.connectedComponents(closed)[1], np.int32)
    kept = np.bincount(labels[clear & (labels > 0)], minlength=labels.max() + 1) >= _SPECK
    outside = (~kept[labels]).view(np.uint8)
    gaps = np.asarray(cv2.connectedComponents(outside, connectivity=4)[1], np.int32)
    is_inside = np.bincount(gaps.ravel()) < _HOLE * faint.size
    is_inside[0] = True
    return is_inside[gaps]


def _stands_still(plate: np.ndarray, samples: list[np.ndarray]) -> bool:
    """Whether the median's corners are in their places in most samples."""
    grey = cv2.cvtColor(plate, cv2.COLOR_RGB2GRAY)
    if (corners := cv2.goodFeaturesToTrack(grey, 200, 0.003, max(grey.shape) / 40)) is None:
        return True
    shifts = []
    for sample in samples:
        other = cv2.cvtColor(sample, cv2.COLOR_RGBA2GRAY)
        ends, is_found, _ = cv2.calcOpticalFlowPyrLK(grey, other, corners, None, maxLevel=0)  # type: ignore[call-overload]
        lengths = np.where(is_found, np.linalg.norm(ends - corners, axis=2), 99)
        shifts.append(np.quantile(lengths, 0.3))
    return bool(np.quantile(shifts, 0.8) < _STILL_PX)


def _grow(plate: np.ndarray, samples: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Mends the median where the subject lingers, and returns where that failed.

    The background spreads inwards, from those samples in which nothing covers it nearby.
    `samples` are (H, W, 3, N), and `covered` is (H, W, N).
    """
    ring = np.ones((2 * _GROWTH + 1,) * 2)
    # What is quiet amid movement may be the middle of a subject that stays in one place.
    quiet = cv2.connectedComponents(cv2.erode((covered.mean(2) < _SETTLED).view(np.uint8), ring))[1]
    known = np.isin(quiet, np.r_[quiet[0], quiet[:, 0], quiet[:, -1]]) & (quiet > 0)
    covered = np.uint8(255) * (covered & known[..., None])
    while not known.all():
        edge = np.nonzero((cv2.dilate(known.view(np.uint8), ring) > 0) & ~known)
        is_clear = cv2.blur(covered, (4 * _GROWTH + 1,) * 2).reshape(covered.shape)[edge] < 8
        if not (is_sure := is_clear.sum(1) >= _WITNESSES).any():
            break
        edge, is_clear = (edge[0][is_sure], edge[1][is_sure]), is_clear[is_sure]
        values = samples[edge].astype(np.int16)
        ranked = np.sort(np.where(is_clear[:, None], values, 256))
        middle = np.take_along_axis(ranked, is_clear.sum(1)[:, None, None] // 2, 2)
        differs = np.abs(values - middle).max(1) > _FAINT + (1 - _SHADE) / 2 * middle.max(1)
        plate[edge], covered[edge], known[edge] = middle[..., 0], 255 * differs, True
    return ~known


def survey(clip: Clip) -> Arrays:
    """What `Background` takes."""
    indices = spread(range(len(clip.times)), _SAMPLES)
    samples = list(clip.stream(indices, fit_within(clip.size, _SIZE)))
    stack = np.stack([each[..., :3] for each in samples], -1)
    plate = np.sort(stack, kind="stable")[..., len(samples) // 2].copy()
    planes = _planes(plate)
    covered = np.dstack([_mask(_difference(_planes(each), planes), False) for each in samples])
    is_fixed = _stands_still(plate, samples)
    unknown = _grow(plate, stack, covered) if is_fixed else covered.any(2)
    return {"plate": plate, "unknown": unknown, "is_fixed": np.array(is_fixed)}


@dataclass(frozen=True)
class Background:
    plate: np.ndarray  # RGB
    unknown: np.ndarray  # where the plate may show the subject
    is_fixed: np.ndarray

    def mask(self, rgba: np.ndarray) -> np.ndarray:
        """uint8, of the picture's size. Where the background is unknown, it errs on the subject."""
        if rgba[::4, ::4, 3].min() < 128:
            return np.ascontiguousarray(rgba[..., 3])
        size = min(self.plate.shape[1::-1], rgba.shape[1::-1])
        difference = _difference(*(_planes(boxed(each, size)) for each in (rgba, self.plate)))
        inside = _mask(difference, boxed(self.unknown.view(np.uint8), size) > 0)
        return cv2.resize(255 * inside.view(np.uint8), rgba.shape[1::-1])

"""Optical flow between neighbouring frames: of the whole picture, and of the subject alone."""

from copy import copy

import cv2
import numpy as np

from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import CAMERA_DISTANCE
from geodgs.io.cache import Arrays
from geodgs.priors.grids import (
    Grid,
    box_around,
    cell_indices,
    filled,
    inset,
    length,
    resized,
    sample,
)
from geodgs.priors.matching import match

_PICTURE_PIXELS, _SUBJECT_PIXELS = 110_000, 130_000  # at most, for measuring
_SMALLEST = 32  # px a side, for DIS
_MARGIN, _MARGIN_SHARE = 16, 0.018  # px at least, and of the long side
_EASY_SHIFT = 8  # px. DIS needs no guess for less, and warping would blur the picture
_GUESS_CELL = 4  # px
_MATCHED_CELLS = 700  # on the subject
_LAB_WEIGHTS = np.float32([0.7, 1.5, 1.5])  # type: ignore[arg-type]


class Flow:
    """From one frame to the next, and back."""

    def __init__(self, arrays: Arrays) -> None:
        self._grids = [
            Grid(values.astype(np.float32), corner, arrays["step"])
            for values, corner in zip(arrays["values"], arrays["corners"], strict=True)
        ]

    def scaled(self, factors: np.ndarray) -> "Flow":
        """For the same pictures, at that many times their width and height."""
        flow = copy(self)
        flow._grids = [grid.scaled(factors) for grid in self._grids]
        return flow

    def carry(self, xy: np.ndarray, backward: bool) -> tuple[np.ndarray, np.ndarray]:
        """Where (N, 2) points go, and from 0 to 1 whether they can be followed back."""
        here, there = self._grids[backward], self._grids[not backward]
        found = here.at(xy)
        return xy + found[:, :2] * here.step + (there.corner - here.corner), found[:, 2]


def _warped(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    return sample(image, cell_indices(flow) + flow)


def _dis(a: np.ndarray, b: np.ndarray, stride: int, coarsest: int = -1) -> np.ndarray:
    method = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    method.setFinestScale(0)
    method.setPatchStride(stride)
    method.setCoarsestScale(coarsest)
    return method.calc(a, b, None)  # type: ignore[call-overload]


def _returns(there: np.ndarray, back: np.ndarray, slack: float) -> np.ndarray:
    return length(there + _warped(back, there)) < slack * (1 + 0.1 * length(there))


def _working_size(size: np.ndarray, pixels: int) -> tuple[int, ...]:
    shrink = min(np.sqrt(pixels / size.prod()), 1)
    return tuple(np.maximum(size * shrink, _SMALLEST).round().astype(int).tolist())


def _camera_flow(a: Camera, b: Camera, size: tuple[int, ...]) -> np.ndarray:
    """At that size, of a wall some way behind the subject. DIS alone loses a fast pan."""
    a, b = a.resized(*size), b.resized(*size)
    cells = np.empty((-(-size[1] // _GUESS_CELL), -(-size[0] // _GUESS_CELL)))
    xy = Grid(cells, step=np.divide(size, cells.shape[::-1])).centres().reshape(-1, 2)
    ends, depth = b.project(a.unproject(xy, np.full(len(xy), 2 * CAMERA_DISTANCE)))
    flow = np.where(depth[:, None] > 0, ends - xy, 0).astype(np.float32).reshape(*cells.shape, 2)
    return resized(flow * (length(flow).max() > _EASY_SHIFT), size)


def _refined(guess: np.ndarray, a: np.ndarray, b: np.ndarray, *options: int) -> np.ndarray:
    rest = _dis(a, _warped(b, guess), *options)
    return rest + _warped(guess, rest)


def picture_flow(first: np.ndarray, second: np.ndarray, start: Camera, end: Camera) -> Arrays:
    """What `Flow` takes, for two RGBA pictures and their cameras, in the normalised frame."""
    size = np.array(first.shape[1::-1])
    small = _working_size(size, _PICTURE_PIXELS)
    a, b = (resized(cv2.cvtColor(x, cv2.COLOR_RGBA2GRAY), small) for x in (first, second))
    guesses = _camera_flow(start, end, small), _camera_flow(end, start, small)
    flows, values = [_refined(guesses[0], a, b, 4), _refined(guesses[1], b, a, 4)], []
    for there, back in flows, flows[::-1]:
        ends = cell_indices(there) + there
        stays = ((ends >= 0) & (ends <= np.subtract(small, 1))).all(2)
        values.append(np.dstack([there, _returns(there, back, 0.6) & stays]))
    return {"values": np.float16(values), "corners": np.zeros((2, 2)), "step": size / small}  # type: ignore[arg-type,dict-item]


def _features(rgba: np.ndarray, mask: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The subject's colour, the distance from its outline and its coverage, on a coarse grid."""
    lab = cv2.cvtColor(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.COLOR_RGB2LAB) * _LAB_WEIGHTS
    coverage = resized(mask, size)
    colour = resized(lab * mask[..., None], size) / (coverage[..., None] + 1e-5)
    cells = resized(inset(mask > 0.5) - inset(mask <= 0.5), size) * size[0] / mask.shape[1]
    planes = filled(colour, coverage > 0.3), 4 * np.minimum(cells, 3), 40 * coverage
    return np.dstack(planes).astype(np.float32)


def _first_guesses(pictures: list[np.ndarray], masks: list[np.ndarray]) -> list[np.ndarray]:
    size = np.array(masks[0].shape[::-1])
    shrink = min(np.sqrt(_MATCHED_CELLS / max(masks[0].sum(), masks[1].sum(), 1)), 0.5)
    coarse = tuple(np.ceil(size * shrink).astype(int).tolist())
    features, guesses = [_features(*pair, coarse) for pair in zip(pictures, masks, strict=True)], []
    for a, b in features, features[::-1]:
        inside = a[..., -1] > 12
        cells = filled(match(a, b, inside), inside) * np.float32(size / coarse)
        guesses.append(cv2.GaussianBlur(resized(cells, tuple(size)), (0, 0), 0.4 / shrink))
    return guesses


def subject_flow(*frames: tuple[np.ndarray, np.ndarray]) -> Arrays:
    """What `Flow` takes, for two (RGBA, mask) pairs.

    The subject is cut out onto a flat ground, so that what passes behind it drags nothing along.
    """
    solid = [mask > 127 for _, mask in frames]
    if not all(mask.any() for mask in solid):
        return {"values": np.zeros((2, 1, 1, 3)), "corners": np.zeros((2, 2)), "step": np.ones(2)}
    moments = (cv2.moments(mask.view(np.uint8)) for mask in solid)
    centres = np.array([(m["m10"] / m["m00"], m["m01"] / m["m00"]) for m in moments]).round()
    margin = max(_MARGIN, round(_MARGIN_SHARE * max(solid[0].shape)))
    boxes = np.reshape([box_around(mask, margin) for mask in solid], (2, 2, 2)) - centres[:, None]
    corners = centres + boxes[:, 0].min(0)
    size = np.maximum(boxes[:, 1].max(0) - boxes[:, 0].min(0), _SMALLEST).astype(int)
    small = _working_size(size, _SUBJECT_PIXELS)

    def cut(image: np.ndarray, corner: np.ndarray) -> np.ndarray:
        shift = np.c_[np.eye(2), -corner]
        crop = cv2.warpAffine(image, shift, tuple(size), None, 0, cv2.BORDER_REPLICATE)
        return resized(crop, small)

    pictures = [cut(rgba, corner) for (rgba, _), corner in zip(frames, corners, strict=True)]
    masks = [
        cut(m, corner) / np.float32(255) for (_, m), corner in zip(frames, corners, strict=True)
    ]
    greys = [cv2.cvtColor(picture, cv2.COLOR_RGBA2GRAY) for picture in pictures]
    ground = 0 if (greys[0] * masks[0]).sum() > 110 * masks[0].sum() else 230
    greys = [
        (ground + (grey - np.float32(ground)) * cv2.GaussianBlur(mask, (0, 0), 1)).astype(np.uint8)
        for grey, mask in zip(greys, masks, strict=True)
    ]
    guesses = enumerate(_first_guesses(pictures, masks))
    flows = [_refined(guess, greys[i], greys[1 - i], 3, 2) for i, guess in guesses]
    values = []
    for i, flow in enumerate(flows):
        sure = _returns(flow, flows[1 - i], 3) & (masks[i] > 0.5)
        sure &= _warped(masks[1 - i], flow) > 0.3
        values.append(np.dstack([filled(flow, sure), sure]))
    return {"values": np.float16(values), "corners": corners, "step": size / small}  # type: ignore[arg-type,dict-item]

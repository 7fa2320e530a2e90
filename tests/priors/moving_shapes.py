"""Clips of discs in front of a textured wall, with their true masks, and a stand-in for SAM."""

from types import SimpleNamespace

import cv2
import numpy as np

from geodgs.priors.masks.sam import INSIDE, OUTSIDE, TOP_LEFT, Outline

SIZE = 192, 128
RED, GREEN, BLUE = range(3)


def _texture(seed, side=512):
    noise = np.random.default_rng(seed).normal(size=(side // 5, side // 5))
    return cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC).clip(-2, 2)


def film(count, discs, pan=0, post=None):
    """RGBA frames, and each disc's masks. `discs` maps a colour to frame -> (x, y, radius).

    The wall slides `pan` pixels a frame. `post` is the left and right of a grey bar in front.
    """
    wall, (y, x) = _texture(0), np.mgrid[: SIZE[1], : SIZE[0]]
    frames, truth = [], {colour: [] for colour in discs}
    for frame in range(count):
        picture = np.dstack([120 + 35 * wall[y, (x + pan * frame) % 512]] * 3)
        is_hidden = (x >= post[0]) & (x < post[1]) if post else x < 0
        for colour, path in discs.items():
            cx, cy, radius = path(frame)
            inside = (np.hypot(x - cx, y - cy) < radius) & ~is_hidden
            pattern = 30 * _texture(1 + colour)[y - cy, x - cx]
            picture[inside] = (pattern[..., None] + 70 + 110 * np.eye(3)[colour])[inside]
            truth[colour].append(inside)
        picture[is_hidden] = 90
        frames.append(np.dstack([picture, np.full_like(x, 255)]).astype(np.uint8))
    return frames, {colour: np.array(masks) for colour, masks in truth.items()}


def overlap(masks, truth):
    found = np.array([mask > 0 for mask in masks])
    return (found & truth).sum() / (found | truth).sum()


class ColourSam:
    """Takes each primary colour for one object. It leaves the choice of objects to be tested."""

    encoded = 0

    def __init__(self, folder, device):
        pass

    def encode(self, rgb, side=448):
        ColourSam.encoded += 1
        pixels = cv2.resize(rgb, (side // 4,) * 2).astype(np.float32)
        return (pixels - np.median(pixels, -1, keepdims=True) - 55) / 7

    def _outline(self, features, colours):
        logits = features[..., colours].max(-1, initial=-8)
        return Outline(logits, 0.9, float(logits.max()), np.float32(np.isin(range(3), colours)))

    def prompt(self, features, *prompts):
        return [outline for points in prompts for outline in self._prompt(features, points)]

    def _prompt(self, features, points):
        last = len(features) - 1
        cells = [(round(y * last), round(x * last)) for x, y, _ in points]
        if points[0][2] == TOP_LEFT:
            (top, left), (bottom, right) = cells[:2]
            areas = (features[top:bottom, left:right] > 0).sum((0, 1))
            return [self._outline(features, [areas.argmax()] if areas.any() else [])]
        under = {INSIDE: set(), OUTSIDE: set()}
        for cell, point in zip(cells, points, strict=True):
            under[point[2]] |= {*np.flatnonzero(features[cell] > 0)}
        return [self._outline(features, [*under[INSIDE] - under[OUTSIDE]])] * (
            3 if len(points) == 1 else 1
        )

    def memorise(self, features, logits, token):
        seen = (features[cv2.resize(logits, features.shape[:2]) > 0] > 0).sum(0)
        return SimpleNamespace(colours=[*np.flatnonzero(seen > 0.1 * seen.sum())])

    def recall(self, features, anchors, recent):
        return [self._outline(features, anchors[0].colours)]

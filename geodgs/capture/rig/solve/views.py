"""Tracks across a rig. All of a fixed camera's pictures are one view, so the subject, wherever it
goes, measures the cameras too. Each keyframe of a camera that moves is a view of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import cv2
import numpy as np

from geodgs.capture.rig.backgrounds import Background
from geodgs.capture.rig.timeline import nearest
from geodgs.capture.rig.types import Angle
from geodgs.capture.solve.matching import Features, detect, linked, mutual_matches, rigid_matches
from geodgs.capture.solve.types import Tracks
from geodgs.io.images import fit_within
from geodgs.io.threads import each_frame
from geodgs.progress import Reporter

_SIZE = 960
_STILL = -1  # in place of a moment
_KEYFRAME_GAPS = 1, 2, 4  # between those of one camera that are compared


@dataclass(frozen=True)
class View:
    camera: int
    frame: int | None  # None if the camera is fixed
    features: dict[int, Features]  # by moment. Under _STILL are those of the background

    @cached_property
    def all_features(self) -> Features:
        parts = self.features.values()
        return Features(np.vstack([p.xy for p in parts]), np.vstack([p.descriptors for p in parts]))

    def first_row(self, moment: int) -> int:
        return sum(len(own.xy) for key, own in self.features.items() if key < moment)


def solve_size(angle: Angle) -> tuple[int, int]:
    return fit_within(angle.clip.size, _SIZE)


def views_of(camera: int, angle: Angle, background: Background, moments: np.ndarray) -> list[View]:
    """`moments` are on the clip's own clock."""
    times = np.array(angle.clip.times)
    closest = nearest(times, moments)
    misses = np.abs(times[closest] - moments) * angle.clip.fps
    # Each frame's best moment. An end of the clip may be far from them all, and then has none.
    chosen = {int(closest[i]): int(i) if misses[i] < 0.6 else None for i in np.argsort(-misses)}
    frames, views, pooled = sorted(chosen), [], dict[int, Features]()
    for frame, rgba in zip(frames, angle.clip.stream(frames, solve_size(angle)), strict=False):
        grey, moment = cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY), chosen[frame]
        if not background.is_fixed:
            key = len(moments) + camera if moment is None else moment
            views.append(View(camera, frame, {key: Features(**detect(grey, None))}))
            continue
        subject = cv2.dilate(background.mask(rgba), np.ones((7, 7), np.uint8))
        if not pooled:
            pooled[_STILL] = Features(**detect(grey, cv2.bitwise_not(subject)))
        if moment is not None:
            pooled[moment] = Features(**detect(grey, subject))
    return views or [View(camera, None, pooled)]


def _matches(first: View, second: View) -> np.ndarray:
    found, both_fixed = [np.zeros((0, 2), int)], first.frame is None and second.frame is None
    for a, b in product(first.features, second.features):
        if a == b or first.camera == second.camera or (_STILL in (a, b) and not both_fixed):
            rows = first.first_row(a), second.first_row(b)
            found.append(mutual_matches(first.features[a], second.features[b]) + rows)
    return rigid_matches(first.all_features, second.all_features, np.concatenate(found))


def match_views(views: Sequence[View], report: Reporter) -> tuple[Tracks, list[tuple[int, int]]]:
    """And the pairs of views that were compared."""
    pairs = [
        (a, b)
        for a, b in combinations(range(len(views)), 2)
        if views[a].camera != views[b].camera or b - a in _KEYFRAME_GAPS
    ]
    found = each_frame(
        "match", len(pairs), lambda i: _matches(*(views[v] for v in pairs[i])), report
    )
    matches = {pair: own for pair, own in zip(pairs, found, strict=True) if len(own)}
    return linked([view.all_features.xy for view in views], matches, range(len(views))), [*matches]

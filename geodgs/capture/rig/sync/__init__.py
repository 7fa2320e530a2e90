"""When each clip began, on one clock: from its sound, or from what moves in it."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations

import numpy as np
from scipy.linalg import null_space

from geodgs.capture.rig.sync.lags import Likeness, Pairs, agree, compare
from geodgs.capture.rig.sync.motion import Movers, find_movers
from geodgs.capture.rig.types import Angle, Calibration
from geodgs.io.cache import StageCache
from geodgs.io.threads import each_frame
from geodgs.progress import Reporter

_SOUND_STEP = 0.0025  # seconds
_STEPS_IN_A_FRAME = 8
_RIVAL_FRAMES = 3  # a peak that is nearer to the best is no rival
_NEIGHBOURS = 4
type Starts = dict[int, float]  # seconds, for those of the clips that could be placed


def by_sound(angles: Sequence[Angle]) -> Starts:
    if not (videos := {i: angle.video for i, angle in enumerate(angles) if angle.video}):
        return {}
    from geodgs.capture.rig.sync.sound import onsets  # PyAV, which frames do without

    heard = {i: own for i, video in videos.items() if (own := onsets(video))}
    near = (pair for pair in combinations(heard, 2) if pair[1] - pair[0] <= 2 * _NEIGHBOURS)
    pairs = {(a, b): compare(heard[a], heard[b], _SOUND_STEP) for a, b in near}
    return agree(pairs, 0.1, lambda best, rival: best > max(0.15, 1.6 * rival))


class Motion:
    def __init__(self, angles: Sequence[Angle], cache: StageCache, report: Reporter) -> None:
        def movers(i: int) -> Movers:
            return Movers(**cache.remember(partial(find_movers, angles[i].clip), "movers", i))

        self._movers = each_frame("sync", len(angles), movers, report)
        self._frame = 1 / float(np.median([angle.clip.fps for angle in angles]))

    def _compare(self, *signals: tuple[np.ndarray, np.ndarray]) -> Likeness:
        return compare(signals[0], signals[1], self._frame / _STEPS_IN_A_FRAME)

    def _agree(self, pairs: Pairs, least: float, lead: float) -> Starts:
        apart = _RIVAL_FRAMES * self._frame
        return agree(pairs, apart, lambda best, rival: best > max(least, lead * rival))

    def rough_starts(self) -> Starts:
        """Without cameras. They may be a frame or two off, and now and then plain wrong."""
        signals = [movers.rise_and_fall() for movers in self._movers]
        pairs = combinations(range(len(signals)), 2)
        return self._agree({(a, b): self._compare(signals[a], signals[b]) for a, b in pairs}, 0, 1)

    def starts(self, cameras: Mapping[int, Calibration]) -> Starts:
        clips, pairs = [*cameras], {}
        eyes = np.array([own.poses[:, :3, 3].mean(0) for own in cameras.values()])
        for i, order in enumerate(np.linalg.norm(eyes[:, None] - eyes, axis=2).argsort()):
            for j in order[1 : 1 + _NEIGHBOURS]:
                if (pair := (clips[min(i, j)], clips[max(i, j)])) not in pairs and i != j:
                    line = eyes[i] - eyes[j] + 1e-12
                    axes = np.r_[null_space(line[None]).T, line[None]]
                    pairs[pair] = self._compare(
                        *(self._movers[clip].about(cameras[clip], axes) for clip in pair)
                    )
        return self._agree(pairs, 0.1, 1.3)

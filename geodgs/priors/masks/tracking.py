"""Following an object through a take with SAM's memory, in a crop that moves with it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from geodgs.io.cache import StageCache, digest
from geodgs.io.sampling import keyframes
from geodgs.priors.masks.regions import Box, crop_around, iou, scaled_mask, share_inside
from geodgs.priors.masks.sam import FINE_SIDE, SIDE, Features, Memory, Sam
from geodgs.priors.masks.sighting import Sighting, remembered
from geodgs.priors.masks.take import Take

Track = dict[int, Sighting | None]  # by keyframe; None where the object is hidden or has left
_RECENT = 2  # memories besides the first; each costs time in every step
_SLOWEST_ZOOM = 0.96  # a crop's shrinking in a frame: what passes behind a tree is no smaller
_GOOD_QUALITY, _DOUBT = 0.4, 0.15
_FLOW_SAY = 0.7


@dataclass(frozen=True)
class Effort:
    side: int  # of the pictures that SAM sees
    # For each gap between keyframes, from STRIDE down by halves: the IoU with which flow must
    # have carried the outline over such a gap. Otherwise the next gap is shorter.
    foreseen: tuple[float, ...]


STRIDE = 4
THOROUGH, QUICK = Effort(FINE_SIDE, (0.9, 0.87)), Effort(SIDE, (0.85, 0.75))
_ROUGH = Effort(SIDE, (0.5,))


class Tracker:
    """`on_step` hears of each keyframe. `name` tells this take from others in the cache."""

    def __init__(
        self,
        sam: Sam,
        take: Take,
        cache: StageCache,
        name: str,
        on_step: Callable[[], None],
        effort: Effort = QUICK,
    ) -> None:
        self._sam, self._take, self._cache, self._name = sam, take, cache, name
        self._effort = effort
        self._on_step = on_step
        self._latest: tuple[tuple[int, Box], Features] | None = None
        self._memories: dict[bytes, Memory] = {}

    def rougher(self) -> "Tracker":
        """For further objects, most of which are tried and dropped."""
        effort = QUICK if self._effort is THOROUGH else _ROUGH
        return Tracker(self._sam, self._take, self._cache, self._name, self._on_step, effort)

    def remembered(self, work: Callable[[], Sighting | None], *inputs: object) -> Sighting | None:
        return remembered(self._cache, work, self._name, *inputs)

    def _features(self, frame: int, crop: Box) -> Features:
        if self._latest is None or self._latest[0] != (frame, crop):
            picture = self._take.picture(frame)[crop.slices]
            self._latest = (frame, crop), self._sam.encode(picture, self._effort.side)
        return self._latest[1]

    def _memory(self, seen: Sighting) -> Memory:
        if seen.packed not in self._memories:
            features = self._features(seen.frame, seen.crop)
            self._memories[seen.packed] = self._sam.memorise(features, seen.logits, seen.token)
        return self._memories[seen.packed]

    def _look(
        self,
        frame: int,
        crop: Box,
        anchor: Sighting,
        recent: Sequence[Sighting],
        expected: np.ndarray,
    ) -> Sighting | None:
        self._memories = {seen.packed: self._memory(seen) for seen in (*recent[::-1], anchor)}
        outlines = self._sam.recall(
            self._features(frame, crop), [self._memory(anchor)], [*map(self._memory, recent)]
        )
        # SAM is often surest of one part alone, so what flow expects has a say.
        expected = scaled_mask(expected[crop.slices], outlines[0].logits.shape)
        best = max(outlines, key=lambda o: o.quality + _FLOW_SAY * iou(o.logits > 0, expected))
        if best.presence < 0 or best.logits.max() < 0.5:
            return None
        logits = best.logits
        for other in outlines:  # a cart and its pusher may come as two readings
            is_wider = share_inside(best.logits > 0, other.logits > 0) > 0.9
            if is_wider and other.quality < best.quality - _DOUBT:  # it took in something else
                continue
            extra = (other.logits > 0) & (logits <= 0)
            if extra.sum() > 0.1 * expected.sum() and share_inside(extra, expected) > 0.7:
                logits = np.maximum(logits, other.logits)
        return Sighting.of(frame, crop, logits, best.token, best.quality)

    def _step(
        self, frame: int, last: Sighting | None, anchor: Sighting, recent: Sequence[Sighting]
    ) -> Sighting | None:
        take = self._take
        if last is None:
            return self._look(
                frame, Box(0, 0, *take.size), anchor, recent, np.zeros(take.size[::-1], bool)
            )
        before = last.mask(take.size)
        carried = scaled_mask(take.carry(before, last.frame, frame), take.size)
        least = np.array(last.crop[2:]) * _SLOWEST_ZOOM ** abs(frame - last.frame)
        crop = crop_around(before | carried, tuple(least))
        seen = self._look(frame, crop, anchor, recent, carried)
        if seen and _is_cut_off(seen, take.size):
            wider = crop_around(before | carried | seen.mask(take.size), crop[2:])
            return self._look(frame, wider, anchor, recent, carried)
        return seen

    def _onwards(
        self, seed: Sighting, frames: range, stops: set[int], gives_up: Callable[[Track], bool]
    ) -> Track:
        track: Track = {}
        recent: list[Sighting] = []
        last: Sighting | None = seed
        history = digest(self._effort, seed.frame, seed.crop, seed.packed)
        gap = STRIDE // 2
        for frame in frames:
            if frame not in stops and frame % gap:
                continue
            history = digest(history, frame)
            last = self.remembered(partial(self._step, frame, last, seed, recent), history)
            track[frame] = last
            if last and last.quality > _GOOD_QUALITY:
                recent = [*recent, last][-_RECENT:]
            if frame % 2 == 0:
                gap = self._next_gap({seed.frame: seed} | track, frame, frames.step)
            if frame in stops:
                self._on_step()
                if gives_up(track):
                    break
        return track

    def _next_gap(self, track: Track, frame: int, way: int) -> int:
        """The longest that flow has just bridged, as it has every shorter one that was tried."""
        gap = STRIDE if frame - way * STRIDE in track else STRIDE // 2
        for halvings, least in enumerate(self._effort.foreseen):
            tried = STRIDE >> halvings
            earlier = frame - way * tried
            if earlier in track and self._overlap(track[earlier], track[frame]) < least:
                gap = tried // 2
        return gap

    def _overlap(self, before: Sighting | None, after: Sighting | None) -> float:
        """Of an outline with where flow carries an earlier one."""
        if before is None or after is None:
            return float(before is after)
        take = self._take
        carried = take.carry(before.mask(take.size), before.frame, after.frame)
        return iou(carried, scaled_mask(after.mask(take.size), take.flow_size))

    def track(
        self,
        seed: Sighting,
        gives_up: Callable[[Track], bool] = lambda track: False,
        stops: Iterable[int] = (),
    ) -> Track:
        """Both ways from `seed`. `gives_up` is shown each way's steps so far, in their order.

        The `stops` are keyframes whatever the stride.
        """
        stops = {*keyframes(self._take.count, STRIDE), *stops}
        track: Track = {seed.frame: seed}
        for frames in range(seed.frame - 1, -1, -1), range(seed.frame + 1, self._take.count):
            track |= self._onwards(seed, frames, stops, gives_up)
        return dict(sorted(track.items()))


def _is_cut_off(seen: Sighting, size: tuple[int, int]) -> bool:
    """Whether the object runs out of its crop, at a side that is not the picture's."""
    mask, (left, top, width, height) = seen.logits > 0, seen.crop
    sides = mask[:, 0], mask[0], mask[:, -1], mask[-1]
    is_inner = left > 0, top > 0, left + width < size[0], top + height < size[1]
    return any(inner and side.mean() > 0.03 for side, inner in zip(sides, is_inner, strict=True))

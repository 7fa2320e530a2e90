"""Which of the things that move are the subject.

The surest proposal is followed through the take. Motion that it leaves over may start more tracks,
and a track is kept if it holds a fair share of the motion for a fair time.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import cv2
import numpy as np

from geodgs.priors.grids import resized, sample
from geodgs.priors.masks.between import neighbours
from geodgs.priors.masks.proposals import (
    is_shadow,
    likeness,
    moving_patches,
    patches_beside,
    propose,
    strength,
)
from geodgs.priors.masks.regions import grown, scaled_mask, share_inside
from geodgs.priors.masks.sam import FINE_SIDE, FINEST_SIDE, Sam
from geodgs.priors.masks.sighting import SURE, Sighting
from geodgs.priors.masks.take import Take, pixel_grid
from geodgs.priors.masks.tracking import STRIDE, Track, Tracker
from geodgs.priors.masks.wholes import completed, sharpened

Evidence = Mapping[int, np.ndarray]  # maps of motion, for every few frames
_FRAMES_PER_PROPOSAL = 14
_LEAST_PROPOSALS = 4
_TRIES_AT_A_WHOLE = 3
_PATIENCE = 48  # frames for which a hidden object is looked for
_TRIAL = 8  # frames after which a further track that adds no motion is given up
_LEAST_MOVING = 0.35  # the mean evidence of a further track
_MOST_AT_ONCE = 3
_FAIR_TIME = 30  # frames to each side of a track in which others are compared with it
# The least share of the rest's motion: for what stays attached, as a rider does, and what does not.
_PART_SHARE, _OBJECT_SHARE = 0.1, 0.4


def _stretches(evidence: Evidence, count: int) -> list[list[int]]:
    # At the ends flow is known on one side only, and spreads far past the object.
    frames = [frame for frame in evidence if 2 <= frame < count - 2] or list(evidence)
    stretches = min(max(count // _FRAMES_PER_PROPOSAL, _LEAST_PROPOSALS), len(frames))
    return [group.tolist() for group in np.array_split(frames, stretches)]


def proposal_frames(evidence: Evidence, count: int) -> list[int]:
    """In each stretch of the take, the frame whose motion is most plainly one object's."""

    def clarity(frame: int) -> float:
        values = evidence[frame]
        patches = moving_patches(values)
        best = strength(values, patches[0]) if patches else 0
        return best**1.25 / (strength(values, values > 0) + 1e-9)

    return [max(frames, key=clarity) for frames in _stretches(evidence, count)]


class Chooser:
    def __init__(self, sam: Sam, take: Take, evidence: Evidence, tracker: Tracker) -> None:
        self._sam, self._take, self._evidence, self._tracker = sam, take, evidence, tracker
        self._shape = next(iter(evidence.values())).shape

    def _on_grid(self, seen: Sighting) -> np.ndarray:
        return scaled_mask(seen.mask(self._take.size), self._shape[::-1])

    def _covered(self, tracks: Sequence[Track], frame: int) -> np.ndarray:
        """Roughly what the tracks hold in a frame, on the grid of the evidence."""
        covered = np.zeros(self._shape, bool)
        for track in tracks:
            for seen in filter(None, map(track.get, neighbours(track, frame))):
                covered |= self._on_grid(seen)
        return covered

    def _persistence(self, frame: int, mask: np.ndarray) -> float:
        """How much the mask's points move in nearby frames too. A passing post soon leaves."""
        take, frames = self._take, list(self._evidence)
        place = frames.index(frame)
        start = resized(pixel_grid(take.flow_size), self._shape[::-1])[mask][None]
        values = []
        for other in frames[max(place - 2, 0) : place + 3] if mask.any() else []:
            xy = take.follow(start, frame, other)
            is_inside = ((xy >= 0) & (xy < take.flow_size)).all(-1)
            moving = cv2.dilate(self._evidence[other], np.ones((3, 3), np.uint8))
            values.append((sample(resized(moving, take.flow_size), xy) * is_inside).mean())
        return float(np.mean(values or [0]))

    def _proposals(self, on_step: Callable[[], None]) -> list[Sighting]:
        """The surest first."""
        found = []
        for frame in proposal_frames(self._evidence, self._take.count):
            values = self._evidence[frame]
            for number, patch in enumerate(moving_patches(values)):
                work = partial(propose, self._sam, self._take, frame, values, patch)
                if seen := self._tracker.remembered(work, "proposal", frame, number):
                    mask = self._on_grid(seen)
                    lasting = self._persistence(frame, mask)
                    found.append((seen.quality * lasting * strength(values, mask) ** 0.3, seen))
            on_step()
        found = [(score, seen) for score, seen in found if score > 0]
        scores, sightings = np.array([score for score, _ in found]), [seen for _, seen in found]
        if len(found) > 1:
            scores *= likeness(self._take, sightings, scores**2) ** 1.5
        return [sightings[i] for i in np.argsort(-scores)]

    def _completed(self, part: Sighting) -> tuple[Sighting, list[np.ndarray]]:
        """The whole object, and the moving patches that the part leaves out."""
        moving = patches_beside(self._evidence[part.frame], part.mask(self._take.size))
        work = partial(completed, self._sam, self._take, part, moving)
        return self._tracker.remembered(work, "completed", part.frame, part.packed) or part, moving

    def _sharpened(self, seen: Sighting, side: int) -> Sighting:
        work = partial(sharpened, self._sam, self._take, seen, side)
        return self._tracker.remembered(work, "sharpened", seen.packed, seen.frame, side) or seen

    def _whole_first(self, proposals: list[Sighting]) -> list[Sighting]:
        """Where a head and an arm move apart, SAM sees their body in some frames and not others."""
        best, sureness = None, 0.0
        for part in proposals[:_TRIES_AT_A_WHOLE]:
            whole, moving = self._completed(part)
            joins = any(share_inside(patch, whole.mask(self._take.size)) > 0.3 for patch in moving)
            if joins and whole.quality > sureness:
                best, sureness = part, whole.quality
            if sureness > 0.9 or not (moving or best):
                break
        return sorted(proposals, key=lambda other: other is not best)

    def _left_over(self, tracks: Sequence[Track]) -> Iterator[Sighting]:
        """Proposals for the motion that the tracks miss, in the worst frame of each stretch."""

        def missed(frame: int) -> tuple[float, int, np.ndarray]:
            covered = self._covered(tracks, frame)
            values = self._evidence[frame] * ~grown(covered, 0.02)
            patches = moving_patches(values)
            held = strength(self._evidence[frame], covered)
            return strength(values, patches[0]) / held if patches and held else 0, frame, values

        for frames in _stretches(self._evidence, self._take.count):
            share, frame, values = max(map(missed, frames))
            if share > 2 * _PART_SHARE:
                patch = moving_patches(values)[0]
                work = partial(propose, self._sam, self._take, frame, values, patch)
                if seen := self._tracker.remembered(work, "left over", frame, patch):
                    yield seen

    def _new_part(self, seen: Sighting, tracks: Sequence[Track], usual: float) -> Sighting | None:
        """What the tracks lack of a proposal, if that matters beside the `usual` motion."""
        size, values = self._take.size, self._evidence[seen.frame]
        present = [t for t in tracks if any(map(t.get, neighbours(t, seen.frame)))]
        covered = self._covered(present, seen.frame)
        new = self._on_grid(seen) & ~grown(covered, 0.01)
        new = cv2.morphologyEx(new.astype(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8)) > 0
        share = _PART_SHARE if (grown(covered, 0.03) & new).any() else _OBJECT_SHARE
        if (
            len(present) >= _MOST_AT_ONCE
            or strength(values, new) <= max(1.5 * share * strength(values, covered), 0.15 * usual)
            or self._persistence(seen.frame, new) < 0.5
        ):
            return None
        logits = seen.logits
        for track in present:
            if other := track.get(seen.frame):
                logits = np.minimum(logits, -other.logits_in(seen.crop, size, logits.shape))
        near = resized(grown(new, 0.02).astype(np.float32), size)[seen.crop.slices]
        logits = np.where(resized(near, logits.shape) > 0.5, logits, -SURE)
        return Sighting.of(seen.frame, seen.crop, logits, seen.token, seen.quality)

    def _support(self, track: Track, others: Sequence[Track]) -> dict[int, float]:
        """The motion that only this track holds, in the frames where it is seen."""
        return {
            frame: strength(values, self._covered([track], frame) & ~self._covered(others, frame))
            for frame, values in self._evidence.items()
            if track.get(frame)
        }

    def _is_scenery(self, track: Track, others: Sequence[Track]) -> bool:
        """Whether what it adds to the others is mostly still, like a wall that seemed to move."""
        values = [
            self._evidence[frame][self._on_grid(seen) & ~self._covered(others, frame)]
            for frame, seen in track.items()
            if seen and frame in self._evidence
        ]
        added = np.concatenate([[], *values])
        return bool(added.sum() < _LEAST_MOVING * added.size)

    def _gives_up(self, others: Sequence[Track], track: Track) -> bool:
        frames = list(track)

        def latest(span: int) -> Track:
            """The last `span` frames of it, if it is that long."""
            is_long = abs(frames[-1] - frames[0]) >= span
            return {f: track[f] for f in frames[-span:] if is_long and abs(frames[-1] - f) <= span}

        if (hidden := latest(_PATIENCE)) and not any(hidden.values()):
            return True
        if not others or not (trial := latest(_TRIAL)):
            return False
        if abs(frames[-1] - frames[0]) < _TRIAL + STRIDE:
            own = self._support(trial, others)
            theirs = sum(strength(self._evidence[f], self._covered(others, f)) for f in own)
            if self._is_scenery(trial, others) or sum(own.values()) < _PART_SHARE * theirs:
                return True
        return all(
            seen and share_inside(self._on_grid(seen), self._covered(others, frame)) > 0.9
            for frame, seen in trial.items()
        )

    def _is_shadow(self, track: Track, casters: Sequence[Track]) -> bool:
        size, votes = self._take.flow_size, []
        for frame in self._evidence:
            if seen := track.get(frame):
                caster = scaled_mask(self._covered(casters, frame), size)
                own = scaled_mask(seen.mask(self._take.size), size) & ~caster
                if is_shadow(resized(self._take.picture(frame), size), own, caster):
                    votes.append(-int(own.sum()))
                else:
                    votes.append(int(own.sum()))
        return sum(votes) < 0

    def _belongs(self, track: Track, kept: Sequence[Track]) -> bool:
        own = self._support(track, kept)
        if not own:
            return False
        span = range(min(own) - _FAIR_TIME, max(own) + _FAIR_TIME + 1)
        rest = {f: self._covered(kept, f) for f in self._evidence if f in span}
        touching = [(grown(self._covered([track], f), 0.02) & rest[f]).any() for f in own]
        share = _PART_SHARE if np.mean(touching) > 0.7 else _OBJECT_SHARE
        # Where it has the picture to itself for long, the shot is about it.
        alone = [frame for frame in own if not rest[frame].any()]
        moving = sum(not self._is_scenery({frame: track[frame]}, []) for frame in alone)
        if len(alone) >= len(own) / 2 and moving >= 3:
            return True
        theirs = sum(strength(self._evidence[frame], mask) for frame, mask in rest.items())
        if sum(own.values()) <= share * theirs or self._is_scenery(track, kept):
            return False
        return share == _OBJECT_SHARE or not self._is_shadow(track, kept)

    def choose(self, on_step: Callable[[], None]) -> list[Track]:
        tracks, usual = list[Track](), 0.0
        for proposal in chain(self._whole_first(self._proposals(on_step)), self._left_over(tracks)):
            if tracks and not self._new_part(proposal, tracks, usual):
                continue
            gives_up = partial(self._gives_up, tracks)
            if not self._covered(tracks, proposal.frame).any():
                whole = self._sharpened(self._completed(proposal)[0], FINEST_SIDE)
                tracks.append(self._tracker.track(whole, gives_up))
            elif new := self._new_part(self._sharpened(proposal, FINE_SIDE), tracks, usual):
                tracks.append(self._tracker.rougher().track(new, gives_up))
            usual = usual or float(np.mean([*self._support(tracks[0], []).values()] or [0]))
        tracks.sort(key=lambda track: -sum(self._support(track, []).values()))
        kept = tracks[:1]
        for track in tracks[1:]:
            if self._belongs(track, kept):
                kept.append(track)
        return kept

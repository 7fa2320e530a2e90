"""First guesses at the keyframes' cameras, for bundle adjustment to refine."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from geodgs.capture.solve.adjustment import adjust, misfit, noise_scale
from geodgs.capture.solve.bundle import Bundle
from geodgs.capture.solve.matching import pairs_of
from geodgs.capture.solve.types import Tracks
from geodgs.geometry.camera import unit
from geodgs.io.child import run_in_child

_TRIALS = 32
_AGREEING_SHARE = 0.4  # of the picture: the rest may move
_RECENT = 6  # keyframes that are adjusted when one is added
_GROWTH = 1.6  # all are adjusted whenever their number has grown by this factor
_SETTLED = 100  # keyframes, after which the lens is known and only the recent ones are adjusted


def orient(bundle: Bundle, seen: Tracks) -> float:
    """Turns a frame towards the placed points that it sees. Returns the pixels left unexplained."""
    if len((seen := seen[bundle.is_placed(seen)]).xy) < 3:
        return 0
    rays, bearings = bundle.rays(seen), unit(bundle.bearings(seen))
    picks = np.random.default_rng(0).integers(len(rays), size=(2, _TRIALS))

    def axes(vectors: np.ndarray) -> np.ndarray:
        along, across = unit(vectors[picks].sum(0)), unit(np.cross(*vectors[picks]))
        return np.stack([along, across, np.cross(along, across)], 2)

    misses = np.linalg.norm(rays @ axes(rays) @ axes(bearings).mT - bearings, axis=2)
    limits = np.sort(misses)[:, int(_AGREEING_SHARE * len(rays))] + (picks[0] == picks[1])
    agree = misses[limits.argmin()] <= 2 * limits.min() + 1e-9
    if agree.sum() > 2:
        turn = Rotation.align_vectors(bearings[agree], rays[agree])[0]
        bundle.rotations[seen.frame[0]] = turn.as_matrix()
    return float(limits.min() * bundle.focal)


def _resected(bundle: Bundle, seen: Tracks) -> Bundle:
    """With one frame's camera fitted to the placed points that it sees."""
    scale = max(orient(bundle, seen), 1)
    return adjust(bundle, seen[bundle.is_placed(seen)], seen.frame[:1], scale, 3, points=False)


def turning(blank: Bundle, tracks: Tracks) -> Bundle:
    """A camera that stays where it is."""
    bundle, pending = blank.copy(), tracks.frames.tolist()
    while pending:
        frame = pending[0]
        if bundle.times is None:  # photographs: take the one that is best tied to those done
            ties = np.bincount(tracks.frame, bundle.is_placed(tracks))
            frame = pending[ties[pending].argmax()]
        pending.remove(frame)
        seen = tracks.at(frame)
        orient(bundle, seen)
        bundle.place(seen)
        bundle.rotations[pending] = bundle.rotations[frame]
    triangulate(bundle, tracks)
    return bundle


def released(pan: Bundle) -> Bundle:
    """A pan that is free to travel, with all its points equally far."""
    return pan.copy(travels=True, inverse_depths=np.ones(len(pan.directions)))


def travelling(blank: Bundle, tracks: Tracks, tick: Callable[[], None]) -> Bundle:
    """A video's path, grown a keyframe at a time. Points start at the depth of their neighbours."""
    assert blank.times is not None
    bundle, frames, adjusted = blank.copy(travels=True), tracks.frames, _RECENT / _GROWTH
    bundle.place(tracks.at(frames[0]))
    is_in_doubt, scale = True, 1.0
    for count, frame in enumerate(frames[1:], 2):
        tick()
        done, seen = frames[:count], tracks.at(frame)
        last, earlier = done[-2], done[max(count - 3, 0)]
        elapsed = np.diff(blank.times[[earlier, last, frame]])
        velocity = (bundle.positions[last] - bundle.positions[earlier]) / max(elapsed[0], 1e-9)
        bundle.positions[frame] = bundle.positions[last] + velocity * elapsed[1]
        bundle.rotations[frame], bundle.log_zooms[frame] = (
            bundle.rotations[last],
            bundle.log_zooms[last],
        )
        bundle, known = _resected(bundle, seen), bundle.is_placed(seen)
        if _GROWTH * adjusted <= count <= _SETTLED or count == len(frames):
            so_far = tracks.within(done)
            rivals = [bundle, _reversed(bundle, so_far)] if is_in_doubt else [bundle]
            fits = [adjust(rival, so_far, done[1:], scale, 8, lens=True) for rival in rivals]
            misfits = [misfit(fit, so_far, scale) for fit in fits]
            bundle = fits[np.argmin(misfits)]
            is_in_doubt &= max(misfits) < 2 * min(misfits)
            adjusted, scale = count, max(noise_scale(bundle, so_far), 0.5)
        else:
            bundle = adjust(
                bundle, tracks.within(done[-2 * _RECENT :]), done[1:][-_RECENT:], scale, 3
            )
        bundle.place(seen[~known], _nearness_around(bundle, seen[known], seen.xy[~known]))
    return bundle


def _reversed(bundle: Bundle, seen: Tracks) -> Bundle:
    """Near and far swapped, and the path turned round: a short move looks much the same so."""
    other, frames = bundle.copy(), seen.frames
    nearness = bundle.nearness(seen)
    flipped = np.maximum(np.quantile(nearness, [0.05, 0.95]).sum() - nearness, 0)
    other.positions = 2 * bundle.positions[frames[0]] - bundle.positions
    other.directions[seen.track] = 0
    for frame in frames:
        orient(other, seen.at(frame))
        other.place(seen.at(frame), flipped[seen.frame == frame])
    return other


def _nearness_around(bundle: Bundle, placed: Tracks, xy: np.ndarray) -> np.ndarray | float:
    if len(placed.xy) < 5:
        return 1.0
    nearest = KDTree(placed.xy).query(xy, 5)[1]
    return np.median(bundle.nearness(placed)[nearest], axis=1)


def mapped(blank: Bundle, tracks: Tracks, folder: Path) -> Bundle | None:
    """A path from COLMAP, which also copes with long steps and with photographs in any order."""
    frames = tracks.frames
    given = tracks, blank.size, blank.focal, pairs_of(frames.tolist(), blank.times is not None)
    with TemporaryDirectory(dir=folder) as scratch:
        mapper = "geodgs.capture.solve.structure:reconstruct"
        focal, poses = run_in_child(mapper, *given, folder=Path(scratch))
    if len(poses) < 2:
        return None
    bundle, posed = blank.copy(travels=True, focal=focal), np.array(list(poses))
    for frame in frames:  # one that it left out starts from its neighbour
        pose = poses[posed[np.abs(posed - frame).argmin()]]
        bundle.rotations[frame], bundle.positions[frame] = pose[:, :3], pose[:, 3]
    triangulate(bundle, tracks.within(posed))
    for frame in np.setdiff1d(frames, posed):
        bundle = _resected(bundle, tracks.at(frame))
    triangulate(bundle, tracks)
    return bundle


def triangulate(bundle: Bundle, seen: Tracks) -> None:
    """Places the points of these observations, for the cameras as they are."""
    bundle.place(seen, 0)
    if bundle.travels:
        rays = np.einsum("nij,nj->ni", bundle.rotations[seen.frame], bundle.rays(seen))
        offset, slope = (np.cross(rays, v) for v in (bundle.bearings(seen), bundle.baselines(seen)))
        along, spread = (np.bincount(seen.track, (slope * v).sum(1)) for v in (offset, slope))
        bundle.inverse_depths[seen.track] = np.maximum(-along / (spread + 1e-12), 0)[seen.track]

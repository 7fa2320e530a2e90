"""A camera that only turns: every keyframe's rotation and the lens, in one bundle."""

import cv2
import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from geodgs.capture.solve.types import Model, Pair, centred_lens

USUAL_FOCAL = 0.85  # times the long side: a phone's main camera, filming
_MATCHES_PER_PAIR = 80
_LOSS_SCALES_PX = np.geomspace(8, 0.7, 16)  # one step each: from wide capture to a tight fit
_LENS_PRIOR = np.array([30.0, 100.0])  # on log focal and k1, which a slight turn does not measure
_NUDGE = 1e-6


def _rays(xy: np.ndarray, focal: float, k1: float) -> np.ndarray:
    """Unit directions of pixels that are measured from the picture's centre."""
    plane = bent = xy / focal
    for _ in range(6 if k1 else 0):
        plane = bent / np.maximum(1 + k1 * (plane**2).sum(1, keepdims=True), 0.3)
    rays = np.c_[plane, np.ones(len(xy))]
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _chained(pairs: list[Pair], centre: np.ndarray, focal: float) -> dict[int, np.ndarray]:
    """A first guess, along the best-matched pairs."""
    pending = sorted(pairs, key=lambda pair: -len(pair.matches))
    turns = {pending[0].first: np.eye(3)}
    while pair := next((p for p in pending if (p.first in turns) != (p.second in turns)), None):
        _, inliers = cv2.findHomography(pair.first_xy, pair.second_xy, cv2.RANSAC, 2.0)
        kept = inliers.ravel() > 0 if inliers is not None and inliers.any() else slice(None)
        first, second = (
            _rays(xy[kept] - centre, focal, 0) for xy in (pair.first_xy, pair.second_xy)
        )
        step = Rotation.align_vectors(first, second)[0].as_matrix()
        if pair.first in turns:
            turns[pair.second] = turns[pair.first] @ step
        else:
            turns[pair.first] = turns[pair.second] @ step.T
    return dict(sorted(turns.items()))


def fit_rotations(
    pairs: list[Pair], size: tuple[int, int], with_distortion: bool
) -> tuple[Model, np.ndarray]:
    """Also gives each pair's median miss in pixels: the parallax that turning cannot explain."""
    centre, usual = np.array(size) / 2, USUAL_FOCAL * max(size)
    guess = _chained(pairs, centre, usual)
    slot = {frame: i for i, frame in enumerate(guess)}
    turns = np.array(list(guess.values()))
    rng = np.random.default_rng(0)
    picks = [rng.permutation(len(pair.matches))[:_MATCHES_PER_PAIR] for pair in pairs]
    owner = np.repeat(np.arange(len(pairs)), [len(pick) for pick in picks])
    slots = np.array([(slot[pair.first], slot[pair.second]) for pair in pairs]).T
    ends = slots[:, owner]
    xy = [np.array([pair.first_xy, pair.second_xy]) for pair in pairs]
    seen = np.concatenate([both[:, pick] for both, pick in zip(xy, picks, strict=True)], 1) - centre

    def miss(rotations: np.ndarray, lens: np.ndarray) -> np.ndarray:
        """(N, 2) pixels from each match's first end, carried over, to its second."""
        focal = usual * np.exp(lens[0])
        rays = np.einsum("nij,nj->ni", rotations, _rays(seen[0], focal, lens[1]))
        rays[:, 2] = np.maximum(rays[:, 2], 0.01)
        return centred_lens(size, focal, lens[1]).project(rays) - centre - seen[1]

    def relative(nudge: np.ndarray) -> np.ndarray:
        return (turns[slots[1]].mT @ Rotation.from_rotvec(nudge).as_matrix() @ turns[slots[0]])[
            owner
        ]

    lens, lens_count = np.zeros(2), 1 + with_distortion
    rows = np.arange(2 * len(owner)).repeat(6 + lens_count)
    columns = np.c_[
        3 * ends[0, :, None] + np.arange(3),
        3 * ends[1, :, None] + np.arange(3),
        np.broadcast_to(3 * len(slot) + np.arange(lens_count), (len(owner), lens_count)),
    ].repeat(2, axis=0)
    prior = np.r_[
        1e9 * np.ones(3), 1e-3 * np.ones(3 * len(slot) - 3), _LENS_PRIOR[:lens_count] ** 2
    ]
    for scale in _LOSS_SCALES_PX:  # Gauss-Newton on a Cauchy loss, with the first frame held
        current = relative(np.zeros(3))
        error = miss(current, lens)
        by_turn = [miss(relative(_NUDGE * axis), lens) - error for axis in np.eye(3)]
        by_lens = [miss(current, lens + _NUDGE * e) - error for e in np.eye(2)[:lens_count]]
        slopes = np.stack([*by_turn, *(-slope for slope in by_turn), *by_lens], -1) / _NUDGE
        weight = (1 + (error**2).sum(1, keepdims=True) / scale**2) ** -0.5
        jacobian = sparse.csr_array(((slopes * weight[..., None]).ravel(), (rows, columns.ravel())))
        pull = prior * np.r_[np.zeros(3 * len(slot)), lens[:lens_count]]
        gradient = jacobian.T @ (error * weight).ravel() + pull
        step = -np.linalg.solve((jacobian.T @ jacobian).toarray() + np.diag(prior), gradient)
        turns = Rotation.from_rotvec(step[:-lens_count].reshape(-1, 3)).as_matrix() @ turns
        lens[:lens_count] += step[-lens_count:]
        lens = lens.clip([-1.2, -0.5], [2.5, 0.5])

    focal = usual * np.exp(lens[0])
    world = np.einsum("snij,snj->sni", turns[ends], [_rays(xy, focal, lens[1]) for xy in seen])
    misses = np.linalg.norm(miss(relative(np.zeros(3)), lens), axis=1)
    fits = misses <= max(2 * np.median(misses), 1)
    poses = {frame: np.eye(4) for frame in slot}
    for frame, i in slot.items():
        poses[frame][:3, :3] = turns[i]
    anchors = {frame: world[(ends == i) & fits] for frame, i in slot.items()}
    model = Model(centred_lens(size, focal, lens[1]), poses, anchors, float(np.median(misses)))
    return model, np.array([np.median(misses[owner == i]) for i in range(len(pairs))])

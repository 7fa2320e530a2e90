"""The stages from frames to masks: motion, tracks, and the frames between keyframes."""

import logging
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from geodgs.io.cache import Arrays, StageCache, digest
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.io.sampling import keyframes
from geodgs.io.threads import each_frame
from geodgs.priors.grids import resized
from geodgs.priors.masks.between import snap_to_edges, union_at
from geodgs.priors.masks.choice import Chooser, Evidence
from geodgs.priors.masks.clicks import Click, follow_clicks
from geodgs.priors.masks.motion import find_motion
from geodgs.priors.masks.proposals import moving_patches
from geodgs.priors.masks.regions import grown, pieces, scaled_mask
from geodgs.priors.masks.sam import Sam
from geodgs.priors.masks.take import Take
from geodgs.priors.masks.tracking import QUICK, STRIDE, THOROUGH, Track, Tracker
from geodgs.priors.weights import SAM, ModelUnavailable
from geodgs.progress import Progress, Reporter

_LEAST_SIDE = 48  # in smaller pictures flow is noise
_LEAST_SIDE_FOR_SAM = 100  # it takes as long for a thumbnail, and has little to add
_log = logging.getLogger(__name__)
fetch_model = SAM.fetch


class _Meter:
    """One bar for all stages. Each has a share of it, and stops there if it runs over."""

    TOTAL = 1000

    def __init__(self, report: Reporter) -> None:
        self._report, self._done, self._end, self._pace = report, 0.0, 0.0, 0.0

    def begin(self, until: float, steps: int) -> None:
        self._done, self._end = self._end, until * self.TOTAL
        self._pace = (self._end - self._done) / max(steps, 1)

    def each[T](self, until: float, items: Sequence[int], work: Callable[[int], T]) -> list[T]:
        """A stage whose steps are independent, on several threads."""
        self.begin(until, len(items))
        return each_frame("masks", len(items), lambda i: work(items[i]), lambda _: self.step())

    def step(self) -> None:
        self._done = min(self._done + self._pace, self._end)
        self._report(Progress("masks", round(self._done), self.TOTAL))


def _survey(take: Take, cache: StageCache, name: str, meter: _Meter) -> Evidence:
    """Maps of motion for every few frames, or none if nothing moves."""
    if take.count < 2 or max(take.size) < _LEAST_SIDE:
        return {}

    def motion(frame: int) -> Arrays:
        return cache.remember(lambda: vars(find_motion(take, frame)), name, "motion", frame)

    frames = keyframes(take.count, STRIDE)  # so that tracks meet the evidence
    found = meter.each(0.15, frames, motion)
    if not any(each["is_certain"] and moving_patches(each["evidence"]) for each in found):
        return {}
    return {frame: each["evidence"] for frame, each in zip(frames, found, strict=True)}


def _from_motion(take: Take, frame: int) -> np.ndarray:
    evidence = find_motion(take, frame).evidence
    near = grown(np.any([evidence > 1, *moving_patches(evidence)], axis=0), 0.01)
    values = resized(evidence * near, take.size)
    # Flow spreads past an object's edge, so more than a half is asked for.
    return snap_to_edges(take.picture(frame), values, max(take.size) // 60 + 1) > 0.7


def _from_tracks(take: Take, shown: list[Track], cut: list[Track], frame: int) -> np.ndarray:
    mask = union_at(take, shown, frame)
    if not (removed := union_at(take, cut, frame)).any():
        return mask
    # Two outlines of one object never agree exactly, which would leave a rim of it.
    kept, rim = mask & ~removed, grown(removed, 0.008)
    for piece in pieces(kept):
        if rim[piece].mean() > 0.8:
            kept &= ~piece
    return kept


def _is_cut_out(frames: Sequence[np.ndarray]) -> bool:
    """Whether alpha outlines a subject, and does more than round the picture's corners."""
    samples = {0, len(frames) // 2, len(frames) - 1}
    return bool(0.2 < np.mean([(frames[i][..., 3] < 128).mean() for i in samples]) < 1)


def _unpacked(
    masks: list[np.ndarray], size: tuple[int, int], full_size: tuple[int, int], frame: int
) -> np.ndarray:
    mask = np.frombuffer(zlib.decompress(masks[frame].tobytes()), bool).reshape(size[::-1])
    return scaled_mask(mask, full_size) * np.uint8(255)


def find_subject(
    frames: Sequence[np.ndarray],
    cache: StageCache,
    report: Reporter,
    *,
    device: torch.device | str = "cpu",
    thorough: bool = False,
    clicks: Sequence[Click] = (),
    model: Path | None = None,
) -> Sequence[np.ndarray] | None:
    """A uint8 mask for each RGBA frame of one take, 255 on the subject; None if nothing moves.

    `frames` may be lazy: each is read a few times, by any thread. If any of the `clicks` is on the
    subject, motion is not consulted. `thorough` outlines more frames, more finely.
    `model` is a folder with SAM 2.1, which is otherwise downloaded once. Without clicks, the
    masks of cut-out footage are its alpha.
    """
    if not clicks and _is_cut_out(frames):
        report(Progress("masks", 1, 1))
        return LazyArrays(len(frames), lambda frame: frames[frame][..., 3].copy())
    take, meter = Take(frames), _Meter(report)
    pictures = meter.each(0.02, range(take.count), lambda frame: digest(take.grey(frame)))
    name = digest("masks", model, pictures)
    is_clicked = any(click.is_subject for click in clicks)
    evidence = {} if is_clicked else _survey(take, cache, name, meter)

    sam = None
    if is_clicked or (evidence and (clicks or max(take.size) >= _LEAST_SIDE_FOR_SAM)):
        try:
            sam = Sam(fetch_model(model), torch.device(device))
        except ModelUnavailable as error:
            if clicks:
                raise
            _log.warning("%s, so the subject's outline comes from its motion alone", error)
    outline: Callable[[int], np.ndarray] | None = None
    if sam:
        effort = THOROUGH if thorough else QUICK
        steps = (len(clicks) + bool(evidence)) * len(keyframes(take.count, STRIDE))
        meter.begin(0.85, steps + len(evidence) // 2)
        tracker = Tracker(sam, take, cache, name, meter.step, effort)
        found = Chooser(sam, take, evidence, tracker).choose(meter.step) if evidence else []
        shown, cut = follow_clicks(sam, take, tracker, clicks, found)
        outline = partial(_from_tracks, take, shown, cut) if shown else None
    elif evidence:
        outline, name = partial(_from_motion, take), digest(name, "motion alone")
    if outline is None:
        meter.begin(1, 1)
        meter.step()
        _log.info("Nothing was seen to move but the camera, so there is no subject to outline")
        return None

    def packed(frame: int) -> Arrays:
        return {"mask": np.frombuffer(zlib.compress(outline(frame).tobytes()), np.uint8)}

    def kept(frame: int) -> np.ndarray:
        return cache.remember(partial(packed, frame), name, thorough, [*clicks], frame)["mask"]

    masks = meter.each(1, range(take.count), kept)
    return LazyArrays(take.count, partial(_unpacked, masks, take.size, take.full_size))

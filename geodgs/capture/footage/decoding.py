"""The frames and masks of a store in the making, before its cameras are known."""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from geodgs.capture.footage.clip import Clip
from geodgs.capture.footage.store import frame_name, mask_name
from geodgs.capture.footage.writing import require_room, write_png
from geodgs.capture.solve.types import GreyFrames
from geodgs.capture.types import SubjectFinder
from geodgs.io.cache import StageCache
from geodgs.io.images import read_rgba, resized
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.io.threads import each_frame, in_threads
from geodgs.progress import Progress, Reporter

READY_NAME = "ready"  # the subfolder that the files move on to, once they are undistorted
_DISK_SAMPLE = 20  # frames, whose size foretells the store's

Masks = Mapping[int, Callable[[], np.ndarray]]  # by a frame's place in the store


@dataclass(frozen=True)
class Decoding:
    """Leaves its files in `folder`. Frames that are already there are not decoded again."""

    folder: Path
    count: int
    size: tuple[int, int]
    views: GreyFrames | None  # if the cameras are to be solved
    report: Reporter

    @property
    def largest_size(self) -> tuple[int, int]:
        return max(self.size, self.views.size) if self.views else self.size

    def decode(self, clip: Clip, indices: range) -> None:
        def is_done(index: int) -> bool:
            folders = self.folder, self.folder / READY_NAME
            is_stored = any((folder / frame_name(index)).exists() for folder in folders)
            return is_stored and (not self.views or self.views.has(index))

        if not (due := [index for index in range(self.count) if not is_done(index)]):
            return

        def store(frame: tuple[int, np.ndarray]) -> int:
            index, rgba = frame
            if self.views:
                self.views.store(index, resized(rgba, self.views.size), None)
            write_png(self.folder / frame_name(index), resized(rgba, self.size))
            return index

        pictures = clip.stream([indices[index] for index in due], self.largest_size)
        for done, index in enumerate(in_threads(store, zip(due, pictures, strict=False)), 1):
            self.report(Progress("decode", index, self.count))
            if done == _DISK_SAMPLE:
                require_room(self.folder, self.count)

    def found_masks(self, find_subject: SubjectFinder) -> Masks:
        frames = LazyArrays(
            self.count, lambda index: read_rgba(self.folder / frame_name(index), *self.size)
        )
        masks = find_subject(frames, StageCache(self.folder), self.report)
        if masks is None:
            return {}
        return {index: partial(masks.__getitem__, index) for index in range(self.count)}

    def store_masks(self, masks: Masks, used: Sequence[int]) -> None:
        """For training, and for the solve, which must not follow the subject."""
        known, kept = sorted(masks), set(used)
        due = range(self.count) if self.views else used

        def store(index: int) -> None:
            after = bisect(known, index)
            near = [index] if index in masks else known[after - 1 : after + 1]
            mask = np.maximum.reduce([masks[i]() for i in near])
            if index in kept:
                write_png(self.folder / mask_name(index), resized(mask, self.size))
            if self.views:
                rgba = cv2.cvtColor(self.views.grey(index), cv2.COLOR_GRAY2RGBA)
                self.views.store(index, rgba, resized(mask, self.views.size))

        each_frame("masks", len(due), lambda i: store(due[i]), self.report)

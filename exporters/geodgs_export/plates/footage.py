"""The pictures and masks that a run holds, by the index of its frames: a rig's first camera's."""

import logging
from bisect import bisect
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from geodgs.capture.footage.load import content_name, open_clip
from geodgs.capture.footage.store import frame_name, mask_name
from geodgs.errors import GeodgsError
from geodgs.io.files import refuse_link
from geodgs.io.images import read_rgba, read_stored, resized
from geodgs.priors.grids import cell_indices, sample
from geodgs.run.inputs import footage_file, require_named_shares, stored_footage
from geodgs.run.playback import Run

_log = logging.getLogger("geodgs.export")
_FLOW_SIZES = 32, 640  # of a side


def _carried(mask: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The mask of the picture `start`, moved by the optical flow to fit `end`."""
    height, width = mask.shape
    size = tuple(np.clip((width, height), *_FLOW_SIZES).tolist())
    there, here = (resized(cv2.cvtColor(p, cv2.COLOR_RGBA2GRAY), size) for p in (start, end))
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(here, there, None)  # type: ignore[call-overload]
    flow = cv2.resize(flow, (width, height)) * np.divide((width, height), size)
    return sample(mask, (cell_indices(mask) + flow).astype(np.float32))


class Footage:
    def __init__(self, run: Run) -> None:
        self._run, camera = run, run.frames[0].camera
        self.size = camera.width, camera.height
        stored = stored_footage(run.folder, run.record)
        images = (image for image in stored.train + stored.test if not image.frame.camera_id)
        outlined = {image.frame.source_index for image in images if image.subject}
        self.masked = [i for i, frame in enumerate(run.frames) if frame.source_index in outlined]

    def _path(self, name: str) -> Path:
        path = footage_file(self._run.folder, name)
        refuse_link(path.parent)
        if not refuse_link(path).is_file():
            raise GeodgsError(f"{path} is missing: put it back, or train again with --overwrite")
        return path

    def picture(self, index: int) -> np.ndarray:
        """RGBA."""
        return read_rgba(self._path(frame_name(index)), *self.size)

    def mask(self, index: int) -> np.ndarray:
        """A frame that was not trained on has none, so its neighbours' are carried to it."""
        after = bisect(self.masked, index)
        if after and self.masked[after - 1] == index:
            return resized(read_stored(self._path(mask_name(index))), self.size)
        near = self.masked[max(after - 1, 0) : after + 1]
        carried = [_carried(self.mask(i), self.picture(i), self.picture(index)) for i in near]
        return np.average(carried, 0, [1 / abs(i - index) for i in near]).round().astype(np.uint8)

    def sharpest(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Undistorted pictures at the source's own size, if that can still be read."""
        record, source = self._run.record, Path(self._run.record.source.path)
        if record.rig:  # its source is no one clip
            return map(self.picture, indices)
        try:
            require_named_shares({"source": source}, self._run.folder)
            known = record.source.fingerprints
            if not known or content_name(source) != known.source:
                raise GeodgsError(f"{source} is not known to be the footage that was trained on")
            clip = open_clip(source, record.source.selection.fps)
        except (GeodgsError, OSError) as error:
            _log.warning("The matte has the trained size, %dx%d: %s", *self.size, error)
            return map(self.picture, indices)
        if clip.size == self.size:
            return map(self.picture, indices)
        pictures = clip.stream([record.frames[i].source_index for i in indices], clip.size)
        return map(record.distortion.undistort, pictures) if record.distortion else pictures

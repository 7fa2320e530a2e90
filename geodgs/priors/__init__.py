"""What the training pictures say before any fitting: masks, tracks and depth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from geodgs.capture.types import Capture, read_pixels
from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import Normalisation
from geodgs.io.cache import StageCache
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.priors.depth import Lifted, lift
from geodgs.priors.tracks import Tracks, follow_points
from geodgs.progress import Progress, Reporter


@dataclass(frozen=True, eq=False)
class Priors:
    """Each is estimated when first read, and is in the order of `capture.train`.

    Held-out frames take no part. Distances are in the `normalisation`'s units.
    """

    capture: Capture
    normalisation: Normalisation
    cache: StageCache = field(default_factory=StageCache)
    report: Reporter = lambda progress: None

    @cached_property
    def subject_masks(self) -> Sequence[np.ndarray] | None:
        """(height, width) uint8, 255 on the subject. None unless every frame has one."""
        images = self.capture.train
        decoders = [image.subject for image in images if image.subject]
        if len(decoders) < len(images):
            return None
        sizes = [(image.frame.camera.width, image.frame.camera.height) for image in images]
        return LazyArrays(len(images), lambda i: decoders[i](*sizes[i]))

    @cached_property
    def tracks(self) -> Tracks:
        """Only one camera's video has any that mean something."""
        return follow_points(read_pixels(self.capture.train), self.cache, self._reporter("flow"))

    @cached_property
    def track_cameras(self) -> list[Camera]:
        """Normalised, and at the size at which the tracks were measured."""
        height, width = self.tracks.pictures[0].shape[:2]
        cameras = (self.normalisation.camera(image.frame.camera) for image in self.capture.train)
        return [camera.resized(width, height) for camera in cameras]

    @cached_property
    def tracks_on_subject(self) -> np.ndarray:
        """For each track: whether it is mostly inside the masks, or else on a cut-out picture."""
        tracks = self.tracks
        if self.subject_masks is None:
            has_alpha = any(picture[..., 3].min() < 128 for picture in tracks.pictures)
            return np.full(len(tracks.lengths), has_alpha)
        inside = []
        for mask, own in zip(self.subject_masks, tracks.by_view, strict=True):
            scale = np.divide(mask.shape, tracks.pictures[0].shape[:2])
            inside.append(mask[*(tracks.xy[own, ::-1] * scale).astype(int).T])
        return tracks.mean(np.concatenate(inside)) > 127

    @cached_property
    def depth(self) -> Lifted:
        """Which tracks move, and how far away each is."""
        has_parallax = self.capture.camera_motion in ("posed", "moving")
        given = self.tracks, self.track_cameras, self.tracks_on_subject, has_parallax
        return lift(*given, self.cache, self._reporter("depth"))

    def _reporter(self, stage: str) -> Callable[[int], None]:
        return lambda done: self.report(Progress(stage, done, len(self.capture.train)))

"""What the training pictures say before any fitting: masks, flow and depth."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from geodgs.capture.picture_store import PictureStore
from geodgs.capture.types import Capture, SubjectFinder
from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import Normalisation
from geodgs.io.cache import StageCache
from geodgs.io.lazy_arrays import LazyArrays
from geodgs.progress import Reporter

if TYPE_CHECKING:
    from geodgs.priors.depth_prior import DepthPrior
    from geodgs.priors.layers import Layers


@dataclass(frozen=True, eq=False)
class Priors:
    """Each is estimated when first read, and is in the order of `capture.train`.

    Held-out frames take no part. Distances are in the `normalisation`'s units.
    """

    capture: Capture
    normalisation: Normalisation
    cache: StageCache = field(default_factory=StageCache)
    report: Reporter = lambda progress: None
    find_subject: SubjectFinder | None = None  # for a video that has no masks yet
    depth_device: torch.device | None = None  # for the depth model, which is otherwise not used

    @cached_property
    def cameras(self) -> list[Camera]:
        return [self.normalisation.camera(image.frame.camera) for image in self.capture.train]

    def _subject_masks(self) -> Sequence[np.ndarray] | None:
        images = self.capture.train
        decoders = [image.subject for image in images if image.subject]
        if len(decoders) < len(images):
            pixels = LazyArrays(len(images), lambda i: images[i].pixels())
            return self.find_subject and self.find_subject(pixels, self.cache, self.report)
        sizes = [(image.frame.camera.width, image.frame.camera.height) for image in images]
        return LazyArrays(len(images), lambda i: decoders[i](*sizes[i]))

    @cached_property
    def pictures(self) -> PictureStore:
        """With masks only if every frame has one."""
        return PictureStore(self.capture, self._subject_masks(), self.cache, self.report)

    def _depth_prior(self) -> "DepthPrior | None":
        from geodgs.priors.depth_model import learned_depth
        from geodgs.priors.depth_prior import DepthPrior

        if maps := [image.depth for image in self.capture.train if image.depth]:
            return DepthPrior("--depths", lambda i, *size: maps[i](*size))
        device = self.depth_device
        return learned_depth(self.pictures.pixels, device) if device else None

    @cached_property
    def layers(self) -> "Layers":
        """Flow and depth, which only one camera's video has."""
        from geodgs.priors.layers import find_layers  # a dataset does without

        pictures = self.pictures
        given = self.capture, self.normalisation, self.cameras, pictures.pixels, pictures.masks
        return find_layers(*given, self._depth_prior(), self.cache, self.report)

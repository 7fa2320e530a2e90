"""What the training pictures say before any fitting: masks, flow and depth."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch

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

    @cached_property
    def pixels(self) -> Sequence[np.ndarray]:
        images = self.capture.train
        return LazyArrays(len(images), lru_cache(8)(lambda i: images[i].pixels()))

    @cached_property
    def subject_masks(self) -> Sequence[np.ndarray] | None:
        """(height, width) uint8, 255 on the subject. None unless every frame has one."""
        images = self.capture.train
        decoders = [image.subject for image in images if image.subject]
        if len(decoders) < len(images):
            return self.find_subject and self.find_subject(self.pixels, self.cache, self.report)
        sizes = [(image.frame.camera.width, image.frame.camera.height) for image in images]
        return LazyArrays(len(images), lru_cache(8)(lambda i: decoders[i](*sizes[i])))

    def _depth_prior(self) -> "DepthPrior | None":
        from geodgs.priors.depth_model import learned_depth
        from geodgs.priors.depth_prior import DepthPrior

        if maps := [image.depth for image in self.capture.train if image.depth]:
            return DepthPrior("--depths", lambda i, *size: maps[i](*size))
        return learned_depth(self.pixels, self.depth_device) if self.depth_device else None

    @cached_property
    def layers(self) -> "Layers":
        """Flow and depth, which only one camera's video has."""
        from geodgs.priors.layers import find_layers  # OpenCV, which a dataset does without

        given = self.capture, self.normalisation, self.cameras, self.pixels, self.subject_masks
        return find_layers(*given, self._depth_prior(), self.cache, self.report)

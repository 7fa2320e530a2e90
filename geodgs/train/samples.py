"""The training pictures, ready for a step to use without touching the host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from geodgs.capture import Frame
from geodgs.geometry.camera import Camera
from geodgs.geometry.normalisation import Normalisation
from geodgs.render import View
from geodgs.render.view import Box

_CROP_MARGIN = 0.04  # of the image's longer side, to catch limbs that are not yet in place
_SUBJECT_RAYS = 512
_SMALLEST_SHRUNK = 64  # px: smaller pictures always train at full size


@dataclass(frozen=True)
class Sample:
    index: int  # among the training frames
    view: View
    rgba: Tensor  # (4, height, width), premultiplied
    mask: Tensor | None  # (1, height, width): 1 on the subject
    t: Tensor  # (1,)
    whole_size: tuple[int, int]  # width and height before cropping
    subject_rays: Tensor | None = None  # (n, 2) slopes of rays that meet the subject
    stride: int = 1  # the view has one of the picture's pixels in this many, each way


class _Crops(NamedTuple):
    # By shrink factor and cropping: the view, its pixels in the picture, and the factor used.
    views: dict[tuple[int, bool], tuple[View, Box, int]]
    subject_rays: Tensor | None


def subject_box(alpha: np.ndarray) -> Box:
    height, width = alpha.shape
    xs, ys = np.flatnonzero(alpha.any(0)).tolist(), np.flatnonzero(alpha.any(1)).tolist()
    if not xs:
        return 0, 0, width, height
    margin = max(round(_CROP_MARGIN * max(width, height)), 6)
    left, top = max(xs[0] - margin, 0), max(ys[0] - margin, 0)
    return left, top, min(xs[-1] + 1 + margin, width), min(ys[-1] + 1 + margin, height)


def _subject_rays(mask: np.ndarray, camera: Camera, device: torch.device) -> Tensor | None:
    """None if the subject is absent, or touches the picture's edge and so may go on beyond it."""
    if max(mask[[0, -1]].max(), mask[:, [0, -1]].max()) > 127:
        return None
    ys, xs = np.nonzero(mask > 127)
    if len(xs) < 8:
        return None
    chosen = np.random.default_rng(0).integers(len(xs), size=_SUBJECT_RAYS)
    rays = camera.rays(np.column_stack([xs[chosen], ys[chosen]]) + 0.5)
    return torch.tensor(rays[:, :2].copy(), dtype=torch.float32, device=device)


class PictureSet[Crops]:
    """`Crops` is what is worked out once for each picture."""

    def __init__(
        self,
        frames: Sequence[Frame],
        pictures: Sequence[np.ndarray],
        normalisation: Normalisation,
        device: torch.device,
        resident: bool = True,
    ) -> None:
        """Takes a `PictureStore`'s planes. Unless `resident` on the device, they stay there."""
        self.device = device
        self.cameras = [normalisation.camera(frame.camera) for frame in frames]
        times = [[normalisation.time(frame.time)] for frame in frames]
        self._times = torch.tensor(times, dtype=torch.float32, device=device)
        self._pictures = pictures
        self._resident = [torch.from_numpy(p).to(device) for p in pictures] if resident else []
        # Pictures on disk wait for their first step, so that a resume need not read them all.
        self._crops = {i: self._find_crops(i, pictures[i]) for i in range(len(self._resident))}

    def _find_crops(self, index: int, planes: np.ndarray) -> Crops:
        raise NotImplementedError

    def _fetch(self, index: int) -> tuple[Tensor, Crops]:
        """The picture, on the device."""
        if self._resident:
            return self._resident[index], self._crops[index]
        planes = self._pictures[index]
        if index not in self._crops:
            self._crops[index] = self._find_crops(index, planes)
        picture = torch.from_numpy(planes)
        if self.device.type != "cpu":
            picture = picture.pin_memory().to(self.device, non_blocking=True)
        return picture, self._crops[index]


def premultiplied(planes: Tensor) -> Tensor:
    """From bytes, to numbers between 0 and 1."""
    planes = planes * (1 / 255)
    planes[:3].mul_(planes[3:4])
    return planes


class TrainingSet(PictureSet[_Crops]):
    """For Gaussians that last."""

    @cached_property
    def has_alpha(self) -> bool:
        return any(planes[3, ::4, ::4].min() < 128 for planes in self._pictures)

    @cached_property
    def covered_pixels(self) -> float:
        """In the average picture."""
        return fmean(np.count_nonzero(planes[3]) for planes in self._pictures)

    def _find_crops(self, index: int, planes: np.ndarray) -> _Crops:
        camera, views = self.cameras[index], {}
        boxes = {False: (0, 0, camera.width, camera.height), True: subject_box(planes[3])}
        for asked in 1, 2:
            factor = asked if min(planes.shape[1:]) >= asked * _SMALLEST_SHRUNK else 1
            width, height = camera.width // factor, camera.height // factor
            even = camera.replace(width=width * factor, height=height * factor)
            for cropped, box in boxes.items():
                left, top, right, bottom = (edge // factor for edge in box)
                view = View.of(even.resized(width, height), self.device, (left, top, right, bottom))
                source = left * factor, top * factor, right * factor, bottom * factor
                views[asked, cropped] = view, source, factor
        return _Crops(views, _subject_rays(planes[-1], camera, self.device))

    def sample(self, index: int, shrink_factor: int = 1, cropped: bool = False) -> Sample:
        picture, (views, subject_rays) = self._fetch(index)
        view, (left, top, right, bottom), factor = views[shrink_factor, cropped]
        planes = premultiplied(picture[:, top:bottom, left:right])
        if factor > 1:
            planes = functional.avg_pool2d(planes, factor)
        camera = self.cameras[index]
        size = camera.width // factor, camera.height // factor
        mask = planes[4:] if len(planes) > 4 else None
        return Sample(index, view, planes[:4], mask, self._times[index], size, subject_rays)

    def whole(self, index: int, shrink_factor: int) -> Sample:
        """With tensors of the same shapes for all pictures of one size, as a CUDA graph needs."""
        sample = self.sample(index, shrink_factor)
        if sample.subject_rays is None:
            return replace(sample, subject_rays=sample.t.new_zeros(_SUBJECT_RAYS, 2))
        return sample

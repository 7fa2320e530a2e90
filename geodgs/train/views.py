"""The training pictures, ready for a step to use without touching the host."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from geodgs.camera import Camera
from geodgs.capture import Frame
from geodgs.capture.normalisation import Normalisation
from geodgs.render import View
from geodgs.render.view import Box

_CROP_MARGIN = 0.04  # of the image's longer side, to catch limbs that are not yet in place
_RAYS_INSIDE = 2048
_SMALLEST_SHRUNK = 64  # px: smaller pictures always train at full size


@dataclass(frozen=True)
class Sample:
    index: int
    view: View
    truth: Tensor  # (4 or 5, height, width): premultiplied RGBA, and the subject's mask if given
    t: Tensor  # (1,)
    whole_size: tuple[int, int]  # width and height before cropping
    inside: Tensor | None  # (n, 2) slopes of rays that meet the subject


def _subject_box(alpha: np.ndarray) -> Box:
    height, width = alpha.shape
    xs, ys = np.flatnonzero(alpha.any(0)).tolist(), np.flatnonzero(alpha.any(1)).tolist()
    if not xs:
        return 0, 0, width, height
    margin = max(round(_CROP_MARGIN * max(width, height)), 6)
    left, top = max(xs[0] - margin, 0), max(ys[0] - margin, 0)
    return left, top, min(xs[-1] + 1 + margin, width), min(ys[-1] + 1 + margin, height)


def _rays_inside(mask: np.ndarray, camera: Camera, device: torch.device) -> Tensor | None:
    """None if the subject is absent, or touches the picture's edge and so may go on beyond it."""
    ys, xs = np.nonzero(mask > 127)
    if len(xs) < 8 or np.count_nonzero(mask[1:-1, 1:-1] > 127) < len(xs):
        return None
    chosen = np.random.default_rng(0).integers(len(xs), size=_RAYS_INSIDE)
    slopes = (xs[chosen] + 0.5 - camera.cx) / camera.fx, (ys[chosen] + 0.5 - camera.cy) / camera.fy
    return torch.tensor(np.column_stack(slopes), dtype=torch.float32, device=device)


class TrainingViews:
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
        self.times = np.array([normalisation.time(frame.time) for frame in frames])
        self.has_alpha = any(planes[3, ::4, ::4].min() < 128 for planes in pictures)
        self._times = torch.tensor(self.times[:, None], dtype=torch.float32, device=device)
        self._pictures, self._resident, self._inside = pictures, [], []
        self.covered_pixels = 0.0  # in the average picture
        self._framings: dict[tuple[int, int, bool], tuple[View, Box, int]] = {}
        for index, (camera, planes) in enumerate(zip(self.cameras, pictures, strict=True)):
            self.covered_pixels += np.count_nonzero(planes[3]) / len(pictures)
            has_outline = len(planes) == 5 or self.has_alpha
            self._inside.append(_rays_inside(planes[-1], camera, device) if has_outline else None)
            if resident:
                self._resident.append(torch.from_numpy(planes).to(device))
            boxes = {False: (0, 0, camera.width, camera.height), True: _subject_box(planes[3])}
            for asked in 1, 2:
                factor = asked if min(planes.shape[1:]) >= asked * _SMALLEST_SHRUNK else 1
                width, height = camera.width // factor, camera.height // factor
                even = camera.replace(width=width * factor, height=height * factor)
                for cropped, box in boxes.items():
                    left, top, right, bottom = (edge // factor for edge in box)
                    view = View.of(even.resized(width, height), device, (left, top, right, bottom))
                    source = left * factor, top * factor, right * factor, bottom * factor
                    self._framings[index, asked, cropped] = view, source, factor

    def _on_device(self, index: int) -> Tensor:
        if self._resident:
            return self._resident[index]
        picture = torch.from_numpy(self._pictures[index])
        if self.device.type == "cpu":
            return picture
        return picture.pin_memory().to(self.device, non_blocking=True)

    def sample(self, index: int, shrink_factor: int = 1, cropped: bool = False) -> Sample:
        view, (left, top, right, bottom), factor = self._framings[index, shrink_factor, cropped]
        truth = self._on_device(index)[:, top:bottom, left:right].float().mul_(1 / 255)
        truth[:3].mul_(truth[3:4])
        if factor > 1:
            truth = functional.avg_pool2d(truth, factor)
        camera = self.cameras[index]
        size = camera.width // factor, camera.height // factor
        return Sample(index, view, truth, self._times[index], size, self._inside[index])

"""A video's training pictures. Of a large one, a step takes only some of the pixels."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch

from geodgs.capture import Frame
from geodgs.geometry.normalisation import Normalisation
from geodgs.render import View
from geodgs.render.view import Box
from geodgs.train.footage.settings import FootageSettings
from geodgs.train.samples import PictureSet, Sample, premultiplied, subject_box

_COVER_PICTURES = 48

type _Lattices = list[tuple[View, slice, slice]]  # which together hold each pixel once


class FootageSet(PictureSet[tuple[_Lattices, _Lattices]]):
    def __init__(
        self,
        frames: Sequence[Frame],
        pictures: Sequence[np.ndarray],
        normalisation: Normalisation,
        device: torch.device,
        resident: bool,
        config: FootageSettings,
    ) -> None:
        self._config = config
        super().__init__(frames, pictures, normalisation, device, resident)

    def always_covers(self, points: np.ndarray) -> np.ndarray:
        """Which of (N, 3) points are in the subject's mask wherever they are in view."""
        is_covered, is_bare = np.zeros((2, len(points)), bool)
        for i in np.random.default_rng(0).permutation(len(self.cameras))[:_COVER_PICTURES]:
            if len(planes := self._pictures[i]) > 4:
                xy, depths = self.cameras[i].project(points)
                shown = np.flatnonzero(self.cameras[i].sees(xy, depths))
                x, y = xy[shown].astype(int).clip(0, np.subtract(planes.shape[:0:-1], 1)).T
                is_covered[shown[planes[4, y, x] > 127]] = True
                is_bare[shown[planes[4, y, x] <= 127]] = True
        return is_covered & ~is_bare

    def _lattices(self, index: int, box: Box) -> _Lattices:
        """Pixels are skipped and not averaged, so every step sees the footage's own sharpness."""
        (left, top, right, bottom), camera, lattices = box, self.cameras[index], []
        stride = self._config.stride(right - left, bottom - top)
        for y, x in product(range(top, top + stride), range(left, left + stride)):
            first = x // stride, y // stride
            size = len(range(x, right, stride)), len(range(y, bottom, stride))
            crop = *first, first[0] + size[0], first[1] + size[1]
            view = View.of(camera.thinned(stride, x % stride, y % stride), self.device, crop)
            lattices.append((view, slice(y, bottom, stride), slice(x, right, stride)))
        return lattices

    def _find_crops(self, index: int, planes: np.ndarray) -> tuple[_Lattices, _Lattices]:
        whole = 0, 0, planes.shape[2], planes.shape[1]
        return self._lattices(index, whole), self._lattices(index, subject_box(planes[-1]))

    def _sample(self, index: int, dither: float, is_alone: bool) -> Sample:
        picture, (whole, box) = self._fetch(index)
        lattices = box if is_alone else whole
        view, rows, columns = lattices[int(dither * len(lattices))]
        picture, camera = picture[:, rows, columns], self.cameras[index]
        planes = premultiplied(torch.cat([picture[:3], picture[4:]]) if is_alone else picture)
        mask, size = planes[4:] if len(planes) > 4 else None, (camera.width, camera.height)
        return Sample(index, view, planes[:4], mask, self._times[index], size, stride=rows.step)

    def sample(self, index: int, dither: float = 0) -> Sample:
        """`dither`, from 0 to 1, chooses among the pixels if there are too many."""
        return self._sample(index, dither, is_alone=False)

    def subject(self, index: int, dither: float) -> Sample:
        """The box around the subject, with all else made transparent."""
        return self._sample(index, dither, is_alone=True)

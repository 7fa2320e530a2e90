"""An object's outline in a crop of one frame, kept in a few kilobytes."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from geodgs.io.cache import Arrays, StageCache
from geodgs.priors.grids import resized
from geodgs.priors.masks.regions import Box

SURE = 8.0  # logits are clipped to this, so that most of a map is flat and packs well
_STEPS = 8  # stored values for each unit of a logit


@dataclass(frozen=True)
class Sighting:
    frame: int
    crop: Box
    packed: bytes
    token: np.ndarray  # SAM's summary of the object
    quality: float

    @classmethod
    def of(
        cls, frame: int, crop: Box, logits: np.ndarray, token: np.ndarray, quality: float
    ) -> Self:
        levels = np.round(logits.clip(-SURE, SURE) * _STEPS).astype(np.int8)
        return cls(frame, crop, zlib.compress(levels.tobytes()), token, quality)

    @property
    def logits(self) -> np.ndarray:
        """A square map of the crop."""
        levels = np.frombuffer(zlib.decompress(self.packed), np.int8)
        return levels.reshape(round(len(levels) ** 0.5), -1) / np.float32(_STEPS)

    def whole_logits(self, size: tuple[int, int]) -> np.ndarray:
        whole = np.full(size[::-1], -SURE, np.float32)
        whole[self.crop.slices] = resized(self.logits, self.crop[2:])
        return whole

    def logits_in(self, crop: Box, size: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
        """A square map of another crop."""
        return resized(self.whole_logits(size)[crop.slices], (shape[1], shape[0]))

    def mask(self, size: tuple[int, int]) -> np.ndarray:
        return self.whole_logits(size) > 0


def remembered(
    cache: StageCache, work: Callable[[], Sighting | None], *inputs: object
) -> Sighting | None:
    """What `work` returned for these inputs, now or before an interruption."""

    def arrays() -> Arrays:
        if (found := work()) is None:
            return {}
        return vars(found) | {"packed": np.frombuffer(found.packed, np.uint8)}

    if not (kept := cache.remember(arrays, *inputs)):
        return None
    crop, packed = Box(*kept["crop"].tolist()), kept["packed"].tobytes()
    return Sighting(int(kept["frame"]), crop, packed, kept["token"], float(kept["quality"]))
